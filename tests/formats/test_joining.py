"""Series that make one stack."""

import shutil

import numpy as np
import pydicom
import pytest

from lamina import LabelMap, LaminaError, LaminaWarning, read_mask, read_scan
from lamina.formats import files_of, find_scans
from tests.formats.cardiac import LONG_AXIS, NORMAL, save_cine, save_stack, series_in

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def stacks_in(path):
    return sorted(series_in(read_scan(found.path)) for found in find_scans(path))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("apart", [False, True])
def test_a_series_for_each_slice_is_one_stack_in_order_of_position(tmp_path, apart, zipped):
    root = tmp_path / "exam"
    save_stack(root, (2, 0, 3, 1), apart=apart)
    path = shutil.make_archive(root, "zip", root) if zipped else root
    assert [found.name for found in find_scans(path)] == ["exam"]
    scan = read_scan(path)
    assert series_in(scan) == [11, 13, 10, 12]
    assert scan.fourth_axis == "frames"
    assert scan.geometry.positions([[0, 0, 3]])[0] == pytest.approx(24 * NORMAL * (-1, -1, 1))
    assert len(files_of(find_scans(path)[0].path)) == (1 if zipped else 12)


def test_series_deep_in_their_folders_and_beside_other_patients(tmp_path):
    for number in range(10, 14):
        save_cine(tmp_path / f"a{number}/resources/DICOM", number, [number])
        save_cine(tmp_path / f"b{number}/resources/DICOM", number + 10, [number], person="other")
    assert stacks_in(tmp_path) == [[10, 11, 12, 13], [20, 21, 22, 23]]


def test_a_file_still_names_its_own_series(tmp_path):
    save_stack(tmp_path)
    assert read_scan(next(tmp_path.iterdir())).geometry.shape[2] == 1


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ((0, 1, 2, 3, 1), [10, 14, 12, 13]),
        ((0, 0, 1, 2, 3), [11, 12, 13, 14]),
        ((0, 1, 2, 1, 2, 3, 4, 5), [10, 13, 14, 15, 16, 17]),
        ((0, 1, 2, 3, 2.1), [10, 11, 14, 13]),
    ],
)
def test_the_later_of_a_repeated_slice_is_read(tmp_path, apart, places, expected):
    save_stack(tmp_path, places, apart=apart)
    with pytest.warns(LaminaWarning, match="slice twice: series 1. .* is left out"):
        assert stacks_in(tmp_path) == [expected]


def test_the_clock_says_which_is_later_unless_that_take_broke_off(tmp_path):
    save_stack(tmp_path, range(7))
    save_cine(tmp_path, 5, [0], AcquisitionTime="110000")
    save_cine(tmp_path, 30, [1], AcquisitionTime="090000")
    save_cine(tmp_path, 31, [2], frames=2)
    save_cine(tmp_path, 6, [3], AcquisitionTime="000100", AcquisitionDate="20200302")
    assert stacks_in(tmp_path) == [[5, 11, 12, 6, 14, 15, 16]]


@pytest.mark.parametrize("own", [{}, {"AcquisitionNumber": 2}, None])
def test_a_whole_stack_takes_a_slice_that_was_repeated(tmp_path, own):
    series = {"SeriesInstanceUID": "1.2.345678", "SeriesNumber": 5}
    save_cine(tmp_path, 5, range(5), **series)
    save_cine(tmp_path, 6, [2], **({} if own is None else series | own))
    assert stacks_in(tmp_path) == [[5, 5, 6, 5, 5]]


@pytest.mark.parametrize(
    "second",
    [
        {},
        {"person": "other"},
        {"StudyDate": "20210301"},
        {"plane": LONG_AXIS},
        {"SeriesDescription": "tagged"},
        {"SequenceName": "fl2d1"},
    ],
)
def test_another_pass_patient_visit_view_or_sequence_is_another_stack(tmp_path, second):
    save_stack(tmp_path)
    places = range(4, 8) if second else range(4)
    save_stack(tmp_path, places, first=20, **second)
    assert stacks_in(tmp_path) == [[10, 11, 12, 13], [20, 21, 22, 23]]


def test_a_parallel_slice_far_away_stays_alone(tmp_path):
    save_stack(tmp_path, (0, 1, 2, 3, 12))
    assert stacks_in(tmp_path) == [[10, 11, 12, 13], [14]]


def test_stills_are_joined_by_name_and_ct_is_not(tmp_path):
    save_stack(tmp_path / "mr", frames=1)
    save_cine(tmp_path / "mr", 20, [4], frames=1, SeriesDescription="dark blood")
    save_stack(tmp_path / "ct", frames=1, Modality="CT")
    assert stacks_in(tmp_path / "mr") == [[10, 11, 12, 13], [20]]
    assert len(find_scans(tmp_path / "ct")) == 4


def test_a_missing_frame_or_series_is_named(tmp_path):
    save_stack(tmp_path, range(5), apart=True)
    (found,) = find_scans(tmp_path)
    shutil.rmtree(tmp_path / "SE12")
    with pytest.warns(LaminaWarning, match="lacks some"):
        read_scan(found.path)
    next((tmp_path / "SE13").iterdir()).unlink()
    with pytest.raises(LaminaError, match="2 images at some positions.*SE13"):
        read_scan(found.path)


def test_a_seg_refers_to_every_series_of_its_stack(tmp_path):
    save_stack(tmp_path / "exam", apart=True)
    scan = read_scan(tmp_path / "exam")
    voxels = (scan.voxels % 200 < 2).astype(np.uint8)
    LabelMap(voxels, scan.geometry, scan.source).save(tmp_path / "seg.dcm")
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", like=scan).voxels, voxels)
    listed = {
        (series.SeriesInstanceUID, image.ReferencedSOPInstanceUID)
        for series in pydicom.dcmread(tmp_path / "seg.dcm").ReferencedSeriesSequence
        for image in series.ReferencedInstanceSequence
    }
    sources = map(pydicom.dcmread, (tmp_path / "exam").rglob("*.dcm"))
    assert listed == {(image.SeriesInstanceUID, image.SOPInstanceUID) for image in sources}
