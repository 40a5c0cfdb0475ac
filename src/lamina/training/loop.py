"""The training loop, and the timetable that divides a run's minutes between its stages."""

from concurrent.futures import ThreadPoolExecutor
from math import ceil, floor, inf
from statistics import fmean

from torch import Tensor

from lamina.core.errors import warn
from lamina.core.files import unless_held
from lamina.model.file import write_model
from lamina.model.info import Validation
from lamina.networks.base import Network
from lamina.training.folder import Point, Position, RunFolder
from lamina.training.optimisers import learning_rate
from lamina.training.plan import Plan
from lamina.training.pseudo_labels import TrainingSet
from lamina.training.result import learned_nothing
from lamina.training.trainer import Trainer
from lamina.training.tuning import candidate_decodings
from lamina.training.validation import Candidates, ValidationSet
from lamina.training.watcher import Watcher

CURVE_POINTS = 100
_SETTLED_SHARE, _SETTLED_STEPS = 0.8, 200
_CHECKPOINT_SHARE = 0.02  # of the time, at most
_FIRST_CHECKPOINT_SECONDS = 10
_REVISION_PROGRESS = 0.3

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
_QUANTISING_SECONDS, _QUANTISING_PASSES = 10.0, 3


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


class TrainingLoop:
    """Takes steps until the budget is spent, and leaves the best weights in the model file.

    Between steps it renews the pseudo-labels, validates and writes checkpoints when each is due.
    """

    def __init__(
        self,
        trainer: Trainer,
        training: TrainingSet,
        valid: ValidationSet,
        folder: RunFolder,
        budget: Budget,
        position: Position,
    ) -> None:
        self.trainer, self.training, self.valid = trainer, training, valid
        self.folder, self.budget, self.clock = folder, budget, budget.clock
        self.position = position.model_copy(update={"overtime": budget.overtime})
        self.plan, self.processes = trainer.plan, trainer.processes
        patches = self.plan.batch_for(self.processes.size) * self.processes.size
        self.epoch_steps = ceil(self.plan.slices / (patches * self.plan.recipe.patch_slices))
        self.losses: list[float] = []
        self.rate = 0.0
        self.paced_from = self.clock(), position.progress
        self.checkpoint_due = self.clock() + _FIRST_CHECKPOINT_SECONDS

    def run(self, watcher: Watcher) -> Position:
        revised, first_step = self.budget.stop is None, self.position.step
        batches = self.training.batches()
        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(batches, self.position.step)
            while self.position.progress < 1:
                step, before = self.position.step, self.position.progress
                batch, coming = coming.result(), loader.submit(batches, step + 1)
                self._step(*batch)
                progress, save = self.processes.first(self._read_clock)
                self._update(progress=progress)
                if not revised and _REVISION_PROGRESS <= progress < 1:
                    self._revise_budget(self.position.step - first_step)
                    revised = True
                if self.training.is_due(progress):
                    watcher.advance("Training", progress, "making pseudo-labels")
                    coming.result()  # it reads labels that the round replaces
                    self.training.label(progress)
                    batches, save = self.training.batches(), True
                    coming = loader.submit(batches, step + 1)
                validate = _crosses(before, progress, self.budget.validations)
                if validate or _crosses(before, progress, CURVE_POINTS):
                    self._add_point(validate, watcher)
                if save or validate or progress == 1:
                    self._save(picture=validate or progress == 1)
                watcher.advance("Training", progress, self._status())
        return self.position

    def _step(self, images: Tensor, classes: Tensor) -> None:
        position = self.position
        epoch = position.step // self.epoch_steps
        self.rate = learning_rate(self.plan.recipe, position.progress, epoch)
        settled = position.progress > _SETTLED_SHARE and position.step > _SETTLED_STEPS
        steady = settled and self.plan.recipe.schedule == "cosine"
        loss = self.trainer.step(images, classes, position.step, self.rate, steady)
        self.training.after_step()
        self.losses += [] if loss is None else [loss]
        self._update(step=position.step + 1, skipped_steps=position.skipped_steps + (loss is None))

    def _revise_budget(self, steps: int) -> None:
        start = self.clock()
        self._save(picture=True)
        self.budget.revise((start - self.paced_from[0]) / steps, self.clock() - start)
        self.paced_from = self.clock(), self.position.progress

    def _read_clock(self) -> tuple[float, bool]:
        """The progress, and whether a checkpoint is due.

        Only the first process calls this, so that all of them stop and save on the same step.
        """
        now, (since, base) = self.clock(), self.paced_from
        if self.budget.stop is None:
            progress = self.position.step / ((self.plan.epochs or 1) * self.epoch_steps)
        elif now >= self.budget.stop:
            progress = 1.0
        else:
            progress = base + (1 - base) * (now - since) / (self.budget.stop - since)
        return progress, now >= self.checkpoint_due

    def _add_point(self, validate: bool, watcher: Watcher) -> None:
        step = self.position.step
        dice = self._validate(watcher) if validate and self.valid.cases else None
        point = Point(
            step=step,
            epoch=step / self.epoch_steps,
            seconds=self.clock() - self.budget.began,
            learning_rate=self.rate,
            loss=fmean(self.losses) if self.losses else None,
            dice=dice,
        )
        self.losses = []
        self._update(history=(*self.position.history, point))

    def _validate(self, watcher: Watcher) -> float | None:
        watcher.advance("Training", self.position.progress, "validating")
        self.trainer.share_statistics()
        dice = self.valid.cached_dice(self.trainer.network)
        if dice is not None and dice >= (self.position.best_dice or 0):
            self._update(best_dice=dice)
            self._write_model(Validation(dice=dice, cases=len(self.valid.volumes)))
        return dice

    def _write_model(self, validation: Validation | None) -> None:
        provenance = self.plan.info.provenance | {"step": self.position.step}
        info = self.plan.info.model_copy(
            update={"validation": validation, "provenance": provenance}
        )
        self.processes.first(
            lambda: write_model(self.folder.model, info, self.trainer.network.state_dict())
        )

    def _save(self, picture: bool) -> None:
        start = self.clock()
        self._update(seconds=start - self.budget.began)
        if self.position.best_dice is None and self.position.progress == 1:
            self._write_model(None)

        def write() -> None:
            with unless_held():  # the last good checkpoint stays
                self.folder.write_checkpoint(self.position, self.trainer.state())
            self.folder.write_curves(self.position.history, picture)

        self.processes.first(write)
        wait = max(_FIRST_CHECKPOINT_SECONDS, (self.clock() - start) / _CHECKPOINT_SHARE)
        self.checkpoint_due = self.clock() + wait

    def _update(self, **changes: object) -> None:
        self.position = self.position.model_copy(update=changes)

    def _status(self) -> str:
        position = self.position
        loss = position.history[-1].loss if position.history else None
        parts = [f"epoch {position.step / self.epoch_steps:.1f}"]
        parts += [] if loss is None else [f"loss {loss:.3f}"]
        if (dice := position.best_dice) is not None:
            learned = not learned_nothing(Validation(dice=dice, cases=0), position.step)
            parts += [f"Dice {dice:.3f}"] * learned
        return ", ".join(parts)


def _crosses(before: float, after: float, parts: int) -> bool:
    """Whether progress has passed the end of one of `parts` equal parts."""
    return floor(before * parts + 1e-9) < floor(after * parts + 1e-9)
