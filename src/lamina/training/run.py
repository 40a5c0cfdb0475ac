"""`train`: from a data set and a request to a plan, and on to a finished run folder."""

import tomllib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from lamina.core.errors import LaminaError
from lamina.core.files import write_text
from lamina.datasets import Dataset, assign_splits
from lamina.datasets.joining import Data, open_together
from lamina.datasets.own_output import FOLDS_FILE
from lamina.model.file import locate, read_info
from lamina.model.info import ModelInfo
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes, join_processes
from lamina.training.cross_validation import CrossValidation, like
from lamina.training.folder import RunFolder
from lamina.training.methods import METHODS_FILE, methods
from lamina.training.plan import Plan, Request
from lamina.training.planning.planner import make_plan
from lamina.training.recipe import BENCHMARKS
from lamina.training.stages import carry_out
from lamina.training.watcher import Watcher


@dataclass(frozen=True)
class Trained:
    """A finished run, as `train` returns it. It serves as a path to its model file.

    Args:
        model: The model file; with folds, the run folder, which stands for their ensemble.
        info: The model's labels, settings and validation scores.
        steps: How many batches it learned from.
        seconds: How long the run took, without any pauses.
        folds: The model file of each fold, if there are several. `info` then has the first one's
            settings, and the scores of all.

    Example:
        >>> run = lamina.train("data", "run", resume=True)  # finished, so it is only opened
        >>> 0 < run.info.validation.dice <= 1
        True
    """

    model: Path
    info: ModelInfo
    steps: int
    seconds: float
    folds: tuple[Path, ...] = ()

    def __fspath__(self) -> str:
        return str(self.model)


def train(
    data: Data,
    out: str | Path,
    *,
    network: str = "auto",
    recipe: str = "default",
    minutes: float | None = None,
    epochs: int | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    fold: int | None = None,
    folds: int | None = None,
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
        data: A data set: a folder in a known layout, or a cases.csv. Several, such as the
            original data and a review.csv, train as one.
        out: A new folder for the run. The model is model.safetensors in it.
        network: A name from `lamina networks`, or "auto".
        recipe: "default", "merit-synapse", "merit-acdc" or "lightreseg".
        minutes: How long the whole call may take. With no budget, the default recipe takes 30.
        epochs: Train for this many passes over the slices instead.
        config: Settings that replace the recipe's, as a TOML file or a dict.
        fold: Which fifth of the patients validates, from 0 to 4.
        folds: Cross-validate: train this many folds within the one budget. With `fold`, that alone.
        seed: Seeds the first weights, the sampling and the augmentation.
        pretrained: False starts a backbone from random weights, and downloads nothing.
        init: A model, a run folder or a shipped model's name to fine-tune, also to other labels.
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
        "folds": folds,
    }
    values |= {"config": read_config(config), "fold": fold, "seed": seed, "pretrained": pretrained}
    request = Request.parse(values | {"init": init and str(locate(init))}, "lamina train")
    folder = RunFolder(Path(out))
    hardware = Hardware.choose(device)
    with join_processes(hardware) as processes:
        watcher = watcher if watcher and processes.leads else Watcher()
        run = partial(_run, data, hardware, processes)
        if (folds and fold is None) or (folder.path / FOLDS_FILE).is_file():
            every = CrossValidation(
                folder.path,
                partial(_open, data, pooled=True),
                partial(run, True),
                processes,
                device,
            )
            progress = every.run(request, resume, watcher, started)
            runs = [every.fold(n) for n in range(progress.folds)]
            info = read_info(runs[0].model).model_copy(update={"validation": progress.validation})
            steps = sum(one.read_summary().step for one in runs)
            models = tuple(one.model for one in runs)
            return Trained(folder.path, info, steps, sum(progress.seconds), models)
        run(resume, folder, request, watcher, started, None)
    position = folder.read_summary()
    return Trained(folder.model, read_info(folder.model), position.step, position.seconds)


def _open(data: Data, request: Request, pooled: bool) -> Dataset:
    return open_together(data, BENCHMARKS.get(request.recipe), pooled=pooled)


def _run(
    data: Data,
    hardware: Hardware,
    processes: Processes,
    resume: bool,
    folder: RunFolder,
    request: Request,
    watcher: Watcher,
    started: float,
    first_fold: Plan | None,
) -> None:
    """Train one model, or finish it. A later fold takes its settings from the `first_fold`."""
    with ExitStack() as held:
        processes.first(lambda: held.enter_context(folder.locked()))
        plan = folder.read_plan(resume)
        if plan:
            plan = _with_moved_init(plan, request)
            plan.request.must_cover(request, folder.path)
            processes.first(folder.tidy)
        if not processes.first(folder.summary.exists):
            request = plan.request if plan else request
            # The split does not follow the seed, so that runs with other seeds can be compared.
            opened = _open(data, request, pooled=request.fold is not None)
            dataset = assign_splits(opened, 0, request.fold, folds=request.folds)
            if not plan:
                plan = Plan.model_validate(
                    processes.first(lambda: _new_plan(dataset, request, hardware))
                )
                plan = like(first_fold, plan) if first_fold else plan
            watcher.planned(plan)
            hardware = Hardware.choose(str(hardware.device), plan.recipe.precision)
            carry_out(plan, dataset, folder, hardware, processes, watcher, started)
            if processes.leads:
                text = methods(plan, read_info(folder.model), dataset, [folder.read_summary().step])
                write_text(folder.path / METHODS_FILE, text)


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
