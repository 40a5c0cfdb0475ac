import builtins
import csv
import io
import pathlib
import shutil
import threading

import numpy as np
import pytest

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.cohort import (
    least_settled,
    open_cohort,
    open_for_training,
    open_predictions,
    open_reviewed,
    store_checks,
    voxel_digest,
)
from lamina.core.errors import Finding
from lamina.formats import write_scan
from lamina.prediction import predict_series
from tests.prediction.project import noise, read_csv, save, voxels_of

DRAWN = (noise(99) > 50).astype(np.uint8)
CUT = Finding("cut_off", "withhold", "It ends inside the organ.")


@pytest.fixture
def cohort(project):
    return open_cohort(project.predict())


@pytest.fixture
def drawn(project):
    save(project.root / "drawn.nii.gz", DRAWN)
    return project.root / "drawn.nii.gz"


@pytest.fixture
def cine(project):
    save(project.scans / "a.nii.gz", np.stack([noise(frame) for frame in range(5)], axis=3))
    return open_cohort(project.predict())


def statuses(project, **options):
    return [case.qc_status for case in open_cohort(project.out, **options).cases]


def counting(project, name):
    return voxels_of(open_cohort(project.out)[name].label)


def test_each_decision_gives_its_status_and_can_be_taken_back(project, cohort):
    cohort.accept("a", reader="AB")
    cohort.flag("a", note="apex missing", reader="CD")
    cohort.exclude("b", note="artefact")
    cohort.set_note("c", "=odd, née\nsecond line", reader="EF")
    a, b, c = open_cohort(project.out).cases
    assert (a.qc_status, a.reader, a.note, a.held) == ("flagged", "CD", "apex missing", {"all"})
    assert (b.qc_status, b.held, c.qc_status, c.held) == ("excluded", {"all"}, "unreviewed", set())
    assert (c.reader, c.note) == ("EF", "=odd, née\nsecond line")
    assert cohort.take_back("a").qc_status == "accepted"
    assert cohort.take_back("a").qc_status == "unreviewed"
    shown = read_csv(project.out / "decisions.csv")
    assert [row["decision"] for row in shown[:3]] == ["accepted", "flagged", "excluded"]
    assert len(shown) == 6 and shown[3]["note"] == "'=odd, née\nsecond line"
    assert least_settled(["accepted", "withheld", "corrected"]) == "withheld"


def test_what_cannot_be_decided_is_refused(project, cohort):
    for attempt, cause in [
        (lambda: cohort.accept("z"), "no case 'z'"),
        (lambda: cohort.exclude("a"), "needs a reason"),
        (lambda: cohort.take_back("a"), "no decision"),
        (lambda: cohort.accept("a", seen=voxel_digest(DRAWN)), "since it was shown"),
        (lambda: cohort.choose_frames("a", 1, 2), "1 frame"),
        (lambda: cohort.edit("a", ([6], [0], [0]), 1), "does not fit"),
        (lambda: cohort.edit("a", ([0], [0], [0]), 7), "value 7"),
        (lambda: cohort.correct("a", project.scans / "a.nii.gz"), "not a label"),
        (lambda: open_cohort(project.scans), "not a folder that `predict` wrote"),
    ]:
        with pytest.raises(LaminaError, match=cause):
            attempt()
    assert not cohort.history()
    assert cohort.accept("a", seen=voxel_digest(noise(0) > 30)).qc_status == "accepted"


def test_a_correction_counts_whatever_is_pressed_or_predicted_next(project, cohort, drawn):
    cohort.flag("a", note="wrong")
    cohort.correct("a", drawn)
    cohort.correct("b", lamina.read_mask(drawn))
    cohort.accept("b")
    project.predict("retrained")
    assert statuses(project) == ["corrected", "corrected", "unreviewed"]
    assert np.array_equal(counting(project, "a"), DRAWN)
    assert np.array_equal(voxels_of(open_predictions(project.out).cases[0].label), noise(0) > 50)
    # However the mask is reached.
    assert np.array_equal(voxels_of(open_reviewed(project.out / "b.nii.gz").cases[0].label), DRAWN)


def test_an_acceptance_lapses_with_its_mask_and_a_rejection_does_not(project, cohort):
    cohort.accept("a")
    cohort.flag("b")
    cohort.exclude("c", "artefact")
    project.predict(format="nrrd")  # the same voxels in new files
    assert statuses(project) == ["accepted", "flagged", "excluded"]
    project.predict("retrained")
    assert statuses(project) == ["unreviewed", "flagged", "excluded"]


def test_work_holds_for_the_scan_that_it_was_done_on(project, cohort, drawn):
    cohort.correct("a", drawn)
    cohort.accept("b")
    for name in "ab":
        save(project.scans / f"{name}.nii.gz", noise(8))
    assert statuses(project) == ["withheld", "withheld", "unreviewed"]
    with pytest.raises(LaminaError, match="has changed since"):
        cohort.accept("a")
    project.predict()
    assert statuses(project) == ["unreviewed"] * 3
    assert np.array_equal(counting(project, "a"), noise(8) > 30)
    save(project.scans / "a.nii.gz", noise(0))
    project.predict()
    assert np.array_equal(counting(project, "a"), DRAWN)


