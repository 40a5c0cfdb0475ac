"""`lamina review`, and `lamina label` on predictions: what a reader does governs the table."""

import subprocess
import sys

import numpy as np
import pytest

import lamina
from benchmarks.reader import RefusedError
from lamina.core.files import lock_folder
from lamina.labelling import review
from tests.formats.cardiac import LONG_AXIS, save_cine, save_stack
from tests.labelling.builders import SHAPE, contents, disc, eventually, shown, voxels
from tests.prediction.project import noise
from tests.prediction.project import save as save_scan
from tests.report.builders import add_case, block, predictions, save

MASK = block(SHAPE)  # 72 voxels of 5 mm³
STROKE = {"slice": 1, "runs": [[0, 8, 0, 1]]}
HEART = '[labels]\n1 = "left ventricle"\n'


@pytest.fixture
def masks(tmp_path):
    scores = {"a": 0.1, "b": 0.9, "c": 0.5}
    return predictions(
        tmp_path, [add_case(tmp_path, n, MASK * 9, MASK, review_score=s) for n, s in scores.items()]
    )


def table(folder):
    rows = lamina.measure(folder, intensity=False).rows
    return {row.case: (row.qc_status, row.voxels) for row in rows if row.label == 1}


def statuses(reader):
    return {row["name"]: row["status"] for row in reader.ask("overview")["cases"]}


def cells(reader, case):
    tables = reader.ask("numbers", case=case)["panel"]["tables"]
    return {row["cells"][0].rstrip(" *"): row["cells"][1] for own in tables for row in own["rows"]}


def test_the_queue_is_worst_first(masks, serve):
    cohort = lamina.open_cohort(masks)
    cohort.flag("a", "apex missing")
    cohort.accept("b")
    reader = serve(masks, review)
    assert list(statuses(reader).items()) == [
        ("a", "flagged"),
        ("c", "unreviewed"),
        ("b", "accepted"),
    ]
    assert reader.ask("next")["place"] == {"case": "c"}
    revision = reader.ask("status")["revision"]
    cohort.exclude("c", "artefact")  # by another program
    assert reader.ask("status")["revision"] > revision
    (changed,) = reader.ask("cases", since=revision)["cases"]
    assert (changed["name"], changed["status"], changed["note"]) == ("c", "excluded", "artefact")


def test_a_stroke_reaches_the_numbers_and_the_table_at_once(masks, serve):
    before = {file: own for file, own in contents(masks).items() if file.suffix == ".gz"}
    reader = serve(masks, review, reader="AB")
    assert list(statuses(reader)) == ["b", "c", "a"]
    assert cells(reader, "a")["first"] == "0.36"
    assert reader.ask("edit", id="1", case="a", **STROKE)["case"]["status"] == "corrected"
    assert cells(reader, "a")["first"] == "0.40"
    assert table(masks)["a"] == ("corrected", 80)
    stamp = reader.ask("slice", case="a")["stamp"]
    reader.ask("decide", case="a", decision="accepted", stamp=stamp)
    reader.ask("reader", name="CD")
    reader.ask("decide", case="b", decision="flagged")
    reader.ask("note", case="b", note="base missing")
    with pytest.raises(RefusedError, match="needs a reason"):
        reader.ask("decide", case="c", decision="excluded")
    reader.ask("decide", case="c", decision="excluded", note="artefact")
    assert table(masks) == {"a": ("corrected", 80), "b": ("flagged", None), "c": ("excluded", None)}
    assert cells(reader, "b")["first"] == "0.36"  # which the reader needs in order to rule
    said = [(case.reader, case.note) for case in lamina.open_cohort(masks)]
    assert said == [("AB", ""), ("CD", "base missing"), ("CD", "artefact")]
    assert before.items() <= contents(masks).items()
    assert not masks.with_name("masks-labelled").exists()


def test_only_the_mask_that_was_shown_is_accepted(masks, serve):
    reader = serve(masks, review)
    stamp = reader.ask("slice", case="a")["stamp"]
    lamina.open_cohort(masks).edit("a", [[0], [0], [0]], 2)
    with pytest.raises(RefusedError, match="409.*changed since it was shown"):
        reader.ask("decide", case="a", decision="accepted", stamp=stamp)
    assert shown(reader)[0, 0, 0] == 2 and lamina.open_cohort(masks)["a"].decision is None


