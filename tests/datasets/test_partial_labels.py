"""Masks that are drawn in part are read, split, scored and measured only where they are drawn."""

from dataclasses import replace

import numpy as np
import pytest

from lamina import LaminaError, evaluate, measure
from lamina.datasets import assign_splits, check, open_dataset, read_description, write_description
from lamina.datasets.checks.result import in_words
from tests.datasets.builders import blocks, messages, noise, save

SHAPE = (40, 40, 20)
THICK, CUBIC = np.diag([1.0, 1, 5, 1]), np.diag([2.0, 2, 2, 1])
NAMES = '[labels]\n1 = "liver"\n2 = "left kidney"\n'


def organs():
    """A ball of label 1, and a box of label 2 with 6 × 6 × 12 voxels."""
    i, j, k = np.indices(SHAPE)
    mask = ((i - 14) ** 2 + (j - 20) ** 2 + (k - 10) ** 2 < 81).astype(np.uint8)
    mask[28:34, 17:23, 4:16] = 2
    return mask


def sparse(axis=2):
    """The organs on every fourth slice."""
    return organs() * (np.indices(SHAPE)[axis] % 4 == 2).astype(np.uint8)


def table(root, rows, columns="", described=NAMES, affine=THICK, seen=None):
    """Each row is a mask or None, and its cells of `columns`. The scans show `seen`."""
    lines = [f"image,label,{columns}"]
    for n, (mask, cells) in enumerate(rows):
        shown = organs() if seen is None else seen
        save(root / f"s{n}.nii", noise(n, SHAPE) + 300 * shown.astype(np.int16), affine)
        label = "" if mask is None else save(root / f"m{n}.nii", mask, affine).name
        lines.append(f"s{n}.nii,{label},{cells}")
    save(root / "cases.csv", "\n".join(lines))
    save(root / "dataset.toml", described)
    return root


def warnings_of(root):
    return messages(check(open_dataset(root)), fatal=False)


@pytest.mark.parametrize(("affine", "axis"), [(THICK, 2), (THICK, 1), (CUBIC, 0), (CUBIC, 2)])
def test_undrawn_slices_are_ignored_in_whichever_plane_they_lie(tmp_path, affine, axis):
    table(tmp_path, [(sparse(axis), "")], described='drawn = "slices"', affine=affine)
    dataset = open_dataset(tmp_path)
    drawn = sparse(axis).any(axis=tuple({0, 1, 2} - {axis}), keepdims=True)
    wanted = np.where(drawn, organs().astype(int), dataset.description.ignore)
    assert (dataset.read(dataset.cases[0])[1].voxels == wanted).all()
    assert (dataset.read_mask(dataset.cases[0]).voxels == wanted).all()


def test_a_row_overrules_the_description_and_no_label_is_taken_for_ignore(tmp_path):
    white = (sparse() > 0) * np.uint8(255)
    rows = [(white, ""), (white, " ALL ")]
    dataset = open_dataset(table(tmp_path, rows, "Drawn", 'drawn = "slices"'))
    assert check(dataset).description.foreground == (255,)
    partial, whole = map(dataset.read_mask, dataset.cases)
    assert (partial.voxels[:, :, 0] == dataset.description.ignore).all()
    assert (whole.voxels == white).all()


def test_each_frame_has_its_own_drawn_slices(tmp_path):
    cine = np.stack([sparse(), np.roll(sparse(), 1, axis=2)], axis=3)
    table(tmp_path, [(cine, "slices")], "drawn", "ignore = 9")
    save(tmp_path / "s0.nii", noise(0, cine.shape), THICK)
    dataset = open_dataset(tmp_path)
    corner = dataset.read(dataset.cases[0])[1].voxels[0, 0]
    assert corner[10:12].tolist() == [[0, 9], [9, 0]]


def test_drawn_is_written_but_never_passed_on_to_a_model(tmp_path):
    description = read_description(save(tmp_path / "a.toml", 'drawn = "Slices"'))
    write_description(description, tmp_path / "b.toml")
    assert 'drawn = "slices"' in (tmp_path / "b.toml").read_text()
    assert type(description).model_validate_json(description.model_dump_json()).drawn == "all"


