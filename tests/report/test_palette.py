import re
from itertools import combinations

import numpy as np
import pydicom
import pytest
from highdicom.color import CIELabColor
from PIL import Image

from lamina import LabelMap, read_mask, read_scan
from lamina.core.palette import label_colour, label_colours
from lamina.datasets import check, open_dataset
from lamina.report.contact_sheet import write_contact_sheet
from tests.report.builders import predictions, report


def lab(colour):
    return np.divide(CIELabColor.from_rgb(*colour).value, [655.35, 257, 257])


def test_no_two_of_the_first_labels_look_alike():
    colours = [lab(label_colour(value)) for value in range(1, 33)]
    assert min(np.linalg.norm(a - b) for a, b in combinations(colours, 2)) > 18
    assert np.linalg.norm(colours[0] - colours[12]) > 50
    assert len(set(label_colours(range(1, 256)).values())) == 255


def test_a_colour_mask_keeps_its_colours():
    assert label_colour(2**24 + 0x10FF20) == (16, 255, 32)


def test_a_label_has_one_colour_in_the_page_the_sheet_dicom_and_slicer(tmp_path):
    (tmp_path / "series").mkdir()
    pydicom.dcmread(pydicom.examples.get_path("ct")).save_as(tmp_path / "series/1.dcm")
    scan = read_scan(tmp_path / "series")
    voxels = np.zeros(scan.voxels.shape, np.uint8)
    voxels[10:40, 10:40], voxels[60:90, 60:90] = 3, 13
    for name in ("a.nii.gz", "a.seg.nrrd", "a.dcm"):
        LabelMap(voxels, scan.geometry, scan.source).save(tmp_path / "masks" / name)
    rows = [{"case": "a", "image": "../series", "label": "a.nii.gz"}]
    text = report(tmp_path, rows, "").read_text(encoding="utf-8")
    shown = [tuple(map(int, own)) for own in re.findall(r'"colour":\[(\d+),(\d+),(\d+)', text)]
    assert len(shown) == 2

    assert list(read_mask(tmp_path / "masks/a.seg.nrrd").colours.values()) == shown
    segments = pydicom.dcmread(tmp_path / "masks/a.dcm").SegmentSequence
    for segment, colour in zip(segments, shown, strict=True):
        stored = np.divide(segment.RecommendedDisplayCIELabValue, [655.35, 257, 257])
        assert stored == pytest.approx(lab(colour), abs=1)
    dataset = open_dataset(predictions(tmp_path, rows, ""))
    write_contact_sheet(dataset, check(dataset), tmp_path / "sheet.png")
    drawn = {colour for _, colour in Image.open(tmp_path / "sheet.png").getcolors(2**24)}
    assert set(shown) <= drawn
    assert Image.open(tmp_path / "sheet.png").info["Software"] == "Lamina"
