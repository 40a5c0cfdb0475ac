"""Ophthalmic tomography: the step between B-scans, and which way they run on the fundus."""

import numpy as np
import pytest
from pydicom import uid

from lamina import LabelMap, LaminaWarning, measure, read_mask, read_scan
from tests.formats.builders import item, save_image

PICTURES = np.arange(5 * 6 * 8).reshape(5, 6, 8)
OCT = {
    "Modality": "OPT",
    "SOPClassUID": uid.OphthalmicTomographyImageStorage,
    "PixelSpacing": [0.004, 0.5],  # so a B-scan is 4 mm long
    "SharedFunctionalGroupsSequence": [item(FrameAnatomySequence=[item(FrameLaterality="R")])],
}


def located(ends):
    """ends is (row, column) of the first pixel, then of the last."""
    return item(OphthalmicFrameLocationSequence=[item(ReferenceCoordinates=list(map(float, ends)))])


def save(path, groups, pictures=PICTURES, **others):
    return save_image(
        path, pictures, None, PerFrameFunctionalGroupsSequence=groups, **OCT, **others
    )


@pytest.mark.parametrize(
    ("ends", "raster"),
    [
        (lambda k: (500 - 10 * k, 100, 500 - 10 * k, 500), ("right", "up")),
        (lambda k: (100 + 10 * k, 100, 100 + 10 * k, 500), ("right", "down")),
        (lambda k: (100 + 10 * k, 500, 100 + 10 * k, 100), ("left", "down")),
        (lambda k: (500, 100 + 10 * k, 100, 100 + 10 * k), ("up", "right")),
    ],
)
@pytest.mark.parametrize("file_each", [False, True])
def test_step_and_direction_come_from_the_place_on_the_fundus(tmp_path, ends, raster, file_each):
    groups = [located(ends(k)) for k in range(5)]
    for k in range(5) if file_each else ():
        save(tmp_path / f"eye/{9 - k}.dcm", [groups[k]], PICTURES[k], InstanceNumber=k + 1)
    scan = read_scan(tmp_path / "eye" if file_each else save(tmp_path / "eye.dcm", groups))
    assert np.array_equal(scan.slices, PICTURES)
    assert scan.geometry.spacing_mm == pytest.approx((0.5, 0.004, 10 * 4 / 400))
    assert (scan.geometry.raster, scan.laterality) == (raster, "right")
    LabelMap(np.ones(scan.voxels.shape, "u1"), scan.geometry).save(tmp_path / "mask.nii.gz")
    assert read_mask(tmp_path / "mask.nii.gz").geometry.raster == raster


@pytest.mark.parametrize(
    ("order", "read", "way"),
    [
        ((0, 1, 2, 3, 4), None, "up"),
        ((4, 3, 2, 1, 0), None, "down"),
        ((0, 2, 4, 1, 3), [0, 3, 1, 4, 2], "up"),
    ],
)
def test_or_else_from_positions_in_the_patient(tmp_path, order, read, way):
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, k / 8])]) for k in order]
    scan = read_scan(save(tmp_path / "eye.dcm", groups))
    assert np.array_equal(scan.slices, PICTURES[read or ...])
    assert scan.geometry.spacing_mm[2] == pytest.approx(0.125)
    assert scan.geometry.raster == ("right", way)


def test_a_star_has_no_step_and_a_slanted_raster_is_pointed_out(tmp_path):
    star = [located((100 + 50 * k, 100, 500 - 50 * k, 500)) for k in range(5)]
    scan = read_scan(save(tmp_path / "star.dcm", star, SpacingBetweenSlices=0.1))
    assert scan.geometry.spacing_mm[2] is None
    slanted = [located((100 + 10 * k, 100, 331 + 10 * k, 500)) for k in range(5)]
    with pytest.warns(LaminaWarning, match="30°"):
        read_scan(save(tmp_path / "slanted.dcm", slanted))


@pytest.mark.parametrize("rows", [range(500, 0, -100), range(100, 600, 100)], ids=["up", "down"])
def test_a_thick_upper_retina_is_superior_whichever_way_it_was_scanned(tmp_path, rows):
    scan = read_scan(save(tmp_path / "eye.dcm", [located((row, 100, row, 500)) for row in rows]))
    retina = np.zeros(scan.voxels.shape, np.uint8)
    for k, row in enumerate(rows):
        retina[:, 1 : 5 if row < 300 else 3, k] = 1
    LabelMap(retina, scan.geometry).save(tmp_path / "mask.nii.gz")
    (tmp_path / "dataset.toml").write_text('layers = [1]\n[labels]\n1 = "retina"\n')
    (tmp_path / "cases.csv").write_text("image,label\neye.dcm,mask.nii.gz\n")
    thickness_um = {row.sector: row.thickness_um for row in measure(tmp_path).etdrs}
    assert thickness_um["outer superior"] == pytest.approx(4 * 4)
    assert thickness_um["outer inferior"] == pytest.approx(2 * 4)


def test_a_star_of_b_scans_has_no_raster(tmp_path):
    angles = np.linspace(0, np.pi, 5, endpoint=False)
    ends = 300 + 200 * np.c_[np.sin(angles), np.cos(angles), -np.sin(angles), -np.cos(angles)]
    geometry = read_scan(save(tmp_path / "eye.dcm", list(map(located, ends)))).geometry
    assert (geometry.raster, geometry.spacing_mm[2]) == (None, None)
