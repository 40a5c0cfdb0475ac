"""Self-training: in a few rounds, an EMA of the network labels what nobody drew.

A pseudo-label counts only where the network is sure, and never against what was drawn. The labels
go to the cache, so a step costs no more than it does with complete masks.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from math import inf, prod

import numpy as np
from torch import Tensor

from lamina.core.errors import LaminaError, warn
from lamina.core.files import write_text
from lamina.core.settings import Settings
from lamina.datasets import Case
from lamina.model.inference import Inference, Member
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import components, keep_largest
from lamina.model.preprocessing import Stack
from lamina.model.review import Profile, ReviewScorer
from lamina.model.segmenter import Segmenter
from lamina.networks.base import Network
from lamina.training.cache import Volume
from lamina.training.migrations import upgrade_pseudo_labels
from lamina.training.optimisers import EMA
from lamina.training.partial_labels import fully_scribbled_slices
from lamina.training.plan import Plan
from lamina.training.sampling import PastingSampler, Sampler
from lamina.training.validation import ValidationSet, engine_of

Batches = Callable[[int], tuple[Tensor, Tensor]]

PSEUDO_LABELS_FILE = "taught"
MOST_REVIEW_SCORE = 0.35
_MOST_UNCERTAIN = 20  # per cent
_USUALLY = 0.9
_ROUND_SHARE = 0.04  # of the run's time
_PASSES_FOR_A_STEP = 3  # a step costs about this many predictions of its pixels
_EMA_STEPS = 50
_MOST_PREDICTED_SHARE = 0.5  # of the crops
_PATIENCE = 10  # scans; if the first so many of a round are all refused, the others are not tried


class PseudoLabels(Settings):
    """The record of self-training so far.

    Attributes:
        rounds: How many are done.
        completed: The partly drawn volumes that were completed, by stem.
        predicted: The volumes with no mask whose predictions passed review, by stem.
        tried: The names that have had a turn, the most recent last.
    """

    rounds: int = 0
    completed: dict[str, Volume] = {}
    predicted: dict[str, Volume] = {}
    tried: tuple[str, ...] = ()


class TrainingSet:
    """What a run learns from: the drawn `volumes`, and pseudo-labels that each round renews.

    It shares its data set, cache, device and clock with `valid`. No copy of a validation scan gets
    pseudo-labels.
    """

    def __init__(
        self, volumes: Sequence[Volume], network: Network, plan: Plan, valid: ValidationSet
    ) -> None:
        self.volumes, self.plan, self.dataset, self.cache = (
            volumes,
            plan,
            valid.dataset,
            valid.cache,
        )
        self.hardware, self.processes, self.clock = valid.hardware, valid.processes, valid.clock
        self.labelled = {volume.digest for volume in (*valid.volumes, *volumes)}
        self.waiting: dict[str, Volume | Case] = {v.stem: v for v in volumes if v.is_partial}
        planned = set(plan.unlabelled)
        self.waiting |= {c.name: c for c in self.dataset.unlabelled if c.name in planned}
        self.rounds = plan.recipe.rounds if self.waiting else 0
        self.ema = EMA(network, _EMA_STEPS) if self.rounds else None
        self.steps = 0
        self.file = self.cache.folder / PSEUDO_LABELS_FILE
        stored = json.loads(self.file.read_bytes()) if self.file.exists() else {}
        self.labels = PseudoLabels.model_validate(upgrade_pseudo_labels(stored))

    @property
    def profiles(self) -> list[Profile]:
        """The review score's profiles of the training masks. Scribbles alone show no anatomy."""
        whole = [v for v in self.volumes if not v.is_partial]
        found = [*whole, *self.labels.completed.values(), *self.labels.predicted.values()]
        return [volume.profile for volume in found or self.volumes]

    @property
    def provenance(self) -> dict[str, int]:
        """How many scans got pseudo-labels, for the model file."""
        scans = {stem.rpartition(".")[0] for stem in self.labels.predicted}
        counts = {"completed_scans": len(self.labels.completed), "unlabelled_used": len(scans)}
        return counts | {"unlabelled_scans": len(self.plan.unlabelled)} if self.rounds else {}

    def batches(self) -> Batches:
        """The sampler of each step's crops, with the pseudo-labels as they now stand."""
        volumes = [self.labels.completed.get(volume.stem, volume) for volume in self.volumes]
        own = Sampler(self.cache, volumes, self.plan, self.processes)
        if predicted := list(self.labels.predicted.values()):
            share = min(_MOST_PREDICTED_SHARE, len(predicted) / (len(predicted) + len(volumes)))
            other = Sampler(self.cache, predicted, self.plan, self.processes)
            return PastingSampler(own, other, share)
        return PastingSampler(own, own, 0) if self.labels.completed else own

    def after_step(self) -> None:
        """Move the EMA towards the network, while there are rounds to come."""
        if self.ema is not None and self.labels.rounds < self.rounds:
            self.steps += 1
            self.ema.update(self.steps)

    def is_due(self, progress: float) -> bool:
        return self.labels.rounds < int(progress * (self.rounds + 1)) and progress < 1

    def label(self, progress: float) -> None:
        """Label as much as a round has time for, beginning with what has waited longest."""
        number, old = int(progress * (self.rounds + 1)), self.labels
        order = np.random.default_rng(self.plan.request.seed).permutation(sorted(self.waiting))
        turns = {name: turn for turn, name in enumerate(old.tried)}
        names = sorted(order.tolist(), key=lambda name: turns.get(name, -1))
        own = self._round(self.processes.share(names), number).model_dump(mode="json")
        parts = [PseudoLabels.model_validate(part) for part in self.processes.gather(own)]
        tried = [name for part in parts for name in part.tried]
        kept = {s: v for s, v in old.predicted.items() if s.rpartition(".")[0] not in tried}
        self.labels = PseudoLabels(
            rounds=number,
            completed=old.completed | {s: v for part in parts for s, v in part.completed.items()},
            predicted=kept | {s: v for part in parts for s, v in part.predicted.items()},
            tried=(*(name for name in old.tried if name not in tried), *tried),
        )
        self.processes.first(self._save)

    def _save(self) -> None:
        write_text(self.file, self.labels.model_dump_json())
        self.cache.keep_labels([*self.labels.completed.values(), *self.labels.predicted.values()])

    def _round(self, names: Sequence[str], number: int) -> PseudoLabels:
        assert self.ema is not None
        plan, engine = self.plan, engine_of(self.ema.network, self.hardware)
        inference = Inference([Member(plan.info.decoded(flips=()), engine)], self.hardware)
        # A run that is counted in epochs must not depend on the clock.
        stop = self.clock() + _ROUND_SHARE * 60 * (plan.minutes or inf)
        patches = (plan.epochs or inf) * plan.epoch_steps * plan.recipe.batch / self.processes.size
        pixels = _ROUND_SHARE * _PASSES_FOR_A_STEP * patches * prod(plan.patch_shape)
        predicted: dict[str, Volume] = {}
        completed, tried, refused = {}, [], 0
        for name in names:
            item = self.waiting[name]
            if self.clock() > stop or pixels < 0:
                break
            if isinstance(item, Volume):
                drawn, stack = self.cache.classes(item, slice(None)), self.cache.stack(item)
                classes = complete_mask(inference, stack, drawn, not item.undrawn)
                completed[name] = self.cache.relabel(item, classes, number)
                pixels -= item.pixels
            elif predicted or refused < _PATIENCE:
                volumes = self._cached(item)
                found = {
                    v.stem: v for v in self._label_scans(inference, volumes, completed, number)
                }
                predicted |= found
                refused += not found
                pixels -= sum(volume.pixels for volume in volumes)
            else:
                continue
            tried.append(name)
        return PseudoLabels(completed=completed, predicted=predicted, tried=tuple(tried))

    def _cached(self, case: Case) -> list[Volume]:
        """A scan's frames, unless it cannot be read, or is a copy of one that has a mask."""
        try:
            self.cache.add(self.dataset, case)
        except LaminaError as error:
            warn(f"Training goes on without the unlabelled {case.name}. {error}")
            return []
        return [v for v in self.cache.volumes([case]) if v.digest not in self.labelled]

    def _label_scans(
        self, inference: Inference, volumes: Sequence[Volume], fresh: dict[str, Volume], number: int
    ) -> Iterator[Volume]:
        whole = [volume for volume in self.volumes if not volume.is_partial]
        drawn = [v.profile for v in (*whole, *(self.labels.completed | fresh).values())]
        if not drawn:
            return
        earlier = [volume.profile for volume in self.labels.predicted.values()]
        reviewer = ReviewScorer.fit([*drawn, *earlier], [], [])
        single = single_component_classes(self.plan.info, drawn)
        for volume in volumes:
            classes = label_scan(inference, self.cache.stack(volume), reviewer, single)
            if classes is not None:
                yield self.cache.relabel(volume, classes, number)


