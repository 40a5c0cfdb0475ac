"""`train`: from a data set to a finished run folder. `_fit` shows the stages of one run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from lamina.cohort import open_for_training
from lamina.core.errors import LaminaError, warn
from lamina.core.files import lock_folder, write_text
from lamina.datasets import Case, Dataset, assign_splits
from lamina.datasets.joining import Data
from lamina.datasets.listing import FOLDS_FILE
from lamina.model.file import read_info, read_weights, write_model
from lamina.model.locating import locate
from lamina.model.predictor import Model
from lamina.model.quantisation import store_int8, try_int8
from lamina.networks import NetworkChoice, check_network, is_own, name_of
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes, join_processes
from lamina.training.cache import Cache
from lamina.training.cross_validation import (
    CrossValidation,
    FoldsRecord,
    FoldWatcher,
    deal_folds,
    read_record,
    with_settings_of,
)
from lamina.training.folder import Position, RunFolder
from lamina.training.loop import Budget, TrainingLoop
from lamina.training.methods import METHODS_FILE, methods
from lamina.training.migrations import upgrade_config
from lamina.training.plan import BENCHMARKS, Config, Plan, Request, read_config
from lamina.training.planning.planner import make_plan
from lamina.training.pseudo_labels import PSEUDO_LABELS_FILE, TrainingSet
from lamina.training.result import Trained, learned_nothing
from lamina.training.starting_model import StartingModel
from lamina.training.trainer import Trainer
from lamina.training.tuning import best_candidate, calibrate_on_other_contrasts, choose_decoding
from lamina.training.validation import Clock, Record, ValidationSet
from lamina.training.watcher import TextProgress, Watcher


@dataclass(frozen=True)
class _Context:
    """What a call of `train` brings that its run folder does not record.

    Attributes:
        network: The user's own class, if the call names one.
        started: The time on `clock` from which the budget counts.
    """

    data: Data
    network: NetworkChoice | None
    hardware: Hardware
    processes: Processes
    watcher: Watcher
    clock: Clock
    started: float


def train(
    data: Data,
    out: str | Path,
    *,
    network: NetworkChoice = "auto",
    recipe: str = "default",
    minutes: float | None = None,
    epochs: int | None = None,
    config: Config = None,
    fold: int | None = None,
    folds: int | None = None,
    seed: int = 0,
    pretrained: bool = True,
    init: str | Path | Trained | Model | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: bool = True,
    watcher: Watcher | None = None,
    clock: Clock = monotonic,
    started: float | None = None,
) -> Trained:
    """Train a model, as `lamina train` does.

    Args:
        data: A data set: a folder in a known layout, or a cases.csv. Several, such as the
            original data and a review.csv, train as one.
        out: A new folder for the run. The model is model.safetensors in it.
        network: A name from `lamina networks`, or "auto". Or your own, as "module:Class" or as the
            class, which is called with (classes, channels); docs/networks.md has the rest.
        recipe: "default", "merit-synapse", "merit-acdc" or "lightreseg".
        minutes: How long the whole call may take; by default 30. Preparing the scans counts for a
            third of it at most.
        epochs: Train for this many passes over the slices instead.
        config: Settings that replace the recipe's, as a TOML file or a dict.
        fold: Which fifth of the patients validates, from 0 to 4.
        folds: Cross-validate: train this many folds within the one budget. With `fold`, that alone.
        seed: Seeds the first weights, the sampling and the augmentation.
        pretrained: False starts a backbone from random weights, and downloads nothing.
        init: A model, a run folder or a shipped model's name to fine-tune, also to other labels.
        resume: Continue the run in `out` from its last checkpoint.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: Whether to print the plan and the progress, on stderr.
        watcher: Is told the plan and the progress instead.
        clock: Gives the time in seconds.
        started: The time on `clock` from which `minutes` count, if not that of the call.

    Example:
        >>> small = {"network_options": {"widths": [16, 32]}}
        >>> run = lamina.train("data", "first-try", network="unet", epochs=1, config=small)
        >>> run.model.name
        'model.safetensors'
    """
    started = clock() if started is None else started
    asked = {"recipe": recipe, "minutes": minutes, "epochs": epochs, "fold": fold, "folds": folds}
    asked |= {"seed": seed, "pretrained": pretrained, "init": str(_file_of(init)) if init else None}
    folder, hardware = RunFolder(Path(out)), Hardware.choose(device)
    has_folds = (folder.path / FOLDS_FILE).is_file()
    if has_folds or folder.plan.is_file():  # an earlier release may have begun it
        config = upgrade_config(read_config(config))
    request, own = make_request(network, config, **asked)
    watcher = watcher or (TextProgress() if progress else Watcher())
    with join_processes(hardware) as processes, closing(watcher):
        shown = watcher if processes.leads else Watcher()
        context = _Context(data, own, hardware, processes, shown, clock, started)
        if (folds and fold is None) or has_folds:
            trained = _cross_validate(folder.path, request, resume, context)
        else:
            with _held(folder.locked(), processes):
                if planned := _plan(folder, request, resume, context):
                    _fit(*planned, folder, context)
            trained = Trained.read(folder)
    if trained.fault and processes.leads:
        warn(trained.fault)
    return trained


def _plan(
    folder: RunFolder,
    request: Request,
    resume: bool,
    context: _Context,
    first_fold: Plan | None = None,
) -> tuple[Plan, Dataset] | None:
    """The plan to follow, stored or new, and its data; or None if the run is finished."""
    processes = context.processes
    if plan := folder.read_plan(resume):
        plan = _with_moved_init(plan, request)
        plan.request.refuse_changes(request, folder.path)
        processes.first(folder.tidy)
        if processes.first(folder.summary.exists):
            return None
        request = plan.request
        check_network(plan.info.network.name, context.network, folder.path)
    dataset = open_split(context.data, request)
    if not plan:
        init = read_info(Path(request.init)) if request.init else None

        def new_plan() -> dict[str, Any]:
            made = make_plan(dataset, request, context.hardware, init, context.network)
            return (with_settings_of(first_fold, made) if first_fold else made).model_dump(
                mode="json"
            )

        plan = Plan.model_validate(processes.first(new_plan))
    context.watcher.planned(plan)
    return plan, replace(dataset, description=plan.info.description)


def _fit(plan: Plan, dataset: Dataset, folder: RunFolder, context: _Context) -> None:
    """Carry out a plan, from its checkpoint if it has one."""
    processes, watcher, clock = context.processes, context.watcher, context.clock

    # Set up the network first, so that a refusal leaves nothing behind.
    cases, held_out = _planned_cases(plan, dataset, folder)
    position, checkpoint = folder.read_checkpoint() or (Position(), None)
    trainer = Trainer.start(
        plan, context.hardware, processes, network=context.network, checkpoint=checkpoint
    )
    network, is_new = trainer.network, checkpoint is None
    del checkpoint
    processes.first(lambda: folder.write_plan(plan))

    # Prepare the cases. If a resumed run's files have changed, forget what came from them.
    cache, start = Cache(folder.cache, plan.info), StartingModel(folder.cache)
    if changed := _fill(cache, dataset, [*cases, *held_out], context):
        processes.first(lambda: (folder.cache / PSEUDO_LABELS_FILE).unlink(missing_ok=True))
    if any(case.name in changed for case in held_out):
        processes.first(start.forget)
        position = position.model_copy(update={"best_dice": None})
    valid = ValidationSet(dataset, held_out, cache, trainer.hardware, processes, clock)
    training = TrainingSet(cache.volumes(cases), network, plan, valid)
    if is_new and plan.request.init and plan.recipe.keep_better:
        watcher.advance("Scoring the starting model", 0)
        start.score(network, plan, valid)

    # Train. The loop leaves its best weights in the model file.
    budget = Budget(plan, network, valid, position, context.started)
    position = TrainingLoop(trainer, training, valid, folder, budget, position).run(watcher)
    if position.skipped_steps:
        warn(f"{position.skipped_steps} steps were skipped, since their gradient was not finite.")
    weights = read_weights(folder.model)
    network.load_state_dict(weights)

    # On the validation cases, choose the decoding and fit the review score.
    provenance = read_info(folder.model).provenance | training.provenance
    options, records = budget.candidates, _validate(network, valid, budget, watcher)
    info = choose_decoding(options, records, training.profiles, plan.recipe.tune)
    if plan.recipe.augmentation.other_contrast:
        info = calibrate_on_other_contrasts(
            info, network, valid, plan.request.seed, budget.deadline
        )
    if plan.request.init:
        best, _ = best_candidate(options, records)
        outcomes = [record[best] for record in records]
        info, weights = start.better_of(info, weights, outcomes, training.profiles)
    info = info.model_copy(update={"provenance": provenance})

    # Write the model, give it an 8-bit copy if that scores as well, and describe the run.
    def finish() -> None:
        write_model(folder.model, info, weights)
        if budget.quantises and not learned_nothing(info.validation, position.step):
            watcher.advance("Quantising", 0)
            deadline = monotonic() + budget.end - clock()
            tried = try_int8(folder.model, dataset, cases, held_out, context.network, deadline)
            store_int8(folder.model, *tried, out=folder.model)
            watcher.advance("Quantising", 1)
        text = methods(plan, info, dataset, [position.step], network=context.network)
        write_text(folder.path / METHODS_FILE, text)
        folder.finish(position.model_copy(update={"seconds": clock() - budget.began}))

    processes.first(finish)


def _cross_validate(path: Path, request: Request, resume: bool, context: _Context) -> Trained:
    """Train each fold that is not finished, and then score all cases out of fold."""
    processes, clock = context.processes, context.clock
    with _held(lock_folder(path, "train"), processes):
        stored = processes.first(
            lambda: (found := read_record(path, request, resume)) and found.model_dump(mode="json")
        )
        record = FoldsRecord.model_validate(stored) if stored else None
        if record and record.validation:
            return CrossValidation(path, record, processes, clock, context.network).result()
        request = record.request if record else request
        dataset = open_for_training(context.data, BENCHMARKS.get(request.recipe), pooled=True)
        record = deal_folds(dataset, request, record)
        folds = CrossValidation(path, record, processes, clock, context.network)
        while fold := folds.next_fold():
            own = replace(context, watcher=FoldWatcher(context.watcher, fold.number))
            with _held(fold.folder.locked(), processes):
                first = folds.folder(0).read_plan(resume=True)
                if planned := _plan(fold.folder, fold.request, True, own, first):
                    folds.save()  # only now that the data has passed its checks
                    _fit(*planned, fold.folder, own)
            folds.predict_fold(fold, dataset, str(context.hardware.device), context.started)
            context = replace(context, started=clock())
        folds.score(dataset)
        return folds.result()


def make_request(
    network: NetworkChoice, config: Config, **others: object
) -> tuple[Request, NetworkChoice | None]:
    """What a caller asked for, and their own network if the argument or the settings name one."""
    settings = dict(read_config(config))
    chosen = settings.get("network", "auto") if network == "auto" else network
    if "network" in settings:
        settings["network"] = name_of(settings["network"])
    request = Request.parse({"network": name_of(network), "config": settings} | others, "train")
    return request, chosen if is_own(name_of(chosen)) else None


def open_split(data: Data, request: Request) -> Dataset:
    """The data set in its splits. These ignore the seed, so that seeds can be compared."""
    opened = open_for_training(
        data, BENCHMARKS.get(request.recipe), pooled=request.fold is not None
    )
    return assign_splits(opened, 0, request.fold, folds=request.folds)


def _file_of(model: str | Path | Trained | Model) -> Path:
    if not isinstance(model, Model):
        return locate(model.model if isinstance(model, Trained) else model)
    if len(model.files) != 1:
        raise LaminaError("`init=` is an ensemble. Give one of its models.")
    return model.files[0]


@contextmanager
def _held(lock: AbstractContextManager[object], processes: Processes) -> Iterator[None]:
    """The first process holds `lock` for all of them."""
    with ExitStack() as held:
        processes.first(lambda: held.enter_context(lock))
        yield


def _with_moved_init(plan: Plan, request: Request) -> Plan:
    """A starting model may be named by another path, once the project or the user has moved."""
    old, new = plan.request.init, request.init
    if not (old and new) or (Path(old).is_file() and not Path(old).samefile(new)):
        return plan
    return plan.model_copy(update={"request": plan.request.model_copy(update={"init": new})})


def _planned_cases(
    plan: Plan, dataset: Dataset, folder: RunFolder
) -> tuple[list[Case], list[Case]]:
    """The plan's training cases and its validation cases, as the data set now has them."""
    cases = {
        case.name: replace(case, split=plan.cases.get(case.name))
        for case in dataset.cases
        if case.label and not case.flagged
    }
    if missing := [name for name in plan.cases if name not in cases]:
        raise LaminaError(
            f"{dataset.root} has no usable mask for {missing[0]}, which {folder.path} was begun "
            "with. Resume with the same data, or start a new run."
        )
    return (
        [cases[name] for name, split in plan.cases.items() if split == "train"],
        [cases[name] for name, split in plan.cases.items() if split == "valid"],
    )


