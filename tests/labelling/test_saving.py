import gzip
import shutil

import numpy as np
import pytest
import SimpleITK

import lamina
from benchmarks.drawing import kill_at_random
from benchmarks.reader import RefusedError
from lamina.datasets import check, open_dataset, open_inputs
from lamina.labelling import journal, label
from lamina.labelling.project_store import ProjectStore
from tests.formats.builders import save_series
from tests.labelling.builders import (
    SHAPE,
    UNDRAWN,
    contents,
    eventually,
    full_disk,
    picture,
    rows,
    scans,
    shown,
    stored,
    voxels,
)
from tests.report.builders import AXIAL, TWO_LABELS, block, save

STROKE, FINISHED = picture((1, 2, 3, 4, 9)), picture((1, 2, 3, 4, 9), (2, 8, 8, 12, 12), rest=0)


def test_strokes_and_finished_slices_make_an_ordinary_data_set(tmp_path, serve):
    before = contents(scans(tmp_path, "abc"))
    reader = serve(tmp_path / "scans")
    reader.draw(STROKE, case=0, slice=0)
    reader.draw(FINISHED, case=0, slice=2)
    reader.draw(FINISHED, case=1, slice=1)
    reader.ask("decide", case=1, decision="flagged", note="=motion, «blurred»")
    assert reader.folder == tmp_path / "scans-labelled"
    assert np.array_equal(stored(reader), [STROKE, picture(), FINISHED])
    serve.stop()
    dataset = open_dataset(reader.folder)
    check(dataset).raise_if_fatal()
    assert dataset.description.ignore == UNDRAWN
    assert [(c.label is not None, c.flagged) for c in dataset.cases] == [
        (True, False),
        (True, True),
        (False, False),
    ]
    assert rows(reader.folder)["b"]["note"] == "'=motion, «blurred»"
    assert contents(tmp_path / "scans") == before
    assert [case.name for case in open_inputs([tmp_path]).cases] == ["a", "b", "c"]


def test_work_goes_on_after_a_move_with_new_scans_and_the_users_own_column(tmp_path, serve):
    reader = serve(scans(tmp_path / "old"))
    reader.draw(FINISHED, case=1, slice=1)
    serve(scans(tmp_path / "other"))
    shutil.move(tmp_path / "old", tmp_path / "new")
    table = tmp_path / "new/scans-labelled/cases.csv"
    header, *lines = table.read_text().splitlines()
    table.write_text("\r\n".join([f"{header},site", *(f"{x},Zürich" for x in lines)]), "utf-8-sig")
    reader = serve(scans(tmp_path / "new", "ab0"))
    listed = reader.ask("overview")["cases"]
    assert [(c["name"], c["finished_slices"]) for c in listed] == [("a", 0), ("b", 1), ("0", 0)]
    assert np.array_equal(reader.look(case=1, slice=1)["drawn"], FINISHED.ravel())
    assert rows(reader.folder)["b"]["site"] == "Zürich"
    assert serve(reader.folder).folder == reader.folder


def test_an_existing_mask_is_copied_and_any_version_restored(tmp_path, serve):
    data, mask = tmp_path / "data", block(SHAPE) * 255  # as a binary picture often is
    save(data / "images/a.nii.gz", mask)
    save(data / "labels/a.nii.gz", mask)
    before, reader = contents(data), serve(data)
    changed = picture((255, 0, 0, 2, 2), rest=0)
    reader.draw(changed, case=0, slice=1)
    reader.ask("restore", case=0, version=1)
    assert np.array_equal(stored(reader), mask.T)
    assert [kept["number"] for kept in reader.ask("versions", case=0)["versions"]] == [2, 1]
    reader.ask("restore", case=0, version=2)
    assert np.array_equal(stored(reader)[1], changed)
    assert open_dataset(reader.folder).description.foreground == (255,)
    assert contents(data) == before


def test_slices_that_a_data_set_left_undrawn_can_be_finished_as_empty(tmp_path, serve):
    mask = block(SHAPE) * np.array([1, 0, 0], np.uint8)
    for kind in ("images", "labels"):
        save(tmp_path / "data" / kind / "a.nii.gz", mask)
    (tmp_path / "data/dataset.toml").write_text(f'drawn = "slices"\n{TWO_LABELS}')
    reader = serve(tmp_path / "data")
    reader.draw(picture(rest=0), case=0, slice=1)
    serve.stop()
    dataset = open_dataset(reader.folder)
    read = dataset.read_mask(dataset.cases[0]).slices
    assert np.array_equal(read, [mask.T[0], picture(rest=0), picture()])


