import numpy as np
import pytest

from lamina.core.layers import boundaries, columns_out_of_order, upright
from tests.scoring.masks import bands

LAYERS = (1, 2, 3)


def test_boundaries_survive_what_real_masks_hold():
    picture = bands(5, 9, 15, 20)
    picture[20:] = 8
    picture[:, 0] = 0  # unlabelled
    picture[0, 1], picture[27, 1] = 3, 1  # strays
    picture[5:9, 2] = 0  # the first layer vanishes
    picture[9:15, 3] = 1  # and the second
    picture[15:19, 6] = picture[13:17, 4] = 9  # fluid hides a boundary
    found = boundaries(picture[None], LAYERS, (0, 8))[:, 0].T
    assert np.isnan(found[0]).all()
    assert found[1:6].tolist() == [
        [5, 9, 15, 20],
        [9, 9, 15, 20],
        [5, 15, 15, 20],
        [5, 9, 15, 20],
        [5, 9, 15, 20],
    ]
    assert found[6].tolist() == [5, 9, 15, 20]
    assert columns_out_of_order(picture[None], LAYERS) == 1


def test_boundaries_never_cross():
    noise = np.random.default_rng(0).choice([0, 1, 2, 3, 9], size=(2, 25, 200))
    assert (np.diff(boundaries(noise, LAYERS), axis=0) >= 0).all()


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (1, 0, 2)])
@pytest.mark.parametrize("flipped", [False, True])
def test_layers_are_found_in_any_direction(axes, flipped):
    # Tilted by two rows a slice, as a coarse raster of B-scans is.
    volume = np.stack([bands(*(np.array([3, 6, 11, 15]) + 2 * n)) for n in range(6)])
    stored = (volume[:, ::-1] if flipped else volume).transpose(axes)
    assert np.array_equal(upright(stored, LAYERS).apply(stored), volume)


@pytest.mark.parametrize("turns", range(4))
def test_the_steep_sides_of_an_optic_cup_are_not_taken_for_depth(turns):
    tops = 70 - 3 * np.abs(np.arange(-20, 21))
    picture = np.hstack(
        [bands(top, top + 9, top + 18, top + 27, height=100, width=1) for top in tops]
    )
    stored = np.rot90(picture, turns)[None]
    assert np.array_equal(upright(stored, LAYERS).apply(stored)[0], picture)
