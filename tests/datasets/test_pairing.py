"""Predictions meet their truths on one grid, and names decide their values."""

import highdicom
import numpy as np
import pydicom
import pytest

from lamina import LaminaError, read_mask
from lamina.core.description import Description
from lamina.datasets import Case, open_masks
from lamina.datasets.gathering import gather, under_one_numbering
from lamina.datasets.numbering import combined
from lamina.datasets.pairing import pair, read_pair
from tests.datasets.builders import (
    AFFINE,
    SHAPE,
    blocks,
    dicom_series,
    noise,
    save,
    slicer_segmentation,
)


def read_all(predictions, truth):
    truth, predictions = under_one_numbering([open_masks(truth), open_masks(predictions)])
    pairs = pair(predictions, truth).pairs
    return [read_pair(predictions, case, truth, true) for case, true in pairs], truth


def voxels_by_name(mask):
    return {
        mask.names[v]: np.argwhere(mask.voxels == v).tolist() for v in np.unique(mask.voxels)[1:]
    }


LIVER, SPLEEN = (np.argwhere(blocks() == value).tolist() for value in (1, 2))


def test_segments_drawn_in_any_order_share_their_values(tmp_path):
    straight = blocks((1, 2)), {1: "liver", 2: "spleen"}
    swapped = blocks((2, 1)), {1: "Spleen", 2: "Liver"}
    for name, true, predicted in ("a", straight, swapped), ("b", swapped, straight):
        slicer_segmentation(tmp_path / f"true/{name}.seg.nrrd", *true)
        slicer_segmentation(tmp_path / f"out/{name}.seg.nrrd", *predicted)
    pairs, truth = read_all(tmp_path / "out", tmp_path / "true")
    for mask in (*pairs[0], *pairs[1]):
        assert np.array_equal(mask.voxels, blocks((1, 2)))
        assert mask.names == {1: "liver", 2: "spleen"}
    assert "matched by name" in truth.numbering_notes[0]


def test_a_models_labels_take_the_truths_values_with_their_roles(tmp_path):
    save(tmp_path / "true/a.nii", blocks((5, 7)))
    save(tmp_path / "true/dataset.toml", '[labels]\n5 = "liver"\n7 = "spleen"')
    save(tmp_path / "out/a.nii", blocks((7, 1, 5)))
    names = '[labels]\n7 = "liver"\n1 = "spleen"\n5 = "tumour"'
    save(tmp_path / "out/dataset.toml", f"layers = [1, 7]\n{names}")
    ((predicted, _),), truth = read_all(tmp_path / "out", tmp_path / "true")
    assert np.array_equal(predicted.voxels, blocks((5, 7, 8)))
    assert predicted.names[8] == "tumour" and truth.description.layers == (7, 5)


def named_folders(root, true, predicted, values=(1, 2)):
    for folder, names, own in ("true", true, (1, 2)), ("out", predicted, values):
        save(root / folder / "a.nii", blocks(own))
        save(root / folder / "dataset.toml", '[labels]\n1 = "{}"\n2 = "{}"'.format(*names))
    (masks,), truth = read_all(root / "out", root / "true")
    return *masks, truth.numbering_notes


def test_abbreviations_pair_by_what_they_mean_whatever_their_numbers(tmp_path):
    names = ("right ventricle", "left ventricle")
    predicted, true, _ = named_folders(tmp_path, names, ("LV", "RV"), values=(2, 1))
    assert np.array_equal(predicted.voxels, true.voxels)


def test_an_unknown_name_keeps_its_value_with_a_note(tmp_path):
    predicted, true, notes = named_folders(tmp_path, ("wall", "blood"), ("wall", "inside"))
    assert np.array_equal(predicted.voxels, true.voxels)
    assert "'inside'; it was taken for 'blood'" in notes[0]


def test_two_organs_never_pair_by_their_number(tmp_path):
    predicted, true, _ = named_folders(tmp_path, ("liver", "spleen"), ("liver", "pancreas"))
    assert np.array_equal(predicted.inside("pancreas"), true.inside("spleen"))
    assert not predicted.inside("spleen").any()


def test_two_segments_of_one_name_count_together(tmp_path):
    slicer_segmentation(tmp_path / "true/a.seg.nrrd", blocks(), {1: "Lesion", 2: "Lesion"})
    slicer_segmentation(tmp_path / "out/a.seg.nrrd", blocks((1, 1)), {1: "lesion"})
    assert read_mask(tmp_path / "true/a.seg.nrrd").inside("Lesion").sum() == 36
    ((predicted, true),), _ = read_all(tmp_path / "out", tmp_path / "true")
    assert np.array_equal(predicted.voxels, true.voxels)


def test_a_true_segment_that_the_model_lacks_stays_a_label_of_its_own(tmp_path):
    slicer_segmentation(tmp_path / "true/a.seg.nrrd", blocks((2, 1)), {1: "spleen", 2: "liver"})
    save(tmp_path / "out/a.nii", blocks((1,)))
    save(tmp_path / "out/dataset.toml", '[labels]\n1 = "liver"')
    ((predicted, true),), _ = read_all(tmp_path / "out", tmp_path / "true")
    assert voxels_by_name(true) == {"liver": LIVER, "spleen": SPLEEN}
    assert np.array_equal(predicted.voxels == 1, true.voxels == 1)


def test_a_segment_that_the_truths_description_lacks_is_refused(tmp_path):
    save(tmp_path / "true/a.nii", blocks((1,)))
    save(tmp_path / "true/dataset.toml", '[labels]\n1 = "liver"')
    slicer_segmentation(tmp_path / "out/a.seg.nrrd", blocks((1,)), {1: "spleen"})
    with pytest.raises(LaminaError, match="'spleen'"):
        read_all(tmp_path / "out", tmp_path / "true")


