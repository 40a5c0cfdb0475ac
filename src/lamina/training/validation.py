"""Scoring a network on validation cases: along the way to choose weights, and in the end."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf, prod

import numpy as np
from torch import Tensor

from lamina.core.errors import warn
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset
from lamina.model.engine import TorchEngine
from lamina.model.inference import Engine, Inference, Member, OutOfMemoryError
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import components, keep_largest
from lamina.model.preprocessing import Stack
from lamina.model.review import Evidence
from lamina.model.segmenter import Segmenter
from lamina.networks.base import Network
from lamina.networks.folding import fold_for_inference
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.scoring.overlap import count_overlap
from lamina.training.cache import Cache, Frame, Volume, is_mostly_undrawn, read_frames

Clock = Callable[[], float]
"""Gives seconds from any origin, as `time.monotonic` does."""
Scores = list[float | None]
"""The Dice of each structure; None if it is in neither mask."""
Candidates = Mapping[str, ModelInfo]
"""Ways to decode one network's logits, by name."""

SPECK_SIZES = (8, 20, 50, 120)  # the minimum component sizes that are tried
_CASES_TO_JUDGE_PACE = 2


class Outcome(Settings):
    """How one way of decoding did on one volume.

    Attributes:
        partial: Whether the true mask is mostly undrawn.
        evidence: What the review score is computed from.
        whole: Each structure's Dice with no clean-up.
        cleaned: The same for its largest component alone.
        specks: For each structure, its Dice at each minimum component size in `SPECK_SIZES`.
    """

    volume: str
    partial: bool
    evidence: Evidence
    whole: Scores
    cleaned: Scores
    specks: list[Scores]

    def scores(self, info: ModelInfo) -> Scores:
        """Each structure's Dice after the clean-up that `info` has."""
        least = info.decoding.min_component_size
        return [
            self.specks[n][SPECK_SIZES.index(least[label])]
            if least.get(label) in SPECK_SIZES
            else (self.cleaned if label in info.decoding.largest_only else self.whole)[n]
            for n, label in enumerate(info.structures)
        ]


Record = dict[str, Outcome]
"""One volume's outcome under each candidate."""


def dice_scores(
    predicted: np.ndarray, true: np.ndarray, info: ModelInfo, undrawn: Collection[int] = ()
) -> Scores:
    """Dice where the truth was drawn: unlabelled voxels and `undrawn` structures do not count."""
    counted = count_overlap(np.where(true == info.unlabelled, true, predicted), true)
    return [
        None if label in undrawn else counted.counts_of(classes, classes).dice
        for label, classes in info.structures.items()
    ]


def mean_dice(volumes: Iterable[Scores]) -> float | None:
    """Each label's mean over volumes, averaged over labels, as `evaluate` has it."""
    labels = [[s for s in scores if s is not None] for scores in zip(*volumes, strict=True)]
    means = [np.mean(scores) for scores in labels if scores]
    return float(np.mean(means)) if means else None


def engine_of(network: Network, hardware: Hardware) -> Engine:
    """A frozen copy of a network in training, ready for prediction."""
    return TorchEngine(hardware.place_frozen(fold_for_inference(network)), hardware)