def test_an_edit_may_come_twice_but_never_overwrites_another(tmp_path, serve):
    reader = serve(scans(tmp_path))
    for _ in range(2):
        reader.ask("edit", case=0, runs=[[0, 4, UNDRAWN, 1]])
    with pytest.raises(RefusedError, match="409.*another tab"):
        reader.ask("edit", case=0, runs=[[2, 4, UNDRAWN, 2]])
    assert stored(reader)[0, 0, :6].tolist() == [1, 1, 1, 1, UNDRAWN, UNDRAWN]
    save(reader.folder / "labels/a.nii.gz", block(SHAPE))  # as from another program
    assert np.array_equal(reader.look(case=0)["drawn"], block(SHAPE).T[0].ravel())


def test_a_full_disk_changes_nothing(tmp_path, serve, monkeypatch):
    reader = serve(scans(tmp_path))
    reader.draw(STROKE, case=0)
    stored(reader)
    before = contents(reader.folder)
    with full_disk(monkeypatch), pytest.raises(RefusedError, match="507.*No space"):
        reader.draw(FINISHED, case=0)
    assert contents(reader.folder) == before
    assert np.array_equal(reader.look(case=0)["drawn"], STROKE.ravel())


@pytest.mark.filterwarnings("ignore:A header has steps of 1")
@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mhd", "a.npy", "a.tif", "a.png", "a"])
def test_masks_and_versions_keep_their_values_in_each_format(tmp_path, serve, name):
    slices = np.zeros((1 if name == "a.png" else 3, 16, 20), np.uint8)
    (data := tmp_path / "scans").mkdir()
    if name == "a":
        save_series(data / name, slices.T.astype(np.int16), AXIAL)
    elif name == "a.npy":
        np.save(data / name, slices)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(slices.squeeze()), data / name)
    (data / "dataset.toml").write_text('[labels]\n1 = "first"\n2 = "second"\n7 = "third"')
    first, second = picture((7, 1, 2, 4, 9), (2, 9, 9, 10, 12)), picture((1, 0, 0, 3, 3), rest=0)
    for labels in (first, second):
        reader = serve(data)
        reader.draw(labels, case=0)
    reader = serve(data)
    assert np.array_equal(reader.look(case=0)["drawn"], second.ravel())
    reader.ask("restore", case=0, version=1)
    assert np.array_equal(serve(data).look(case=0)["drawn"], first.ravel())


def test_a_folder_in_use_or_of_other_files_is_refused(tmp_path, serve):
    data, other = scans(tmp_path), scans(tmp_path / "other")
    folder = serve(data).folder
    for out, cause in [(None, "in use by"), (other, "not an empty"), (data / "x", "never changed")]:
        with pytest.raises(lamina.LaminaError, match=cause), label(data, out):
            pass
    serve(other)
    with pytest.raises(lamina.LaminaError, match="holds the labels of"), label(other, folder):
        pass


@pytest.fixture
def unhurried(monkeypatch):
    """Masks are written only when that is asked for."""
    monkeypatch.setattr(ProjectStore, "pause_seconds", 1e6)


def as_if_killed(root):
    """A copy of the files as they are at this moment."""
    shutil.copytree(root / "live", root / "killed", ignore=shutil.ignore_patterns(".lamina.*"))
    return root / "killed/scans"


def test_a_stroke_writes_only_itself_and_outlasts_a_kill(tmp_path, serve, unhurried):
    written = []
    for slices in (3, 30):
        root = tmp_path / str(slices)
        reader = serve(scans(root / "live", "a", shape=(20, 16, slices)))
        reader.draw(FINISHED, case="a", slice=0)
        stored(reader)
        before = contents(reader.folder)
        reader.draw(STROKE, case="a", slice=1)
        (new,) = contents(reader.folder).items() - before.items()
        written.append(len(new[1]))
        data = as_if_killed(root)
        stale = lamina.measure(data.with_name("scans-labelled")).rows
        assert {(row.qc_status, row.voxels) for row in stale} == {("withheld", None)}
        reader = serve(data)
        assert np.array_equal(voxels(reader.folder / "labels/a.nii.gz")[:2], [FINISHED, STROKE])
    assert written[0] == written[1] < 1000


