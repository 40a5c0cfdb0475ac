"""The training loop: steps, pseudo-labels, validation and checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from math import ceil, floor
from statistics import fmean

from torch import Tensor

from lamina.core.files import unless_held
from lamina.model.file import write_model
from lamina.model.info import Validation
from lamina.training.budget import Budget
from lamina.training.folder import Point, Position, RunFolder
from lamina.training.optimisers import learning_rate
from lamina.training.pseudo_labels import TrainingSet
from lamina.training.trainer import Trainer
from lamina.training.validation import ValidationSet
from lamina.training.watcher import Watcher

CURVE_POINTS = 100
_SETTLED_SHARE, _SETTLED_STEPS = 0.8, 200
_CHECKPOINT_SHARE = 0.02  # of the time, at most
_FIRST_CHECKPOINT_SECONDS = 10
_REVISION_PROGRESS = 0.3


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
        parts += [] if position.best_dice is None else [f"Dice {position.best_dice:.3f}"]
        return ", ".join(parts)


def _crosses(before: float, after: float, parts: int) -> bool:
    """Whether progress has passed the end of one of `parts` equal parts."""
    return floor(before * parts + 1e-9) < floor(after * parts + 1e-9)
