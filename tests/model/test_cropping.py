import numpy as np
import pytest
import torch

from lamina import Geometry, Scan
from lamina.description import Description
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