@pytest.mark.parametrize("cell", ["2", "2.0", "Left_Kidney", " 2 | left kidney |"])
def test_undrawn_takes_values_and_names(tmp_path, cell):
    dataset = open_dataset(table(tmp_path, [(organs() % 2, cell), (organs(), "")], "undrawn"))
    assert [case.undrawn for case in dataset.cases] == [(2,), ()]
    assert dataset.read_mask(dataset.cases[0]).undrawn == (2,)


@pytest.mark.parametrize(
    ("column", "cell"), [("undrawn", "3"), ("undrawn", "0"), ("undrawn", "lung"), ("drawn", "some")]
)
def test_a_cell_that_cannot_be_read_is_refused(tmp_path, column, cell):
    with pytest.raises(LaminaError, match=f"{column} .* '{cell}' for s0"):
        open_dataset(table(tmp_path, [(organs(), cell)], column))


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_scores_count_only_what_was_drawn(tmp_path, protocol):
    rows = [(sparse(), "slices,"), (organs() % 2, ",2")]
    truth = table(tmp_path / "true", rows, "drawn,undrawn")
    wrong = organs()
    wrong[:3, :3, 1] = 1  # in a slice that nobody drew
    save(tmp_path / "out/s0.nii", wrong, THICK)
    save(tmp_path / "out/s1.nii", organs(), THICK)
    scores = evaluate(tmp_path / "out", truth, protocol)
    assert [(row.case, row.label, row.dice) for row in scores.rows] == [
        ("s0", 1, 1),
        ("s0", 2, 1),
        ("s1", 1, 1),
    ]
    assert scores.mean["pixel_accuracy"] == 1
    assert any("some labels of s1" in note for note in scores.notes)


def test_a_partial_mask_gives_no_volume(tmp_path):
    rows = [(sparse(), "slices,"), (organs() % 2, ",2"), (organs(), ",")]
    truth = table(tmp_path / "true", rows, "drawn,undrawn")
    kidneys = [row for row in measure(truth).rows if row.label == 2]
    assert [row.volume_ml for row in kidneys] == [None, None, pytest.approx(6 * 6 * 60 / 1000)]
    assert [row.area_mm2 for row in kidneys] == [36, None, 36]
    assert measure(truth / "m0.nii", dataset=truth).rows[1].volume_ml is None
    for n in range(3):
        save(tmp_path / f"out/s{n}.nii", organs(), THICK)
    whole = measure(tmp_path / "out", truth=truth)
    assert all(row.volume_ml for row in whole.rows)
    assert {row.label: [point[0] for point in row.points] for row in whole.agreement} == {
        1: ["s1", "s2"],
        2: ["s2"],
    }


@pytest.mark.filterwarnings("ignore:.*only")
@pytest.mark.parametrize("fold", [None, 1])
def test_held_out_patients_never_train_even_without_labels(tmp_path, fold):
    labelled = [(organs(), "a,train"), (organs(), "b,valid")]
    bare = [(None, cells) for cells in ("a,", "b,", "c,valid", "c,", "d,test", "e,train", "f,")]
    dataset = assign_splits(
        open_dataset(table(tmp_path, labelled + bare, "patient,split")), 0, fold
    )
    barred = {case.patient for case in dataset.cases if case.split == "valid"} | {"b"}
    for again in (dataset, assign_splits(dataset)):
        assert {case.patient for case in again.unlabelled} == {"a", "e", "f"} - barred


def test_unlabelled_scans_are_no_fault_but_a_copy_of_a_held_out_one_leaks(tmp_path):
    rows = [(organs(), "train"), (organs(), "valid"), (None, "train"), (None, "train")]
    dataset = open_dataset(table(tmp_path, rows, "split"))
    findings = check(dataset)
    assert not findings.problems
    assert "Masks      2 complete; 2 unlabelled scans (2 patients)" in in_words(findings)
    (tmp_path / "s3.nii").write_bytes((tmp_path / "s1.nii").read_bytes())
    assert check(assign_splits(dataset), ["train", "valid"], unlabelled=True).leaks == ("s3",)


