"""`study`: train each variant of a study file over seeds and folds, and score it."""

import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch.utils.flop_counter import FlopCounterMode

from lamina.core.errors import LaminaError
from lamina.core.files import digest, lock_folder, write_json, write_text
from lamina.core.settings import Settings, read_json
from lamina.datasets import Dataset
from lamina.datasets.joining import Data
from lamina.formats import files_of
from lamina.networks.table import NetworkChoice, entry_of, factory_of, is_own, name_of
from lamina.prediction import predict
from lamina.scoring import evaluate
from lamina.studies.results import RunScores, StudyResults, compare_variants
from lamina.training.folder import RunFolder
from lamina.training.methods import network_to_count
from lamina.training.plan import Config, Plan, Request, merged, read_config
from lamina.training.result import Trained
from lamina.training.run import open_split, train
from lamina.training.watcher import TextProgress, Watcher

MAX_VARIANTS = 1000
_RUNS_FILE = "runs.json"  # each run's folder, by a digest of its data and settings
_SCORES_FILE = "run-scores.json"
_MOST_NAME_LETTERS = 60


def study(
    file: str | Path | Mapping[str, Any],
    data: Data,
    out: str | Path,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    seeds: Sequence[int] | None = None,
    config: Config = None,
    pretrained: bool = True,
    device: str = "auto",
    progress: bool = True,
    watcher: Watcher | None = None,
) -> StudyResults:
    """Compare variants of a recipe, as `lamina study` does. The same call again resumes.

    Args:
        file: The study: a TOML file, its content as a dict, or the name of a shipped study. In a
            dict, a variant's network may be a class.
        data: The data set to train and validate on, or several, as for `train`.
        out: The folder for the runs, `results.csv` and `results.json`.
        minutes: A budget for each run, in place of the study's.
        epochs: A length for each run, in place of the study's.
        seeds: Seeds in place of the study's.
        config: Settings that override every variant's: a TOML file, a dict, or "miniature", which
            shrinks the MERIT studies to prove a set-up.
        pretrained: False starts backbones from random weights, and downloads nothing.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: Whether to print each run's progress, on stderr.
        watcher: Is told the progress instead.

    Example:
        >>> small = {"network": "unet", "network_options": {"widths": [8, 16]}, "patch": [32, 32]}
        >>> design = {"epochs": 1, "settings": small, "grid": {"dice_weight": [0.5, 1.0]}}
        >>> list(lamina.study(design, "data", "study").to_frame().variant)
        ['dice_weight=0.5', 'dice_weight=1.0']
    """
    path = None if isinstance(file, Mapping) else _locate(file, shipped_studies())
    source, out = path or "The study", Path(out)
    design = StudyFile.parse(read_config(path or file), source)
    if isinstance(config, str | Path):
        config = _locate(config, _toml_files(_shipped_folder() / "settings"))
    variants = [Variant(v.name, merged(v.settings, read_config(config))) for v in design.expanded()]
    # Found now, so that a misspelt network does not come to light after hours of other runs.
    networks = [_own_network(variant, path) for variant in variants]
    if minutes is None and epochs is None:
        minutes, epochs = design.minutes, design.epochs
    shared = {
        "recipe": design.recipe,
        "minutes": minutes,
        "epochs": epochs,
        "pretrained": pretrained,
    }
    datasets = {
        fold: open_split(data, Request.parse({"recipe": design.recipe, "fold": fold}, source))
        for fold in design.folds or (None,)
    }
    watcher = watcher or (TextProgress() if progress else Watcher())

    runs: dict[str, dict[str, RunScores]] = {}
    with lock_folder(out, "study"), closing(watcher):
        for variant, network in zip(variants, networks, strict=True):
            runs[variant.name] = {}
            for fold, seed in product(datasets, dict.fromkeys(seeds or design.seeds)):
                title = f"{variant.name}, seed {seed}" + ("" if fold is None else f", fold {fold}")
                arguments = shared | {"config": variant.settings, "fold": fold, "seed": seed}
                folder = _run_folder(out, title, data, arguments, network)
                try:
                    if not (scores := _stored_scores(folder, datasets[fold])):
                        shown = _RunWatcher(watcher, title)
                        trained = _train(data, folder, arguments, device, shown)
                        scores = _score(trained, datasets[fold], network, device)
                except LaminaError as error:
                    raise LaminaError(f"{source}, {title}: {error}") from error
                runs[variant.name][folder.name] = scores
            results = compare_variants(design.title, out, runs)
            results.write()
    return results


