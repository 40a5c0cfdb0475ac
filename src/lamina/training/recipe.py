"""Every setting of a training run, and the values that the two papers publish."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from lamina.core.settings import Settings, read_toml
from lamina.losses.mutation import SubsetRule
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
