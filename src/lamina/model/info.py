"""Everything in a model file but its weights."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lamina.core.description import Description
from lamina.core.overlaps import labels_in, values_of
from lamina.core.settings import Settings
from lamina.formats.limits import MAX_LABELS
from lamina.model.migrations import upgraded
from lamina.model.preprocessing import Preprocessing, Side
from lamina.model.review import ReviewScorer

Multiple = Annotated[int, Field(ge=1, le=32)]
_INT8_CINE_MARGIN = 16


class Architecture(Settings):
    """A network's name, which for a user's own is "module:Class", and its options."""

    name: str
    options: dict[str, Any] = {}


class Decoding(Settings):
    """How a network's logits become a mask.

    Slices larger than `tile` go through in overlapping tiles; `exact_tile` pads smaller ones.
    Logits are averaged over each of `flips`. `layers` orders the layers in each column, with
    background either only above and below them ("solid") or also between ("gaps").
    Labels in `largest_only` keep only their largest connected component, and those in
    `min_component_size` lose components of fewer voxels, counted at the network's resolution.
    A volume network is given up to `slab` slices at once. Slices, rows and columns are padded to a
    `multiple`. `logit_bias` is added to a label's logits. A cine's later frames are cropped to
    `cine_margin` pixels around what the first one holds.
    """

    tile: tuple[Side, Side] = (1024, 1024)
    exact_tile: bool = False
    slab: int = Field(default=1, ge=1, le=1024)
    multiple: tuple[Multiple, Multiple, Multiple] = (1, 32, 32)
    flips: tuple[Literal["across", "down"], ...] = Field(default=(), max_length=2)
    layers: Literal["free", "solid", "gaps"] = "free"
    largest_only: tuple[int, ...] = ()
    min_component_size: dict[int, Annotated[int, Field(ge=1)]] = {}
    logit_bias: dict[int, Annotated[float, Field(ge=-10, le=10)]] = {}
    cine_margin: int = Field(default=24, ge=8)


class Validation(Settings):
    """Mean Dice over validation cases and labels, on the scans' own grids.

    `partial` counts the cases that were mostly undrawn, and scored only where they were drawn.
    After fine-tuning, `starting` and `tuned` are the two models' Dice on the `compared` cases.
    """

    dice: float
    cases: int
    labels: dict[int, float] = {}
    trials: dict[str, float] = {}
    partial: int = 0
    starting: float | None = None
    tuned: float | None = None
    compared: int = 0

    @property
    def kept(self) -> Literal["starting", "tuned"] | None:
        """Whose weights the model has, if fine-tuning compared the two."""
        if self.starting is None or self.tuned is None:
            return None
        return "starting" if self.starting > self.tuned else "tuned"


class Quantisation(Settings):
    """How a model's 8-bit network compared with its float32 one, on the validation scans.

    Attributes:
        kept: Whether the model file holds the 8-bit network.
        cases: How many scans were compared.
        dice_loss: The fall in mean Dice, which is negative for a gain.
        worst_loss: The largest fall in any one scan's Dice.
        ejection_change: The largest change in an ejection fraction, in points, if there are any.
        reason: Why it was not kept.
        multiple: What the rows and columns of its images are padded to a multiple of.
    """

    kept: bool
    cases: int = 0
    dice_loss: float | None = None
    worst_loss: float | None = None
    ejection_change: float | None = None
    reason: str = ""
    multiple: Multiple = 32

    def __str__(self) -> str:
        if not self.kept:
            return f"The model has no 8-bit network: {self.reason}."
        change = self.ejection_change
        ejection = (
            "" if change is None else f", and no ejection fraction by over {change:.2f} points"
        )
        return (
            f"On a CPU the model predicts in 8 bits, which changes its Dice by "
            f"{-(self.dice_loss or 0):+.4f} over {self.cases} validation scan(s){ejection}."
        )


class ModelInfo(Settings):
    """Everything that a model knows apart from its weights.

    Class n of the network is the user's label `values[n]`. `axis_code` is the orientation, such
    as "RAS", that every training scan was stored in; None if they differed or had none.
    """

    format_version: Literal[2] = 2
    network: Architecture
    values: tuple[int, ...] = Field(min_length=2, max_length=MAX_LABELS + 1)
    description: Description
    colours: dict[int, tuple[int, int, int]] = {}
    preprocessing: Preprocessing
    decoding: Decoding = Decoding()
    data_spacing_mm: tuple[float, float] | None = None
    axis_code: Annotated[str, Field(pattern="^[LRAPSI]{3}$")] | None = None
    quantisation: Quantisation | None = None
    reviewer: ReviewScorer | None = None
    validation: Validation | None = None
    provenance: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, values: Any) -> Any:
        return upgraded(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _labels_exist(self) -> Self:
        if len(set(self.values)) < len(self.values) or max(map(abs, self.values)) >= 2**31:
            raise ValueError("values must be distinct 32-bit integers")
        decoding = self.decoding
        cleaned = {*decoding.largest_only, *decoding.min_component_size, *decoding.logit_bias}
        if not {*self.description.layers, *cleaned} <= set(self.values):
            raise ValueError("a layer or a cleaned label is not among the values")
        if not self.background or not self.foreground:
            raise ValueError("values must include a background and a foreground label")
        if self.reviewer and len(self.reviewer.sizes) != len(self.foreground):
            raise ValueError("the reviewer was fitted to other labels")
        return self

    @property
    def has_int8(self) -> bool:
        """Whether the model file also holds the network in 8 bits."""
        return self.quantisation is not None and self.quantisation.kept

    @property
    def ignores_orientation(self) -> bool:
        """Whether slices may lie any way up: the model learned from pictures with no orientation,
        or from slices that were mirrored both ways, with no label that has a side.
        """
        # The first models recorded no plane at all, though they learned from oriented scans.
        told = "plane" in self.preprocessing.model_fields_set
        oriented = not told and self.description.modality in ("ct", "mr")
        if self.preprocessing.plane is None and self.axis_code is None and not oriented:
            return True
        settings = self.provenance.get("settings")
        changes = settings.get("augmentation") if isinstance(settings, dict) else None
        mirrored = (
            isinstance(changes, dict) and changes.get("flip_across") and changes.get("flip_down")
        )
        return bool(mirrored) and not self.description.mirror_pairs and self.decoding.slab == 1

    @property
    def background(self) -> list[int]:
        """The classes that are neither scored nor measured."""
        return [n for n, value in enumerate(self.values) if value in self.description.background]

    @property
    def foreground(self) -> list[int]:
        return [n for n, v in enumerate(self.values) if v not in self.description.background]

    @property
    def foreground_names(self) -> list[str]:
        return [self.description.name_of(self.values[n]) for n in self.foreground]

    @property
    def structures(self) -> dict[int, tuple[int, ...]]:
        """The classes of each label or region that is scored. With no overlap, one class each."""
        memberships, found = self.description.memberships, {}
        for label in labels_in((self.values[n] for n in self.foreground), memberships):
            own = values_of(label, memberships)
            found[label] = tuple(n for n, value in enumerate(self.values) if value in own)
        return found

    @property
    def cleanable(self) -> list[int]:
        """The classes that may lose stray components: all but layers and overlapping labels."""
        description = self.description
        shared = {*description.memberships, *labels_in(description.overlaps, description.overlaps)}
        return [n for n in self.foreground if self.values[n] not in {*shared, *description.layers}]

    def decoded(self, **changes: object) -> Self:
        """The same model with these settings of its decoding changed."""
        return self.model_copy(update={"decoding": self.decoding.model_copy(update=changes)})

    def in_int8(self, multiple: int) -> Self:
        """As the 8-bit network runs: with tighter crops, and slices padded only to `multiple`."""
        if self.decoding.slab > 1:
            return self
        return self.decoded(multiple=(1, multiple, multiple), cine_margin=_INT8_CINE_MARGIN)

    def classes_of(self, values: tuple[int, ...]) -> list[int]:
        return [self.values.index(value) for value in values]

    def to_values(self, classes: np.ndarray) -> np.ndarray:
        """Class indices as the user's label values, in the smallest type that holds them."""
        kind = next(
            kind
            for kind in (np.uint8, np.int16, np.int32)
            if np.iinfo(kind).min <= min(self.values) and max(self.values) <= np.iinfo(kind).max
        )
        if kind is np.uint8 and self.values == tuple(range(len(self.values))):
            return classes.astype(kind, copy=False)
        result, table = np.empty(classes.shape, kind), np.array(self.values, kind)
        for n, plane in enumerate(classes):  # indexing widens to 64 bits, so a plane at a time
            result[n] = table.take(plane)
        return result

    def to_classes(self, labels: np.ndarray) -> np.ndarray:
        """Label values as class indices; any other value is unlabelled."""
        classes = np.full(labels.shape, self.unlabelled, np.min_scalar_type(self.unlabelled))
        for index, value in enumerate(self.values):
            classes[labels == value] = index
        return classes

    @property
    def unlabelled(self) -> int:
        """The index that marks pixels which the loss and the scores leave out."""
        return max(255, len(self.values))