def shipped_studies() -> dict[str, Path]:
    """The files of the studies that come with Lamina, by name."""
    return _toml_files(_shipped_folder())


def _shipped_folder() -> Path:
    """A wheel holds the repository's `studies/` within the package."""
    packaged = Path(__file__).with_name("shipped")
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "studies"


def _toml_files(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("*.toml"))}


def _locate(name: str | Path, shipped: Mapping[str, Path]) -> Path:
    """A file, or else the shipped one of that name."""
    if Path(name).is_file():
        return Path(name)
    if found := shipped.get(str(name).removesuffix(".toml")):
        return found
    raise LaminaError(f"{name} does not exist. Give a TOML file, or one of {', '.join(shipped)}.")


class Variant(NamedTuple):
    """One row of a study: its name, and its changes to the recipe."""

    name: str
    settings: dict[str, Any]


class StudyFile(Settings):
    """The content of a study's TOML file.

    Each of `variants` is crossed with each combination of `grid`, on top of `settings`.
    """

    title: str = ""
    recipe: str = "default"
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    seeds: tuple[int, ...] = Field((0,), min_length=1)
    folds: tuple[int, ...] = ()
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, Any] = {}

    @model_validator(mode="after")
    def _sound_grid(self) -> Self:
        count = len(self.variants) or 1
        for key, values in _leaves(self.grid):
            if not isinstance(values, list) or not values:
                raise ValueError(f"grid.{'.'.join(key)} must be a list of values to try")
            count *= len(values)
        if count > MAX_VARIANTS:
            raise ValueError(f"the grid makes {count} variants, and the limit is {MAX_VARIANTS}")
        return self

    def expanded(self) -> Iterator[Variant]:
        axes = list(_leaves(self.grid))
        for name, own in (self.variants or {"": {}}).items():
            for values in product(*(values for _, values in axes)):
                settings, words = merged(self.settings, own), [name]
                for (key, _), value in zip(axes, values, strict=True):
                    words.append(f"{key[-1]}={name_of(value) if callable(value) else value}")
                    for part in reversed(key):
                        value = {part: value}
                    settings = merged(settings, value)
                yield Variant(", ".join(filter(None, words)) or "as is", settings)


def _leaves(table: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (((*key.split("."), *rest), leaf) for rest, leaf in _leaves(value))
        else:
            yield tuple(key.split(".")), value


def _own_network(variant: Variant, file: Path | None) -> NetworkChoice | None:
    """The user's network, if the variant names one. Its module may lie beside the study `file`."""
    network = variant.settings.get("network", "auto")
    if is_own(name := name_of(network)):
        factory_of(network, *([file.parent] if file else []))
        return network
    if name != "auto":
        entry_of(name)
    return None


def _run_folder(
    out: Path, title: str, data: Data, arguments: Mapping[str, Any], network: NetworkChoice | None
) -> Path:
    """The folder that this run already has, or a new one named for its `title`.

    A run is known by its data's place, its settings and the code of a user's own network.
    """
    code = [list(_code_of(factory_of(network), set()))] if network else []
    identity = json.dumps(
        [_place_of(data), arguments, *code],
        sort_keys=True,
        default=lambda value: name_of(value) if callable(value) else str(value),
    )
    key, index = hashlib.sha256(identity.encode()).hexdigest()[:10], out / _RUNS_FILE
    names: dict[str, str] = read_json(index) if index.exists() else {}
    if key not in names:
        variant, _, repeat = title.rpartition(", seed ")
        name = f"{_slug(variant)[:_MOST_NAME_LETTERS]}_{_slug(f'seed {repeat}')}".lstrip("_")
        numbered = (name if n == 1 else f"{name}_{n}" for n in count(1))
        free = next(n for n in numbered if n not in names.values() and not (out / n).exists())
        # Earlier releases named a run's folder by the digest itself.
        names[key] = key if (out / key).is_dir() else free
        write_json(index, names)
    return out / Path(names[key]).name


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.casefold()).strip("-.")


