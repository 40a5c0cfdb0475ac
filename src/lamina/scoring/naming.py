"""What a row of results calls a label and a frame."""

from collections.abc import Iterator

import numpy as np

from lamina.core.description import Description
from lamina.core.scan import LabelMap
from lamina.formats.colours import label_text


def label_name(value: int, description: Description, mask: LabelMap | None = None) -> str:
    """The description's name for a label, or else the mask's own, or else its value as text."""
    own = mask.names.get(value) if mask else None
    return (
        description.labels.get(value)
        or own
        or description.region_labels.get(value)
        or label_text(value)
    )


def numbered_frames(mask: LabelMap) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each frame's number, from 1, and voxels[i, j, k]. A mask with no frames has no number."""
    for number, frame in enumerate(mask.frames(), 1):
        yield number if mask.fourth_axis else None, frame.voxels
