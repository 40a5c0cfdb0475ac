"""From logits to classes: layers in order, and stray pieces removed."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

Box = tuple[slice, ...]


def best_class(logits: Tensor) -> Tensor:
    """The argmax of [batch, class, row, column]; on a CPU `max` finds it several times sooner."""
    return logits.max(dim=1).indices


def ordered_classes(
    logits: Tensor, layers: Sequence[int], background: Sequence[int], gaps: bool = False
) -> Tensor:
    """The classes with the largest summed logit whose layers are in order in every column.

    A column is a run of states: background, each layer, background. Any state may be empty, and
    any pixel may take a class outside the list instead of its state's (background too, if `gaps`).
    With S the running sum of a state's logits and B the best total of the states before it, the
    best total that ends the state at row r is S[r] + max over q ≤ r of (B[q] − S[q]).
    """
    logits = logits.permute(1, 0, 3, 2).contiguous()  # class, batch, column, row
    bound = set(layers) if gaps else {*layers, *background}
    free = [n for n in range(len(logits)) if n not in bound]

    def best_of(classes: Sequence[int]) -> tuple[Tensor, Tensor]:
        scores, place = logits[list(classes)].max(dim=0)
        return scores, torch.tensor(classes, device=logits.device)[place]

    outside_score, outside = best_of(background)
    free_score, free_class = best_of(free) if free else (None, None)
    states = [outside_score, *(logits[n] for n in layers), outside_score]
    starts, total = [], None
    for score in states:
        score = score if free_score is None else torch.maximum(score, free_score)
        running = torch.nn.functional.pad(score.cumsum(dim=-1), (1, 0))
        if total is not None:
            gain, start = (total - running).cummax(dim=-1)
            starts.append(start)
            running = running + gain
        total = running

    rows = torch.arange(logits.shape[-1], device=logits.device)
    end = torch.full_like(outside[..., :1], len(rows))
    state = torch.zeros_like(outside, dtype=torch.int16)
    for start in reversed(starts):
        end = start.gather(-1, end)
        state += rows >= end
    classes = torch.tensor([-1, *layers, -1], device=logits.device)[state.long()]
    classes = torch.where(classes < 0, outside, classes)
    if free_score is not None and free_class is not None:
        classes = torch.where(free_score > logits.gather(0, classes[None])[0], free_class, classes)
    if len(background) > 1:
        classes = _one_background_a_side(classes, logits, layers, background)
    return classes.transpose(1, 2)


def _one_background_a_side(
    classes: Tensor, logits: Tensor, layers: Sequence[int], background: Sequence[int]
) -> Tensor:
    """Above a slice's layers, and below, keep only the background with the largest summed logit.

    Far from the retina the vitreous and the sclera look alike, so single pixels would flicker.
    """
    every = torch.arange(len(logits), device=logits.device)
    choices = every.new_tensor(background)
    passed = torch.isin(every, every.new_tensor(layers))[classes].cumsum(dim=-1)
    depth = passed[..., -1:]
    outside, scores = torch.isin(every, choices)[classes] & (depth > 0), logits[choices]
    for side in (outside & (passed == 0), outside & (passed == depth)):
        best = (scores * side).sum(dim=(2, 3)).argmax(dim=0)
        classes = torch.where(side, choices[best][:, None, None], classes)
    return classes


def pieces(
    classes: np.ndarray, wanted: Sequence[int]
) -> Iterator[tuple[int, Box, np.ndarray, np.ndarray]]:
    """For each wanted class that is present: it, its box, its pieces and their sizes."""
    boxes = ndimage.find_objects(classes, max(wanted)) if any(wanted) else []
    for index in wanted:
        box = boxes[index - 1] if index else (slice(None),)
        if box is not None:
            inside = classes[box] == index
            numbered, count = ndimage.label(inside, np.ones((3, 3, 3)))
            if count:
                yield index, box, numbered, np.bincount(numbered[inside])[1:]
            del inside, numbered  # a box may be the whole scan, at five bytes a voxel


def keep_largest(classes: np.ndarray, wanted: Sequence[int], background: int) -> None:
    """Reduce each wanted class of classes[slice, row, column] to its largest piece, in place."""
    for _, box, numbered, sizes in pieces(classes, wanted):
        if len(sizes) > 1:
            _remove(classes[box], numbered, np.arange(len(sizes)) != sizes.argmax(), background)
        del numbered


def remove_specks(classes: np.ndarray, least: Mapping[int, float], background: int) -> None:
    """Remove, in place, each class's pieces of fewer voxels than its `least`."""
    for index, box, numbered, sizes in pieces(classes, list(least)):
        _remove(classes[box], numbered, sizes < least[index], background)
        del numbered


def _remove(classes: np.ndarray, numbered: np.ndarray, gone: np.ndarray, background: int) -> None:
    table = np.append(False, gone)
    for plane, numbers in zip(classes, numbered, strict=True):  # indexing widens to 64 bits
        plane[table[numbers]] = background