def _place_of(data: Data) -> object:
    if isinstance(data, str | os.PathLike | Dataset):
        return str(Path(data.root if isinstance(data, Dataset) else data).resolve())
    places = [_place_of(each) for each in data]
    return places if places[1:] else places[0]


def _code_of(value: object, seen: set[int]) -> Iterator[str]:
    """What a user's class or function does, with the parts of its own module that it names.

    This reads bytecode, which has no comments, and exists in a notebook too.
    """
    if isinstance(value, bool | int | float | str | None):
        yield repr(value)
    elif isinstance(value, list | tuple | dict | frozenset):
        items = sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for item in items.items() if isinstance(items, dict) else items:
            yield from _code_of(item, seen)
    elif isinstance(value, CodeType):
        yield from _code_of((value.co_code.hex(), value.co_names, value.co_consts), seen)
    elif isinstance(value, type | FunctionType) and id(value) not in seen:
        seen.add(id(value))
        value = inspect.unwrap(value)
        if isinstance(value, FunctionType):
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
            named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        else:
            members = vars(value).items()
            parts = [m for name, m in members if not name.startswith("__") or callable(m)]
            named = list(value.__bases__)
        home = value.__module__
        parts += [each for each in named if getattr(each, "__module__", home) == home]
        yield from _code_of(parts, seen)


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _masks_digest(dataset: Dataset) -> str:
    """Changes if a case is added, removed or moved to another split, or if its mask changes."""
    cases = [c for c in dataset.cases if c.split in ("train", "valid") and not c.flagged]
    files = {tuple(files_of(case.label)) for case in cases if case.label}  # some share a zip
    content = sorted((c.name, c.split) for c in cases), sorted(map(digest, files))
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _stored_scores(folder: Path, dataset: Dataset) -> RunScores | None:
    if not (file := folder / _SCORES_FILE).exists():
        return None
    scores = RunScores.parse(read_json(file), file)
    if scores.masks != _masks_digest(dataset):
        raise LaminaError(
            f"The cases or masks of {dataset.root} have changed since {folder} was trained, so it "
            "cannot be compared with new runs. Give `out=` a new folder."
        )
    return scores


def _train(
    data: Data, folder: Path, arguments: Mapping[str, Any], device: str, watcher: Watcher
) -> Trained:
    """Train a run, or resume it. Variants are compared as trained, and so never in 8 bits."""
    begun = RunFolder(folder).read_plan(resume=True)
    is_older = begun and "quantise" not in begun.request.config
    settings = arguments["config"] if is_older else {"quantise": False} | arguments["config"]
    asked = {**arguments, "config": settings}
    return train(data, folder, resume=True, device=device, watcher=watcher, **asked)


def _score(
    trained: Trained, dataset: Dataset, network: NetworkChoice | None, device: str
) -> RunScores:
    """Predict a run's validation cases, score them, and keep the scores in its folder."""
    folder = trained.model.parent
    predictions = predict(
        trained.model, dataset, folder / "valid", split="valid", device=device, network=network
    )
    if predictions.failures:
        raise LaminaError(predictions.failures[0]["message"])
    evaluation = evaluate(predictions.folder, dataset)
    if evaluation.failed:
        raise LaminaError(evaluation.failed[0].message)
    plan = RunFolder(folder).read_plan(resume=True)
    assert plan is not None
    scores = RunScores.of(evaluation, trained, *size_of(plan, network), _masks_digest(dataset))
    write_text(folder / _SCORES_FILE, scores.model_dump_json())
    return scores


def size_of(plan: Plan, network: NetworkChoice | None = None) -> tuple[int, int]:
    """The network's parameters, and its multiply-adds on one patch."""
    built, images = network_to_count(plan, network)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        built.eval()(images[:1])
    return sum(weight.numel() for weight in built.parameters()), counter.get_total_flops() // 2


@dataclass
class _RunWatcher(Watcher):
    """Passes on one run's training as a stage under the run's `title`."""

    shown: Watcher
    title: str

    def advance(self, stage: str, share: float, status: str = "") -> None:
        if stage == "Training":
            self.shown.advance(self.title, share, status)
