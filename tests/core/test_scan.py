import numpy as np
import pytest

from lamina import Geometry, LabelMap, LaminaError, Scan, read_scan
from lamina.formats import write_scan
from tests.formats.builders import SHAPE, intensities, labels, oblique, reorder

GRID = Geometry(SHAPE, oblique())


def test_voxels_are_shared_and_read_only():
    voxels = intensities((*SHAPE, 2))
    scan = Scan(voxels, GRID)
    assert np.shares_memory(scan.slices, voxels)
    assert (scan.components, scan.slices.shape) == (2, (5, 9, 11, 2))
    assert (scan.voxels.flags.writeable, voxels.flags.writeable) == (False, True)


def test_voxels_must_fit_the_grid_and_labels_must_be_integers():
    with pytest.raises(LaminaError, match="do not fit"):
        Scan(intensities().T, GRID)
    with pytest.raises(LaminaError, match="float64"):
        LabelMap(labels() / 2, GRID)


def test_a_mask_moves_to_the_same_grid_in_another_order_and_to_no_other():
    stored, affine = reorder(labels(), oblique(), (2, 0, 1), (1, 0, 1))
    mask = LabelMap(stored, Geometry(stored.shape, affine), names={5: "liver"})
    moved = mask.on_grid_of(Scan(intensities(), GRID))
    assert np.array_equal(moved.voxels, labels())
    assert moved.names == {5: "liver"}
    with pytest.raises(LaminaError, match=r"5 × 11 × 9.*11 × 9 × 5"):
        mask.on_grid_of(Scan(intensities(), Geometry(SHAPE, oblique(degrees=(0, 0, 0)))))


@pytest.mark.parametrize(
    ("facts", "axis", "frames", "channels"),
    [
        ({}, "unstated", 3, 1),
        ({"stated_axis": "frames"}, "frames", 3, 1),
        ({"stated_axis": "channels"}, "channels", 1, 3),
        ({"rgb": True}, "colour", 1, 3),
    ],
)
def test_the_fourth_axis_says_what_it_holds(tmp_path, facts, axis, frames, channels):
    voxels = np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3)
    write_scan(Scan(voxels, Geometry.unoriented((2, 3, 4)), **facts), tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert (scan.fourth_axis, scan.frame_count, scan.channel_count) == (axis, frames, channels)
    parts = [frame.slices_4d for frame in scan.frames()]
    assert [part.shape for part in parts] == [(4, 3, 2, channels)] * frames
    assert np.array_equal(np.concatenate(parts, axis=3), voxels.swapaxes(0, 2))
