"""Wall thickness in the 16 AHA segments."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lamina import Geometry, LabelMap, measure
from tests.formats.builders import ORDERS, reorder
from tests.measures.ventricles import NAMES, ventricle
from tests.scoring.masks import read_csv

WALL_MM = np.array([9, 12, 7, 10, 6, 11, 7.5, 13, 10, 6.5, 9, 12, 10, 7, 11.5, 8.5])


def thickness(mask):
    return [row.ed_thickness_mm for row in measure(mask).segments]


def turned(order, *degrees):
    return Rotation.from_euler(order, degrees, degrees=True)


@pytest.mark.parametrize("seed", range(6))
def test_a_stack_in_any_turn_and_storage_order(seed):
    random = np.random.default_rng(seed)
    mask = ventricle(WALL_MM, turn=turned("zx", random.uniform(0, 360), 180 * (seed % 2)))
    voxels, affine = reorder(mask.voxels, mask.geometry.affine, *ORDERS[random.integers(48)])
    affine[:3] = Rotation.random(None, random).as_matrix() @ affine[:3]
    mask = LabelMap(voxels, Geometry(voxels.shape, affine), names=NAMES)
    assert thickness(mask) == pytest.approx(WALL_MM, abs=0.5)


@pytest.mark.parametrize(("seed", "steps"), [(0, (1.5, 1.5, 1.5)), (1, (1.2, -1.4, 2.5))])
def test_a_volume_that_lies_at_any_angle_to_the_heart(seed, steps):
    mask = ventricle(WALL_MM, steps, Rotation.random(None, seed))
    assert thickness(mask) == pytest.approx(WALL_MM, abs=0.5)


@pytest.mark.parametrize("degrees", [10, 40])
def test_a_slanted_stack_does_not_thicken_the_wall(degrees):
    mask = ventricle(12, turn=turned("zx", 30, degrees))
    rows = measure(mask).segments
    assert [row.ed_thickness_mm for row in rows] == pytest.approx([12] * 16, abs=0.5)
    assert ("40° off" in rows[0].note) == (degrees == 40)


def test_an_apex_that_bulges_is_still_the_apex():
    assert thickness(ventricle(WALL_MM, radius_mm=20, taper=-0.2)) == pytest.approx(
        WALL_MM, abs=0.5
    )


def test_a_cylinder_is_oriented_by_its_cap_and_papillary_muscles_do_not_count():
    mask = ventricle(WALL_MM, turn=turned("zx", 0, 180), taper=0)
    voxels = mask.voxels.copy()
    voxels[38:42, 40:44][voxels[38:42, 40:44] == 3] = 2
    assert thickness(replace(mask, voxels=voxels)) == pytest.approx(WALL_MM, abs=0.5)


def test_slices_with_a_made_up_header_are_seen_from_the_apex(tmp_path):
    """As in ACDC: the septum at the picture's left, anterior at its top, and the base first."""
    voxels = ventricle(WALL_MM, (-1.5, -1.5, 8)).voxels
    image = nib.Nifti1Image(voxels, np.diag([-1, -1, 1, 1]))
    image.header.set_zooms((1.5, 1.5, 8))
    nib.save(image, tmp_path / "patient001_frame01_gt.nii")
    assert thickness(tmp_path) == pytest.approx(WALL_MM, abs=0.5)


def test_thickening_through_a_cine(tmp_path):
    gain = np.linspace(0, 6, 16)
    frames = [
        ventricle(WALL_MM + share * gain, radius_mm=26 - 8 * share) for share in (0.5, 0, 0.7, 1)
    ]
    cine = replace(frames[0], voxels=np.stack([frame.voxels for frame in frames], axis=3))
    result = measure(cine)
    result.write_csv(tmp_path / "m.csv")
    rows = read_csv(tmp_path / "m-segments.csv")
    assert [row["name"] for row in rows[1::6]] == [
        "basal anteroseptal",
        "mid anteroseptal",
        "apical septal",
    ]
    assert [float(row["thickening_mm"]) for row in rows] == pytest.approx(gain, abs=0.5)
    percent = [float(row["thickening_percent"]) for row in rows]
    assert percent == pytest.approx(100 * gain / WALL_MM, abs=7)
    assert result.heart[0].thickest_segment_mm == pytest.approx(13, abs=0.5)
    (visit,) = read_csv(tmp_path / "m-visits.csv")
    assert float(visit["aha16_es_thickness_mm"]) == pytest.approx(14.5, abs=0.5)


def test_what_has_no_segments_says_why():
    whole = ventricle(8)
    _, rows, slices = np.indices(whole.voxels.shape)
    for mask, reason in (
        (replace(whole, voxels=whole.voxels * (whole.voxels > 1)), "no RV"),
        (replace(whole, voxels=whole.voxels * (rows < 45)), "surrounds less"),
        (replace(whole, voxels=whole.voxels * np.isin(slices, (7, 8))), "fewer than 3"),
        (replace(whole, geometry=Geometry.unoriented(whole.voxels.shape)), "spacing"),
    ):
        result = measure(mask)
        assert not result.segments
        assert reason in result.heart[0].wall_note


@pytest.mark.slow
@pytest.mark.real_data
def test_hypertrophic_hearts_have_thicker_segments_than_normal_ones(shared):
    groups = {"HCM": [], "NOR": []}
    for info in sorted(shared.glob("acdc/*/Info.cfg")):
        for group, found in groups.items():
            if group in info.read_text() and len(found) < 6:
                (heart,) = measure(info.parent, intensity=False).heart
                found.append(heart.thickest_segment_mm)
    assert min(groups["HCM"]) > max(groups["NOR"])