def _fill(cache: Cache, dataset: Dataset, cases: Sequence[Case], context: _Context) -> list[str]:
    """Cache the cases, and return the names of those whose files have changed since they were."""

    def fill_share() -> list[str]:
        share, changed = context.processes.share(cases), []
        for done, case in enumerate(share, start=1):
            if cache.add(dataset, case):
                changed.append(case.name)
            context.watcher.advance("Preparing", done / len(share))
        return changed

    changed = sorted(name for part in context.processes.each(fill_share) for name in part)
    if changed:
        warn(
            f"The files of {len(changed)} case(s), such as {changed[0]}, have changed since the "
            "run began. It goes on with the new files, and keeps what it learned from the old."
        )
    return changed


def _validate(
    network: Network, valid: ValidationSet, budget: Budget, watcher: Watcher
) -> list[Record]:
    """Score the validation cases on their own grids, with the candidates that time allows."""
    watcher.advance("Validating", 0)
    scorer, scans = valid.scorer(network, budget.candidates, budget.deadline), len(valid.volumes)
    own: list[Record] = []

    def score(cases: Sequence[Case]) -> list[Record]:
        for record in scorer.records(valid.dataset, cases):
            own.append(record)
            watcher.advance("Validating", min(1.0, len(own) * valid.processes.size / scans))
        return valid.gather(own)

    records = score(valid.own_cases[: budget.compared])
    if rest := valid.own_cases[budget.compared :]:
        scorer.keep([best_candidate(scorer.candidates, records)[0]])
    records = score(rest)
    if len(records) < scans:
        warn(
            f"There was time or memory to score only {len(records)} of the {scans} validation "
            "scans. Use `lamina predict --split valid` and `lamina evaluate` for the rest."
        )
    return records
