"""Our segmentations, judged by dicom3tools, dcmqi and highdicom."""

import shutil
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest

from lamina import LabelMap, read_mask, read_scan
from tests.formats import builders
from tests.formats.builders import LPS, SHAPE, intensities, labels, load_itk, oblique, save_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = {5: "liver", 100: "Milz \\ größer " + "x" * 70, 201: "=1+1", 202: "absent"}
TILTED = oblique() @ [[1, 0, 0, 0], [0, 1, 0.5, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def anonymise(dataset, k):
    for name in ("PatientName", "PatientID", "StudyID", "StudyTime", "SeriesNumber"):
        delattr(dataset, name)
    del dataset.StudyInstanceUID, dataset.FrameOfReferenceUID, dataset.SOPInstanceUID
    dataset.PatientSex, dataset.StudyDate, dataset.SeriesInstanceUID = "U", "00000000", "1.02.anon"


def write(tmp_path, voxels, affine=None, **options):
    save_series(tmp_path / "ct", intensities(), oblique() if affine is None else affine, **options)
    scan = read_scan(tmp_path / "ct")
    LabelMap(voxels, scan.geometry, scan.source, names=NAMES).save(tmp_path / "seg.dcm")
    return scan, tmp_path / "seg.dcm"


def errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("dicom3tools is not installed")
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "Segmentation" in report.splitlines()
    return [line for line in report.splitlines() if "Error" in line]


def without_note(path):
    seg = pydicom.dcmread(path)
    seg.remove_private_tags()
    seg.save_as(path)
    return path


def numbered(voxels):
    return np.searchsorted([0, 5, 100, 201], voxels)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"affine": TILTED},
        {"places": [0, 1, 3, 4, 5]},
        {"places": [0, 0.7, 2, 2.9, 5]},
        {"edit": anonymise},
    ],
    ids=["oblique", "tilted", "gap", "uneven", "anonymised"],
)
def test_a_seg_is_valid_and_each_frame_is_in_its_true_place(tmp_path, options):
    scan, path = write(tmp_path, labels(), **options)
    back = read_mask(path)
    assert np.array_equal(back.on_grid_of(scan).voxels, labels())
    assert back.names == NAMES
    seg = highdicom.seg.segread(path)
    affine, places = options.get("affine", oblique()), options.get("places", range(5))
    positions = np.array([(LPS @ affine @ [0, 0, place, 1])[:3] for place in places])
    rebuilt = np.zeros(SHAPE, int)
    for number, frame in enumerate(seg.PerFrameFunctionalGroupsSequence, 1):
        gaps = np.abs(positions - frame.PlanePositionSequence[0].ImagePositionPatient).max(axis=1)
        (k,) = np.flatnonzero(gaps < 1e-5)
        segment = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        rebuilt[:, :, k] += segment * seg.get_stored_frame(number).T
    assert np.array_equal(rebuilt, numbered(labels()))
    assert errors(path) == []
    assert np.array_equal(read_mask(without_note(path), like=scan).voxels, numbered(labels()))


@pytest.mark.parametrize("degrees", [(0, 0, 0), (12, -20, 8), (100, 15, 190)])
@pytest.mark.parametrize("places", [[0, 1, 2, 3, 4], [0, 1, 3, 4, 5]])
def test_dcmqi_reads_it_voxel_for_voxel(tmp_path, degrees, places):
    affine = oblique(degrees=degrees)
    _, path = write(tmp_path, labels(), affine, places=places)
    tool = (
        shutil.which("segimage2itkimage", path=Path(sys.executable).parent) or "segimage2itkimage"
    )
    command = [tool, "--inputDICOM", path, "--outputDirectory", tmp_path, "--outputType", "nrrd"]
    subprocess.run(command, check=True, capture_output=True)
    rebuilt = np.zeros(SHAPE, int)
    for file in tmp_path.glob("*.nrrd"):
        voxels, to_world = load_itk(file)
        for index in np.argwhere(voxels):
            exact = np.linalg.solve(affine, to_world @ [*index, 1])[:3]
            i, j, place = np.rint(exact).astype(int)
            assert np.allclose(exact, (i, j, place), atol=1e-3)
            rebuilt[i, j, places.index(place)] = voxels[tuple(index)]
    assert np.array_equal(rebuilt, numbered(labels()))


def test_frames_refer_to_their_source_images(tmp_path):
    _, path = write(tmp_path, labels())
    sources = sorted(
        map(pydicom.dcmread, (tmp_path / "ct").iterdir()), key=lambda d: d.ImagePositionPatient[2]
    )
    seg = highdicom.seg.segread(path)
    by_source = seg.get_pixels_by_source_instance(
        [source.SOPInstanceUID for source in sources],
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    assert np.array_equal(by_source.T, numbered(labels()))
    assert (seg.PatientID, seg.FrameOfReferenceUID) == ("7", sources[0].FrameOfReferenceUID)


def test_an_empty_mask(tmp_path):
    scan, path = write(tmp_path, 0 * labels())
    assert np.array_equal(read_mask(path).voxels, 0 * labels())
    assert errors(path) == []
    assert np.array_equal(read_mask(without_note(path), like=scan).voxels, 0 * labels())


def test_enhanced_and_cine_sources(tmp_path):
    builders.save_enhanced(tmp_path / "enhanced.dcm", intensities(), oblique())
    for time in range(2):
        save_series(
            tmp_path / "cine", intensities(), oblique(), prefix=f"{time}-", TriggerTime=time
        )
    cine = np.stack([labels(), labels()[::-1]], -1)
    for name, voxels in (("enhanced.dcm", labels()), ("cine", cine)):
        scan = read_scan(tmp_path / name)
        LabelMap(voxels, scan.geometry, scan.source).save(tmp_path / "seg.dcm")
        assert np.array_equal(read_mask(tmp_path / "seg.dcm", like=scan).voxels, voxels)
        assert errors(tmp_path / "seg.dcm") == []


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP", "overlapping"])
def test_what_highdicom_writes(tmp_path, kind):
    empty = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber"), "")
    paths = save_series(tmp_path / "ct", intensities(), oblique(), **empty)
    segments = np.stack([labels().T == 100, labels().T == 201], -1)
    segments[0, 0, 0] = kind == "overlapping"
    tissue = pydicom.sr.coding.Code("85756007", "SCT", "Tissue")
    highdicom.seg.Segmentation(
        [pydicom.dcmread(path) for path in paths],
        segments,
        "BINARY" if kind == "overlapping" else kind,
        [
            highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL")
            for n, name in enumerate("ab", 1)
        ],
        *("1.2.5", 1, "1.2.6", 1, "maker", "model", "1", "0"),
    ).save_as(tmp_path / "seg.dcm")
    scan = read_scan(tmp_path / "ct")
    mask = read_mask(tmp_path / "seg.dcm", like=scan)
    assert np.array_equal(mask.slices, segments @ [1, 2])
    assert mask.names == {1: "a", 2: "b"}
    assert mask.overlaps == ({3: (1, 2)} if kind == "overlapping" else {})
