"""Learning from what nobody drew: rounds in which a teacher labels it for the steps that follow.

The teacher is a running mean of the network's weights. Its labels go to the cache, so a step costs
no more than it does with complete masks.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from math import inf, prod
from time import monotonic

import numpy as np
from torch import Tensor

from lamina.core.errors import LaminaError, warn
from lamina.core.files import write_text
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset
from lamina.model.inference import Inference
from lamina.model.review.evidence import Profile
from lamina.model.review.reviewer import Reviewer
from lamina.training import pseudo_labels
from lamina.training.averaging import move_mean
from lamina.training.data.cache import Cache, Volume
from lamina.training.data.pasting import PastingSampler
from lamina.training.data.sampling import Sampler
from lamina.training.learner import Learner

Batches = Callable[[int], tuple[Tensor, Tensor]]

TAUGHT_FILE = "taught"
_ROUND_SHARE = 0.04  # of the run's time
_PASSES_FOR_A_STEP = 3  # a step costs about this many predictions of its pixels
_AVERAGED_STEPS = 50
_MOST_GUESSED_SHARE = 0.5  # of the crops
_PATIENCE = 10  # scans; if the first so many of a round are all refused, the others are not tried


class Taught(Settings):
    """The volumes with a teacher's labels, by stem, and the scans whose turn has come, in order."""

    rounds: int = 0
    completed: dict[str, Volume] = {}
    guessed: dict[str, Volume] = {}
    tried: tuple[str, ...] = ()


