import numpy as np
import pytest
import torch

from lamina.core.description import Description
from lamina.model import inference
from lamina.model.info import Decoding, ModelInfo
from lamina.model.preprocessing import Stack, Window, chunks

PLAIN = Window(low=-1e3, high=1e3, centre=0, width=1)


def walk(volume, scale, flips=()):
    """Each view of a network that copies its input, the shapes it saw, and the most slices held."""
    decoding = Decoding(tile=(16, 16), slab=8, multiple=(2, 4, 4), flips=flips)
    info = ModelInfo(
        network={"name": "unet-3d"},
        values=(0, 1),
        description=Description(),
        preprocessing={},
        decoding=decoding,
    )
    shapes, held, parts = set(), 0, []

    def copy(images):
        shapes.add(images.shape[2:])
        return images.clone()

    stack = Stack(volume[..., None], volume.shape[1:], (PLAIN,), scale_between=scale)
    walker = inference.Slabs(copy, info, stack, torch.device("cpu"), 1)
    for chunk in chunks(len(volume), 3):
        parts.append(torch.stack(walker.views(chunk))[:, :, 0])
        held = max(held, len(walker.means) // len(parts[0]))
    return torch.cat(parts, dim=1).numpy(), shapes, held


@pytest.mark.parametrize("slices", [1, 5, 8, 61])
def test_every_voxel_comes_back_in_its_place_and_few_are_held(slices):
    volume = np.random.default_rng(0).random((slices, 21, 10), np.float32)
    found, _, held = walk(volume, 1, ("across", "down"))
    np.testing.assert_allclose(found, [volume] * 4, atol=2e-3)
    assert held <= 11


@pytest.mark.parametrize("scale", [0.4, 2.5])
def test_resampling_between_slices_shifts_nothing(scale):
    ramp = np.broadcast_to(np.arange(40, dtype=np.float32)[:, None, None], (40, 4, 4))
    (found,), _, _ = walk(ramp, scale)
    np.testing.assert_allclose(found[4:-4], ramp[4:-4], atol=0.06)


def test_slabs_grow_thinner_where_the_logits_would_be_too_many(monkeypatch):
    monkeypatch.setattr(inference, "MOST_LOGITS", 2 * 16 * 16 * 5)
    assert walk(np.zeros((20, 16, 16), np.float32), 1)[1] == {(4, 16, 16)}
