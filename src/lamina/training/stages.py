"""Carrying out a plan: cache the cases, train, then tune on the validation cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic

import torch

from lamina.core.errors import LaminaError, warn
from lamina.datasets import Case, Dataset
from lamina.model.file import build_network, read_info, read_weights, write_model
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training import tuning
from lamina.training.acceleration import should_compile
from lamina.training.budget import Budget
from lamina.training.calibration import calibrated_on_other_contrasts
from lamina.training.data.cache import Cache
from lamina.training.folder import Position, RunFolder
from lamina.training.learner import Learner
from lamina.training.loop import Loop
from lamina.training.plan import Plan
from lamina.training.self_training import TAUGHT_FILE, Teacher
from lamina.training.starting_model import StartingModel
from lamina.training.transfer import transferred
from lamina.training.trials import Record, Trials
from lamina.training.watcher import Watcher


def carry_out(
    plan: Plan,
    dataset: Dataset,
    folder: RunFolder,
    hardware: Hardware,
    processes: Processes,
    watcher: Watcher,
    started: float,
) -> None:
    dataset = replace(dataset, description=plan.info.description)
    training, valid = _planned_cases(plan, dataset, folder)
    position, state = folder.read_checkpoint() or (Position(), None)
    torch.manual_seed(plan.request.seed)
    network = build_network(plan.info) if state else _first_network(plan)
    # Only now, so that a refusal leaves nothing behind.
    processes.first(lambda: folder.write_plan(plan))

    cache = Cache(folder.cache, plan.info)
    changed = _fill(cache, dataset, [*training, *valid], processes, watcher)
    start = StartingModel(folder.cache)
    if changed:
        processes.first(lambda: (folder.cache / TAUGHT_FILE).unlink(missing_ok=True))
    if any(case.name in changed for case in valid):  # earlier scores cannot be compared
        processes.first(start.forget)
        position = position.model_copy(update={"best_dice": None})
    volumes, held_out = cache.volumes(training), cache.volumes(valid)
    learner = Learner(network, plan, hardware, processes)
    if state:
        learner.restore(state)
        del state
    elif plan.request.init and plan.recipe.keep_better:
        watcher.advance("Scoring the starting model", 0)
        start.score(learner, dataset, valid)
    teacher = Teacher(learner, cache, dataset, volumes, held_out)
    learner.get_ready(plan.batch_for(processes.size), should_compile(plan, hardware))
    budget = Budget(learner, cache, dataset, valid, started - position.seconds)
    position = Loop(learner, teacher, cache, held_out, folder, budget, position).run(watcher)
    if position.skipped_steps:
        warn(f"{position.skipped_steps} steps were skipped, since their gradient was not finite.")

    weights = read_weights(folder.model)
    network.load_state_dict(weights)
    options = tuning.candidates(read_info(folder.model), plan.recipe, budget.flips, plan.lesions)
    trials = Trials(learner.engine(), options, hardware, budget.deadline)
    records = _validate(trials, budget, len(held_out), processes, watcher)
    info = tuning.choose(options, records, teacher.profiles, plan.recipe.tune)
    if plan.recipe.augmentation.other_contrast:
        info = calibrated_on_other_contrasts(info, learner, cache, held_out, budget.deadline)
    if plan.request.init:
        best, _ = tuning.compare(options, records)
        outcomes = [record[best] for record in records]
        info, weights = start.better_of(info, weights, outcomes, teacher.profiles)
    info = info.model_copy(update={"provenance": info.provenance | teacher.provenance})
    position = position.model_copy(update={"seconds": monotonic() - budget.began})
    processes.first(lambda: write_model(folder.model, info, weights))
    processes.first(lambda: folder.finish(position))


def _planned_cases(
    plan: Plan, dataset: Dataset, folder: RunFolder
) -> tuple[list[Case], list[Case]]:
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


def _first_network(plan: Plan) -> Network:
    if plan.request.init:
        return transferred(Path(plan.request.init), plan.info)
    local = {key: value for key, value in plan.recipe.network_options.items() if key == "weights"}
    return build_network(plan.info, plan.request.pretrained, **local)


def _fill(
    cache: Cache, dataset: Dataset, cases: Sequence[Case], processes: Processes, watcher: Watcher
) -> list[str]:
    """Cache the cases, and return the names of those whose files have changed since they were."""

    def fill_share() -> list[str]:
        share, changed = processes.share(cases), []
        for done, case in enumerate(share, start=1):
            if cache.add(dataset, case):
                changed.append(case.name)
            watcher.advance("Preparing", done / len(share))
        return changed

    changed = sorted(name for part in processes.each(fill_share) for name in part)
    if changed:
        warn(
            f"The files of {len(changed)} case(s), such as {changed[0]}, have changed since the "
            "run began. It goes on with the new files, and keeps what it learned from the old."
        )
    return changed


def _validate(
    trials: Trials, budget: Budget, scans: int, processes: Processes, watcher: Watcher
) -> list[Record]:
    watcher.advance("Validating", 0)
    own: list[Record] = []

    def score(cases: Sequence[Case]) -> list[Record]:
        for record in trials.run(budget.dataset, cases):
            own.append(record)
            watcher.advance("Validating", min(1.0, len(own) * processes.size / scans))
        return [record for part in processes.gather(own) for record in part]

    records = score(budget.cases[: budget.compared])
    if rest := budget.cases[budget.compared :]:
        trials.keep([tuning.compare(trials.candidates, records)[0]])
    records = score(rest)
    if len(records) < scans:
        warn(
            f"There was time or memory to score only {len(records)} of the {scans} validation "
            "scans. Use `lamina predict --split valid` and `lamina evaluate` for the rest."
        )
    return records
