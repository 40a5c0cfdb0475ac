"""A case as training takes it: each frame prepared, with its true classes."""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np

from lamina.datasets import Case, Dataset
from lamina.datasets.splits import MOSTLY_UNDRAWN
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Stack

_UNLABELLED_FRAMES = 3  # of a cine, whose other frames would teach little more


class Frame(NamedTuple):
    """`classes` lie on the scan's own slices. `undrawn` are the structures that they leave out."""

    stack: Stack
    classes: np.ndarray
    undrawn: tuple[int, ...] = ()


def prepared(dataset: Dataset, case: Case, info: ModelInfo) -> Iterator[Frame]:
    if case.label is None:
        scan = dataset.read_scan(case)
        shape = info.preprocessing.slices_of(scan).shape[:3]
        step = ceil(info.preprocessing.frames(scan) / _UNLABELLED_FRAMES)
        for stack in islice(info.preprocessing.prepare(scan), 0, None, step):
            yield Frame(stack, np.full(shape, info.unlabelled, np.min_scalar_type(info.unlabelled)))
        return
    scan, mask = dataset.read(case)
    labels = info.preprocessing.slices_of(mask)
    for frame, stack in enumerate(info.preprocessing.prepare(scan)):
        classes = info.to_classes(labels[..., frame if mask.frame_count > 1 else 0])
        yield Frame(stack, classes, tuple(mask.undrawn))


def is_mostly_undrawn(classes: np.ndarray, info: ModelInfo) -> bool:
    return bool(np.count_nonzero(classes == info.unlabelled) >= MOSTLY_UNDRAWN * classes.size)