def test_a_quick_opening_sees_a_changed_scan_before_anything_rests_on_it(project, cohort):
    for name in "ab":
        save(project.scans / f"{name}.nii.gz", noise(8))
    quick = open_cohort(project.out, check_scans=False)
    assert quick["a"].qc_status == "unreviewed"
    with pytest.raises(LaminaError, match="has changed since"):
        quick.accept("a")
    assert [case.qc_status for case in quick.dataset.cases] == ["withheld"] * 2 + ["unreviewed"]


def test_a_mask_that_another_program_saves_is_a_correction_unless_it_is_a_copy(project, cohort):
    for name in "abc":
        cohort.flag(name)
    project.draw("corrected/a.nii.gz")
    project.draw("b.nii.gz")
    save(project.out / "corrected/c.nii.gz", voxels_of(project.out / "c.nii.gz"))
    assert statuses(project) == ["corrected", "corrected", "flagged"]
    cohort.flag("a")
    assert [case.flagged for case in open_for_training(project.out).cases] == [True, False, True]
    project.draw("corrected/a (1).nii.gz")
    with pytest.warns(LaminaWarning, match="not named after any case"):
        open_cohort(project.out)


def test_a_correction_that_does_not_fit_never_leaves_the_prediction_in_force(project, cohort):
    save(project.out / "corrected/a.nii.gz", DRAWN[:4])
    assert statuses(project)[0] == "withheld"


def test_strokes_count_at_once_and_each_only_once(project, cohort):
    expected = (noise(0) > 30).astype(np.uint8)
    expected[0, :2, 0] = 1 - expected[0, :2, 0]
    stroke = {"where": ([0, 0], [0, 1], [0, 0]), "values": expected[0, :2, 0], "edit_id": "1"}
    assert cohort.edit("a", **stroke, reader="AB").qc_status == "corrected"
    assert not (project.out / "corrected").exists()
    assert np.array_equal(cohort.read_mask("a").voxels, expected)
    assert np.array_equal(counting(project, "a"), expected)  # as after a kill
    assert open_cohort(project.out)["a"].reader == "AB"
    cohort.edit("a", stroke["where"], 1 - stroke["values"], edit_id="2")
    cohort.edit("a", **stroke)
    assert statuses(project)[0] == "unreviewed"  # the second stroke undid the first


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
def test_an_added_structure_is_measured_only_where_it_was_drawn(project, drawn, ending):
    def sizes(name):
        rows = lamina.measure(project.out).rows
        return [row.voxels for row in rows if row.name == name and row.volume_ml is not None]

    scan = lamina.read_scan(project.scans / "a.nii.gz")
    (project.scans / "a.nii.gz").unlink()
    write_scan(scan, project.scans / f"a{ending}")
    cohort = open_cohort(project.predict())
    cohort.accept("c")
    cohort.set_added_structures({2: "cyst", 3: "clip"})
    assert cohort.edit("a", ([0, 1], [0, 0], [0, 0]), 2).undrawn == (3,)
    cohort.correct("b", drawn)
    assert sizes("cyst") == [2]
    cohort.set_added_structures({2: "abscess", 3: "cyst"})
    assert (sizes("abscess"), sizes("cyst")) == ([2], [])
    for structures, cause in [
        ({3: "cyst"}, "abscess is drawn in a"),
        ({1: "cyst", 2: "abscess"}, "value 1 is in use"),
        ({2: "Bone"}, "one name"),
    ]:
        with pytest.raises(LaminaError, match=cause):
            cohort.set_added_structures(structures)
    cohort.set_added_structures({2: "abscess"})
    project.predict()
    assert open_cohort(project.out).added_structures == {2: "abscess"}
    assert statuses(project) == ["corrected", "corrected", "accepted"]


def test_versions_are_bounded_and_the_first_is_kept(project, cohort, monkeypatch):
    monkeypatch.setattr("lamina.cohort.corrections.VERSIONS_KEPT", 3)
    for seed in range(6):
        save(project.root / "m.nii.gz", (noise(seed) > 80).astype(np.uint8))
        cohort.correct("a", project.root / "m.nii.gz")
    assert [version.number for version in cohort.versions("a")] == [5, 4, 1]
    cohort.restore("a", 1)
    assert np.array_equal(counting(project, "a"), noise(0) > 80)
    assert cohort.discard_correction("a").qc_status == "unreviewed"
    cohort.restore("a", cohort.versions("a")[0].number)
    assert np.array_equal(counting(project, "a"), noise(0) > 80)


@pytest.mark.parametrize("file", ["../outside.nii.gz", "corrected/a.nii.gz", "a.nii.gz"])
def test_the_frames_that_a_reader_changed_are_known(project, cine, file):
    voxels = voxels_of(project.out / "a.nii.gz").copy()
    voxels[..., 2, [1, 3]] = 0
    save(project.out / file, voxels)
    if "outside" in file:
        cine.correct("a", project.out / file)
    project.predict("retrained")
    cine.reload()
    assert cine["a"].edited_frames == (2, 4)
    cine.edit("a", ([0], [0], [0], [4]), 1 - voxels[0, 0, 0, 4])
    cine.choose_frames("a", 2, 4)
    case = open_cohort(project.out)["a"]
    assert (case.edited_frames, case.frames) == ((2, 4, 5), (2, 4))


