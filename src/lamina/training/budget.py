"""Dividing a run's minutes between preparation, steps, validation and the 8-bit calibration."""

from math import inf

from lamina.core.errors import warn
from lamina.networks.base import Network
from lamina.training.folder import Position
from lamina.training.plan import Plan
from lamina.training.tuning import candidate_decodings
from lamina.training.validation import Candidates, ValidationSet

# Shares of the whole run.
_PREPARATION_SHARE = 1 / 3  # what it takes beyond this makes the run longer
_SELECTION_SHARE = 0.04  # for validating along the way
_FLIPS_SHARE = 0.12  # flips are tried if tuning then seems to take no more
_TUNING_SHARE = 0.2  # if it proves to take more, it is cut down
_TIMING_SHARE = 0.01  # for measuring how long tuning will take
_QUANTISING_SHARE = 0.12  # if the 8-bit calibration would take more, it is left out
_MOST_CLOSING_SHARE = 0.5  # of the time that preparation leaves

_FEWEST_COMPARED = 4  # cases, for each process
_SAFETY = 1.4
_DECODING_SECONDS_PER_LOGIT = 2e-8
_SAVING_SECONDS_PER_PARAMETER = 6e-8
_MARGIN_SECONDS, _MOST_MARGIN_SHARE = 1.5, 0.05
_QUANTISING_SECONDS, _QUANTISING_PASSES = 6.0, 3


class Budget:
    """A run's timetable, on its clock. A run that is counted in epochs has no time limits.

    Attributes:
        began: When the run would have begun, had it never paused.
        overtime: The seconds of preparation that do not count against the budget.
        stop: When the steps must end, or None.
        deadline: When the final validation must end.
        end: When the run must end.
        validations: How often it validates along the way, evenly spread.
        compared: Tuning compares its candidates on this many cases of each process, and scores
            the rest with the best.
        quantises: Whether there is time for the 8-bit calibration.
    """

    def __init__(
        self, plan: Plan, network: Network, valid: ValidationSet, position: Position, started: float
    ) -> None:
        """`started` is when this call of `train` began, and `position` where it took up the run."""
        self.plan, self.network, self.valid, self.clock = plan, network, valid, valid.clock
        self.began, self.overtime = started - position.seconds, position.overtime
        self.flips, self.compared = True, len(valid.cases)
        self.quantises = plan.recipe.quantise and bool(valid.cases)
        self.stop: float | None = None
        self.deadline = self.end = inf
        most = plan.recipe.validations
        if plan.minutes is None:
            self.validations = int(min(inf if most is None else most, plan.epochs or 1))
            return

        self.whole = 60 * plan.minutes
        once, decoding = self._slowest(valid.seconds_for_cached(network), self._seconds_to_decode())
        rounds = min(20 if most is None else most, _SELECTION_SHARE * self.whole / max(once, 1e-3))
        self.validations = int(rounds) if rounds >= 2 else 0  # one has nothing to choose between

        def tuning_seconds() -> float:
            views = max(2 ** len(info.decoding.flips) for info in self.candidates.values())
            return views * once + len(self.candidates) * decoding

        self.flips = tuning_seconds() < _FLIPS_SHARE * self.whole
        self.tuning_seconds = tuning_seconds()
        counted = self._count_preparation(started)
        self.most_closing = _MOST_CLOSING_SHARE * (self.whole - counted)
        self.margin = min(_MARGIN_SECONDS, _MOST_MARGIN_SHARE * self.whole)
        saving = _SAVING_SECONDS_PER_PARAMETER * sum(p.numel() for p in network.parameters())
        self.end = self.began + self.overtime + self.whole - saving - self.margin
        self._schedule(once, saving)
        self.deadline = max(self.end, self.clock() + self._closing(once))

    @property
    def candidates(self) -> Candidates:
        """The decodings that there is time to try."""
        return candidate_decodings(self.plan.info, self.plan.recipe, self.flips, self.plan.lesions)

    def revise(self, step_seconds: float, saving_seconds: float) -> None:
        """Move `stop`, by timing the final validation on a sample of it.

        This waits until the network has learned something: an untrained one's masks are noise,
        which takes far longer to clean than real ones.
        """
        once, step, saving = self._slowest(
            self.valid.seconds_for_cached(self.network), step_seconds, saving_seconds
        )
        self.tuning_seconds = self._time_tuning(self.candidates)
        most = _TUNING_SHARE * self.whole
        if self.tuning_seconds > most and any(c.decoding.flips for c in self.candidates.values()):
            self.flips = False
            self.tuning_seconds = self._time_tuning(self.candidates)
        share = _FEWEST_COMPARED * self.valid.processes.size / max(1, self.compared)
        if self.tuning_seconds > most and len(self.candidates) > 1 and share < 1:
            self.compared = _FEWEST_COMPARED
            *_, last = self.candidates.items()
            alone = self._time_tuning(dict([last]))
            self.tuning_seconds = share * self.tuning_seconds + (1 - share) * alone
        self._schedule(once, saving + step)

    def _count_preparation(self, started: float) -> float:
        """The seconds of preparation that count. Large scans must leave time for training."""
        (taken,) = self._slowest(self.clock() - started)
        counted = min(taken, _PREPARATION_SHARE * self.whole)
        if taken - counted > 0.05 * self.whole:
            warn(
                f"Reading and preparing the scans took {taken:.0f} s of the budget's "
                f"{self.whole:.0f} s. To leave time for training, the run takes "
                f"{taken - counted:.0f} s longer than that."
            )
        self.overtime += taken - counted
        return counted

    def _schedule(self, once: float, last_step: float) -> None:
        """Set `stop`. After it come the last step and checkpoint, validation and calibration."""
        most = _QUANTISING_SHARE * self.whole
        # It runs on one process's CPU, whose pace is known only if training runs there too.
        passes = _QUANTISING_PASSES * once * self.valid.processes.size
        quantising = _QUANTISING_SECONDS + passes if self._is_on_cpu else most
        fits = _QUANTISING_SECONDS <= quantising <= most
        self.quantises = self.plan.recipe.quantise and bool(self.valid.cases) and fits
        after = last_step + self._closing(once) + quantising * self.quantises
        self.stop = self.end - after - self.margin

    def _closing(self, once: float) -> float:
        needed = _SAFETY * (self.tuning_seconds + once * bool(self.validations))
        return min(needed, self.most_closing)

    def _slowest(self, *seconds: float) -> list[float]:
        return [max(each) for each in zip(*self.valid.processes.gather(seconds), strict=True)]

    @property
    def _is_on_cpu(self) -> bool:
        return self.valid.hardware.device.type == "cpu"

    def _seconds_to_decode(self) -> float:
        voxels = sum(volume.voxels for volume in self.valid.cache.volumes(self.valid.own_cases))
        logits = voxels * (len(self.plan.info.values) if self._is_on_cpu else 1)
        return logits * _DECODING_SECONDS_PER_LOGIT

    def _time_tuning(self, candidates: Candidates) -> float:
        share = _TIMING_SHARE * self.whole / max(self.tuning_seconds, 1e-3)
        return self._slowest(self.valid.seconds_for_records(self.network, candidates, share))[0]