class Scorer:
    """Segments frames as prediction would, and scores them against their true classes.

    The network runs once for all `candidates`. No chunk of slices starts after `deadline`.
    """

    def __init__(
        self,
        network: Network,
        candidates: Candidates,
        hardware: Hardware,
        clock: Clock,
        deadline: float = inf,
    ) -> None:
        self.engine, self.hardware = engine_of(network, hardware), hardware
        self.clock, self.deadline = clock, deadline
        self.candidates = candidates
        self.keep(list(candidates))

    def keep(self, names: Sequence[str]) -> None:
        """Go on with these candidates alone."""
        self.candidates = {name: self.candidates[name] for name in names}
        self.info = max(self.candidates.values(), key=lambda info: len(info.decoding.flips))
        self.inference = Inference([Member(self.info, self.engine)], self.hardware)

    def dice(self, frame: Frame) -> Scores:
        """The first candidate's Dice with no clean-up, which is quicker than a whole `record`."""
        segmenter, *_ = self._segment(frame.stack, review=False).values()
        return dice_scores(_classes(segmenter), frame.classes, self.info, frame.undrawn)

    def record(self, frame: Frame, volume: str) -> Record:
        segmenters = self._segment(frame.stack, review=True)
        return {name: _outcome(own, frame, volume) for name, own in segmenters.items()}

    def records(self, dataset: Dataset, cases: Sequence[Case]) -> Iterator[Record]:
        """Score each frame of `cases` on its own grid, for as long as there is time.

        The candidates with flips are dropped if they would leave no time for some case.
        """
        began, done = self.clock(), 0
        for left, case in zip(range(len(cases), 0, -1), cases, strict=True):
            now = self.clock()
            pace = (now - began) / max(done, 1)
            is_late = now + pace * left > self.deadline and done >= _CASES_TO_JUDGE_PACE
            unflipped = [name for name, c in self.candidates.items() if not c.decoding.flips]
            if is_late and 0 < len(unflipped) < len(self.candidates):
                self.keep(unflipped)
                began, done, pace = now, 0, 0
            if now + pace > self.deadline:
                return
            done += 1
            try:
                for number, frame in enumerate(read_frames(dataset, case, self.info)):
                    yield self.record(frame, f"{case.name}.{number}")
            except _DeadlinePassed:
                return
            except OutOfMemoryError as error:
                warn(f"{case.name} was not validated. {error}")

    def _segment(self, stack: Stack, review: bool) -> dict[str, Segmenter]:
        return self.inference.run([stack], lambda: _Decoders(self, stack, review)).segmenters


class _DeadlinePassed(Exception):
    """Ends the inference loop in the middle of a volume."""


class _Decoders:
    """A segmenter for each of a scorer's candidates, all fed the same logits."""

    def __init__(self, scorer: Scorer, stack: Stack, review: bool) -> None:
        candidates = scorer.candidates.items()
        self.segmenters = {name: Segmenter(info, stack, review) for name, info in candidates}
        self.scorer, self.slices = scorer, len(stack)

    def add(self, chunk: slice, views: Sequence[Tensor]) -> None:
        for segmenter in self.segmenters.values():
            segmenter.add(chunk, views if segmenter.info.decoding.flips else views[:1])
        if chunk.stop < self.slices and self.scorer.clock() > self.scorer.deadline:
            raise _DeadlinePassed


def _classes(segmenter: Segmenter) -> np.ndarray:
    return segmenter.stack.unflatten(segmenter.classes, segmenter.info.background)


def _outcome(segmenter: Segmenter, frame: Frame, volume: str) -> Outcome:
    info, (_, true, undrawn) = segmenter.info, frame
    evidence, classes = segmenter.evidence(), _classes(segmenter)
    whole = dice_scores(classes, true, info, undrawn)
    specks = _without_specks(classes, frame, info)
    keep_largest(classes, info.cleanable, info.background[0])
    return Outcome(
        volume=volume,
        partial=is_mostly_undrawn(true, info),
        evidence=evidence,
        whole=whole,
        cleaned=dice_scores(classes, true, info, undrawn),
        specks=[
            specks.get(label, [dice] * len(SPECK_SIZES))
            for label, dice in zip(info.structures, whole, strict=True)
        ],
    )


def _without_specks(classes: np.ndarray, frame: Frame, info: ModelInfo) -> dict[int, Scores]:
    """For each label that was found and may be cleaned, its Dice at each of `SPECK_SIZES`."""
    found: dict[int, Scores] = {}
    drawn = [n for n in info.cleanable if info.values[n] not in frame.undrawn]
    for own_components in components(classes, drawn):
        index, sizes, true = own_components.index, own_components.sizes, frame.classes
        size = np.count_nonzero(true == index)
        hits, counted = map(own_components.count, (true == index, true != info.unlabelled))
        kept = [sizes >= least * frame.stack.fineness for least in SPECK_SIZES]
        sums = [(int(hits[own].sum()), int(counted[own].sum() + size)) for own in kept]
        found[info.values[index]] = [2 * hit / total if total else None for hit, total in sums]
    return found


