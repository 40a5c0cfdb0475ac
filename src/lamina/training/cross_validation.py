"""Cross-validation: folds that share one budget and one plan, and each case scored out of fold.

`train` trains each fold as an ordinary run. This module says which is next and for how long, and
keeps the files of the whole.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lamina.core.errors import LaminaError
from lamina.core.files import write_json, write_text
from lamina.core.settings import Settings
from lamina.datasets import Dataset, assign_splits
from lamina.datasets.listing import FOLDS_FILE
from lamina.model.file import parse_versioned
from lamina.model.info import Validation
from lamina.model.locating import fold_folder
from lamina.networks import NetworkChoice
from lamina.prediction import predict
from lamina.runtime.processes import Processes
from lamina.scoring import Evaluation, evaluate
from lamina.training.folder import RunFolder, already_a_run
from lamina.training.methods import METHODS_FILE, methods
from lamina.training.migrations import upgrade_plan
from lamina.training.plan import Plan, Request
from lamina.training.planning.defaults import DEFAULT_MINUTES
from lamina.training.result import Trained
from lamina.training.validation import Clock
from lamina.training.watcher import Watcher

OUT_OF_FOLD = "out-of-fold"
# Of a fold's time, until the first fold has shown what they take.
_PREDICTING_SHARE, _SCORING_SHARE = 0.08, 0.02
_SAFETY = 1.3
_LEAST_SHARE = 0.25  # of an even share, that a fold gets though earlier ones overran


class FoldsRecord(Settings):
    """The content of `folds.json`.

    Attributes:
        split: The fold that validates on each case.
        seconds: What each finished fold took.
        predicting_seconds, scoring_seconds: What the validation cases of one fold take.
        validation: The scores of all folds together, once the run is finished.
    """

    format_version: Literal[1] = 1
    request: Request
    split: dict[str, int]
    seconds: tuple[float, ...] = ()
    predicting_seconds: float | None = None
    scoring_seconds: float | None = None
    validation: Validation | None = None

    @property
    def folds(self) -> int:
        return self.request.folds or 1

    def next_minutes(self) -> float | None:
        """An even share of the time that is left, less what the fold's own cases will take."""
        request = self.request
        by_epochs = request.epochs or request.recipe != "default" or "epochs" in request.config
        if by_epochs and not request.minutes:
            return None
        whole = 60 * (request.minutes or DEFAULT_MINUTES)
        even = whole / self.folds
        predicting = _SAFETY * (self.predicting_seconds or _PREDICTING_SHARE * even)
        scoring = _SAFETY * (self.scoring_seconds or _SCORING_SHARE * even) * self.folds
        share = (whole - sum(self.seconds) - scoring) / (self.folds - len(self.seconds))
        return round(max(share - predicting, _LEAST_SHARE * even) / 60, 4)


def read_record(path: Path, request: Request, resume: bool) -> FoldsRecord | None:
    """The record to continue, or None if the folder is free for a new cross-validation."""
    file = path / FOLDS_FILE
    if not file.exists():
        # Folds may have been trained apart, one by one, to be gathered by resuming.
        folds = {fold_folder(path, n) for n in range(request.folds or 0) if resume}
        if set(path.glob("[!.]*")) - folds:
            raise LaminaError(f"{path} is not an empty folder. Give `out=` a new one.")
        return None
    if not resume:
        raise already_a_run(path)
    stored = parse_versioned(file.read_text("utf-8", "replace"), file)
    record = FoldsRecord.parse(upgrade_plan(stored), file)
    record.request.refuse_changes(request, path)
    return record


def deal_folds(dataset: Dataset, request: Request, earlier: FoldsRecord | None) -> FoldsRecord:
    """A new record, or the `earlier` one if the data set still gives the same folds."""
    folds = request.folds or 1
    split = {
        case.name: fold
        for fold in reversed(range(folds))  # the last is the one that may not exist
        for case in assign_splits(dataset, 0, fold, folds=folds).cases
        if case.split == "valid"
    }
    if earlier and earlier.split != split:
        raise LaminaError(
            f"{dataset.root} has other patients than the run was begun with, so its folds would "
            "overlap. Resume with the same data, or start a new run."
        )
    return earlier or FoldsRecord(request=request, split=split)


@dataclass(frozen=True)
class Fold:
    """One fold to train. `spent` is the seconds that it took before this call of `train`."""

    number: int
    folder: RunFolder
    request: Request
    spent: float