def test_a_reader_overrules_a_check_unless_nothing_can_be_computed(project, cohort):
    spacing = Finding("no_spacing", "invalid", "It has no spacing.", "size")
    store_checks([cohort["a"].with_checks([CUT, spacing]), cohort["b"].with_checks([CUT])])
    cohort = open_cohort(project.out)
    assert (cohort["a"].qc_status, cohort["a"].findings) == ("withheld", (CUT, spacing))
    assert (cohort.accept("a").qc_status, cohort["a"].held) == ("accepted", {"size"})
    project.predict("retrained")
    assert statuses(project)[1] == "unreviewed"


def test_a_failed_case_keeps_its_row_and_can_be_excluded(project):
    (project.scans / "b.nii.gz").write_bytes(b"junk")
    cohort = open_cohort(project.predict())
    assert cohort["b"].qc_status == "failed" and "b.nii.gz" in cohort["b"].findings[0].message
    with pytest.raises(LaminaError, match="has no mask"):
        cohort.accept("b")
    assert cohort.exclude("b", "corrupt").qc_status == "excluded"


def test_a_second_reading_is_blind_and_changes_nothing(project, cohort, drawn):
    cohort.correct("a", drawn, note="first")
    assert not cohort.has_second_reading
    second = open_cohort(project.out, second_reading=True)
    assert (second["a"].qc_status, second["a"].note) == ("unreviewed", "")
    assert np.array_equal(second.read_mask("a").voxels, noise(0) > 30)
    second.correct("b", drawn)
    second.flag("c")
    assert statuses(project) == ["corrected", "unreviewed", "unreviewed"]
    assert statuses(project, second_reading=True) == ["unreviewed", "corrected", "flagged"]


def test_a_chosen_series_holds_when_predict_runs_again(project, cohort):
    save(project.root / "other/series.nii.gz", noise(7))
    cohort.accept("a")
    project.fill("a", site="Oslo")
    assert predict_series(project.out, "a", project.root / "other/series.nii.gz").decision is None
    assert project.predict().skipped == 3 and project.rows()["a"]["site"] == "Oslo"
    assert np.array_equal(counting(project, "a"), noise(7) > 30)
    assert predict_series(project.out, "a", project.scans / "a.nii.gz").qc_status == "accepted"


def test_the_log_survives_a_torn_line(project, cohort):
    cohort.accept("a")
    for log in project.out.rglob("decisions.*"):
        with log.open("ab") as file:
            file.write(log.read_bytes().splitlines()[-1][:70].replace(b"accepted", b"flagged"))
    open_cohort(project.out).flag("b")
    assert statuses(project) == ["accepted", "flagged", "unreviewed"]
    assert [row["case"] for row in read_csv(project.out / "decisions.csv")] == ["a", "b"]


def test_the_log_survives_a_spreadsheet(project, cohort, monkeypatch):
    shown = project.out / "decisions.csv"
    cohort.accept("a", note="é")
    older = io.StringIO()
    csv.writer(older, delimiter=";").writerows(csv.reader(shown.read_text("utf-8-sig").split()))

    def held(path, mode="r", *others, **options):
        if path == shown and mode != "rb":
            raise PermissionError
        return builtins.open(path, mode, *others, **options)  # noqa: PTH123

    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "open", held)
        cohort.flag("b")
    shown.write_bytes(older.getvalue().encode("cp1252"))
    assert statuses(project) == ["accepted", "flagged", "unreviewed"]
    assert [row["note"] for row in read_csv(shown)] == ["é", ""]


def test_two_writers_lose_nothing(project, cohort):
    def write(name):
        own = open_cohort(project.out)
        for number in range(8):
            own.set_note(name, f"note {number}")

    writers = [threading.Thread(target=write, args=[name]) for name in "abc"]
    [writer.start() for writer in writers]
    [writer.join() for writer in writers]
    assert len(cohort.history()) == len(read_csv(project.out / "decisions.csv")) == 24


def test_a_copy_without_its_hidden_folder_keeps_every_decision(project, cohort, drawn):
    cohort.accept("a")
    cohort.flag("b", note="=wrong")
    cohort.correct("c", drawn)
    cohort.exclude("a", "artefact")
    cohort.take_back("a")
    shutil.rmtree(project.out / ".lamina")
    head, *lines = (shown := project.out / "decisions.csv").read_text("utf-8").splitlines()
    shown.write_text("\n".join([head, *lines[::-1]]).replace("accepted", "Accepted"), "utf-8")
    assert statuses(project) == ["accepted", "flagged", "corrected"]
    assert open_cohort(project.out)["b"].note == "=wrong"


def test_no_decision_is_taken_while_predict_writes(project, cohort):
    def intrude(done, total):
        with pytest.raises(LaminaError, match="in use by `lamina predict`"):
            cohort.accept("a")

    project.predict("retrained", progress=intrude)
    assert not cohort.history()