@dataclass(frozen=True)
class ValidationSet:
    """A run's validation cases, shared out among its processes, and the time that they take."""

    dataset: Dataset
    cases: Sequence[Case]
    cache: Cache
    hardware: Hardware
    processes: Processes
    clock: Clock

    @property
    def own_cases(self) -> Sequence[Case]:
        """Those that this process scores."""
        return self.processes.share(self.cases)

    @property
    def volumes(self) -> list[Volume]:
        return self.cache.volumes(self.cases)

    def scorer(
        self, network: Network, candidates: Candidates | None = None, deadline: float = inf
    ) -> Scorer:
        """With no `candidates`, it decodes as planned and without flips."""
        candidates = candidates or {"plain": self.cache.info.decoded(flips=())}
        return Scorer(network, candidates, self.hardware, self.clock, deadline)

    def gather(self, own: Iterable[Record]) -> list[Record]:
        """The records of all processes."""
        plain = [{name: o.model_dump(mode="json") for name, o in record.items()} for record in own]
        return [
            {name: Outcome.model_validate(outcome) for name, outcome in record.items()}
            for part in self.processes.gather(plain)
            for record in part
        ]

    def cached_dice(self, network: Network) -> float | None:
        """Mean Dice at the network's resolution, or None if memory ran out."""
        scorer, own = self.scorer(network), None
        try:
            own = [scorer.dice(self.cache.frame(v)) for v in self.processes.share(self.volumes)]
        except OutOfMemoryError as error:
            warn(f"Training goes on without validation. {error}")
        parts = self.processes.gather(own)
        return None if None in parts else mean_dice(scores for part in parts for scores in part)

    def seconds_for_cached(self, network: Network) -> float:
        """What `cached_dice` would take this process, judged from one batch."""
        if volumes := self.cache.volumes(self.own_cases):
            scorer, (stack, true, _) = self.scorer(network), self.cache.frame(volumes[0])
            first, times = slice(scorer.inference.chunk_slices([stack])), []
            batch = Frame(stack.part(first), true[first])
            with suppress(OutOfMemoryError):  # validation itself says so
                for _ in range(2):  # the first call of a shape also prepares its kernels
                    start = self.clock()
                    scorer.dice(batch)
                    times.append(self.clock() - start)
                return min(times) * sum(v.pixels for v in volumes) / prod(batch.classes.shape)
        return 0.0

    def seconds_for_records(self, network: Network, candidates: Candidates, share: float) -> float:
        """What scoring its cases on their own grids would take this process.

        That is judged by scoring about a `share` of all the slices, taken from the case of median
        size.
        """
        sizes = {c.name: sum(v.pixels for v in self.cache.volumes([c])) for c in self.own_cases}
        if not sizes:
            return 0.0
        case = sorted(self.own_cases, key=lambda case: sizes[case.name])[len(sizes) // 2]
        scorer, cases = self.scorer(network, candidates), sum(sizes.values()) / sizes[case.name]
        start = self.clock()
        (stack, true, _), *others = read_frames(self.dataset, case, scorer.info)
        read = self.clock()
        slab = round(scorer.info.decoding.slab / stack.scale_between)
        count = min(len(stack), max(1, slab, round(share * cases * len(stack))))
        middle = slice((len(stack) - count) // 2, (len(stack) + count) // 2)
        try:
            scorer.record(Frame(stack.part(middle), true[middle]), case.name)
        except OutOfMemoryError:
            return 0.0
        scoring = (self.clock() - read) * len(stack) / count * (1 + len(others))
        return cases * (read - start + scoring)
