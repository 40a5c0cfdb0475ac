"""`train`: from a data set, through plan, cache, loop and tuning, to a finished run folder."""

import tomllib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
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
from lamina.training.budget import Budget
from lamina.training.data.cache import Cache
from lamina.training.data.sampling import Sampler
from lamina.training.folder import Position, RunFolder
from lamina.training.learner import Learner
from lamina.training.loop import Loop
from lamina.training.plan import Plan, Request
from lamina.training.planning.planner import make_plan
from lamina.training.recipe import BENCHMARKS
from lamina.training.transfer import transferred
from lamina.training.trials import Trials
from lamina.training.watcher import Watcher


@dataclass(frozen=True)
class Trained:
    """A finished run, as `train` returns it. It serves as a path to its model file.

    Args:
        model: The model file.
        info: The model's labels, settings and validation scores.
        steps: How many batches it learned from.
        seconds: How long the run took, without any pauses.

    Example:
        >>> run = lamina.train("data", "run", resume=True)  # finished, so it is only opened
        >>> 0 < run.info.validation.dice <= 1
        True
    """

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
    """Train a model, as `lamina train` does.

    Args:
        data: A data set: a folder in a known layout, or a cases.csv.
        out: A new folder for the run. The model is model.safetensors in it.
        network: A name from `lamina networks`, or "auto".
        recipe: "default", "merit-synapse", "merit-acdc" or "lightreseg".
        minutes: How long the whole call may take. With no budget, the default recipe takes 30.
        epochs: Train for this many passes over the slices instead.
        config: Settings that replace the recipe's, as a TOML file or a dict.
        fold: Which fifth of the patients validates, from 0 to 4.
        seed: Seeds the first weights, the sampling and the augmentation.
        pretrained: False starts a backbone from random weights, and downloads nothing.
        init: A model or run folder to fine-tune, also to other labels.
        resume: Continue the run in `out` from its last checkpoint.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        watcher: Is told the plan and the progress.
        started: The `time.monotonic()` from which `minutes` count, if not the call itself.

    Example:
        >>> small = {"network_options": {"widths": [16, 32]}}
        >>> run = lamina.train("data", "first-try", network="unet", epochs=1, config=small)
        >>> run.model.name
        'model.safetensors'
    """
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
    with join_processes(hardware) as processes, ExitStack() as held:
        processes.first(lambda: held.enter_context(folder.locked()))
        watcher = watcher if watcher and processes.leads else Watcher()
        plan = folder.read_plan(resume)
        if plan:
            plan = _with_moved_init(plan, request)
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
            hardware = Hardware.choose(str(hardware.device), plan.recipe.precision)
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


def _with_moved_init(plan: Plan, request: Request) -> Plan:
    """A starting model may be named by another path, once the project or the user has moved."""
    old, new = plan.request.init, request.init
    if not (old and new) or (Path(old).is_file() and not Path(old).samefile(new)):
        return plan
    return plan.model_copy(update={"request": plan.request.model_copy(update={"init": new})})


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
    budget = Budget(learner, cache, dataset, valid, started - position.seconds)
    position = Loop(learner, sampler, cache, held_out, folder, budget, position).run(watcher)
    if position.skipped_steps:
        warn(f"{position.skipped_steps} steps were skipped, since their gradient was not finite.")

    watcher.advance("Validating", 0)
    weights = read_weights(folder.model)
    network.load_state_dict(weights)
    options = tuning.candidates(read_info(folder.model), plan.recipe, budget.flips)
    trials = Trials(learner.engine(), options, hardware, budget.deadline)
    own = []
    for record in trials.run(dataset, processes.share(valid)):
        own.append(record)
        watcher.advance("Validating", min(1.0, len(own) * processes.size / len(held_out)))
    records = [record for part in processes.gather(own) for record in part]
    if len(records) < len(held_out):
        warn(
            f"Only {len(records)} of the {len(held_out)} validation scans could be scored within "
            "the time and memory. "
            "Use `lamina predict --split valid` and `lamina evaluate` for the rest."
        )
    info = tuning.choose(options, records, [v.profile for v in volumes], plan.recipe.tune)
    position = position.model_copy(update={"seconds": monotonic() - budget.began})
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