class Teacher:
    """Completes the partly drawn `volumes`, and labels the plan's unlabelled scans."""

    def __init__(
        self,
        learner: Learner,
        cache: Cache,
        dataset: Dataset,
        volumes: Sequence[Volume],
        held_out: Sequence[Volume],
    ) -> None:
        self.learner, self.cache, self.dataset, self.volumes = learner, cache, dataset, volumes
        self.plan, self.processes = learner.plan, learner.processes
        self.barred = {volume.digest for volume in (*held_out, *volumes)}
        self.waiting: dict[str, Volume | Case] = {v.stem: v for v in volumes if v.is_partial}
        planned = set(self.plan.unlabelled)
        self.waiting |= {case.name: case for case in dataset.unlabelled if case.name in planned}
        self.rounds = self.plan.recipe.rounds if self.waiting else 0
        self.mean = deepcopy(learner.network) if self.rounds else None
        self.steps = 0
        self.file = cache.folder / TAUGHT_FILE
        self.taught = (
            Taught.model_validate_json(self.file.read_bytes()) if self.file.exists() else Taught()
        )

    @property
    def profiles(self) -> list[Profile]:
        """Those of the masks that it learns from. Strokes alone would describe no anatomy."""
        whole = [v for v in self.volumes if not v.is_partial]
        found = [*whole, *self.taught.completed.values(), *self.taught.guessed.values()]
        return [volume.profile for volume in found or self.volumes]

    @property
    def provenance(self) -> dict[str, int]:
        """How many scans its labels came to be used for."""
        scans = {stem.rpartition(".")[0] for stem in self.taught.guessed}
        counts = {"completed_scans": len(self.taught.completed), "unlabelled_used": len(scans)}
        return counts | {"unlabelled_scans": len(self.plan.unlabelled)} if self.rounds else {}

    def batches(self) -> Batches:
        """What gives each step its crops, with the labels as they now stand."""
        volumes = [self.taught.completed.get(volume.stem, volume) for volume in self.volumes]
        own = Sampler(self.cache, volumes, self.plan, self.processes)
        if guessed := list(self.taught.guessed.values()):
            share = min(_MOST_GUESSED_SHARE, len(guessed) / (len(guessed) + len(volumes)))
            other = Sampler(self.cache, guessed, self.plan, self.processes)
            return PastingSampler(own, other, share)
        return PastingSampler(own, own, 0) if self.taught.completed else own

    def follow(self) -> None:
        """Move the mean towards the network, after a step."""
        if self.mean is not None and self.taught.rounds < self.rounds:
            self.steps += 1
            move_mean(self.mean, self.learner.network, self.steps, _AVERAGED_STEPS)

    def is_due(self, progress: float) -> bool:
        return self.taught.rounds < int(progress * (self.rounds + 1)) and progress < 1

    def teach(self, progress: float) -> None:
        """Label as much as a round has time for, beginning with what has waited longest."""
        number, old = int(progress * (self.rounds + 1)), self.taught
        order = np.random.default_rng(self.plan.request.seed).permutation(sorted(self.waiting))
        turns = {name: turn for turn, name in enumerate(old.tried)}
        names = sorted(order.tolist(), key=lambda name: turns.get(name, -1))
        own = self._round(self.processes.share(names), number).model_dump(mode="json")
        parts = [Taught.model_validate(part) for part in self.processes.gather(own)]
        tried = [name for part in parts for name in part.tried]
        kept = {s: v for s, v in old.guessed.items() if s.rpartition(".")[0] not in tried}
        self.taught = Taught(
            rounds=number,
            completed=old.completed | {s: v for part in parts for s, v in part.completed.items()},
            guessed=kept | {s: v for part in parts for s, v in part.guessed.items()},
            tried=(*(name for name in old.tried if name not in tried), *tried),
        )
        self.processes.first(self._save)

    def _save(self) -> None:
        write_text(self.file, self.taught.model_dump_json())
        self.cache.keep_labels([*self.taught.completed.values(), *self.taught.guessed.values()])

    def _round(self, names: Sequence[str], number: int) -> Taught:
        plan, inference = self.plan, self.learner.inference(self.mean)
        # A run that is counted in epochs must not depend on the clock.
        stop = monotonic() + _ROUND_SHARE * 60 * (plan.minutes or inf)
        patches = (plan.epochs or inf) * plan.epoch_steps * plan.recipe.batch / self.processes.size
        pixels = _ROUND_SHARE * _PASSES_FOR_A_STEP * patches * prod(plan.patch_shape)
        guessed: dict[str, Volume] = {}
        completed, tried, refused = {}, [], 0
        for name in names:
            item = self.waiting[name]
            if monotonic() > stop or pixels < 0:
                break
            if isinstance(item, Volume):
                drawn, stack = self.cache.classes(item, slice(None)), self.cache.stack(item)
                classes = pseudo_labels.completed(inference, stack, drawn, not item.undrawn)
                completed[name] = self.cache.relabel(item, classes, number)
                pixels -= item.pixels
            elif guessed or refused < _PATIENCE:
                volumes = self._cached(item)
                found = {v.stem: v for v in self._guess(inference, volumes, completed, number)}
                guessed |= found
                refused += not found
                pixels -= sum(volume.pixels for volume in volumes)
            else:
                continue
            tried.append(name)
        return Taught(completed=completed, guessed=guessed, tried=tuple(tried))

    def _cached(self, case: Case) -> list[Volume]:
        """A scan's frames, unless it cannot be read, or is a copy of one that has a mask."""
        try:
            self.cache.add(self.dataset, case)
        except LaminaError as error:
            warn(f"Training goes on without the unlabelled {case.name}. {error}")
            return []
        return [v for v in self.cache.volumes([case]) if v.digest not in self.barred]

    def _guess(
        self, inference: Inference, volumes: Sequence[Volume], fresh: dict[str, Volume], number: int
    ) -> Iterator[Volume]:
        whole = [volume for volume in self.volumes if not volume.is_partial]
        drawn = [v.profile for v in (*whole, *(self.taught.completed | fresh).values())]
        if not drawn:
            return
        earlier = [volume.profile for volume in self.taught.guessed.values()]
        reviewer = Reviewer.fit([*drawn, *earlier], [], [])
        single = pseudo_labels.single_pieces(self.plan.info, drawn)
        for volume in volumes:
            classes = pseudo_labels.guessed(inference, self.cache.stack(volume), reviewer, single)
            if classes is not None:
                yield self.cache.relabel(volume, classes, number)