def complete_mask(
    inference: Inference, stack: Stack, drawn: np.ndarray, has_all: bool
) -> np.ndarray:
    """`drawn` classes, with pseudo-labels in their undrawn voxels.

    A predicted component of a structure that was drawn here counts only if it touches the drawing.
    `has_all` says that no structure was left out of the drawing on purpose.
    """
    info = inference.members[0].info
    segmenter = inference.run([stack], lambda: Segmenter(info, stack, False, uncertainty=True))
    predicted, unsure = segmenter.classes, _unsure(segmenter)
    for n, lacking in fully_scribbled_slices(drawn, info).items() if has_all else ():
        absent = np.isin(predicted[n], lacking)
        predicted[n][absent], unsure[n][absent] = info.background[0], False
    known = drawn != info.unlabelled
    predicted[known] = drawn[known]
    marked = np.where(known, drawn, 0).astype(np.uint8)
    present = [n for n in info.cleanable if n in marked]
    for found in components(predicted, present):
        found.fill(unsure, found.count(marked == found.index) == 0, True)
    return np.where(unsure & ~known, info.unlabelled, predicted).astype(drawn.dtype)


def label_scan(
    inference: Inference, stack: Stack, reviewer: ReviewScorer, single: Sequence[int]
) -> np.ndarray | None:
    """Pseudo-labels for a scan with no mask, or None if their review score is poor."""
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


def single_component_classes(info: ModelInfo, profiles: Sequence[Profile]) -> list[int]:
    """The classes that nearly always come in one piece, in the masks that have them."""
    counts = dict(zip(info.foreground, np.transpose([p.pieces for p in profiles]), strict=True))
    return [n for n in info.cleanable if np.sum(counts[n] == 1) > _USUALLY * np.sum(counts[n] > 0)]


def _ends(classes: np.ndarray, structures: Sequence[int]) -> np.ndarray:
    """Each structure's first and last cross-section, there and on the slice past it.

    Where a structure ends is what a network gets wrong with most confidence, so only drawn masks
    may label it.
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
