import json
import shutil
import subprocess
import sys
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest

from lamina import LabelMap, read_scan
from lamina.cli import run
from lamina.measures import write_structured_report
from tests.formats.cardiac import save_cine, save_stack
from tests.scoring.masks import block, read_csv

VOXEL_ML = 0.5 * 0.8 * 3 / 1000


def tool(name, *arguments):
    program = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    if not program:
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, check=False)
    return (done.stdout + done.stderr).decode(errors="replace")


def volumes_in(report):
    """Check a report with dciodvfy, and read its volumes by segment number with dcmqi."""
    verdict = tool("dciodvfy", report)
    assert "EnhancedSR" in verdict
    assert "Error" not in verdict, verdict
    out = report.with_suffix(".json")
    log = tool("tid1500reader", "--inputDICOM", report, "--outputMetadata", out)
    assert out.exists(), log
    groups = json.loads(out.read_text())["Measurements"]
    assert {group["measurementItems"][0]["units"]["CodeValue"] for group in groups} == {"cm3"}
    return {g["ReferencedSegment"]: float(g["measurementItems"][0]["value"]) for g in groups}


@pytest.fixture
def scan(tmp_path):
    """An anonymised CT series of 16 × 14 × 6 voxels."""
    (tmp_path / "ct").mkdir()
    for k in range(6):
        image = pydicom.Dataset()
        image.SOPClassUID, image.SOPInstanceUID = pydicom.uid.CTImageStorage, f"2.25.1{k}"
        image.StudyInstanceUID, image.SeriesInstanceUID = "2.25.2", "2.25.3"
        image.FrameOfReferenceUID, image.Modality = "2.25.4", "CT"
        image.ImagePositionPatient, image.PixelSpacing = [0, 0, 3 * k], [0.5, 0.8]
        image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        image.set_pixel_data(np.full((14, 16), k, np.int16), "MONOCHROME2", 16)
        image.save_as(tmp_path / f"ct/{k}.dcm", enforce_file_format=True)
    return read_scan(tmp_path / "ct")


@pytest.mark.parametrize("empty", [False, True])
def test_a_report_is_valid_and_another_library_reads_its_volumes(tmp_path, scan, empty):
    voxels = block((2, 6), (3, 8), (1, 4), label=5) + block((9, 11), (3, 8), (5, 6), label=200)
    names = {5: "Läsion", 200: "liver"}
    mask = LabelMap(voxels * (not empty), scan.geometry, scan.source, names=names)
    mask.save(tmp_path / "seg.dcm")
    write_structured_report(mask, tmp_path / "seg.dcm", tmp_path / "seg.sr.dcm")
    expected = {1: 0} if empty else {1: 60 * VOXEL_ML, 2: 10 * VOXEL_ML}
    assert volumes_in(tmp_path / "seg.sr.dcm") == pytest.approx(expected)
    report, seg = (pydicom.dcmread(tmp_path / name) for name in ("seg.sr.dcm", "seg.dcm"))
    assert report.StudyInstanceUID == "2.25.2"
    assert seg.SOPInstanceUID in str(report)
    assert "Läsion" in str(report)


def test_a_cine_carries_its_ejection_fractions_and_mass(tmp_path):
    save_cine(tmp_path / "cine", 1, range(2), frames=2)
    scan = read_scan(tmp_path / "cine")
    voxels = np.zeros((4, 3, 2, 2), np.uint8)  # of 1 × 1 × 8 mm, with end-diastole second
    voxels[:, 0, :, 1], voxels[:1, 0, :, 0] = 7, 7
    voxels[:2, 1, :, 1], voxels[:1, 1, :, 0] = 3, 3
    voxels[:3, 2, :, 1], voxels[:, 2, :, 0] = 5, 5
    names = {7: "LV", 3: "right ventricle", 5: "myocardium"}
    mask = LabelMap(voxels, scan.geometry, scan.source, names=names)
    mask.save(tmp_path / "seg.dcm")
    write_structured_report(mask, tmp_path / "seg.dcm", tmp_path / "sr.dcm")
    found = {
        (value.name.meaning, value.finding_sites[0].value.meaning, value.unit.value): value.value
        for group in hd.sr.srread(
            tmp_path / "sr.dcm"
        ).content.get_volumetric_roi_measurement_groups()
        for value in group.get_measurements()[1:]
    }
    assert found == pytest.approx(
        {
            ("Cardiac ejection fraction", "Left ventricle", "%"): 75,
            ("Cardiac ejection fraction", "Right ventricle", "%"): 50,
            ("Left Ventricle Mass", "Left ventricle", "g"): 6 * 0.008 * 1.05,
        }
    )
    assert len(volumes_in(tmp_path / "sr.dcm")) == 3


@pytest.mark.real_data
def test_measure_reports_on_a_seg_from_another_program(tmp_path, shared):
    file = shared / "samples/ct-dicom-seg/liver.dcm"
    assert run(["measure", str(file), "--csv", str(tmp_path / "m.csv")]) == 0
    seg = pydicom.dcmread(file)
    sizes = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    step = np.diff(
        [
            g.PlanePositionSequence[0].ImagePositionPatient[2]
            for g in seg.PerFrameFunctionalGroupsSequence
        ]
    )[0]
    volume_ml = pytest.approx(
        seg.pixel_array.sum() * np.prod(sizes.PixelSpacing) * abs(step) / 1000, rel=1e-4
    )
    assert float(read_csv(tmp_path / "m.csv")[0]["volume_ml"]) == volume_ml
    assert volumes_in(tmp_path / "m-reports/liver.sr.dcm") == {1: volume_ml}


def test_a_side_is_the_laterality_of_the_finding_site(tmp_path, scan):
    voxels = sum(block((3 * n, 3 * n + 2), (3, 8), (1, 4), label=n) for n in (1, 2, 3))
    names = {1: "kidney_left", 2: "Kidney R", 3: "liver"}
    mask = LabelMap(voxels, scan.geometry, scan.source, names=names)
    mask.save(tmp_path / "seg.dcm")
    write_structured_report(mask, tmp_path / "seg.dcm", tmp_path / "sr.dcm")
    assert len(volumes_in(tmp_path / "sr.dcm")) == 3
    groups = json.loads((tmp_path / "sr.json").read_text())["Measurements"]
    assert [g["FindingSite"]["CodeValue"] for g in groups] == ["64033007", "64033007", "10200004"]
    assert [g.get("Laterality", {}).get("CodeValue") for g in groups] == [
        "7771000",
        "24028007",
        None,
    ]
    report, seg = (pydicom.dcmread(tmp_path / name) for name in ("sr.dcm", "seg.dcm"))
    assert not any("Modifier" in element.keyword for element in report.iterall())
    assert groups[0]["TrackingUniqueIdentifier"] == seg.SegmentSequence[0].TrackingUID


def test_a_stack_of_several_series_is_reported_with_all_its_images(tmp_path):
    save_stack(tmp_path / "exam", frames=1)
    scan = read_scan(tmp_path / "exam")
    mask = LabelMap(np.ones(scan.voxels.shape, np.uint8), scan.geometry, scan.source)
    mask.save(tmp_path / "seg.dcm")
    write_structured_report(mask, tmp_path / "seg.dcm", tmp_path / "sr.dcm")
    assert volumes_in(tmp_path / "sr.dcm") == pytest.approx({1: 48 * 0.008})
    named = {
        element.value
        for element in pydicom.dcmread(tmp_path / "sr.dcm").iterall()
        if element.VR == "UI"
    }
    assert {pydicom.dcmread(file).SOPInstanceUID for file in (tmp_path / "exam").iterdir()} < named
