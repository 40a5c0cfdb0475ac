"""Trying each way of decoding on the validation cases, on the scans' own grids."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from time import monotonic
from typing import Any

import numpy as np
from torch import Tensor

from lamina.core.errors import warn
from lamina.datasets import Case, Dataset
from lamina.model.engine import Engine
from lamina.model.inference import Inference, Member, OutOfMemoryError
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import keep_largest, pieces
from lamina.model.preprocessing import Stack
from lamina.model.segmenter import Segmenter
from lamina.runtime.hardware import Hardware
from lamina.training.data.frames import Frame, is_mostly_undrawn, prepared
from lamina.training.validation import Scores, dice_scores

Candidates = Mapping[str, ModelInfo]
Outcome = dict[str, Any]  # a volume's scores and evidence
Record = dict[str, Outcome]  # for one volume, those of each candidate
SPECK_SIZES = (8, 20, 50, 120)  # the `least_piece` values that are tried
_CASES_TO_JUDGE_PACE = 2


class Trials:
    """Segments each volume once for all `candidates`. No chunk starts after `deadline`."""

    def __init__(
        self, engine: Engine, candidates: Candidates, hardware: Hardware, deadline: float = inf
    ) -> None:
        self.engine, self.hardware, self.deadline = engine, hardware, deadline
        self._take(candidates)

    def run(self, dataset: Dataset, cases: Sequence[Case]) -> Iterator[Record]:
        """A record for each frame. Flips are given up if they would keep a case from its turn."""
        began, done = monotonic(), 0
        for left, case in zip(range(len(cases), 0, -1), cases, strict=True):
            now = monotonic()
            pace = (now - began) / max(done, 1)
            is_late = now + pace * left > self.deadline
            if is_late and done >= _CASES_TO_JUDGE_PACE and self.has_flips:
                self.keep([name for name, c in self.candidates.items() if not c.decoding.flips])
                began, done, pace = now, 0, 0
            if now + pace > self.deadline:
                return
            done += 1
            try:
                for number, frame in enumerate(prepared(dataset, case, self.info)):
                    yield self._record(frame, f"{case.name}.{number}")
            except _TimeIsUp:
                return
            except OutOfMemoryError as error:
                warn(f"{case.name} was not validated. {error}")

    def rehearse(self, dataset: Dataset, case: Case, share: float) -> float:
        """The seconds that `run` would take for a case, judged from a `share` of its slices."""
        start = monotonic()
        (stack, true, _), *others = prepared(dataset, case, self.info)
        read = monotonic()
        slab = round(self.info.decoding.slab / stack.scale_between)
        count = min(len(stack), max(1, slab, round(share * len(stack))))
        middle = slice((len(stack) - count) // 2, (len(stack) + count) // 2)
        self._record(Frame(stack.part(middle), true[middle]), case.name)
        return read - start + (monotonic() - read) * len(stack) / count * (1 + len(others))

    @property
    def has_flips(self) -> bool:
        """Whether some candidates average over flips, and others could do without."""
        return len({info.decoding.flips for info in self.candidates.values()}) > 1

    def keep(self, names: Sequence[str]) -> None:
        """Go on with these candidates alone."""
        self._take({name: self.candidates[name] for name in names})

    def _take(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.info = max(candidates.values(), key=lambda info: len(info.decoding.flips))
        self.inference = Inference([Member(self.info, self.engine)], self.hardware)

    def _record(self, frame: Frame, volume: str) -> Record:
        stack = frame.stack
        each = self.inference.run([stack], lambda: _Each(self.candidates, stack, self.deadline))
        about = {"volume": volume, "partial": is_mostly_undrawn(frame.classes, self.info)}
        return {name: about | _outcome(own, frame) for name, own in each.segmenters.items()}


class _TimeIsUp(Exception):
    pass


class _Each:
    """Decodes the same logits in every candidate's way."""

    def __init__(self, candidates: Candidates, stack: Stack, deadline: float) -> None:
        self.segmenters = {name: Segmenter(info, stack) for name, info in candidates.items()}
        self.slices, self.deadline = len(stack), deadline

    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
        for segmenter in self.segmenters.values():
            segmenter.add(chunk, views if segmenter.info.decoding.flips else views[:1])
        if chunk.stop < self.slices and monotonic() > self.deadline:
            raise _TimeIsUp


def _outcome(segmenter: Segmenter, frame: Frame) -> Outcome:
    info, (_, true, undrawn) = segmenter.info, frame
    evidence = segmenter.evidence().model_dump()
    classes = segmenter.stack.unflatten(segmenter.classes, info.background)
    whole = dice_scores(classes, true, info, undrawn)
    specks = _without_specks(classes, frame, info)
    keep_largest(classes, info.cleanable, info.background[0])
    return {
        "evidence": evidence,
        "whole": whole,
        "specks": [
            specks.get(label, [dice] * len(SPECK_SIZES))
            for label, dice in zip(info.structures, whole, strict=True)
        ],
        "cleaned": dice_scores(classes, true, info, undrawn),
    }


def _without_specks(classes: np.ndarray, frame: Frame, info: ModelInfo) -> dict[int, Scores]:
    """For each label that was found and may be cleaned, its Dice at each of `SPECK_SIZES`."""
    found: dict[int, Scores] = {}
    drawn = [n for n in info.cleanable if info.values[n] not in frame.undrawn]
    for index, box, numbered, sizes in pieces(classes, drawn):
        true, size = frame.classes[box], np.count_nonzero(frame.classes == index)
        hits, counted = (
            np.bincount(numbered[(numbered > 0) & where], minlength=len(sizes) + 1)[1:]
            for where in (true == index, true != info.unlabelled)
        )
        kept = [sizes >= least * frame.stack.fineness for least in SPECK_SIZES]
        sums = [(int(hits[own].sum()), int(counted[own].sum() + size)) for own in kept]
        found[info.values[index]] = [2 * hit / total if total else None for hit, total in sums]
    return found