@pytest.mark.parametrize("complete", [(0, 1), (4, 7), (9,)])
def test_complete_masks_validate(tmp_path, complete):
    strokes = np.where(np.indices(SHAPE)[1] == 20, organs(), 9)
    partial = [(sparse(), "slices,"), (organs() % 2, ",2"), (strokes, ",")]
    rows = [(organs(), ",") if n in complete else partial[n % 3] for n in range(10)]
    dataset = assign_splits(open_dataset(table(tmp_path, rows, "drawn,undrawn", "ignore = 9")))
    (valid,) = [n for n, case in enumerate(dataset.cases) if case.split == "valid"]
    assert valid in complete


@pytest.mark.parametrize(
    ("affine", "kept"),
    [
        (THICK, np.indices(SHAPE)[2] % 4 == 2),
        (CUBIC, np.indices(SHAPE)[0] % 5 == 0),
        (THICK, np.indices(SHAPE)[2] != 10),
        (CUBIC, np.indices(SHAPE)[1] == 20),
    ],
)
def test_check_notices_skipped_slices(tmp_path, affine, kept):
    rows = [(organs() * kept, "")]
    assert 'drawn = "slices"' in warnings_of(table(tmp_path, rows, affine=affine))
    for stated in ("slices", "all"):
        assert not warnings_of(table(tmp_path, rows, "", f'drawn = "{stated}"', affine))


def test_lesions_in_slices_of_their_own_are_complete(tmp_path):
    lesions = np.zeros(SHAPE, np.uint8)
    for n in range(4):
        lesions[9 * n : 9 * n + 4, 5:9, 4 * n] = 1
    assert not warnings_of(table(tmp_path, [(lesions, "")], described="", seen=lesions))


@pytest.mark.parametrize("rest", [0, 4])
def test_check_tells_scribbles_from_vessels(tmp_path, rest):
    inside, strokes = np.zeros(SHAPE, np.uint8), np.full(SHAPE, rest, np.uint8)
    inside[2:38, 4:24], strokes[6:34, 13:15], strokes[6:34, 32] = 1, 1, 0
    drawn = table(tmp_path / "drawn", [(strokes, "")], described="", seen=inside)
    assert f"ignore = {rest}" in warnings_of(drawn)
    vessels = (strokes == 1).astype(np.uint8)
    assert not warnings_of(table(tmp_path / "thin", [(vessels, "")], described="", seen=vessels))


def test_an_unnamed_value_that_fills_the_mask_may_be_ignore(tmp_path):
    table(tmp_path, [(np.where(np.indices(SHAPE)[1] == 20, organs(), 4), "")])
    assert "ignore = 4" in messages(check(open_dataset(tmp_path)), fatal=True)


def test_check_notices_an_organ_that_many_masks_lack(tmp_path):
    masks = [organs(), organs(), organs() % 2, organs() % 2]
    rows = [(mask, "") for mask in masks]
    found = warnings_of(table(tmp_path, rows))
    assert "left kidney (2)" in found and "undrawn" in found
    assert not warnings_of(table(tmp_path, rows, described=NAMES.replace("left kidney", "tumour")))
    assert not warnings_of(table(tmp_path, zip(masks, ["", "", 2, 2], strict=True), "undrawn"))
    assert "is drawn there" in warnings_of(table(tmp_path, [(organs(), "2")], "undrawn"))


@pytest.mark.parametrize(("stated", "unlabelled"), [("", [1, 3]), ('drawn = "all"', [])])
def test_the_empty_frames_of_a_cine_are_not_learned_as_background(tmp_path, stated, unlabelled):
    drawn = np.stack([blocks(), blocks(()), blocks((2, 1)), blocks(())], axis=-1)
    save(tmp_path / "images/a.nii", noise(0, drawn.shape))
    save(tmp_path / "labels/a.nii", drawn)
    save(tmp_path / "dataset.toml", stated)
    dataset = open_dataset(tmp_path)
    dataset = replace(dataset, description=check(dataset).description)  # as training reads it
    voxels = dataset.read_mask(dataset.cases[0]).voxels
    assert np.flatnonzero((voxels == -1).all(axis=(0, 1, 2))).tolist() == unlabelled
    assert np.array_equal(voxels[..., ::2], drawn[..., ::2])
