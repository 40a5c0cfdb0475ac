import numpy as np
import pytest
import torch

from lamina import Geometry, LaminaError, Scan
from lamina.model.preprocessing import Preprocessing, Window


def scan_of(slices, spacing_mm=(), **facts):
    voxels = np.swapaxes(slices, 0, 2)
    return Scan(voxels, Geometry.unoriented(voxels.shape[:3], spacing_mm), **facts)


def images_of(preprocessing, scan):
    (stack,) = preprocessing.prepare(scan)
    return stack.images(slice(0, len(stack)))


def test_each_axis_is_resampled_by_its_own_spacing():
    scan = scan_of(np.zeros((2, 30, 40)), spacing_mm=(0.5, 2.0))  # 60 mm down, 20 mm across
    assert images_of(Preprocessing(spacing_mm=(1.0, 1.0)), scan).shape == (2, 1, 60, 20)


def test_unknown_spacing_uses_the_scale_of_the_training_data():
    preprocessing = Preprocessing(spacing_mm=(1.0, 1.0), scale=(0.5, 2.0))
    assert images_of(preprocessing, scan_of(np.zeros((1, 30, 40)))).shape == (1, 1, 15, 80)


def test_a_window_clips_and_scales():
    window = Window(low=-125, high=275, centre=-125, width=400)
    scan = scan_of(np.array([[[-1000, -125, 75, 275, 3000]]], np.int16))
    images = images_of(Preprocessing(normalisation="window", windows=(window,)), scan)
    assert images.flatten().tolist() == [0, 0, 0.5, 1, 1]


def test_z_score_ignores_gain_and_offset_and_survives_a_blank_scan():
    slices = np.random.default_rng(0).random((3, 20, 20))
    images = images_of(Preprocessing(), scan_of(slices))
    assert abs(images.mean()) < 1e-5 and images.std() == pytest.approx(1, abs=1e-3)
    torch.testing.assert_close(images_of(Preprocessing(), scan_of(900 * slices - 7)), images)
    assert not images_of(Preprocessing(), scan_of(np.full((1, 8, 8), 3))).any()


@pytest.mark.parametrize(
    ("depth", "turn"),
    [("down", 0), ("right", 1), ("up", 2), ("left", 3)],
)
def test_upright_makes_depth_run_down_and_is_undone(depth, turn):
    stored = np.rot90(np.indices((1, 3, 4))[1], turn, axes=(1, 2))
    preprocessing = Preprocessing(depth=depth)
    assert preprocessing.upright(stored)[0, :, 0].tolist() == [0, 1, 2]
    marked = np.arange(12).reshape(stored.shape)
    assert np.array_equal(preprocessing.as_stored(preprocessing.upright(marked)), marked)


def test_a_fourth_axis_is_frames_channels_or_colour():
    slices = np.random.default_rng(0).random((2, 8, 8, 3))
    assert len(list(Preprocessing().prepare(scan_of(slices)))) == 3
    assert images_of(Preprocessing(channels=3), scan_of(slices)).shape == (2, 3, 8, 8)
    assert images_of(Preprocessing(), scan_of(slices, rgb=True)).shape == (2, 1, 8, 8)
    with pytest.raises(LaminaError, match="has 3 channel.*takes 2"):
        images_of(Preprocessing(channels=2), scan_of(slices))


def test_a_grey_scan_is_repeated_for_a_colour_model():
    slices = np.random.default_rng(0).random((1, 8, 8))
    images = images_of(Preprocessing(channels=3, rgb=True), scan_of(slices))
    torch.testing.assert_close(
        images, images_of(Preprocessing(), scan_of(slices)).repeat(1, 3, 1, 1)
    )


def test_stated_channels_are_not_segmented_as_frames():
    scan = scan_of(np.zeros((2, 8, 8, 4)), stated_axis="channels")
    with pytest.raises(LaminaError, match="has 4 channel.*takes 1"):
        images_of(Preprocessing(), scan)


def test_an_absurd_resampling_is_refused():
    with pytest.raises(LaminaError, match="limit is 8192"):
        images_of(Preprocessing(spacing_mm=(0.004, 0.02)), scan_of(np.zeros((1, 512, 512)), (1, 1)))


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.int32, np.float32])
def test_z_scores_are_of_the_values_between_two_percentiles(kind):
    voxels = (np.random.default_rng(0).gamma(2, 15, (31, 37, 3)) % 250).astype(kind)
    voxels -= 0 if kind is np.uint8 else 40
    (window,) = next(
        Preprocessing().prepare(Scan(voxels, Geometry.unoriented(voxels.shape)))
    ).windows
    low, high = np.percentile(voxels.astype(float), [0.1, 99.9])
    inside = voxels.astype(float).clip(low, high)
    found = window.low, window.high, window.centre, window.width
    assert found == pytest.approx((low, high, inside.mean(), inside.std()), rel=1e-12)
