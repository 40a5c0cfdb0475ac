"""Dividing a run's minutes between steps and validation."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from lamina.core.errors import warn
from lamina.datasets import Case, Dataset
from lamina.model.inference import OutOfMemoryError
from lamina.training import tuning
from lamina.training.data.cache import Cache
from lamina.training.learner import Learner
from lamina.training.trials import Candidates, Trials
from lamina.training.validation import seconds_to_score

# Shares of the whole run.
_SELECTION_SHARE = 0.04  # for validating along the way
_FLIPS_SHARE = 0.12  # flips are tried if tuning then seems to take no more
_TUNING_SHARE = 0.2  # if it proves to take more, it is cut down
_REHEARSAL_SHARE = 0.01
_MOST_CLOSING_SHARE = 0.5

_FEWEST_COMPARED = 4  # cases, for each process
_SAFETY = 1.4
_DECODING_SECONDS_PER_LOGIT = 2e-8
_SAVING_SECONDS_PER_PARAMETER = 6e-8
_FIXED_SECONDS = 3.0


class Budget:
    """When a run must stop its steps, and by when tuning must end, on the monotonic clock.

    `began` is when the run would have begun, had it never paused. It validates `validations`
    times, evenly spread. A run that is counted in epochs has no `stop`. Tuning compares its
    candidates on the first `compared` cases of each process, and scores the rest with the best.
    """

    def __init__(
        self, learner: Learner, cache: Cache, dataset: Dataset, valid: Sequence[Case], began: float
    ) -> None:
        self.learner, self.cache, self.dataset, self.began = learner, cache, dataset, began
        self.cases = learner.processes.share(valid)
        self.flips, self.compared = True, len(valid)
        self.stop: float | None = None
        self.deadline = inf
        plan = learner.plan
        most = plan.recipe.validations
        if plan.minutes is None:
            self.validations = int(min(inf if most is None else most, plan.epochs or 1))
            return

        self.whole = 60 * plan.minutes
        once, decoding = self._slowest(self._seconds_to_score(), self._seconds_to_decode())
        rounds = min(20 if most is None else most, _SELECTION_SHARE * self.whole / max(once, 1e-3))
        self.validations = int(rounds) if rounds >= 2 else 0  # one has nothing to choose between

        def tuning_seconds() -> float:
            views = max(2 ** len(info.decoding.flips) for info in self.candidates.values())
            return views * once + len(self.candidates) * decoding

        self.flips = tuning_seconds() < _FLIPS_SHARE * self.whole
        self.tuning_seconds = tuning_seconds()
        saving = _SAVING_SECONDS_PER_PARAMETER * sum(p.numel() for p in learner.parameters)
        self.end = began + self.whole - saving - _FIXED_SECONDS / 2
        self.stop = self.end - self._closing(once) - saving - _FIXED_SECONDS / 2
        if self.stop < monotonic() and not learner.resumed:
            warn(
                f"Preparation used up the {plan.minutes:g} minutes, so the model is barely trained."
            )
        self.deadline = max(self.end, monotonic() + self._closing(once))

    @property
    def candidates(self) -> Candidates:
        """The decodings that there is time to try."""
        plan = self.learner.plan
        return tuning.candidates(plan.info, plan.recipe, self.flips, plan.lesions)

    def revise(self, step_seconds: float, saving_seconds: float) -> None:
        """Move `stop`, by timing the final validation on a sample of it.

        This waits until the network has learned something: an untrained one's masks are noise,
        which takes far longer to clean than real ones.
        """
        once, self.tuning_seconds, step, saving = self._slowest(
            self._seconds_to_score(), self._rehearse(self.candidates), step_seconds, saving_seconds
        )
        most = _TUNING_SHARE * self.whole
        if self.tuning_seconds > most and any(c.decoding.flips for c in self.candidates.values()):
            self.flips = False
            (self.tuning_seconds,) = self._slowest(self._rehearse(self.candidates))
        share = _FEWEST_COMPARED * self.learner.processes.size / max(1, self.compared)
        if self.tuning_seconds > most and len(self.candidates) > 1 and share < 1:
            self.compared = _FEWEST_COMPARED
            *_, last = self.candidates.items()
            (alone,) = self._slowest(self._rehearse(dict([last])))
            self.tuning_seconds = share * self.tuning_seconds + (1 - share) * alone
        # After `stop` come the step under way, a checkpoint, and validation.
        self.stop = self.end - self._closing(once) - saving - step - _FIXED_SECONDS / 2

    def _closing(self, once: float) -> float:
        needed = _SAFETY * (self.tuning_seconds + once * bool(self.validations))
        return min(needed, _MOST_CLOSING_SHARE * self.whole)

    def _slowest(self, *seconds: float) -> list[float]:
        return [max(each) for each in zip(*self.learner.processes.gather(seconds), strict=True)]

    def _seconds_to_score(self) -> float:
        """For this process to run the network once over its validation cases."""
        if self.cases:
            with suppress(OutOfMemoryError):  # validation itself says so
                volumes = self.cache.volumes(self.cases)
                return seconds_to_score(self.learner.inference(), self.cache, volumes)
        return 0.0

    def _seconds_to_decode(self) -> float:
        on_cpu = self.learner.hardware.device.type == "cpu"
        voxels = sum(volume.voxels for volume in self.cache.volumes(self.cases))
        return voxels * (len(self.cache.info.values) if on_cpu else 1) * _DECODING_SECONDS_PER_LOGIT

    def _rehearse(self, candidates: Candidates) -> float:
        """The seconds that tuning would take this process, from its case of median size."""
        if self.cases:
            sizes = {c.name: sum(v.pixels for v in self.cache.volumes([c])) for c in self.cases}
            case = sorted(self.cases, key=lambda case: sizes[case.name])[len(sizes) // 2]
            times = sum(sizes.values()) / sizes[case.name]
            share = _REHEARSAL_SHARE * self.whole * times / max(self.tuning_seconds, 1e-3)
            trials = Trials(self.learner.engine(), candidates, self.learner.hardware)
            with suppress(OutOfMemoryError):
                return times * trials.rehearse(self.dataset, case, share)
        return 0.0