@dataclass
class CrossValidation:
    """The folder of a cross-validation, and how far it has come."""

    path: Path
    record: FoldsRecord
    processes: Processes
    clock: Clock
    network: NetworkChoice | None

    def folder(self, fold: int) -> RunFolder:
        return RunFolder(fold_folder(self.path, fold))

    def next_fold(self) -> Fold | None:
        number = len(self.record.seconds)
        if number == self.record.folds:
            return None
        folder = self.folder(number)
        begun = folder.read_plan(resume=True)
        minutes = begun.request.minutes if begun else self.record.next_minutes()
        request = self.record.request.model_copy(update={"fold": number, "minutes": minutes})
        return Fold(number, folder, request, self.processes.first(lambda: _spent(folder)))

    def predict_fold(self, fold: Fold, dataset: Dataset, device: str, started: float) -> None:
        """Segment a trained fold's validation cases, and record that it is finished."""
        trained, out = self.clock(), self.path / OUT_OF_FOLD
        dealt = assign_splits(dataset, 0, fold.number, folds=self.record.folds)
        predict(fold.folder.model, dealt, out, split="valid", device=device, network=self.network)
        changes: dict[str, object] = {"predicting_seconds": self.clock() - trained}
        if fold.number == 0 and fold.request.minutes:
            predicted = self.clock()
            self.processes.first(lambda: evaluate(out, dataset).unit)
            changes["scoring_seconds"] = self.clock() - predicted
        self.save(**changes, seconds=(*self.record.seconds, fold.spent + self.clock() - started))

    def score(self, dataset: Dataset) -> None:
        """Score all cases out of fold, and write the scores and the methods paragraph."""
        started, (*earlier, last) = self.clock(), self.record.seconds
        validation = Validation.model_validate(self.processes.first(lambda: self._score(dataset)))
        self.save(seconds=(*earlier, last + self.clock() - started), validation=validation)

    def save(self, **changes: object) -> None:
        """Every process takes the first one's record, so that they agree on the next budget."""

        def write() -> dict[str, object]:
            content = self.record.model_copy(update=changes).model_dump(mode="json")
            write_json(self.path / FOLDS_FILE, content)
            return content

        self.record = FoldsRecord.model_validate(self.processes.first(write))

    def result(self) -> Trained:
        runs = self._runs()
        return Trained(
            model=self.path,
            info=runs[0].info.model_copy(update={"validation": self.record.validation}),
            steps=sum(run.steps for run in runs),
            seconds=sum(self.record.seconds),
            folds=tuple(run.model for run in runs),
            histories=tuple(run.histories[0] for run in runs),
        )

    def _runs(self) -> list[Trained]:
        return [Trained.read(self.folder(fold)) for fold in range(self.record.folds)]

    def _score(self, dataset: Dataset) -> dict[str, object]:
        scored = tuple(case for case in dataset.cases if case.name in self.record.split)
        scores = evaluate(self.path / OUT_OF_FOLD, replace(dataset, cases=scored))
        if scores.failed:
            raise LaminaError(f"{self.path} cannot be scored. {scores.failed[0].message}")
        scores.write_csv(self.path / "scores.csv")
        write_json(self.path / "scores.json", scores.to_json() | {"folds": self.record.split})
        runs = self._runs()
        partial = sum(run.info.validation.partial for run in runs if run.info.validation)
        validation = _validation(scores, partial)
        if plan := self.folder(0).read_plan(resume=True):
            info = runs[0].info.model_copy(update={"validation": validation})
            steps = [run.steps for run in runs]
            text = methods(plan, info, dataset, steps, scores.intervals["dice"], self.network)
            write_text(self.path / METHODS_FILE, text)
        return validation.model_dump(mode="json")


def with_settings_of(first: Plan, own: Plan) -> Plan:
    """A fold's `own` plan with the `first` fold's settings, so that all make one ensemble."""
    origin = own.info.provenance | {"settings": first.info.provenance["settings"]}
    info = first.info.model_copy(update={"provenance": origin})
    return own.model_copy(update={"recipe": first.recipe, "patch": first.patch, "info": info})


@dataclass
class FoldWatcher(Watcher):
    """Passes on one fold's progress under its number, and the plan only for the first."""

    shown: Watcher
    fold: int

    def planned(self, plan: Plan) -> None:
        if self.fold == 0:
            self.shown.planned(plan)

    def advance(self, stage: str, share: float, status: str = "") -> None:
        self.shown.advance(f"{stage} fold-{self.fold}", share, status)


def _spent(folder: RunFolder) -> float:
    if folder.summary.exists():
        return folder.read_summary().seconds
    checkpoint = folder.read_checkpoint()
    return checkpoint[0].seconds if checkpoint else 0.0


def _validation(scores: Evaluation, partial: int) -> Validation:
    labels = {label: summary.mean["dice"] or 0.0 for label, summary in scores.labels.items()}
    dice = scores.mean["dice"] or 0.0
    return Validation(dice=dice, cases=len(scores.cases), labels=labels, partial=partial)
