"""`train`: from a data set, through plan, cache, loop and tuning, to a finished run folder."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from lamina.datasets import Case, Dataset, assign_splits, open_dataset
from lamina.errors import LaminaError, warn
from lamina.model.file import build_network, locate, read_info, read_weights, write_model
from lamina.model.info import ModelInfo
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes, join_processes
from lamina.training import tuning
from lamina.training.acceleration import should_compile
from lamina.training.budget import allot
from lamina.training.data.cache import Cache
from lamina.training.data.sampling import Sampler
from lamina.training.folder import Position, RunFolder
from lamina.training.learner import Learner
from lamina.training.loop import Loop
from lamina.training.plan import Plan, Request
from lamina.training.planning.planner import make_plan
from lamina.training.recipe import BENCHMARKS
from lamina.training.transfer import transferred
from lamina.training.watcher import Watcher


@dataclass(frozen=True)
class Trained:
    """A finished run. It serves as a path to its model file."""

    model: Path
    info: ModelInfo
    steps: int
    seconds: float

    def __fspath__(self) -> str:
        return str(self.model)


def train(
    data: str | Path,
    out: str | Path,
    *,
    network: str = "auto",
    recipe: str = "default",
    minutes: float | None = None,
    epochs: int | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    fold: int | None = None,
    seed: int = 0,
    pretrained: bool = True,
    init: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
    watcher: Watcher | None = None,
    started: float | None = None,
) -> Trained:
    """Train a model, as `lamina train` does. `minutes` count from `started`, a monotonic time."""
    started = monotonic() if started is None else started
    values: dict[str, Any] = {
        "network": network,
        "recipe": recipe,
        "minutes": minutes,
        "epochs": epochs,
    }
    values |= {"config": read_config(config), "fold": fold, "seed": seed, "pretrained": pretrained}
    request = Request.parse(values | {"init": init and str(locate(init))}, "lamina train")
    folder = RunFolder(Path(out))
    hardware = Hardware.choose(device)
    with join_processes(hardware) as processes:
        watcher = watcher if watcher and processes.leads else Watcher()
        plan = folder.read_plan(resume)
        if plan:
            plan.request.must_cover(request, folder.path)
            processes.first(folder.tidy)
        if not processes.first(folder.summary.exists):
            request = plan.request if plan else request
            # The split does not follow the seed, so that runs with other seeds can be compared.
            dataset = assign_splits(
                open_dataset(data, BENCHMARKS.get(request.recipe)), 0, request.fold
            )
            plan = plan or Plan.model_validate(
                processes.first(lambda: _new_plan(dataset, request, hardware))
            )
            watcher.planned(plan)
            hardware = Hardware.choose(device, plan.recipe.precision)
            _carry_out(plan, dataset, folder, hardware, processes, watcher, started)
    position = folder.read_summary()
    return Trained(folder.model, read_info(folder.model), position.step, position.seconds)


def read_config(config: str | Path | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if config is None or isinstance(config, Mapping):
        return config or {}
    try:
        return tomllib.loads(Path(config).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise LaminaError(f"{config} cannot be read as TOML in UTF-8: {error}.") from None


def _new_plan(dataset: Dataset, request: Request, hardware: Hardware) -> dict[str, Any]:
    init = read_info(Path(request.init)) if request.init else None
    return make_plan(dataset, request, hardware, init).model_dump(mode="json")


def _carry_out(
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
    processes.each(lambda: _fill(cache, dataset, processes.share([*training, *valid]), watcher))
    volumes, held_out = cache.volumes(training), cache.volumes(valid)
    sampler = Sampler(cache, volumes, plan, processes)
    learner = Learner(network, plan, hardware, processes)
    if state:
        learner.restore(state)
        del state
    learner.get_ready(sampler.batch, should_compile(plan, hardware))
    budget = allot(learner, cache, held_out, started - position.seconds)
    position = Loop(learner, sampler, cache, held_out, folder, budget.timetable, position).run(
        watcher
    )
    if position.skipped_steps:
        warn(f"{position.skipped_steps} steps were skipped, since their gradient was not finite.")

    watcher.advance("Validating", 0)
    weights = read_weights(folder.model)
    network.load_state_dict(weights)
    engine = learner.engine()
    options = tuning.candidates(read_info(folder.model), plan.recipe, budget.flips)
    own = []
    for record in tuning.try_candidates(
        engine, options, dataset, processes.share(valid), hardware.device, budget.deadline
    ):
        own.append(record)
        watcher.advance("Validating", min(1.0, len(own) * processes.size / len(held_out)))
    records = [record for part in processes.gather(own) for record in part]
    if len(records) < len(held_out):
        warn(
            f"There was time to score only {len(records)} of the {len(held_out)} validation scans. "
            "Use `lamina predict --split valid` and `lamina evaluate` for the rest."
        )
    info = tuning.choose(options, records, [v.profile for v in volumes], plan.recipe.tune)
    position = position.model_copy(update={"seconds": monotonic() - budget.timetable.began})
    processes.first(lambda: write_model(folder.model, info, weights))
    processes.first(lambda: folder.finish(position))


def _planned_cases(
    plan: Plan, dataset: Dataset, folder: RunFolder
) -> tuple[list[Case], list[Case]]:
    cases = {case.name: case for case in dataset.cases}
    if missing := [name for name in plan.cases if name not in cases]:
        raise LaminaError(
            f"{dataset.root} lacks {missing[0]}, which {folder.path} was begun with. "
            "Resume with the same data, or start a new run."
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


def _fill(cache: Cache, dataset: Dataset, cases: Sequence[Case], watcher: Watcher) -> None:
    for done, case in enumerate(cases, start=1):
        cache.add(dataset, case)
        watcher.advance("Preparing", done / len(cases))
