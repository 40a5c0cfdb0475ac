"""A network's own masks as labels: only where it is sure, and never against what was drawn."""

from collections.abc import Sequence

import numpy as np

from lamina.model.inference import Inference
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import keep_largest, pieces
from lamina.model.preprocessing import Stack
from lamina.model.review.evidence import Profile
from lamina.model.review.reviewer import Reviewer
from lamina.model.segmenter import Segmenter
from lamina.training.data.strokes import thorough_slices

_MOST_UNCERTAIN = 20  # per cent
MOST_REVIEW_SCORE = 0.35
_USUALLY = 0.9


def completed(inference: Inference, stack: Stack, drawn: np.ndarray, stated: bool) -> np.ndarray:
    """`drawn` classes, with guesses in their undrawn voxels.

    A guessed piece of a structure that was drawn here counts only if it touches the drawing.
    `stated` says that no structure was left out of the drawing on purpose.
    """
    info = inference.members[0].info
    segmenter = inference.run([stack], lambda: Segmenter(info, stack, False, uncertainty=True))
    guess, unsure = segmenter.classes, _unsure(segmenter)
    for n, lacking in thorough_slices(drawn, info).items() if stated else ():
        absent = np.isin(guess[n], lacking)
        guess[n][absent], unsure[n][absent] = info.background[0], False
    known = drawn != info.unlabelled
    guess[known] = drawn[known]
    marked = np.where(known, drawn, 0).astype(np.uint8)
    present = [n for n in info.cleanable if n in marked]
    for index, box, numbered, _ in pieces(guess, present):
        loose = ~np.isin(numbered, [0, *np.unique(numbered[marked[box] == index])])
        unsure[box] |= loose
    return np.where(unsure & ~known, info.unlabelled, guess).astype(drawn.dtype)


def guessed(
    inference: Inference, stack: Stack, reviewer: Reviewer, single: Sequence[int]
) -> np.ndarray | None:
    """The classes of a scan with no mask, or None if their review score is poor."""
    info = inference.members[0].info
    segmenter = inference.run([stack], lambda: Segmenter(info, stack, uncertainty=True))
    before = segmenter.classes.copy()
    keep_largest(segmenter.classes, single, info.background[0])
    if reviewer.review(segmenter.evidence(), info.foreground_names).score > MOST_REVIEW_SCORE:
        return None
    unsure = _unsure(segmenter) & (before == segmenter.classes)
    unsure |= _ends(segmenter.classes, single)
    kind = np.min_scalar_type(info.unlabelled)
    return np.where(unsure, kind.type(info.unlabelled), segmenter.classes)


def single_pieces(info: ModelInfo, profiles: Sequence[Profile]) -> list[int]:
    """The classes that nearly always come in one piece, in the masks that have them."""
    counts = dict(zip(info.foreground, np.transpose([p.pieces for p in profiles]), strict=True))
    return [n for n in info.cleanable if np.sum(counts[n] == 1) > _USUALLY * np.sum(counts[n] > 0)]


def _ends(classes: np.ndarray, structures: Sequence[int]) -> np.ndarray:
    """Each structure's first and last cross-section, there and on the slice past it.

    Where a structure ends is what a network gets wrong with most confidence, so only drawn masks
    may teach that.
    """
    ends = np.zeros(classes.shape, bool)
    for index in structures:
        held = np.flatnonzero((classes == index).any(axis=(1, 2)))
        for end, first in ((held[0], held[0] - 1), (held[-1], held[-1])) if len(held) > 2 else ():
            ends[max(0, first) : first + 2] |= classes[end] == index
    return ends


def _unsure(segmenter: Segmenter) -> np.ndarray:
    assert segmenter.uncertainty is not None
    return segmenter.uncertainty > _MOST_UNCERTAIN
