"""NumPy's operations give what torch's give."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from lamina.model import arrays

BOXES = [arrays.WHOLE, (slice(3, 11), slice(2, 7))]


def smooth_logits():
    coarse = torch.randn(2, 5, 3, 3, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(coarse, (48, 60), mode="bicubic")


@pytest.mark.parametrize("size", [(48, 60), (101, 77), (44, 55), (13, 9), (13, 200)])
@pytest.mark.parametrize("box", BOXES)
def test_resizing(size, box):
    maps = torch.randn(2, 3, 48, 60, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(maps, size, mode="bilinear", antialias=size[0] < 20)
    np.testing.assert_allclose(
        arrays.resize(maps.numpy(), size, box), expected[..., *box], atol=1e-4
    )


@pytest.mark.parametrize("size", [(101, 177), (44, 55), (13, 9)])
@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize("kind", [torch.clone, np.asarray])
def test_resampling_only_the_boundaries_gives_the_same_classes(size, box, kind):
    logits = smooth_logits()
    resized = functional.interpolate(logits, size, mode="bilinear", antialias=size[0] < 20)
    found = arrays.best_class_resized(kind(logits), size, box)
    assert np.array_equal(found, resized.argmax(1)[..., *box])


def test_softmax_and_the_best_class():
    logits = 40 * smooth_logits()
    np.testing.assert_allclose(arrays.softmax(logits.numpy()), logits.softmax(1), atol=1e-6)
    assert np.array_equal(arrays.best_class(logits.numpy()), logits.argmax(1))
