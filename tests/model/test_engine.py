import pytest
import torch

from lamina import create_network
from lamina.model.engine import TorchEngine
from lamina.model.inference import tiled, views
from lamina.model.info import Decoding
from lamina.runtime.hardware import Graphs, Hardware

ROOMY = 2**20


def pointwise(images):
    return torch.cat([images, -2 * images], dim=1)


@pytest.mark.parametrize("size", [(5, 7), (32, 48), (33, 130), (100, 20)])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("pixels", [1, 7000, ROOMY])
def test_tiles_cover_the_whole_view_in_place(size, exact, pixels):
    images, seen = torch.randn(2, 1, *size), set()

    def engine(tile):
        seen.add(tuple(tile.shape[2:]))
        return pointwise(tile)

    logits = tiled(engine, images, Decoding(tile=(32, 48), exact_tile=exact), pixels)
    torch.testing.assert_close(logits, pointwise(images))
    assert all(rows <= 32 and columns <= 48 for rows, columns in seen)
    assert not exact or seen == {(32, 48)}


@pytest.mark.parametrize(("room", "batches"), [(12, [12]), (8, [6, 6]), (1, [2] * 6)])
def test_tiles_go_through_in_even_batches(room, batches):
    seen = []

    def engine(tiles):
        seen.append(len(tiles))
        return tiles

    two_by_three = torch.zeros(2, 1, 50, 80)
    tiled(engine, two_by_three, Decoding(tile=(32, 32), exact_tile=True), room * 32 * 32)
    assert seen == batches


def test_the_network_sees_each_flip_and_its_logits_come_back_unflipped():
    def running_sum(images):  # from the top left of what it is shown
        return images.cumsum(2).cumsum(3)

    images = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    found = views(running_sum, images, Decoding(flips=("across", "down")), ROOMY)
    assert [view[0, 0].tolist() for view in found] == [
        [[1, 3], [4, 10]],  # from the top left
        [[3, 2], [10, 6]],  # top right
        [[4, 10], [3, 7]],  # bottom left
        [[10, 6], [7, 4]],  # bottom right
    ]


@pytest.mark.gpu
def test_cuda_graphs_replay_what_eager_computes():
    hardware, graphs = Hardware.choose("cuda", "float32"), Graphs()
    networks = [hardware.place(create_network("unet", 3, widths=(8, 16)).eval()) for _ in range(2)]
    engines = [(TorchEngine(n, hardware, graphs), TorchEngine(n, hardware)) for n in networks]
    for images in torch.randn(4, 2, 1, 32, 32):
        replayed = [graphed(images) for graphed, _ in engines]
        torch.testing.assert_close(replayed, [eager(images) for _, eager in engines])
    assert len(graphs.recorded) == 2
