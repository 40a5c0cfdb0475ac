from itertools import product

import numpy as np
import pytest
import torch
from scipy import ndimage

from lamina.model.postprocessing import components, keep_largest, ordered_classes

LAYERS = [3, 1]  # 0 is background, and 2 is free


def is_allowed(column, gaps):
    places = [LAYERS.index(c) for c in column if c in LAYERS]
    bound = "".join("b" if c == 0 else "l" for c in column if c != 2)
    return places == sorted(places) and (gaps or "b" not in bound.strip("b"))


@pytest.mark.parametrize("gaps", [False, True])
def test_ordering_finds_the_best_column_that_a_full_search_finds(gaps):
    logits = torch.randn(2, 4, 5, 15, generator=torch.Generator().manual_seed(0))
    found = ordered_classes(logits, LAYERS, [0], gaps)[0]
    allowed = torch.tensor([c for c in product(range(4), repeat=5) if is_allowed(c, gaps)])
    for image, column in product(range(2), range(15)):
        totals = logits[image, :, :, column][allowed, torch.arange(5)].sum(1)
        assert found[image, :, column].tolist() == allowed[totals.argmax()].tolist()


def test_a_layer_may_vanish_and_backgrounds_keep_their_own_values():
    column = torch.tensor([0, 0, 1, 1, 2, 4, 4])
    logits = torch.nn.functional.one_hot(column, 5).T[None, :, :, None].float()
    assert ordered_classes(logits, LAYERS, [0, 4])[0].flatten().tolist() == column.tolist()


@pytest.mark.parametrize("gaps", [False, True])
def test_each_side_of_the_layers_has_one_background_in_each_slice(gaps):
    def decoded(*slices):
        logits = torch.nn.functional.one_hot(torch.tensor(slices), 5).permute(0, 3, 2, 1).float()
        return ordered_classes(logits, LAYERS, [0, 4], gaps)[0].mT.tolist()

    no_layers = [0, 4, 0, 4, 0, 4, 0, 0]
    assert decoded(
        [[0, 4, 0, 3, 1, 4, 4, 4], [0, 0, 0, 3, 1, 4, 0, 2], no_layers],
        [[0, 0, 0, 3, 1, 0, 0, 0], [0, 0, 0, 3, 1, 0, 4, 0], no_layers],
    ) == [
        [[0, 0, 0, 3, 1, 4, 4, 4], [0, 0, 0, 3, 1, 4, 4, 2], no_layers],
        [[0, 0, 0, 3, 1, 0, 0, 0], [0, 0, 0, 3, 1, 0, 0, 0], no_layers],
    ]


def test_only_the_largest_piece_of_the_wanted_classes_stays():
    classes = np.array([[[1, 1, 0, 1, 0, 2, 0, 2, 2]]], np.uint8)
    keep_largest(classes, [1, 3], background=0)
    assert classes.ravel().tolist() == [1, 1, 0, 0, 0, 2, 0, 2, 2]


@pytest.mark.parametrize("shape", [(1, 1, 9), (9, 1, 1), (1, 30, 31), (6, 9, 14), (20, 3, 2)])
@pytest.mark.parametrize("share", [0.08, 0.3, 0.6])
def test_components_are_those_that_scipy_finds(shape, share, monkeypatch):
    monkeypatch.setattr("lamina.model.postprocessing._CHUNK_VOXELS", 100)
    random = np.random.default_rng(0)
    classes = random.choice(3, shape[::-1], p=[1 - share, share / 2, share / 2]).T
    where = random.random(shape) < 0.5
    found = {each.index: each for each in components(classes, [1, 2, 3])}
    assert set(found) == set(np.unique(classes)) - {0}
    for index, own in found.items():
        numbered, count = ndimage.label(classes == index, np.ones((3, 3, 3)))
        assert own.sizes.tolist() == np.bincount(numbered.ravel())[1:].tolist()
        assert (
            own.count(where).tolist() == np.bincount(numbered[where], None, count + 1)[1:].tolist()
        )
        filled = np.zeros(shape, int)
        own.fill(filled, np.arange(count) % 2 == 0, 1)
        assert np.array_equal(filled, numbered % 2)


def test_a_seed_keeps_its_component_in_place_of_the_largest():
    classes = np.array([[[1, 1, 1, 0, 1, 0, 1]]], np.uint8)
    keep_largest(classes, [1], 0, seeds=np.arange(7).reshape(1, 1, 7) == 4)
    assert classes.ravel().tolist() == [0, 0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("size", [(12, 9), (31, 20)])
def test_arrays_are_ordered_as_tensors_are(gaps, size):
    depth = torch.arange(12.0)[:, None] - torch.tensor([1.0, 7, 99, 4, 11])[:, None, None]
    noise = torch.randn(3, 5, 12, 9, generator=torch.Generator().manual_seed(0))
    logits = noise - depth.abs().clip(max=5)
    plain, quick = (
        ordered_classes(x, LAYERS, [0, 4], gaps, size) for x in (logits, logits.numpy())
    )
    assert not torch.equal(*plain)
    assert all(np.array_equal(a, b) for a, b in zip(plain, quick, strict=True))
