"""The settings of a run: what the user asks for, the recipe, and the plan that is made of them."""

from collections.abc import Iterator, Mapping
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lamina.core.errors import LaminaError
from lamina.core.settings import Settings, read_toml
from lamina.losses.mutation import SubsetRule
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Positive, Side
from lamina.runtime.machine import FloatPrecision

Chance = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Settings):
    """The random changes to a sample. Most settings are the chance that it gets that change.

    A sample that gets a quarter turn is not also rotated.
    """

    flip_across: Chance = 0
    flip_down: Chance = 0
    turn_and_flip: Chance = 0
    rotation: Chance = 0
    rotation_degrees: float = Field(default=20, ge=0, le=180)
    tilt_degrees: float = Field(default=0, ge=0, le=30)
    flip_between: Chance = 0
    zoom: float = Field(default=1, ge=1, le=3)
    stretch: float = Field(default=1, ge=1, le=3)
    elastic_px: float = Field(default=0, ge=0, le=32)
    gamma: Chance = 0
    contrast: Chance = 0
    noise: Chance = 0
    blur: Chance = 0
    resolution: Chance = 0
    bias_field: Chance = 0
    speckle: Chance = 0
    shadows: Chance = 0
    other_contrast: Chance = 0


class Recipe(Settings):
    """Every setting of a run. docs/training.md explains them. Pairs are (down, across)."""

    network: str
    network_options: dict[str, Any] = {}

    size: Side | None = None
    scale: tuple[Positive, Positive] = (1.0, 1.0)
    scale_between: Positive = 1.0
    band: Side | None = None
    normalisation: Literal["z-score", "window", "range"] = "z-score"
    window: tuple[float, float] | None = None

    patch: tuple[Side, Side] | None = None
    patch_slices: int = Field(default=1, ge=1, le=512)
    foreground: Chance = 0
    balance: Chance = 0
    blank: Chance = 0
    margin_slices: int = Field(default=0, ge=0, le=64)
    batch: int = Field(ge=1, le=4096)
    augmentation: Augmentation = Augmentation()

    rounds: int = Field(default=0, ge=0, le=20)
    paste: Chance = 0

    dice_weight: Chance = 0.5
    subsets: SubsetRule = "all"

    optimiser: Literal["muon", "adamw", "adam"]
    learning_rate: Positive
    weight_decay: float = Field(default=0, ge=0)
    clip: Positive | None = None
    schedule: Literal["cosine", "constant", "halving"] = "cosine"
    epochs: int | None = Field(default=None, ge=1)

    validations: int | None = Field(default=None, ge=0)
    tune: bool = False
    try_flips: bool = True
    keep_better: bool = True
    quantise: bool = True
    precision: FloatPrecision = "auto"
    compile: bool | None = None


_MERIT = {
    "size": 256,
    "augmentation": {"turn_and_flip": 0.5, "rotation": 0.5},
    "dice_weight": 0.7,
    "optimiser": "adamw",
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "schedule": "constant",
}
PUBLISHED: Mapping[str, Mapping[str, Any]] = {
    "merit-synapse": _MERIT
    | {"network": "merit-cascaded", "normalisation": "range", "batch": 24, "epochs": 300},
    "merit-acdc": _MERIT
    | {"network": "merit-cascaded", "normalisation": "range", "batch": 12, "epochs": 400},
    # The paper gives neither a batch size nor a length; these two are ours.
    "lightreseg": {
        "network": "lightreseg",
        "normalisation": "range",
        "augmentation": dict.fromkeys(
            ("flip_across", "rotation", "blur", "noise", "contrast"), 0.5
        ),
        "dice_weight": 0.0,
        "optimiser": "adam",
        "learning_rate": 1e-3,
        "schedule": "halving",
        "batch": 2,
        "epochs": 200,
    },
}
SYNAPSE_WINDOW_HU = (-125.0, 275.0)
BENCHMARKS: Mapping[str, Literal["synapse", "acdc"]] = {
    "merit-synapse": "synapse",
    "merit-acdc": "acdc",
}


Config = str | Path | Mapping[str, Any] | None
"""Settings that replace a recipe's: a TOML file, or its content."""


def read_config(config: Config) -> Mapping[str, Any]:
    if config is None or isinstance(config, Mapping):
        return config or {}
    return read_toml(Path(config))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, in which a table changes only the keys that it names."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both else value
    return result