def test_undo_takes_back_decisions_and_strokes_in_turn(masks, serve):
    reader = serve(masks, review)
    reader.ask("decide", id="flag", case="a", decision="flagged")
    reader.ask("edit", id="stroke", case="a", **STROKE)
    reader.ask("decide", id="accept", case="a", decision="accepted")
    for undone, row in [
        ("accept", ("corrected", 80)),
        ("stroke", ("flagged", None)),
        ("flag", ("unreviewed", 72)),
    ]:
        answer = reader.ask("undo", id=f"undo {undone}", case="a", of=undone)
        assert (answer["case"]["status"], table(masks)["a"]) == (row[0], row)


def test_taking_work_back_leaves_another_readers_decision_standing(masks, serve):
    cohort = lamina.open_cohort(masks)
    cohort.flag("a", "two\nlines", reader="AB")
    cohort.accept("b", reader="AB")
    reader = serve(masks, review, reader="CD")
    reader.ask("decide", case="a", decision="accepted")
    assert reader.ask("decide", case="a", decision="")["case"]["status"] == "flagged"
    assert reader.ask("note", case="a", was="two\nlines", note="one")["case"]["note"] == "one"
    for action, body in (("decide", {"decision": "flagged"}), ("edit", STROKE)):
        reader.ask(action, id=action, case="b", **body)
        row = reader.ask("undo", case="b", of=action)["case"]
        assert (row["status"], row["reader"]) == ("accepted", "AB")


def test_changes_that_come_again_after_a_restart_apply_once(masks, serve):
    reader = serve(masks, review)
    reader.ask("edit", id="1", case="a", **STROKE)
    reader.ask("decide", id="2", case="a", decision="flagged")
    reader.ask("edit", id="3", case="a", slice=1, runs=[[0, 4, 1, 0]])
    reader = serve(masks, review)
    reader.ask("edit", id="1", case="a", **STROKE)
    reader.ask("decide", id="2", case="a", decision="flagged")
    assert table(masks)["a"] == ("corrected", 76)


def test_the_prediction_and_earlier_corrections_can_be_restored(masks, serve):
    reader = serve(masks, review)
    reader.ask("edit", case="a", **STROKE)
    assert [own["number"] for own in reader.ask("versions", case="a")["versions"]] == [0]
    assert reader.ask("restore", case="a", version=0)["case"]["status"] == "unreviewed"
    assert table(masks)["a"] == ("unreviewed", 72)
    reader.ask("restore", case="a", version=1)
    assert table(masks)["a"] == ("corrected", 80)


def test_edits_wait_while_predict_writes_into_the_folder(masks, serve):
    reader = serve(masks, review)
    with lock_folder(masks, "predict"), pytest.raises(RefusedError, match="^503.*in use"):
        reader.ask("edit", id="1", case="a", **STROKE)
    reader.ask("edit", id="1", case="a", **STROKE)
    assert table(masks)["a"] == ("corrected", 80)


def test_a_second_reading_is_blind_and_never_changes_the_table(masks, serve):
    reader = serve(masks, review)
    reader.ask("edit", case="a", **STROKE)
    reader.ask("decide", case="b", decision="flagged", note="wrong")
    serve.stop()
    first = table(masks)
    reader = serve(masks, review, second_reading=True, reader="CD")
    assert {(r["status"], r["note"]) for r in reader.ask("overview")["cases"]} == {
        ("unreviewed", "")
    }
    assert np.array_equal(shown(reader), MASK.T)
    reader.ask("edit", case="a", slice=0, runs=[[0, 3, 0, 1]])
    reader.ask("decide", case="c", decision="excluded", note="artefact")
    serve.stop()
    assert table(masks) == first
    assert (lamina.open_cohort(masks, second_reading=True).read_mask("a").voxels == 1).sum() == 75