def test_a_stroke_that_a_kill_cut_short_costs_no_other(tmp_path, serve, unhurried):
    reader = serve(scans(tmp_path / "live"))
    reader.draw(STROKE, case="a", slice=0)
    reader.draw(FINISHED, case="a", slice=1)
    data = as_if_killed(tmp_path)
    (segment,) = data.parent.rglob("*.edits")
    segment.write_bytes(segment.read_bytes()[:-5])
    assert np.array_equal(shown(serve(data)), [STROKE, picture(), picture()])


@pytest.mark.slow
@pytest.mark.parametrize("command", ["label", "review"])
def test_kills_at_random_moments_lose_no_saved_stroke(tmp_path, command):
    saved, lost = kill_at_random(tmp_path, command, kills=3, shape=(32, 32, 8))
    assert saved >= 3 and lost == 0


def test_old_changes_that_come_again_after_a_restart_are_not_replayed(tmp_path, serve):
    reader = serve(scans(tmp_path))
    old = {"id": "1", "case": "b", "runs": [[0, 4, UNDRAWN, 1]]}
    reader.ask("edit", **old)
    reader.ask("decide", id="2", case="b", decision="flagged")
    reader.ask("edit", id="3", case="b", runs=[[0, 4, 1, UNDRAWN], [9, 1, UNDRAWN, 2]])
    reader.ask("decide", id="4", case="b", decision="")
    reader = serve(tmp_path / "scans")
    reader.ask("edit", **old)
    assert reader.ask("decide", id="2", case="b", decision="flagged")["case"]["decision"] == ""
    assert np.array_equal(stored(reader, "b")[0], picture((2, 0, 9, 1, 10)))


def without_row(folder, name):
    table = folder / "cases.csv"
    lines = table.read_text().splitlines(keepends=True)
    table.write_text("".join(line for line in lines if not line.startswith(f"{name},")))


def test_a_waiting_stroke_finds_its_case_when_a_row_was_deleted(tmp_path, serve):
    folder = serve(scans(tmp_path, "abc")).folder
    serve.stop()
    without_row(folder, "a")
    reader = serve(folder)
    reader.ask("edit", case="b", runs=[[0, 4, UNDRAWN, 1]])
    with pytest.raises(RefusedError, match="no case 'a'"):
        reader.ask("edit", case="a", runs=[[0, 4, UNDRAWN, 2]])
    serve.stop()
    assert [file.name for file in (folder / "labels").iterdir()] == ["b.nii.gz"]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_mask_whose_row_was_deleted_is_never_lost(tmp_path, serve, has_record):
    reader = serve(scans(tmp_path))
    reader.draw(FINISHED, case="a", slice=2)
    serve.stop()
    without_row(reader.folder, "a")
    if not has_record:  # as in a copy that left the hidden files out
        shutil.rmtree(reader.folder / ".journal")
    reader = serve(tmp_path / "scans")
    reader.draw(STROKE, case="a", slice=0)
    if has_record:
        assert np.array_equal(stored(reader), [STROKE, picture(), FINISHED])
    reader.ask("restore", case="a", version=1)
    assert np.array_equal(stored(reader), [picture(), picture(), FINISHED])


@pytest.mark.parametrize("restart", [True, False])
def test_a_mask_and_a_decision_lapse_with_their_scan(tmp_path, serve, restart):
    reader = serve(scans(tmp_path))
    old = reader.ask("open", case="a")["scan"]
    reader.draw(FINISHED, case="a", slice=1)
    reader.ask("decide", case="a", decision="accepted")
    accepted = stored(reader)
    save(tmp_path / "scans/a.nii.gz", block(SHAPE))
    problems = check(open_dataset(reader.folder)).problems
    assert any(own.fatal and "has changed since" in own.message for own in problems)
    with pytest.warns(lamina.LaminaWarning, match="has changed since it was drawn"):
        reader = serve(tmp_path / "scans") if restart else reader
        reader.ask("open", case="a")
    row = reader.ask("overview")["cases"][0]
    assert (row["decision"], row["findings"][0]["code"]) == ("", "scan_changed")
    assert open_dataset(reader.folder).cases[0].label is None
    with pytest.raises(RefusedError, match="409.*labels of a have changed"):
        reader.ask("edit", case="a", scan=old, runs=[[0, 4, UNDRAWN, 1]])
    latest = max((reader.folder / "versions/a").glob("*.nii.gz"))
    assert np.array_equal(voxels(latest), accepted)
    titles = [own["title"] for own in reader.ask("versions", case="a")["versions"]]
    assert titles == ["Drawn on another scan"] * 2