class Request(Settings):
    """What the user asked for."""

    network: str = "auto"
    recipe: Literal["default", "merit-synapse", "merit-acdc", "lightreseg"] = "default"
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    config: dict[str, Any] = {}
    fold: int | None = None
    folds: int | None = Field(None, ge=2, le=1000)
    seed: int = Field(0, ge=0, lt=2**32)
    pretrained: bool = True
    init: str | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.epochs:
            raise ValueError("give `minutes=` or `epochs=`, not both")
        return self

    def refuse_changes(self, again: "Request", run: object) -> None:
        """Refuse to resume `run` with other settings. One left at its default is no change."""
        own = self.model_dump(mode="json")
        for name, value in again.model_dump(mode="json", exclude_defaults=True).items():
            if value != own[name]:
                raise LaminaError(
                    f"{run} was begun with {name} = {own[name]}, not {value}. Resume it as it was, "
                    "or start a new run from its model with `init=`."
                )


class Plan(Settings):
    """All that is decided before the first step. It is the content of `plan.json`.

    Attributes:
        info: The model, as far as it is known before training.
        slices: How many slices the training cases have.
        cases: Each case's split.
        unlabelled: The scans with no mask that may get pseudo-labels.
        undrawn: Each set of structures that some training mask leaves out.
        lesions: The structures that patients may truly lack.
        reasons: Why the planner chose as it did.
    """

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
    unlabelled: tuple[str, ...] = ()
    undrawn: tuple[tuple[int, ...], ...] = ()
    lesions: tuple[int, ...] = ()
    reasons: tuple[str, ...] = ()

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """What the network is given: rows and columns, after slices if it takes volumes."""
        slices = self.recipe.patch_slices
        return self.patch if slices == 1 else (slices, *self.patch)

    @property
    def epoch_steps(self) -> int:
        return ceil(self.slices / self.recipe.patch_slices / self.recipe.batch)

    def batch_for(self, processes: int) -> int:
        """Each process's share of a batch. It is at least two samples, which batch norm needs."""
        return max(ceil(self.recipe.batch / processes), min(2, self.recipe.batch))

    def describe(self) -> Iterator[tuple[str, str]]:
        """The plan for a reader, as lines with a heading each."""
        recipe, preprocessing = self.recipe, self.info.preprocessing
        training = sum(split == "train" for split in self.cases.values())
        options = ", ".join(f"{key}={value}" for key, value in self.info.network.options.items())
        if preprocessing.size:
            spacing = f"each slice resized to {preprocessing.size} × {preprocessing.size}"
        elif preprocessing.spacing_mm:
            spacing = "{:.4g} mm down, {:.4g} mm across".format(*preprocessing.spacing_mm)
        else:
            spacing = "unknown; resized by {:.3g} down, {:.3g} across".format(*preprocessing.scale)
        if preprocessing.between_mm:
            spacing += f", {preprocessing.between_mm:.4g} mm between slices"
        elif preprocessing.scale_between != 1:
            spacing += f", {preprocessing.scale_between:.3g} between slices"
        windows = "".join(f" [{w.low:.4g}, {w.high:.4g}]" for w in preprocessing.windows)
        valid = len(self.cases) - training
        yield "Cases", f"{training} to train ({self.slices} slices), {valid} to validate"
        if self.unlabelled:
            yield "Unlabelled", f"{len(self.unlabelled)} more scan(s) to learn from"
        yield "Labels", ", ".join(self.info.foreground_names)
        yield "Spacing", spacing
        if preprocessing.band:
            yield "Flattening", f"the layers are steep, so {preprocessing.band} rows follow them"
        yield "Normalisation", preprocessing.normalisation + windows
        slices = f"{recipe.patch_slices} slices × " * (recipe.patch_slices > 1)
        patch = f"{slices}{self.patch[0]} rows × {self.patch[1]} columns"
        yield "Patch", f"{patch}, {recipe.batch} to a batch"
        yield "Network", recipe.network + (f" ({options})" if options else "")
        for reason in self.reasons:
            yield "Why", reason
        rate = f"{recipe.optimiser} at {recipe.learning_rate:g}, {recipe.schedule}"
        yield "Recipe", f"{self.request.recipe}: {rate}"
        amount, unit = (self.minutes, "minute") if self.minutes else (self.epochs, "epoch")
        yield "Budget", f"{amount:g} {unit}{'s' * (amount != 1)}"
        yield "Device", self.hardware
