"""The plan of a run: all that is decided before the first step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from lamina import __version__
from lamina.datasets import Dataset, Findings, check
from lamina.description import Settings
from lamina.errors import LaminaError, warn
from lamina.model.hardware import Hardware
from lamina.model.info import Architecture, Decoding, ModelInfo
from lamina.model.preprocessing import Depth, Preprocessing, Window
from lamina.networks import create_network
from lamina.training.defaults import DEFAULT_MINUTES, choose_network, default_recipe
from lamina.training.recipe import BENCHMARKS, PUBLISHED, SYNAPSE_WINDOW_HU, Recipe, merged
from lamina.training.survey import Survey, depth_of


class Request(Settings):
    """What the user asked for."""

    network: str = "auto"
    recipe: Literal["default", "merit-synapse", "merit-acdc", "lightreseg"] = "default"
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    config: dict[str, Any] = {}
    fold: int | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    pretrained: bool = True
    init: str | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.epochs:
            raise ValueError("give --minutes or --epochs, not both")
        return self

    def must_cover(self, again: "Request", run: object) -> None:
        """Refuse to resume under other settings. Those left at their defaults are taken from here."""
        own = self.model_dump(mode="json")
        for name, value in again.model_dump(mode="json", exclude_defaults=True).items():
            if value != own[name]:
                raise LaminaError(
                    f"{run} was begun with {name} = {own[name]}, not {value}. Resume it as it was, "
                    "or start a new run from its model with --init."
                )


class Plan(Settings):
    """`cases` holds each case's split, and `slices` counts those that train."""

    format_version: Literal[1] = 1
    request: Request
    recipe: Recipe
    info: ModelInfo
    minutes: float | None
    epochs: int | None
    slices: int
    patch: tuple[int, int]
    hardware: str
    cases: dict[str, Literal["train", "valid"]]

    @property
    def epoch_steps(self) -> int:
        return ceil(self.slices / self.recipe.batch)

    def describe(self) -> Iterator[tuple[str, str]]:
        recipe, preprocessing = self.recipe, self.info.preprocessing
        training = sum(split == "train" for split in self.cases.values())
        options = ", ".join(f"{key}={value}" for key, value in self.info.network.options.items())
        if preprocessing.size:
            spacing = f"each slice resized to {preprocessing.size} × {preprocessing.size}"
        elif preprocessing.spacing_mm:
            spacing = "{:.4g} mm down, {:.4g} mm across".format(*preprocessing.spacing_mm)
        else:
            spacing = "unknown; resized by {:.3g} down, {:.3g} across".format(*preprocessing.scale)
        windows = "".join(f" [{w.low:.4g}, {w.high:.4g}]" for w in preprocessing.windows)
        yield "Cases", f"{training} to train ({self.slices} slices), {len(self.cases) - training} to validate"  # fmt: skip
        yield "Labels", ", ".join(self.info.foreground_names)
        yield "Spacing", spacing
        yield "Normalisation", preprocessing.normalisation + windows
        yield "Patch", f"{self.patch[0]} rows × {self.patch[1]} columns, {recipe.batch} to a batch"
        yield "Network", recipe.network + (f" ({options})" if options else "")
        yield "Recipe", f"{self.request.recipe}: {recipe.optimiser} at {recipe.learning_rate:g}, {recipe.schedule}"  # fmt: skip
        yield "Budget", f"{self.minutes:g} minutes" if self.minutes else f"{self.epochs} epochs"
        yield "Device", self.hardware


@dataclass(frozen=True)
class _Data:
    survey: Survey
    values: tuple[int, ...]
    colours: dict[int, tuple[int, int, int]]
    largest: tuple[float, float]


def make_plan(
    dataset: Dataset, request: Request, hardware: Hardware, init: ModelInfo | None
) -> Plan:
    """Check the data, survey its training cases, and settle every setting."""
    findings = check(dataset, ("train", "valid"))
    findings.raise_if_fatal()
    for problem in findings.problems:
        warn(problem.message)
    if findings.leaks and request.recipe not in BENCHMARKS:  # whose splits are the paper's
        warn(f"Left out of training, as copies of held-out scans: {', '.join(findings.leaks)}.")
        kept = tuple(case for case in dataset.cases if case.name not in findings.leaks)
        dataset = replace(dataset, cases=kept)
    data = _examine(dataset, findings)
    survey = data.survey
    recipe = _recipe(request, survey, hardware, init)
    preprocessing = _preprocessing(recipe, survey)
    if init:
        preprocessing = _continued(init, preprocessing, survey, request)
    whole = (
        np.multiply(data.largest, recipe.scale).round() if not recipe.size else [recipe.size] * 2
    )
    patch = recipe.patch or (int(whole[0]), int(whole[1]))
    options = {key: value for key, value in recipe.network_options.items() if key != "weights"}
    fixed = _input_size(recipe.network, options) is not None and not recipe.size
    epochs = request.epochs or (None if request.minutes else recipe.epochs)
    info = {
        "network": Architecture(name=recipe.network, options=options),
        "values": data.values,
        "description": survey.description,
        "colours": data.colours,
        "preprocessing": preprocessing,
        "decoding": Decoding(tile=patch, exact_tile=True) if fixed else Decoding(),
        "data_spacing_mm": survey.spacing_mm,
        "provenance": {
            "lamina": __version__,
            "torch": torch.__version__,
            "recipe": request.recipe,
            "settings": recipe.model_dump(mode="json", exclude={"network", "network_options"}),
            "benchmark": BENCHMARKS.get(request.recipe),
            "seed": request.seed,
            "fold": request.fold,
            "hardware": str(hardware),
            "fine_tuned": init is not None,
            "training_cases": sum(case.split == "train" for case in dataset.cases),
        },
    }
    return Plan(
        request=request,
        recipe=recipe,
        info=ModelInfo.parse(info, dataset.root),
        minutes=None if epochs else request.minutes or DEFAULT_MINUTES,
        epochs=epochs,
        slices=survey.slices,
        patch=patch,
        hardware=str(hardware),
        cases={c.name: c.split for c in dataset.cases if c.split == "train" or c.split == "valid"},
    )


