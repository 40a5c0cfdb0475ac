"""The plan of a run: all that is decided before the first step."""

from collections.abc import Iterator
from math import ceil
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lamina.core.errors import LaminaError
from lamina.core.settings import Settings
from lamina.model.info import ModelInfo
from lamina.training.recipe import Recipe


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
