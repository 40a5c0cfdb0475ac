from itertools import product

import numpy as np
import pytest
import torch

from lamina.model.postprocessing import keep_largest, ordered_classes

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
