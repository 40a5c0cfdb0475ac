import shutil

import numpy as np
import pytest

import lamina
from benchmarks.reader import RefusedError
from lamina.datasets import check, open_dataset, open_inputs
from lamina.labelling import label
from tests.labelling.builders import (
    SHAPE,
    UNDRAWN,
    contents,
    full_disk,
    picture,
    rows,
    scans,
    stored,
)
from tests.report.builders import TWO_LABELS, add_case, block, predictions, save

STROKE, FINISHED = picture((1, 2, 3, 4, 9)), picture((1, 2, 3, 4, 9), (2, 8, 8, 12, 12), rest=0)


def test_strokes_and_finished_slices_make_an_ordinary_data_set(tmp_path, serve):
    before = contents(scans(tmp_path, "abc"))
    reader = serve(tmp_path / "scans")
    reader.draw(STROKE, case=0, slice=0)
    reader.draw(FINISHED, case=0, slice=2)
    reader.draw(FINISHED, case=1, slice=1)
    reader.ask("decide", case=1, decision="flagged", note="=motion, «blurred»")
    assert reader.folder == tmp_path / "scans-labelled"
    assert np.array_equal(stored(reader.folder), [STROKE, picture(), FINISHED])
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
    assert np.array_equal(stored(reader.folder), mask.T)
    assert [kept["number"] for kept in reader.ask("versions", case=0)["versions"]] == [2, 1]
    reader.ask("restore", case=0, version=2)
    assert np.array_equal(stored(reader.folder)[1], changed)
    assert open_dataset(reader.folder).description.foreground == (255,)
    assert contents(data) == before


def test_slices_that_a_data_set_left_undrawn_can_be_finished_as_empty(tmp_path, serve):
    mask = block(SHAPE) * np.array([1, 0, 0], np.uint8)
    for kind in ("images", "labels"):
        save(tmp_path / "data" / kind / "a.nii.gz", mask)
    (tmp_path / "data/dataset.toml").write_text(f'drawn = "slices"\n{TWO_LABELS}')
    reader = serve(tmp_path / "data")
    reader.draw(picture(rest=0), case=0, slice=1)
    dataset = open_dataset(reader.folder)
    read = dataset.read_mask(dataset.cases[0]).slices
    assert np.array_equal(read, [mask.T[0], picture(rest=0), picture()])


def test_predictions_are_proposals_until_they_are_accepted(tmp_path, serve):
    mask = block(SHAPE)
    cases = [add_case(tmp_path, n, mask, mask, review_score=s) for n, s in ("a1", "b3", "c2")]
    before = contents(predictions(tmp_path, cases))
    reader = serve(tmp_path / "masks")
    assert reader.ask("next")["place"]["case"] == 1  # the highest review score
    seen = reader.look(case=0, slice=1)
    assert np.array_equal(seen["proposal"], mask.T[1].ravel()) and set(seen["drawn"]) == {UNDRAWN}
    reader.draw(picture((0, 4, 4, 8, 6), (2, 0, 0, 1, 1)), case=1, slice=1)
    for number in (0, 1):
        reader.ask("decide", case=number, decision="accepted")
    corrected = mask.T.copy()
    corrected[1, 4:8, 4:6], corrected[1, 0, 0] = 0, 2
    assert np.array_equal(stored(reader.folder, "a"), mask.T)
    assert np.array_equal(stored(reader.folder, "b"), corrected)
    made = [(case.label and case.author) for case in open_dataset(reader.folder).cases]
    assert made == ["accepted", "corrected", None]
    assert contents(tmp_path / "masks") == before
    lamina.measure(reader.folder)


def test_an_edit_may_come_twice_but_never_overwrites_another(tmp_path, serve):
    reader = serve(scans(tmp_path))
    for _ in range(2):
        reader.ask("edit", case=0, runs=[[0, 4, UNDRAWN, 1]])
    with pytest.raises(RefusedError, match="409.*another tab"):
        reader.ask("edit", case=0, runs=[[2, 4, UNDRAWN, 2]])
    assert stored(reader.folder)[0, 0, :6].tolist() == [1, 1, 1, 1, UNDRAWN, UNDRAWN]
    save(reader.folder / "labels/a.nii.gz", block(SHAPE))  # as from another program
    assert np.array_equal(reader.look(case=0)["drawn"], block(SHAPE).T[0].ravel())


def test_a_full_disk_changes_nothing(tmp_path, serve, monkeypatch):
    reader = serve(scans(tmp_path))
    reader.draw(STROKE, case=0)
    before = contents(reader.folder)
    with full_disk(monkeypatch), pytest.raises(RefusedError, match="507.*No space"):
        reader.draw(FINISHED, case=0)
    assert contents(reader.folder) == before
    assert np.array_equal(reader.look(case=0)["drawn"], STROKE.ravel())


def test_structures_are_named_and_renamed_but_not_removed_from_masks(tmp_path, serve):
    reader = serve(scans(tmp_path, description=None))
    layers = [{"name": " NFL ", "layer": True}, {"name": "fluid"}, {"name": "RPE", "layer": True}]
    reader.ask("name", structures=layers, modality="oct")
    description = open_dataset(reader.folder).description
    assert (description.labels, description.layers) == ({1: "NFL", 2: "fluid", 3: "RPE"}, (1, 3))
    reader.draw(STROKE, case=0)
    for wrong, cause in [(layers[1:], "cannot be removed"), (layers * 2, "Two structures")]:
        with pytest.raises(RefusedError, match=cause):
            reader.ask("name", structures=wrong)
    reader.ask("name", structures=[{"name": n, "value": v} for v, n in enumerate("xyz", 1)])
    assert open_dataset(reader.folder).description.labels == {1: "x", 2: "y", 3: "z"}


def test_a_folder_in_use_or_of_other_files_is_refused(tmp_path, serve):
    data, other = scans(tmp_path), scans(tmp_path / "other")
    folder = serve(data).folder
    for out, cause in [(None, "in use by"), (other, "not an empty"), (data / "x", "never changed")]:
        with pytest.raises(lamina.LaminaError, match=cause), label(data, out):
            pass
    serve(other)
    with pytest.raises(lamina.LaminaError, match="holds the labels of"), label(other, folder):
        pass
