import numpy as np
import pytest

from lamina.outlining.interpolation import fill_between

ROWS, COLUMNS = np.ogrid[:80, :80]


def disc(radius, row=40, column=40):
    return (ROWS - row) ** 2 + (COLUMNS - column) ** 2 < radius**2


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def filled(true, known, **options):
    drawn = np.zeros_like(true, np.uint8)
    drawn[known] = true[known]
    return fill_between(drawn, known, **options)


def test_a_ball_bulges_between_its_drawn_slices():
    ball = np.stack([disc(np.sqrt(30**2 - k**2)) for k in range(-28, 29)])
    result = filled(ball, [0, 14, 28, 42, 56]) > 0
    # Straight lines between those radii would give 0.95.
    assert dice(result, ball) > 0.985


def test_drawn_slices_and_those_beyond_them_stay_as_they_are():
    labels = np.stack([disc(5 + k) for k in range(9)]).astype(np.uint8)
    labels[3:5] = 7
    result = fill_between(labels, [2, 5])
    assert np.array_equal(result[[0, 1, 2, 5, 6, 7, 8]], labels[[0, 1, 2, 5, 6, 7, 8]])
    assert set(np.unique(result[3:5])) == {0, 1}
    assert (labels[3] == 7).all()


def test_a_vessel_that_leaves_its_own_outline_is_followed():
    vessel = np.stack([disc(5, column=15 + 5 * k) for k in range(11)])
    assert dice(filled(vessel, [0, 10]) > 0, vessel) > 0.93


def test_a_thin_ring_contracts_unbroken_around_its_cavity():
    squares = 900 - 50 * np.arange(11)  # the muscle keeps its area
    heart = np.stack([disc(s**0.5).astype(np.uint8) + disc((s - 170) ** 0.5) for s in squares])
    result = filled(heart, [0, 10])
    for label in (1, 2):
        assert dice(result[5] == label, heart[5] == label) > 0.9
    assert (result[5][disc(24)] > 0).all()


def test_a_structure_tapers_towards_a_drawn_slice_that_lacks_it():
    cone = np.stack([disc(20 - 2 * k) for k in range(11)])
    areas = filled(cone, [0, 10]).sum(axis=(1, 2)).astype(int)
    assert (np.diff(areas) < 0).all()
    assert areas[-1] == 0


def test_thin_layers_move_by_their_boundaries():
    tops = 10 + 4 * np.arange(9)[:, None, None]
    retina = np.broadcast_to((ROWS - tops) // 3 + 1, (9, 80, 80))
    retina = np.where((retina > 0) & (retina < 4), retina, 0)
    assert np.array_equal(filled(retina, [0, 8], layers=[1, 2, 3]), retina)


@pytest.mark.parametrize("brightness", [100, -100])
def test_the_outline_follows_the_image(brightness):
    waist = np.stack([disc(22 - 4 * np.sin(np.pi * k / 10)) for k in range(11)])
    images = brightness * waist + np.random.default_rng(0).normal(0, 10, waist.shape)
    assert dice(filled(waist, [0, 10])[5] > 0, waist[5]) < 0.85
    assert dice(filled(waist, [0, 10], images=images)[5] > 0, waist[5]) > 0.94
