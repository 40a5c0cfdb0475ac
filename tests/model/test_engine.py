import pytest
import torch

from lamina import create_network
from lamina.model.engine import TorchEngine, tiled, views
from lamina.model.info import Decoding
from lamina.runtime.hardware import Hardware


def pointwise(images):
    return torch.cat([images, -2 * images], dim=1)


@pytest.mark.parametrize("size", [(5, 7), (32, 48), (33, 130), (100, 20)])
@pytest.mark.parametrize("exact", [False, True])
def test_tiles_cover_the_whole_view_in_place(size, exact):
    images, seen = torch.randn(2, 1, *size), set()

    def engine(tile):
        seen.add(tuple(tile.shape[2:]))
        return pointwise(tile)

    logits = tiled(engine, images, Decoding(tile=(32, 48), exact_tile=exact))
    torch.testing.assert_close(logits, pointwise(images))
    assert all(rows <= 32 and columns <= 48 for rows, columns in seen)
    assert not exact or seen == {(32, 48)}


def test_flipped_views_come_back_unflipped():
    images = torch.randn(1, 1, 20, 37)
    found = views(pointwise, images, Decoding(flips=("across", "down")))
    assert len(found) == 4
    for view in found:
        torch.testing.assert_close(view, pointwise(images))


@pytest.mark.gpu
def test_cuda_graphs_replay_what_eager_computes():
    hardware = Hardware.choose("cuda", "float32")
    network = hardware.place(create_network("unet", 3, widths=(8, 16)).eval())
    graphed, eager = TorchEngine(network, hardware, graphs=True), TorchEngine(network, hardware)
    for images in torch.randn(4, 2, 1, 32, 32):
        torch.testing.assert_close(graphed(images), eager(images))
    assert graphed.graphs
