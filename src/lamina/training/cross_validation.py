"""`train --folds`: a run for each fold within one budget, and each case scored out of fold."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Literal

from lamina.core.errors import LaminaError
from lamina.core.files import write_json, write_text
from lamina.core.locking import lock_folder
from lamina.core.settings import Settings
from lamina.datasets import Dataset, assign_splits
from lamina.datasets.own_output import FOLDS_FILE
from lamina.model.file import parse_versioned, read_info
from lamina.model.info import Validation
from lamina.model.locating import fold_folder
from lamina.prediction import predict
from lamina.runtime.processes import Processes
from lamina.scoring import Evaluation, evaluate
from lamina.training.folder import RunFolder
from lamina.training.methods import METHODS_FILE, methods
from lamina.training.plan import Plan, Request
from lamina.training.planning.defaults import DEFAULT_MINUTES
from lamina.training.watcher import Watcher

OUT_OF_FOLD = "out-of-fold"
# Of a fold's time, until the first fold has shown what they take.
_PREDICTING_SHARE, _SCORING_SHARE = 0.08, 0.02
_SAFETY = 1.3
_LEAST_SHARE = 0.25  # of an even share, that a fold gets though earlier ones overran

# Trains or resumes one fold: its folder, request, watcher and start, and the plan to follow.
TrainFold = Callable[[RunFolder, Request, Watcher, float, Plan | None], None]


class Progress(Settings):
    """The content of `folds.json`. `seconds` has an entry for each fold that is finished."""

    format_version: Literal[1] = 1
    request: Request
    split: dict[str, int]  # the fold that validates on each case
    seconds: tuple[float, ...] = ()
    predicting_seconds: float | None = None  # for the cases of one fold, as is the next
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


@dataclass(frozen=True)
class CrossValidation:
    path: Path
    open_data: Callable[[Request], Dataset]
    train_fold: TrainFold
    processes: Processes
    device: str

    def run(self, request: Request, resume: bool, watcher: Watcher, started: float) -> Progress:
        with ExitStack() as held:
            self.processes.first(lambda: held.enter_context(lock_folder(self.path, "train")))
            earlier = self.processes.first(lambda: self._earlier(request, resume))
            progress = earlier and Progress.model_validate(earlier)
            if progress and progress.validation:
                return progress
            dataset = self.open_data(progress.request if progress else request)
            progress = self._begin(dataset, request, progress)
            while len(progress.seconds) < progress.folds:
                progress = self._next_fold(dataset, progress, watcher, started)
                started = monotonic()
            finished = self.processes.first(lambda: self._finish(dataset, progress, started))
            return Progress.model_validate(finished)

    def fold(self, fold: int) -> RunFolder:
        return RunFolder(fold_folder(self.path, fold))

    def _earlier(self, request: Request, resume: bool) -> dict[str, object] | None:
        file = self.path / FOLDS_FILE
        if not file.exists():
            # Folds may have been trained apart, with --fold, to be gathered with --resume.
            folds = {self.fold(n).path for n in range(request.folds or 0) if resume}
            if set(self.path.glob("[!.]*")) - folds:
                raise LaminaError(f"{self.path} is not an empty folder. Give --out a new one.")
            return None
        if not resume:
            raise LaminaError(
                f"{self.path} already holds a run. Continue it with --resume, or give --out "
                "another folder."
            )
        progress = Progress.parse(parse_versioned(file.read_text("utf-8", "replace"), file), file)
        progress.request.must_cover(request, self.path)
        return progress.model_dump(mode="json")

    def _begin(self, dataset: Dataset, request: Request, earlier: Progress | None) -> Progress:
        folds = (earlier.request if earlier else request).folds or 1
        split = {
            case.name: fold
            for fold in reversed(range(folds))  # the last is the one that may not exist
            for case in assign_splits(dataset, 0, fold, folds=folds).cases
            if case.split == "valid"
        }
        if earlier and earlier.split != split:
            raise LaminaError(
                f"{dataset.root} has other patients than {self.path} was begun with, so its folds "
                "would overlap. Resume with the same data, or start a new run."
            )
        return earlier or Progress(request=request, split=split)

    def _next_fold(
        self, dataset: Dataset, progress: Progress, watcher: Watcher, started: float
    ) -> Progress:
        fold = len(progress.seconds)
        folder = self.fold(fold)
        begun, before = folder.read_plan(resume=True), self.processes.first(lambda: _spent(folder))
        minutes = begun.request.minutes if begun else progress.next_minutes()
        request = progress.request.model_copy(update={"fold": fold, "minutes": minutes})
        view = _FoldView(watcher, fold, lambda: self._save(progress))
        self.train_fold(folder, request, view, started, self.fold(0).read_plan(resume=True))

        trained, out = monotonic(), self.path / OUT_OF_FOLD
        dealt = assign_splits(dataset, 0, fold, folds=progress.folds)
        predict(folder.model, dealt, out, split="valid", device=self.device)
        changes: dict[str, object] = {"predicting_seconds": monotonic() - trained}
        if fold == 0 and minutes:
            predicted = monotonic()
            self.processes.first(lambda: evaluate(out, dataset).unit)
            changes["scoring_seconds"] = monotonic() - predicted
        changes["seconds"] = (*progress.seconds, before + monotonic() - started)
        # The first process's clock counts for all, so that they agree on the next budget.
        progress = progress.model_copy(update=changes)
        return Progress.model_validate(self.processes.first(lambda: self._save(progress)))

    def _finish(self, dataset: Dataset, progress: Progress, started: float) -> dict[str, object]:
        each = [read_info(self.fold(n).model).validation for n in range(progress.folds)]
        partial = sum(validation.partial for validation in each if validation)
        scored = tuple(case for case in dataset.cases if case.name in progress.split)
        scores = evaluate(self.path / OUT_OF_FOLD, replace(dataset, cases=scored))
        if scores.failed:
            raise LaminaError(f"{self.path} cannot be scored. {scores.failed[0].message}")
        scores.write_csv(self.path / "scores.csv")
        write_json(self.path / "scores.json", scores.to_json() | {"folds": progress.split})
        first, validation = self.fold(0), _validation(scores, partial)
        if plan := first.read_plan(resume=True):
            info = read_info(first.model).model_copy(update={"validation": validation})
            steps = [self.fold(n).read_summary().step for n in range(progress.folds)]
            text = methods(plan, info, dataset, steps, scores.intervals["dice"])
            write_text(self.path / METHODS_FILE, text)
        seconds = (*progress.seconds[:-1], progress.seconds[-1] + monotonic() - started)
        changes = {"seconds": seconds, "validation": validation}
        return self._save(progress.model_copy(update=changes))

    def _save(self, progress: Progress) -> dict[str, object]:
        content = progress.model_dump(mode="json")
        if self.processes.leads:
            write_json(self.path / FOLDS_FILE, content)
        return content


def like(first: Plan, own: Plan) -> Plan:
    """`own` cases under the settings of the `first` fold, so that all folds make one ensemble."""
    origin = own.info.provenance | {"settings": first.info.provenance["settings"]}
    info = first.info.model_copy(update={"provenance": origin})
    return own.model_copy(update={"recipe": first.recipe, "patch": first.patch, "info": info})


@dataclass
class _FoldView(Watcher):
    """Shows the plan once. The run is recorded only when its data has passed the checks."""

    shown: Watcher
    fold: int
    record: Callable[[], object]

    def planned(self, plan: Plan) -> None:
        self.record()
        if self.fold == 0:
            self.shown.planned(plan)

    def advance(self, stage: str, share: float, status: str = "") -> None:
        self.shown.advance(f"{stage} fold-{self.fold}", share, status)


def _spent(folder: RunFolder) -> float:
    """The seconds that a fold took before this command."""
    if folder.summary.exists():
        return folder.read_summary().seconds
    checkpoint = folder.read_checkpoint()
    return checkpoint[0].seconds if checkpoint else 0.0


def _validation(scores: Evaluation, partial: int) -> Validation:
    labels = {label: summary.mean["dice"] or 0.0 for label, summary in scores.labels.items()}
    dice = scores.mean["dice"] or 0.0
    return Validation(dice=dice, cases=len(scores.cases), labels=labels, partial=partial)
