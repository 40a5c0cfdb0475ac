"""Building one volume's classes on its own grid, from logits that arrive a chunk at a time."""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
import torch
from torch import Tensor

from lamina.model.info import ModelInfo
from lamina.model.postprocessing import best_class, keep_largest, ordered_classes, remove_specks
from lamina.model.preprocessing import Stack
from lamina.model.resampling import resize
from lamina.model.review.evidence import Doubt, Evidence, profile

# Held at once, on the scan's own grid.
_NATIVE_LOGITS = {"cpu": 2**22, "cuda": 2**27, "mps": 2**25}


class Segmenter:
    """Holds a byte per voxel, so memory follows the scan and not the number of classes."""

    def __init__(
        self, info: ModelInfo, stack: Stack, review: bool = True, uncertainty: bool = False
    ) -> None:
        self.info, self.stack = info, stack
        self.classes: np.ndarray = np.empty(stack.volume.shape[:3], np.uint8)
        self.uncertainty = np.empty_like(self.classes) if uncertainty else None
        self.doubt = Doubt(len(info.values)) if review else None
        self.reordered = self.labelled = 0
        self._is_clean = False
        self._evidence: Evidence | None = None

    def add(self, chunk: slice, views: Sequence[Tensor], band: slice | None = None) -> None:
        """Take the logits of `chunk` from each flip and ensemble member, all of one size.

        Given a `band` of their rows, only that is decoded, and its first and last row run on.
        """
        mean = views[0] if len(views) == 1 else sum(views[1:], views[0]) / len(views)
        if favour := self.info.decoding.favour:
            mean = (
                mean + mean.new_tensor([favour.get(v, 0) for v in self.info.values])[:, None, None]
            )
        if self.doubt:
            self.doubt.add(mean, views)
        _, rows, columns = self.classes.shape
        step = max(1, _NATIVE_LOGITS[mean.device.type] // (rows * columns * mean.shape[1]))
        top, bottom = 0, rows
        if band:
            zoom = rows / mean.shape[2]
            top, bottom = floor(band.start * zoom), min(rows, ceil(band.stop * zoom))
        for first in range(0, len(mean), step):
            logits = resize(mean[first : first + step], (rows, columns))
            place = slice(chunk.start + first, chunk.start + first + len(logits))
            classes = self._decode(logits[:, :, top:bottom]).to(torch.uint8).cpu().numpy()
            self.classes[place] = np.pad(classes, ((0, 0), (top, rows - bottom), (0, 0)), "edge")
            if self.uncertainty is not None:
                percent = 100 * (1 - logits.softmax(dim=1).amax(dim=1))
                self.uncertainty[place] = percent.round().to(torch.uint8).cpu().numpy()

    def _decode(self, logits: Tensor) -> Tensor:
        info = self.info
        if info.decoding.layers == "free":
            return best_class(logits)
        layers = info.classes_of(info.description.layers)
        classes = ordered_classes(logits, layers, info.background, info.decoding.layers == "gaps")
        if self.doubt:
            ordered, free = classes[..., ::4], best_class(logits[..., ::4])
            foreground = torch.tensor(info.foreground, device=logits.device)
            labelled = torch.isin(ordered, foreground) | torch.isin(free, foreground)
            self.reordered += int((labelled & (ordered != free)).sum())
            self.labelled += int(labelled.sum())
        return classes

    def cleaned(self) -> np.ndarray:
        """Remove from `classes` the stray pieces that the model removes, and return them."""
        if not self._is_clean:
            info, self._is_clean = self.info, True
            if self.doubt:
                self.evidence()  # while the pieces are still there
            least = {
                info.values.index(label): size * self.stack.fineness
                for label, size in info.decoding.least_piece.items()
            }
            largest = info.classes_of(info.decoding.largest_only)
            keep_largest(self.classes, largest, info.background[0])
            remove_specks(self.classes, least, info.background[0])
        return self.classes

    def evidence(self) -> Evidence:
        """Of the classes with their stray pieces, since those are evidence too."""
        assert self.doubt is not None
        foreground = self.info.foreground
        self._evidence = self._evidence or Evidence(
            doubt=self.doubt.doubt(foreground),
            disagreement=self.doubt.disagreement(foreground),
            disorder=self.reordered / max(1, self.labelled),
            profile=profile(self.stack, self.classes, foreground),
        )
        return self._evidence
