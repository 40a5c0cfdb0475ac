"""Decoders that build one volume's result on its own grid, from logits that arrive in chunks."""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np

from lamina.model.arrays import (
    WHOLE,
    Array,
    Box,
    best_class,
    best_class_resized,
    like,
    namespace,
    resize,
    softmax,
    to_numpy,
)
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import disorder, keep_largest, ordered_classes, remove_small
from lamina.model.preprocessing import Stack, chunks
from lamina.model.review import Evidence, Profile, profile

# How many logits are held at once, on the scan's own grid.
_NATIVE_LOGITS = {"cpu": 2**22, "cuda": 2**27, "mps": 2**25}


class Segmenter:
    """A decoder that gives each voxel its class, and gathers the evidence for the review score.

    It holds a byte for each voxel, so memory follows the scan and not the number of classes.
    A frame that `looks_like` another of its cine is spared the measuring of its appearance.
    """

    def __init__(
        self,
        info: ModelInfo,
        stack: Stack,
        review: bool = True,
        uncertainty: bool = False,
        looks_like: Profile | None = None,
    ) -> None:
        self.info, self.stack, self.looks_like = info, stack, looks_like
        self.classes: np.ndarray = np.empty(stack.volume.shape[:3], np.uint8)
        self.uncertainty = np.empty_like(self.classes) if uncertainty else None
        self.doubt = Doubt(len(info.values)) if review else None
        self.reordered = self.labelled = 0
        self._is_clean = False
        self._evidence: Evidence | None = None

    def add(self, chunk: slice, views: Sequence[Array], crop: Box | None = None) -> None:
        """Take the logits of `chunk` from each flip and ensemble member, all of one size.

        Given a `crop` of their rows and columns, only that is decoded. Around it lies background
        or, for layers, what its first and last row hold.
        """
        mean = _mean_logits(self.info, views)
        if self.doubt:
            box = crop or WHOLE
            self.doubt.add(mean[..., *box], [view[..., *box] for view in views])
        size = self.classes.shape[1], self.classes.shape[2]
        rows, columns = (
            slice(floor(part.start * own / side), min(own, ceil(part.stop * own / side)))
            for part, own, side in zip(crop or _all_of(mean), size, mean.shape[2:], strict=True)
        )
        room = _NATIVE_LOGITS[getattr(mean.device, "type", "cpu")]
        for part in chunks(len(mean), room // (size[0] * size[1] * mean.shape[1])):
            logits, place = mean[part], slice(chunk.start + part.start, chunk.start + part.stop)
            classes = self.classes[place]
            if crop:
                classes[:] = self.info.background[0]
            classes[:, rows, columns] = self._decoded(logits, (rows, columns))
            if crop and self.info.description.layers:
                classes[:, : rows.start] = classes[:, rows.start, None]
                classes[:, rows.stop :] = classes[:, rows.stop - 1, None]
            if self.uncertainty is not None:
                likeliest = namespace(logits).amax(softmax(resize(logits, size)), 1)
                self.uncertainty[place] = to_numpy((100 * (1 - likeliest)).round())

    def _decoded(self, logits: Array, box: Box) -> np.ndarray:
        info, size = self.info, (self.classes.shape[1], self.classes.shape[2])
        if info.decoding.layers == "free":
            classes = best_class_resized(logits, size, box)
        else:
            layers, gaps = info.classes_of(info.description.layers), info.decoding.layers == "gaps"
            classes, free = ordered_classes(logits, layers, info.background, gaps, size, box[0])
            if self.doubt:
                reordered, labelled = disorder(classes, free, info.foreground)
                self.reordered, self.labelled = self.reordered + reordered, self.labelled + labelled
        xp = namespace(classes)
        return to_numpy(xp.asarray(classes, dtype=xp.uint8))

    def cleaned(self) -> np.ndarray:
        """Remove from `classes` the stray components that the model removes, and return them."""
        if not self._is_clean:
            info, self._is_clean = self.info, True
            if self.doubt:
                self.evidence()  # while the components are still there
            min_sizes = {
                info.values.index(label): size * self.stack.fineness
                for label, size in info.decoding.min_component_size.items()
            }
            largest = info.classes_of(info.decoding.largest_only)
            keep_largest(self.classes, largest, info.background[0])
            remove_small(self.classes, min_sizes, info.background[0])
        return self.classes

    def evidence(self) -> Evidence:
        """The evidence of the classes before cleaning, since stray components are evidence too."""
        assert self.doubt is not None
        foreground = self.info.foreground
        self._evidence = self._evidence or Evidence(
            doubt=self.doubt.doubt(foreground),
            disagreement=self.doubt.disagreement(foreground),
            disorder=self.reordered / max(1, self.labelled),
            profile=profile(self.stack, self.classes, foreground, self.looks_like),
        )
        return self._evidence


class Probabilities:
    """A decoder that keeps every class's probability, as values[slice, row, column, class]."""

    def __init__(self, info: ModelInfo, stack: Stack) -> None:
        self.info = info
        self.values = np.empty((*stack.volume.shape[:3], len(info.values)), np.float32)

    def add(self, chunk: slice, views: Sequence[Array]) -> None:
        mean, size = _mean_logits(self.info, views), (self.values.shape[1], self.values.shape[2])
        for plane, logits in zip(self.values[chunk], mean, strict=True):
            plane[:] = to_numpy(softmax(resize(logits[None], size)))[0].transpose(1, 2, 0)


class Doubt:
    """The sums, over chunks of slices, that `Evidence.doubt` and `.disagreement` are made from."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.soft = np.zeros((2, classes))  # the overlap and the total of each class's Dice
        self.between = np.zeros((2, classes))

    def add(self, mean: Array, views: Sequence[Array]) -> None:
        # Every second row and column tells as much, for a quarter of the work.
        probabilities = softmax(mean[..., ::2, ::2])
        chosen = best_class(probabilities)
        counts = self._count(chosen)
        self.soft[0] += self._count(chosen, namespace(mean).amax(probabilities, 1))
        self.soft[1] += counts + to_numpy(probabilities.sum((0, 2, 3)))
        for view in views if len(views) > 1 else ():
            own = best_class(view[..., ::2, ::2])
            self.between[0] += self._count(own[own == chosen])
            self.between[1] += counts + self._count(own)

    def doubt(self, foreground: Sequence[int]) -> tuple[float | None, ...]:
        overlap, total = self.soft[:, foreground].tolist()
        return tuple(1 - 2 * o / t if o else None for o, t in zip(overlap, total, strict=True))

    def disagreement(self, foreground: Sequence[int]) -> float:
        overlap, total = self.between[:, foreground]
        seen = total > 0
        return float((1 - 2 * overlap[seen] / total[seen]).mean()) if seen.any() else 0.0

    def _count(self, classes: Array, weights: Array | None = None) -> np.ndarray:
        weights = None if weights is None else weights.ravel()
        return to_numpy(namespace(classes).bincount(classes.ravel(), weights, self.classes))


def _mean_logits(info: ModelInfo, views: Sequence[Array]) -> Array:
    """The mean over flips and ensemble members, with the model's logit bias."""
    mean = views[0] if len(views) == 1 else sum(views[1:], views[0]) / len(views)
    if bias := info.decoding.logit_bias:
        return mean + like([bias.get(v, 0) for v in info.values], mean, np.float32)[:, None, None]
    return mean


def _all_of(logits: Array) -> Box:
    return slice(0, logits.shape[2]), slice(0, logits.shape[3])