def test_a_sample_is_the_same_each_time_and_keeps_its_cases_as_the_cohort_grows(tmp_path, serve):
    rows = [add_case(tmp_path, f"case{n}", MASK, MASK, review_score=n / 20) for n in range(12)]
    options = {"second_reading": True, "sample": 3}
    first = statuses(serve(predictions(tmp_path, rows[:6]), review, **options))
    reader = serve(tmp_path / "masks", review, **options)
    assert len(first) == 3 and statuses(reader) == first
    assert set(first) not in ({"case0", "case1", "case2"}, {"case3", "case4", "case5"})
    for name in first:
        reader.ask("decide", case=name, decision="accepted")
    assert statuses(serve(predictions(tmp_path, rows), review, **options)).keys() == first.keys()
    with pytest.raises(lamina.LaminaError, match="at least 1"):
        serve(tmp_path / "masks", review, sample=0)


@pytest.fixture
def cine(tmp_path):
    """A ventricle that is largest in the first frame and smallest in the fifth."""
    radii = (13, 12.5, 11, 10, 9, 9.5, 11, 12.6)
    mask = np.array([[0 * disc(r), *[disc(r)] * 6, 0 * disc(r)] for r in radii], np.uint8).T
    row = add_case(tmp_path, "a", mask * 9, mask, np.diag([-2.0, -2.0, 10.0, 1.0]))
    return predictions(tmp_path, [row], HEART)


def test_editing_a_frame_fixes_the_two_frames_until_the_reader_chooses_others(cine, serve):
    def ejection(ed, es):
        return pytest.approx(100 * (1 - es.sum() / ed.sum()))

    reader = serve(cine, review)
    assert reader.ask("open", case="a")["frames"] == {"ed": 0, "es": 4}
    for n in range(1, 7):  # end-diastole becomes smaller than its neighbours
        reader.draw(disc(12) * 1, case="a", slice=n, component=0)
    assert reader.ask("numbers", case="a")["frames"] == {"ed": 0, "es": 4}
    (heart,) = lamina.measure(cine).heart
    assert heart.lv_ejection_fraction_percent == ejection(disc(12), disc(9))
    assert cells(reader, "a")["Ejection fraction, %"] == f"{heart.lv_ejection_fraction_percent:.1f}"
    reader.ask("choose", id="choice", case="a", ed=7, es=5)
    (heart,) = lamina.measure(cine).heart
    assert heart.lv_ejection_fraction_percent == ejection(disc(12.6), disc(9.5))
    reader.ask("undo", case="a", of="choice")
    assert lamina.open_cohort(cine)["a"].frames == (1, 5)
    with pytest.raises(RefusedError, match="two different frames"):
        reader.ask("choose", case="a", ed=2, es=2)


def test_a_correction_of_two_slices_is_filled_between_them(cine, serve):
    reader = serve(cine, review)
    for n in (2, 5):
        reader.draw(disc(6) * 1, case="a", slice=n)
    reader = serve(cine, review)  # which finds the edited slices again
    assert reader.ask("fill", case="a", values=[1])["filled"] == [3, 4]
    reader.ask("keep_fill", case="a")
    areas = lamina.open_cohort(cine).read_mask("a").slices[..., 0].sum(axis=(1, 2))
    assert areas[1:7] == pytest.approx([disc(r).sum() for r in (13, 6, 6, 6, 6, 13)], rel=0.1)


def test_a_case_with_no_mask_or_no_scan_can_still_be_ruled_on(tmp_path, serve):
    rows = [add_case(tmp_path, name, MASK, MASK) for name in "ab"]
    rows[0] |= {"label": "", "status": "failed", "message": "Out of memory."}
    (tmp_path / "masks/a.nii.gz").unlink()
    (tmp_path / "scans/b.nii.gz").unlink()
    reader = serve(predictions(tmp_path, rows), review)
    assert reader.ask("overview")["cases"][0]["failure"] == "Out of memory."
    reader.ask("edit", case="a", **STROKE)
    with pytest.raises(RefusedError, match="^400.*b.nii.gz"):
        reader.ask("open", case="b")
    reader.ask("decide", case="b", decision="excluded", note="no scan")
    assert table(tmp_path / "masks") == {"a": ("corrected", 8), "b": ("excluded", None)}


