"""Separate segments, as Slicer and DICOM store them, into one label map."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lamina.errors import LaminaError
from lamina.formats.limits import MAX_LABELS


def check_count(path: Path, count: int) -> None:
    if count > MAX_LABELS:
        raise LaminaError(
            f"{path} has {count} segments, and the limit is {MAX_LABELS}. Merge or remove some."
        )


def paint(
    labels: np.ndarray, inside: np.ndarray, value: int, names: Mapping[int, str], path: Path
) -> None:
    """Add a segment to `labels`, which must not yet hold another in its place."""
    beneath = labels[inside]
    if others := sorted(set(np.unique(beneath[beneath != 0]).tolist()) - {value}):
        listed = ", ".join(f"'{names.get(other, other)}'" for other in others)
        raise LaminaError(
            f"In {path}, the segment '{names.get(value, value)}' overlaps {listed}. A voxel can "
            "have one label: subtract one segment from the other, or remove it."
        )
    labels[inside] = value
