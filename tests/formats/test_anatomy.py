"""Codes of structures. The expected ones are from the tables of DICOM PS3.16."""

import numpy as np
import pydicom
import pytest

from lamina import LabelMap, read_mask, read_scan
from lamina.formats import write_mask
from lamina.formats.anatomy import term_for
from lamina.measures import write_structured_report
from tests.formats.builders import dicom_errors, intensities, labels, oblique, save_series

LEFT, RIGHT = "7771000", "24028007"


@pytest.mark.parametrize(
    ("name", "code", "side"),
    [
        ("Liver", "10200004", None),
        ("kidney_left", "64033007", LEFT),
        ("Lung_R", "39607008", RIGHT),
        ("lung_upper_lobe_left", "45653009", LEFT),
        ("left ventricle", "87878005", None),
        ("RV", "53085002", None),
        ("myocardium", "74281007", None),
        ("SpinalCord", "2748008", None),
        ("gall bladder", "28231008", None),
        ("ribs", "113197003", None),
        ("pancreas", "15776009", None),
        ("tumour", "108369006", None),
        ("GTV_Mass_CT", "228791009", None),
        *((name, None, None) for name in ("", "label 3", "liver tumour", "ventricle", "left")),
    ],
)
def test_a_name_gives_its_code_or_none(name, code, side):
    term = term_for(name, {})
    assert (term and term.type[1], term and term.side and term.side[1]) == (code, side)


def test_known_and_given_codes_reach_the_files(tmp_path):
    save_series(tmp_path / "ct", intensities(), oblique())
    scan = read_scan(tmp_path / "ct")
    given = {"spot": ("SCT", "27925004", "Nodule")}
    names = {5: "left kidney", 100: "spot", 201: "other"}
    write_mask(LabelMap(labels(), scan.geometry, names=names, codes=given), tmp_path / "a.seg.nrrd")
    mask = read_mask(tmp_path / "a.seg.nrrd", like=scan)
    write_mask(mask, tmp_path / "a.dcm", like=scan)
    segments = pydicom.dcmread(tmp_path / "a.dcm").SegmentSequence
    kinds = [item.SegmentedPropertyTypeCodeSequence[0] for item in segments]
    assert [kind.CodeValue for kind in kinds] == ["64033007", "27925004", "85756007"]
    assert kinds[0].SegmentedPropertyTypeModifierCodeSequence[0].CodeValue == LEFT
    categories = [item.SegmentedPropertyCategoryCodeSequence[0].CodeValue for item in segments]
    assert categories == ["91723000", "49755003", "85756007"]
    write_structured_report(mask, tmp_path / "a.dcm", tmp_path / "a.sr.dcm")
    assert dicom_errors(tmp_path / "a.dcm") == dicom_errors(tmp_path / "a.sr.dcm") == []
    again = read_mask(tmp_path / "a.dcm")
    assert again.codes["spot"] == given["spot"] and np.array_equal(again.voxels, labels())


def test_planning_names_get_their_types_and_no_false_code(tmp_path):
    expected = {
        "wall": ("", None),
        "PTV_ring": ("CONTROL", None),
        "zPTV_opt": ("CONTROL", None),
        "PTV-Rectum": ("", None),
        "Lungs-GTV": ("CONTROL", None),
        "PTV_7000": ("PTV", "228793007"),
        "GTVp": ("GTV", "228791009"),
        "External": ("EXTERNAL", "38266002"),
        "SpinalCord_PRV": ("AVOIDANCE", None),
        "CouchSurface": ("SUPPORT", None),
        "Kidney_L": ("ORGAN", "64033007"),
    }
    save_series(tmp_path / "ct", intensities(), oblique())
    scan = read_scan(tmp_path / "ct")
    mask = LabelMap(labels() % 3, scan.geometry, names=dict(enumerate(expected, 1)))
    write_mask(mask, tmp_path / "a.rtstruct.dcm", like=scan)
    observations = pydicom.dcmread(tmp_path / "a.rtstruct.dcm").RTROIObservationsSequence
    codes = [own.get("RTROIIdentificationCodeSequence", [None])[0] for own in observations]
    kinds = [own.RTROIInterpretedType for own in observations]
    found = zip(kinds, (code and code.CodeValue for code in codes), strict=True)
    assert dict(zip(expected, found, strict=True)) == expected
    assert codes[-1].SegmentedPropertyTypeModifierCodeSequence[0].CodeValue == LEFT
    assert dicom_errors(tmp_path / "a.rtstruct.dcm") == []
