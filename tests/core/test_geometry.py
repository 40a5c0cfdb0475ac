from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lamina import Geometry, LaminaError
from tests.formats.builders import LPS, ORDERS, SHAPE, intensities, oblique, reorder

ANGLES = st.tuples(*[st.sampled_from([0, 45, -45, 90, 135]) | st.integers(-180, 180)] * 3)
SPACINGS = st.sampled_from(
    [(1, 1, 1), (0.7, 0.9, 2.5), (1, 1, 0.5), (0.011, 0.004, 0.12), (1, 1.1, 1.2)]
)
SHEARS = st.sampled_from([0, 0.02, 0.5])


def sheared(spacing, degrees, shear):
    affine = oblique(spacing, degrees)
    affine[:3, 2] += shear * spacing[2] / spacing[1] * affine[:3, 1]
    return affine


@given(SPACINGS, ANGLES, SHEARS)
@example((1, 1, 1), (45, 0, 0), 0)
@example((1, 1, 1), (45, 45, 45), 0)
@example((0.7, 0.9, 2.5), (0, 0, 45), 0)
@example((0.7, 0.9, 2.5), (0, 45, 0), 0.5)
def test_storage_order_changes_neither_the_slices_nor_the_grid(spacing, degrees, shear):
    voxels, affine = intensities(), sheared(spacing, degrees, shear)
    geometry = Geometry(SHAPE, affine)
    for order in ORDERS:
        stored, moved = reorder(voxels, affine, *order)
        other = Geometry(stored.shape, moved.astype(np.float32))  # as NIfTI rounds it
        assert np.array_equal(other.to_slices(stored), geometry.to_slices(voxels))
        assert np.array_equal(other.from_slices(other.to_slices(stored)), stored)
        assert np.array_equal(other.order_onto(geometry).apply(stored), voxels)


@pytest.mark.parametrize(
    ("spacing", "down", "across"),
    [
        ((1, 1, 5), (0, -1, 0), (-1, 0, 0)),
        ((1, 5, 1), (0, 0, -1), (-1, 0, 0)),
        ((5, 1, 1), (0, 0, -1), (0, -1, 0)),
    ],
    ids=["axial", "coronal", "sagittal"],
)
def test_slices_are_seen_as_radiologists_see_them(spacing, down, across):
    geometry = Geometry(SHAPE, np.diag([*spacing, 1]))
    world = geometry.to_slices(np.moveaxis(np.indices(SHAPE), 0, -1) * spacing)
    assert tuple(world[0, 1, 0] - world[0, 0, 0]) == down
    assert tuple(world[0, 0, 1] - world[0, 0, 0]) == across
    assert geometry.slices_spacing_mm == (5, 1, 1)


@given(SPACINGS, ANGLES, SHEARS, st.integers(0, 2))
def test_rounding_is_forgiven_and_a_real_difference_is_not(spacing, degrees, shear, axis):
    affine = sheared(spacing, degrees, shear)
    geometry = Geometry(SHAPE, affine)
    for voxels, same in ((0.05, True), (0.5, False)):
        shifted, stretched = affine.copy(), affine.copy()
        shifted[:, 3] += voxels * affine[:, axis]
        stretched[:, axis] *= 1 + voxels / (SHAPE[axis] - 1)
        for other in (shifted, stretched):
            assert (Geometry(SHAPE, other).order_onto(geometry) is not None) == same


@given(st.sampled_from(ORDERS))
def test_a_picture_stack_meets_a_volume_as_stored_unless_lamina_cut_it(order):
    stored, affine = reorder(intensities(), oblique(), *order)
    volume, stack = Geometry(stored.shape, affine), Geometry.unoriented(stored.shape)
    assert np.array_equal(stack.order_onto(volume).apply(stored), stored)
    assert np.array_equal(volume.order_onto(stack).apply(stored), stored)
    assert Geometry.unoriented(stored.shape[::-1]).order_onto(volume) is None
    cut = replace(Geometry.unoriented(SHAPE), cut="axial")
    assert np.array_equal(cut.order_onto(volume).apply(intensities()), stored)
    assert np.array_equal(volume.order_onto(cut).apply(stored), intensities())


def test_uneven_slices_keep_their_places_and_match_only_their_like():
    even = Geometry((2, 2, 4), LPS @ np.diag([1, 1, 2, 1]))
    uneven = replace(even, slice_offsets_mm=(0, 1, 5, 6))
    assert uneven.positions([[0, 0, k] for k in range(4)])[:, 2].tolist() == [0, 1, 5, 6]
    assert uneven.order_onto(uneven) == ((0, 1, 2), (False,) * 3)
    assert even.order_onto(uneven) is None
    assert uneven.order_onto(even) is None


def test_spacing_is_filled_in_only_where_it_is_unknown():
    picture = Geometry.unoriented((4, 3, 1))
    assert (picture.unit, picture.with_spacing([0.5, 0.25]).unit) == ("px", "mm")
    stack = Geometry.unoriented((4, 3, 2), (0.1, None))
    assert stack.with_spacing([0.5, 0.25]).spacing_mm == (0.1, 0.25, None)
    assert stack.with_spacing([0.5, 0.25]).unit == "px"
    assert stack.with_spacing([0.5, 0.25, 2]).slices_spacing_mm == (2, 0.25, 0.1)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (2, 0, 2)},
        {"affine": np.diag([1, 0, 1, 1])},
        {"affine": np.diag([1, np.nan, 1, 1])},
        {"slice_offsets_mm": (0, 1)},
        {"slice_offsets_mm": (0, 2, 1, 3, 4)},
    ],
)
def test_an_impossible_grid_cannot_exist(change):
    with pytest.raises(LaminaError):
        replace(Geometry(SHAPE, oblique()), **change)


@given(st.sampled_from(ORDERS))
def test_volumes_are_cut_in_the_plane_asked_for_and_thick_slices_as_acquired(order):
    def grid(*spacing):
        stored, affine = reorder(intensities(), oblique(spacing), *order)
        return Geometry(stored.shape, affine), stored

    for spacing, own_plane in ((1, 1, 1), "axial"), ((1.2, 1, 1), "sagittal"):
        geometry, stored = grid(*spacing)
        assert (geometry.plane, geometry.thick_sliced) == (own_plane, False)
        assert np.array_equal(geometry.cut_in("axial").to_slices(stored), intensities().T)
        assert geometry.cut_in("axial").slices_spacing_mm.across == pytest.approx(spacing[0])
        assert geometry.cut_in("coronal").slices_shape == (9, 5, 11)
    thick, _ = grid(3, 1, 1)
    assert (thick.thick_sliced, thick.cut_in("axial").plane) == (True, "sagittal")
    assert Geometry.unoriented(SHAPE).cut_in("axial").plane is None