def test_a_review_loads_no_torch(cine):
    program = f"""if True:
        import sys
        from benchmarks.reader import Reader
        from lamina.labelling import review
        with review({str(cine)!r}) as served:
            reader = Reader(served.address)
            for action in ("open", "slice", "numbers"):
                reader.ask(action, case="a")
            reader.ask("smooth", case="a", value=1, slice=2)
            reader.ask("decide", case="a", decision="accepted")
            reader.ask("status")
        sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_label_corrects_the_same_cohort_and_a_changed_scan_is_refused(
    phantoms, trained, tmp_path, serve
):
    scan = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz")
    save(tmp_path / "scans/a.nii.gz", scan.voxels, scan.geometry.affine)
    masks = lamina.predict(trained.model, tmp_path / "scans", tmp_path / "masks").folder
    reader = serve(masks, model=trained.model, train=True)
    assert reader.folder == masks and reader.ask("overview")["learning"]
    reader.ask("edit", case="a", **STROKE)
    eventually((tmp_path / "masks-labelled/model.safetensors").exists, 600)  # it has learned
    eventually(lambda: "proposal" in reader.look(case="a", slice=2), 600)
    reader.ask("decide", case="a", decision="accepted")
    serve.stop()
    differing = voxels(masks / "corrected/a.nii.gz") != voxels(masks / "a.nii.gz")
    assert differing.sum() == 8
    assert table(tmp_path / "masks-labelled") == table(masks)
    save(tmp_path / "scans/a.nii.gz", np.roll(scan.voxels, 9, 0), scan.geometry.affine)
    reader = serve(masks)
    for action, body in (("open", {}), ("decide", {"decision": "accepted"})):
        with pytest.raises(RefusedError, match="has changed since"):
            reader.ask(action, case="a", **body)


def test_the_queue_learns_of_changed_scans_and_of_another_models_labels(project, serve):
    project.predict()
    lamina.open_cohort(project.out).accept("a")
    save_scan(project.scans / "a.nii.gz", noise(9))
    reader = serve(project.out, review)
    eventually(lambda: reader.ask("status")["revision"])
    (changed,) = reader.ask("cases", since=0)["cases"]
    assert (changed["name"], changed["status"], changed["decision"]) == ("a", "withheld", "")
    shown_scan = reader.ask("open", case="b")["scan"]
    project.predict("muscle")
    with pytest.raises(RefusedError, match="409.*labels of b have changed"):
        reader.ask("edit", case="b", scan=shown_scan, runs=[[0, 1, 0, 1]])
    assert [own["name"] for own in reader.ask("status")["structures"]] == ["muscle"]


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_another_series_of_the_study_can_be_chosen_by_the_first_reader(project, serve):
    (project.root / "heart").write_text('[1101, "LV"]')
    save_stack(project.root / "export")
    save_cine(project.root / "export", 3, [0], plane=LONG_AXIS, SeriesDescription="4ch")
    name = project.predict("heart", project.root / "export").cases[0].name
    assert serve(project.out, review, second_reading=True).ask("open", case=name)["series"] == []
    reader = serve(project.out, review, reader="AB")
    _, other = reader.ask("open", case=name)["series"]
    assert (other["name"], other["chosen"]) == ("series 3 4ch", False)
    assert reader.ask("choose", id="1", case=name, series=other["id"])["open"] == name
    opened = reader.ask("open", case=name)
    assert opened["stack"]["slices"] == 1 and opened["series"][1]["chosen"]
    reader.ask("choose", id="1", case=name, series=other["id"])
    log = lamina.open_cohort(project.out).history()
    assert [(row.decision, row.reader) for row in log] == [("series", "AB")]


def test_a_structure_that_a_reader_adds_has_a_size_only_where_it_is_drawn(project, serve):
    project.predict()
    reader = serve(project.out, review)
    with pytest.raises(RefusedError, match="own structures and layers stay"):
        reader.ask("name", structures=[{"name": "marrow", "value": 1}])
    reader.draw(np.ones((5, 6), int), case="b")
    reader.ask("name", structures=[{"name": "bone", "value": 1}, {"name": "cyst"}])
    for name in "ba":
        reader.draw(np.full((5, 6), 2 if name == "a" else 0), case=name)
    rows = lamina.measure(project.out).rows
    volumes = {row.case: row.volume_ml for row in rows if row.name == "cyst"}
    assert volumes == {"a": pytest.approx(30 * 6 / 1000), "b": None, "c": None}
