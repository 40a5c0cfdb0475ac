import numpy as np
import pytest
import torch

from lamina import Geometry, Scan
from lamina.core.description import Description
from lamina.model.inference import Member
from lamina.model.info import ModelInfo
from lamina.model.predictor import Model
from lamina.runtime.hardware import Hardware

WHOLE, CROP = (192, 256), (96, 96)


def segment(centres, sureness=40, **preprocessing):
    """A cine of a bright square. Returns the sizes that the network saw; the masks are checked."""
    voxels = np.zeros((256, 192, 1, len(centres)), np.float32)
    for frame, centre in enumerate(centres):
        if centre:
            voxels[centre - 10 : centre + 10, 90:110, 0, frame] = 1
    sizes = []

    def bright(images):
        sizes.append(tuple(images.shape[2:]))
        return sureness * torch.cat([torch.full_like(images, 0.5), images], dim=1)

    info = ModelInfo(
        network={"name": "unet"},
        values=(0, 1),
        description=Description(),
        preprocessing={"normalisation": "range", **preprocessing},
    )
    model = Model((Member(info, bright),), Hardware.choose("cpu"))
    mask = model.predict(Scan(voxels, Geometry.unoriented(voxels.shape[:3])))
    assert np.mean(mask.voxels != voxels) <= (1e-3 if preprocessing else 0)
    return sizes


@pytest.mark.parametrize(
    ("centres", "sizes"),
    [
        ([100, 104, 96], [WHOLE, CROP, CROP]),
        ([100, 150, 150], [WHOLE, CROP, WHOLE, CROP]),  # it reaches the crop's edge
        ([100, 220], [WHOLE, CROP, WHOLE]),  # it has left the crop
        ([None, 100, 100], [WHOLE, WHOLE, CROP]),
    ],
)
def test_later_frames_are_cropped_unless_in_doubt(centres, sizes):
    assert segment(centres) == sizes


def test_a_slice_that_the_network_is_unsure_of_is_seen_whole():
    assert segment([100, 100], sureness=4) == [WHOLE, CROP, WHOLE]


def test_a_network_that_sees_resized_slices_is_never_given_a_crop():
    assert segment([100, 100], size=256) == [(256, 256)] * 2


def segment_stack(voxels, layers=(), largest_only=(1,)):
    """The rows that the network saw of each slice. Its classes are the pictures' own values."""
    rows, values = [], tuple(range(int(voxels.max()) + 1))

    def by_value(images):
        rows.extend([images.shape[2]] * len(images))
        return -40 * (images - torch.tensor(values)[:, None, None] / values[-1]).abs() * values[-1]

    info = ModelInfo(
        network={"name": "unet"},
        values=values,
        description=Description(layers=layers, background=(0, 3) if layers else (0,)),
        preprocessing={"normalisation": "range"},
        decoding={"largest_only": largest_only, "layers": "solid" if layers else "free"},
    )
    model = Model((Member(info, by_value),), Hardware.choose("cpu"))
    assert (model.predict(voxels) == voxels).all()
    return {size: rows.count(size) for size in rows}


def rod():
    voxels = np.zeros((24, 192, 256), np.uint8)
    voxels[:, 90:110, 90:110] = 1
    return voxels


def test_a_long_stack_is_cropped_around_what_three_slices_show():
    assert segment_stack(rod()) == {192: 3, 96: 24}


def test_a_slice_in_which_the_structure_leaves_the_crop_is_seen_whole():
    voxels = rod()
    voxels[7, 95:100, 100:250] = voxels[9, :100, 95:100] = 1
    assert segment_stack(voxels) == {192: 3 + 2, 96: 24}


def test_no_crop_where_a_structure_could_hide_in_the_other_slices():
    voxels = rod()
    voxels[7, :9, :9] = 1
    assert segment_stack(voxels, largest_only=()) == {192: 24}
    voxels[7, :9, :9] = 2
    assert segment_stack(voxels, largest_only=(1, 2)) == {192: 3 + 24}


def test_layers_are_cropped_in_depth_and_keep_the_background_of_each_side():
    tops = np.full(24, 100)
    tops[[7, 9]] = 140, 220  # one B-scan crosses the crop's edge, and one lies beyond it
    depth = np.arange(256)[:, None] - tops[:, None, None]
    voxels = np.digitize(np.repeat(depth, 64, axis=2), [0, 10, 25]).astype(np.uint8)
    assert segment_stack(voxels, layers=(1, 2), largest_only=()) == {256: 3 + 2, 96: 24}