def test_masks_that_are_measured_together_never_share_a_value_between_names(tmp_path):
    for name in "liver", "spleen":
        slicer_segmentation(tmp_path / f"{name}.seg.nrrd", blocks((1,)), {1: name})
    cases, _ = gather(sorted(tmp_path.iterdir()), None)
    assert [source.read_mask(case).names for source, case in cases] == [{1: "liver"}, {2: "spleen"}]


@pytest.mark.parametrize("stated", [{"background": [0]}, {"labels": {8: "b", 9: "c"}}])
def test_the_predictions_cannot_hide_what_the_truth_scores(stated):
    lent = Description(background=(0, 8), modality="oct")
    description = combined(Description(**stated), lent)
    assert (description.background, description.modality) == ((0,), "oct")
    assert combined(Description(labels={9: "c"}), Description(ignore=9)).ignore is None
    assert combined(Description(), lent).background == (0, 8)


@pytest.mark.parametrize(("first", "second"), [([0, 1, 2], [1, 2, 3]), ([0], [5]), ([0, 4], [1])])
def test_two_segs_without_their_empty_frames_meet_on_one_grid(tmp_path, first, second):
    dicom_series(tmp_path / "ct", noise(0, (12, 10, 6)))
    images = [pydicom.dcmread(tmp_path / f"ct/IM{k}") for k in range(6)]
    for image in images:
        for key in ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID"):
            setattr(image, key, "")
        image.AccessionNumber = image.StudyDate = image.StudyTime = ""
    tissue = pydicom.sr.codedict.codes.SCT.Tissue
    segment = highdicom.seg.SegmentDescription(1, "organ", tissue, tissue, "MANUAL")
    for name, slices in ("a", first), ("b", second):
        frames = np.zeros((6, 10, 12), np.uint8)
        frames[slices, 2:4, 1:6] = 1
        series = highdicom.UID(), 2, highdicom.UID(), 1, *"mm11"
        seg = highdicom.seg.Segmentation(images, frames, "BINARY", [segment], *series)
        seg.save_as(tmp_path / f"{name}.dcm")
    (masks,), _ = read_all(tmp_path / "a.dcm", tmp_path / "b.dcm")
    assert masks[0].geometry.order_onto(masks[1].geometry)
    for mask, slices in zip(masks, (first, second), strict=True):
        heights = mask.geometry.positions(np.argwhere(mask.voxels))[:, 2]
        assert sorted(heights.round()) == sorted([-5 + 4 * k for k in slices] * 10)


def test_two_cropped_segmentations_meet_on_one_grid(tmp_path):
    for name, start in ("a", (1, 2, 0)), ("b", (2, 1, 1)):
        slicer_segmentation(
            tmp_path / f"{name}.seg.nrrd", np.ones((3, 3, 2), "u1"), {1: "x"}, start
        )
    ((a, b),), _ = read_all(tmp_path / "a.seg.nrrd", tmp_path / "b.seg.nrrd")
    assert (a.voxels.sum(), b.voxels.sum(), (a.voxels & b.voxels).sum()) == (18, 18, 4)


def test_a_prediction_with_no_orientation_follows_the_scan_and_not_the_truth(tmp_path):
    save(tmp_path / "true/images/a.nii", noise(0))
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = SHAPE[0] - 1
    save(tmp_path / "true/labels/a.nii", blocks()[::-1], AFFINE @ mirror)
    save(tmp_path / "out/a.npy", blocks().T)
    ((predicted, true),), _ = read_all(tmp_path / "out", tmp_path / "true")
    assert np.array_equal(predicted.voxels, true.voxels)


def test_a_failed_prediction_keeps_its_truth_and_its_message(tmp_path):
    save(tmp_path / "true/a_gt.nii", blocks())
    save(tmp_path / "out/cases.csv", "image,label,status,review_score,message\na.nii,,failed,,cut")
    pairing = pair(open_masks(tmp_path / "out"), open_masks(tmp_path / "true"))
    assert [(case.name, true.name) for case, true in pairing.misses] == [("a", "a_gt")]
    assert (pairing.failed[0].message, pairing.missing) == ("cut", ())


def test_bare_masks_borrow_their_scan_patient_and_eye(tmp_path):
    save(tmp_path / "out/a.nii", blocks())
    save(tmp_path / "data/cases.csv", "image,patient,laterality\nscans/a.nii,P1,OS")
    ((_, case),), _ = gather([tmp_path / "out"], open_masks(tmp_path / "data"))
    assert (case.images, case.patient, case.eye) == ((tmp_path / "data/scans/a.nii",), "P1", "left")


def test_a_row_is_read_into_typed_fields_and_bad_cells_into_faults():
    cells = {"phase": "End-systole", "eye": "OD", "centre_column": "2.5", "centre_slice": "4"}
    case = Case("a", (), None, extra=cells | {"review_score": "0.5", "reasons": "x; y"})
    assert (case.phase, case.eye, case.centre, case.faults) == ("es", "right", (2.5, 4), {})
    assert (case.prediction.review_score, case.prediction.reasons) == (0.5, ("x", "y"))
    bad = Case("b7", (), None, extra={"eye": "both", "centre_column": "nan", "centre_slice": "1"})
    assert (bad.eye, bad.centre, bad.prediction) == (None, None, None)
    with pytest.raises(LaminaError, match=r"eye of b7.*'both'.*centre_column"):
        bad.require("eye", "centre")
