import numpy as np
import pytest

from lamina import LaminaError, read_scan
from lamina.formats import find_scans
from lamina.formats.heidelberg import files, read_device_lines
from tests.formats.builders import save_e2e, save_vol, save_xml

EMPTY = np.finfo(np.float32).max
PICTURES = np.random.default_rng(0).integers(0, 256, (3, 8, 12), np.uint8)


def test_a_vol_is_shown_as_the_device_exports_it(tmp_path):
    raw = np.exp(PICTURES / 255 * 8.285 - 8.3) - 2.44e-4
    raw[0, 0, 0] = EMPTY
    lines = np.arange(3 * 3 * 12.0).reshape(3, 3, 12)
    lines[:, 2] = lines[1, 0, 5] = EMPTY
    scan = read_scan(path := save_vol(tmp_path / "a.vol", raw, lines))
    assert scan.slices[0, 0, 0] == 0
    assert np.array_equal(scan.slices.ravel()[1:], PICTURES.ravel()[1:])
    assert scan.geometry.spacing_mm == pytest.approx((0.0118, 0.0039, 0.12))
    assert (scan.laterality, scan.modality) == ("left", "oct")
    drawn = read_device_lines(path)
    assert list(drawn) == ["ILM", "BM"]
    assert np.array_equal(drawn["BM"], lines[:, 1])
    assert np.argwhere(np.isnan(drawn["ILM"])).tolist() == [[1, 5]]


@pytest.mark.parametrize(("count", "pattern"), [(1, 1), (1, 2), (3, 5)])
def test_lines_circles_and_stars_have_no_slice_spacing(tmp_path, count, pattern):
    path = save_vol(tmp_path / "a.vol", PICTURES[:count] / 255, np.ones((3, 1, 12)), b"", pattern)
    scan = read_scan(path)
    assert (scan.geometry.spacing_mm[2], scan.laterality) == (None, None)
    assert (scan.geometry.raster is None) == (pattern != 1)


def test_an_xml_export_is_one_scan(tmp_path):
    path = save_xml(tmp_path / "eye.xml", PICTURES)
    (tmp_path / "other.xml").write_text("<notes/>")
    assert [found.path for found in find_scans(tmp_path)] == [path]
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.slices, PICTURES)
    assert scan.geometry.spacing_mm == pytest.approx((0.0118, 0.0039, 0.25))
    assert scan.laterality == "left"
    assert np.array_equal(read_device_lines(path)["ILM"][2, :2], [np.nan, 2.5], equal_nan=True)
    assert [file.name for file in files(path)] == ["eye.xml", "B0.tif", "B1.tif", "B2.tif"]
    (tmp_path / "B1.tif").unlink()
    with pytest.raises(LaminaError, match=r"needs B1\.tif"):
        read_scan(path)


@pytest.mark.parametrize(("step_mm", "way"), [(0.25, "up"), (-0.25, "down")])
def test_a_raster_keeps_its_order_and_states_its_direction(tmp_path, step_mm, way):
    raw = np.exp(PICTURES / 255 * 8.285 - 8.3) - 2.44e-4
    vol = save_vol(tmp_path / "eye.vol", raw, np.ones((3, 1, 12)), distance=step_mm)
    for scan in map(read_scan, (vol, save_xml(tmp_path / "eye.xml", PICTURES, step_mm))):
        assert np.array_equal(scan.slices, PICTURES)
        assert (scan.geometry.raster, scan.geometry.spacing_mm[2]) == (("right", way), 0.25)


def test_each_series_of_an_e2e_is_a_scan_with_no_scale(tmp_path):
    eyepy = pytest.importorskip("eyepy")
    words = 52000 + 40 * PICTURES.astype(np.uint16)
    path = save_e2e(tmp_path / "exam.E2E", words, words[:2, ::-1])
    first, second = find_scans(path)
    assert (first.name, second.name, files(second.path)) == ("exam_1", "exam_2", [path])
    with eyepy.io.HeE2eReader(path) as reader:
        raw = np.stack([part.get_bscan() for part in reader.series[0].slices.values()])
    expected = eyepy.core.utils.from_e2e_intensity(raw)
    assert np.ptp(expected) > 100
    scan = read_scan(first.path)
    assert np.array_equal(scan.slices, expected)
    assert (scan.geometry.spacing_mm, scan.laterality) == ((None, None, None), "right")
    assert np.array_equal(read_scan(second.path).slices, expected[:2, ::-1])
    with pytest.raises(LaminaError, match="holds 2 OCT series"):
        read_scan(path)
