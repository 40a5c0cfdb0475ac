"""Detection of lesions: the connected pieces of a label, matched one to one."""

from dataclasses import dataclass

import numpy as np

from lamina.core.description import Description
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.scoring.naming import numbered_frames
from lamina.scoring.overlap import count_overlap, label_boxes
from lamina.scoring.undrawn import where_drawn

LESION_IOU = 0.1


@dataclass(frozen=True)
class LesionCounts:
    """The pieces of one label in one case or frame, and how many true ones were found."""

    true: int
    predicted: int
    found: int


def count_lesions(prediction: np.ndarray, truth: np.ndarray, least_iou: float) -> LesionCounts:
    """Match the pieces of two boolean masks. Voxels that share a corner are one piece.

    A piece counts once, so a blot over many lesions finds one of them at most.
    """
    from scipy import ndimage, sparse
    from scipy.sparse.csgraph import maximum_bipartite_matching

    touching = np.ones((3,) * truth.ndim)
    (ours, predicted), (theirs, true) = (ndimage.label(m, touching) for m in (prediction, truth))
    both = prediction & truth
    if not both.any():
        return LesionCounts(true, predicted, 0)
    (rows, columns), shared = np.unique([ours[both], theirs[both]], axis=1, return_counts=True)
    union = np.bincount(ours[prediction])[rows] + np.bincount(theirs[truth])[columns] - shared
    close = shared / union >= least_iou
    graph = sparse.csr_matrix(
        (shared[close], (rows[close], columns[close])), shape=(predicted + 1, true + 1)
    )
    return LesionCounts(true, predicted, int((maximum_bipartite_matching(graph) >= 0).sum()))


def lesions_by_label(
    prediction: LabelMap, truth: LabelMap, description: Description, least_iou: float
) -> list[tuple[int, LesionCounts]]:
    """The counts of each label but the layers, in each frame, where the truth is drawn."""
    prediction = where_drawn(prediction, truth, description)
    skipped = {*description.background, *description.layers, description.ignore, *truth.undrawn}
    counts = []
    for (_, ours), (_, true) in zip(*map(numbered_frames, (prediction, truth)), strict=True):
        axes = np.argsort(np.abs(true.strides))[::-1]  # the order of memory
        ours, true = ours.transpose(axes), true.transpose(axes)
        boxes = label_boxes(count_overlap(ours, true).boxes, prediction.overlaps, truth.overlaps)
        for label in sorted(boxes.keys() - skipped):
            predicted = has_label(ours[boxes[label]], label, prediction.overlaps)
            drawn = has_label(true[boxes[label]], label, truth.overlaps)
            if predicted.any() or drawn.any():
                counts.append((label, count_lesions(predicted, drawn, least_iou)))
    return counts
