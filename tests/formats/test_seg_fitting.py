"""A SEG lands on the scan that it was drawn on, and on no other."""

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid

from lamina import LabelMap, LaminaError, LaminaWarning, evaluate, read_mask, read_scan
from lamina.formats import dicom
from tests.formats.builders import save_image

EMPTY = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber"), "")
DEPTHS = (0, 5, 10, 15, 20, 25)


def organ(count=6):
    slices = np.zeros((count, 5, 7), np.uint8)
    slices[count // 3 : count // 3 + 2, 1:3, 2:7] = 1
    return slices


def series(folder, depths=DEPTHS, **attributes):
    pixels = np.zeros((5, 7))
    return [
        save_image(folder / f"{k}.dcm", pixels, (0, 0, z), **EMPTY, **attributes)
        for k, z in enumerate(depths)
    ]


def picture(path, pixels, **attributes):
    dataset = pydicom.dcmread(save_image(path, pixels, None, **EMPTY, **attributes))
    del dataset.FrameOfReferenceUID, dataset.ImageOrientationPatient, dataset.SliceThickness
    dataset.save_as(path)
    return path


def save_seg(path, sources, slices):
    tissue = pydicom.sr.coding.Code("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(1, "organ", tissue, tissue, "MANUAL")]
    ids = ("1.2.5", 1, "1.2.6", 1, "maker", "model", "1", "0")
    images = list(map(pydicom.dcmread, sources))
    highdicom.seg.Segmentation(images, slices, "BINARY", segments, *ids).save_as(path)
    return path


@pytest.mark.parametrize("other", [{"FrameOfReferenceUID": "1.9.2"}, {"PatientID": "8"}])
def test_a_seg_of_another_scan_is_refused_with_both_series(tmp_path, other):
    seg = save_seg(tmp_path / "a.dcm", series(tmp_path / "a"), organ())
    sources = series(tmp_path / "b", SeriesInstanceUID="1.9.3", **other)
    for like in (
        read_scan(tmp_path / "b"),
        read_mask(save_seg(tmp_path / "b.dcm", sources, organ())),
    ):
        with pytest.raises(LaminaError, match=r"a\.dcm.*series 1\.2\.3\.3.*series 1\.9\.3"):
            read_mask(seg, like=like)


def test_a_seg_of_another_series_in_the_same_space_is_laid_with_a_warning(tmp_path):
    seg = save_seg(tmp_path / "a.dcm", series(tmp_path / "t1"), organ())
    series(tmp_path / "t2", SeriesInstanceUID="1.9.3")
    with pytest.warns(LaminaWarning, match=r"1\.2\.3\.3.*1\.9\.3.*frame of reference"):
        assert np.array_equal(read_mask(seg, like=read_scan(tmp_path / "t2")).slices, organ())


def test_a_seg_of_one_phase_of_a_series_is_not_laid_on_the_other_in_silence(tmp_path):
    seg = save_seg(tmp_path / "a.dcm", series(tmp_path / "a", AcquisitionNumber=1), organ())
    series(tmp_path / "b", AcquisitionNumber=2)
    with pytest.warns(LaminaWarning, match="other images"):
        read_mask(seg, like=read_scan(tmp_path / "b"))


def test_a_seg_of_a_radiograph_lies_on_the_picture_that_it_names(tmp_path):
    own, other = (
        picture(tmp_path / name, np.zeros((5, 7)), SOPClassUID=uid.ComputedRadiographyImageStorage)
        for name in ("own.dcm", "other.dcm")
    )
    seg = save_seg(tmp_path / "seg.dcm", [own], organ(1))
    assert np.array_equal(read_mask(seg, like=read_scan(own)).slices, organ(1))
    with pytest.raises(LaminaError, match="other images"):
        read_mask(seg, like=read_scan(other))


def test_a_seg_of_b_scans_lies_on_the_frames_that_it_names(tmp_path):
    eye = picture(tmp_path / "eye.dcm", np.zeros((6, 5, 7)), Modality="OPT")
    seg = pydicom.dcmread(save_seg(tmp_path / "seg.dcm", series(tmp_path / "ct"), organ()))
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        source.ReferencedSOPInstanceUID = pydicom.dcmread(eye).SOPInstanceUID
        depth = frame.PlanePositionSequence[0].ImagePositionPatient[2]
        del frame.PlanePositionSequence
        source.ReferencedFrameNumber = DEPTHS.index(depth) + 1
    seg.save_as(tmp_path / "seg.dcm")
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", like=read_scan(eye)).slices, organ())


def test_segs_of_a_series_with_rounded_positions(tmp_path):
    sources = series(tmp_path / "ct", (0.33 * np.arange(12)).round(1), SliceThickness=0.33)
    scan, slices = read_scan(tmp_path / "ct"), organ(12)
    slices[9] = 1
    LabelMap(slices.T, scan.geometry, scan.source).save(tmp_path / "ours.dcm")
    assert np.array_equal(read_mask(tmp_path / "ours.dcm").slices, slices)
    for seg in (tmp_path / "ours.dcm", save_seg(tmp_path / "theirs.dcm", sources, slices)):
        assert np.array_equal(read_mask(seg, like=scan).slices, slices)
    assert np.array_equal(read_mask(tmp_path / "theirs.dcm").slices, slices[4:10])


def test_each_seg_and_each_series_of_a_folder_is_one_mask(tmp_path):
    sources = series(tmp_path / "labels")
    seg = save_seg(tmp_path / "labels/seg.dcm", sources, organ())
    assert dicom.find_masks(tmp_path / "labels") == [("labels", sources[0]), ("seg", seg)]


@pytest.mark.parametrize(
    ("kept", "dice"), [([3, 4], 1 / 2), ([3], 2 / 3), ([0, 2], 1 / 2), ([5], 0)]
)
def test_two_segs_are_scored_without_their_scan(tmp_path, kept, dice):
    sources, other = series(tmp_path / "ct"), np.zeros_like(organ())
    other[kept] = organ()[2]
    segs = [save_seg(tmp_path / f"{n}.dcm", sources, s) for n, s in enumerate((organ(), other))]
    assert evaluate(*segs).mean["dice"] == pytest.approx(dice)