def _examine(dataset: Dataset, findings: Findings) -> _Data:
    description = findings.description
    cases = {case.name: case for case in dataset.cases if case.split == "train"}
    summaries = [summary for summary in findings.summaries if summary.name in cases]
    if not any(set(s.label_voxels) & set(description.foreground) for s in summaries):
        raise LaminaError(
            f"{dataset.root} has no training case with a labelled structure. Add one."
        )
    fullest = max(summaries, key=lambda summary: len(summary.label_voxels))
    mask = dataset.read_mask(cases[fullest.name])
    depth: Depth = depth_of(mask, description.layers) or "down"
    rows, columns = np.max([summary.shape[1:] for summary in summaries], axis=0).tolist()
    return _Data(
        survey=Survey.of(summaries, description, depth),
        values=(*dict.fromkeys(description.background), *description.foreground),
        colours=dict(mask.colours),
        largest=(columns, rows) if depth in ("right", "left") else (rows, columns),
    )


def _recipe(request: Request, survey: Survey, hardware: Hardware, init: ModelInfo | None) -> Recipe:
    config = dict(request.config)
    named = config.pop("network", "auto")
    network = named if request.network == "auto" else request.network
    if init and network not in ("auto", init.network.name):
        raise LaminaError(
            f"{request.init} is a {init.network.name}, not a {network}. Leave --network out."
        )
    base = dict(PUBLISHED.get(request.recipe, {}))
    if network == "auto":
        network = init.network.name if init else base.get("network") or choose_network(survey)
    if init:
        config = merged({"network_options": init.network.options}, config)
    if request.recipe == "default":
        size = _input_size(str(network), config.get("network_options", {}))
        base = default_recipe(survey, network, size, hardware, request.minutes)
    elif request.recipe == "merit-synapse" and survey.description.modality == "ct":
        base |= {"normalisation": "window", "window": SYNAPSE_WINDOW_HU}
    if init:
        base["network_options"] = {}
    return Recipe.parse(merged(base | {"network": network}, config), "--config")


def _input_size(network: str, options: object) -> int | None:
    if not isinstance(options, Mapping):
        raise LaminaError("--config: network_options must be a table of the network's options.")
    if taken := {"classes", "channels", "pretrained", "name"} & set(options):
        raise LaminaError(f"--config: network_options cannot set {', '.join(taken)}. Remove it.")
    with torch.device("meta"):
        return create_network(network, 2, pretrained=False, **options).input_size


def _preprocessing(recipe: Recipe, survey: Survey) -> Preprocessing:
    windows = survey.windows
    if recipe.window:
        low, high = recipe.window
        bounds = {"low": low, "high": high, "centre": low, "width": high - low}
        windows = (Window.parse(bounds, "--config: window"),) * survey.channels
    spacing = (
        survey.spacing_mm
        and not recipe.size
        and np.divide(survey.spacing_mm, recipe.scale).tolist()
    )
    values = {
        "channels": survey.channels,
        "rgb": survey.rgb,
        "depth": survey.depth,
        "size": recipe.size,
        "spacing_mm": spacing or None,
        "scale": recipe.scale,
        "normalisation": "window" if recipe.window else recipe.normalisation,
        "windows": windows if recipe.window or recipe.normalisation == "window" else (),
        "neighbours": recipe.neighbours,
    }
    return Preprocessing.parse(values, "The scans")


def _continued(
    init: ModelInfo, own: Preprocessing, survey: Survey, request: Request
) -> Preprocessing:
    """Fine-tuning keeps the view of the scans that the weights know, if it suits the new scans."""
    old = init.preprocessing
    if old.channels != own.channels:
        raise LaminaError(
            f"{request.init} takes {old.channels} channel(s), and these scans have {own.channels}. "
            "Start from a model with as many, or leave --init out."
        )
    kept: dict[str, object] = {"neighbours": old.neighbours}
    if survey.description.modality in (None, init.description.modality):
        kept |= {"normalisation": old.normalisation, "windows": old.windows}
    if old.spacing_mm and own.spacing_mm and survey.spacing_mm and "scale" not in request.config:
        if np.abs(np.log2(np.divide(old.spacing_mm, own.spacing_mm))).max() < 1:
            scale = tuple(np.divide(survey.spacing_mm, old.spacing_mm).tolist())
            kept |= {"spacing_mm": old.spacing_mm, "scale": scale}
    return own.model_copy(update=kept)