def test_a_copy_without_its_hidden_files_still_notices_a_new_scan(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.draw(FINISHED, case="a", slice=1)
    serve.stop()
    shutil.rmtree(reader.folder / ".journal")
    save(tmp_path / "scans/a.nii.gz", block(SHAPE))
    with pytest.warns(lamina.LaminaWarning, match="has changed since it was drawn"):
        assert (shown(serve(tmp_path / "scans")) == UNDRAWN).all()


def test_versions_are_compressed_and_bounded_and_keep_the_first(tmp_path, serve, monkeypatch):
    monkeypatch.setattr(journal, "MAX_VERSIONS", 8)
    save(tmp_path / "scans/a.nii", np.zeros((64, 64, 20), np.int16))
    (tmp_path / "scans/dataset.toml").write_text(TWO_LABELS)
    reader = serve(tmp_path / "scans")
    for n in range(20):
        reader.draw(np.eye(64, dtype=int), case="a", slice=n)
        versions = reader.ask("versions", case="a")["versions"]
    finished = [version["finished_slices"] for version in versions]
    assert len(finished) == 8 and finished[:4] == [19, 18, 17, 16] and finished[-1] == 1
    files = sorted((reader.folder / "versions/a").glob("*.nii.gz"))
    mask = (reader.folder / "labels/a.nii").stat().st_size
    assert len(files) == 8 and sum(file.stat().st_size for file in files) < mask
    assert len(gzip.decompress(files[0].read_bytes())) == mask
    reader.ask("restore", case="a", version=versions[-1]["number"])
    assert reader.ask("status", place={"case": "a"})["finished"] == [0]


def test_undo_takes_back_one_action_and_leaves_later_work(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.ask("edit", id="stroke", case="a", runs=[[0, 4, UNDRAWN, 1]])
    reader.ask("edit", id="other tab", case="a", runs=[[2, 1, 1, 2]])
    reader.ask("decide", id="accept", case="a", decision="accepted")
    assert UNDRAWN not in shown(reader)
    assert reader.ask("undo", id="u1", case="a", of="accept")["case"]["decision"] == ""
    reader.ask("undo", id="u2", case="a", of="stroke")
    assert np.array_equal(stored(reader), [picture((2, 0, 2, 1, 3)), picture(), picture()])
    reader.ask("undo", id="redo", case="a", of="u2")
    assert stored(reader)[0, 0, :5].tolist() == [1, 1, 2, 1, UNDRAWN]
    with pytest.raises(RefusedError, match="too old to undo"):
        reader.ask("undo", case="b", of="stroke")


def test_an_acceptance_ends_when_voxels_are_undrawn_again(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.ask("decide", case="a", decision="accepted")
    assert reader.ask("edit", case="a", runs=[[0, 4, 0, 1]])["case"]["decision"] == "accepted"
    assert reader.ask("edit", case="a", runs=[[0, 4, 1, UNDRAWN]])["case"]["decision"] == ""


def test_a_case_whose_only_stroke_is_undone_has_no_mask(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.draw(STROKE, case="a", id="stroke")
    stored(reader)
    reader.ask("undo", case="a", of="stroke")
    serve.stop()
    assert [case.label for case in open_dataset(reader.folder).cases] == [None, None]


def test_a_note_typed_in_two_tabs_keeps_both_texts(tmp_path, serve):
    reader = serve(scans(tmp_path))
    reader.ask("note", case="a", was="", note="motion")
    assert reader.ask("note", case="a", was="", note="apex")["case"]["note"] == "motion / apex"
    assert reader.ask("note", case="a", was="motion / apex", note="")["case"]["note"] == ""


def test_a_table_that_a_spreadsheet_holds_delays_no_stroke(tmp_path, serve, monkeypatch):
    def held(*_):
        raise lamina.core.files.FileHeldError("cases.csv is open in another program")

    reader = serve(scans(tmp_path))
    monkeypatch.setattr(ProjectStore, "pause_seconds", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr("lamina.labelling.project.write_csv", held)
        reader.draw(STROKE, case="a", slice=0)
        eventually(lambda: "open in another program" in reader.ask("status")["trouble"])
        reader.draw(FINISHED, case="a", slice=1)
    assert np.array_equal(stored(reader), [STROKE, FINISHED, picture()])
    assert rows(reader.folder)["a"]["label"] == "labels/a.nii.gz"
    eventually(lambda: not reader.ask("status")["trouble"])
