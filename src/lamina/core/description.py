"""What a data set's files cannot say: the content of `dataset.toml`, also kept in each model."""

from collections.abc import Collection
from itertools import count
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lamina.core.labels import is_code
from lamina.core.scan import Code, Modality
from lamina.core.settings import Settings

FIRST_REGION = 1001  # results number the regions from here, well clear of the usual labels


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a label; give the label's value")
    return value


def _fits_dicom(code: object) -> object:
    """A code's value may be typed as a number."""
    parts = [str(part).strip() for part in code] if isinstance(code, list | tuple) else []
    if not is_code(parts):
        raise ValueError('give a scheme, a value and a short meaning: ["SCT", "10200004", "Liver"]')
    return parts


Label = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=-(2**31), lt=2**31)]
Drawn = Literal["all", "slices"]
# Where a mask lies: where its own header says; voxel for voxel as its scan is stored; or, for a
# picture or an array, as its scan is shown.
MaskHeader = Literal["own", "scan", "radiological"]


class Description(Settings):
    """What a data set's labels mean, and what else its files leave open. See docs/datasets.md."""

    # The settings that hold label values, beside the keys of `labels`.
    LABEL_KEYS: ClassVar = ("background", "ignore", "layers", "mirror_pairs")

    modality: Modality | None = None
    spacing_mm: (
        Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=2, max_length=3)]
        | None
    ) = None
    background: tuple[Label, ...] = Field(default=(0,), min_length=1)
    ignore: Label | None = None
    layers: tuple[Label, ...] = ()
    mirror_pairs: tuple[tuple[Label, Label], ...] = ()
    labels: dict[Label, str] = Field(default_factory=dict)
    # Structures made of several labels; and the values that stand for several labels at once.
    regions: dict[str, Annotated[tuple[Label, ...], Field(min_length=1)]] = {}
    overlaps: dict[Label, Annotated[tuple[Label, ...], Field(min_length=2)]] = {}
    # Other names that masks may give a label, where * is any text; and what to do about the rest.
    spellings: dict[Label, tuple[str, ...]] = {}
    unlisted: Literal["refuse", "skip"] | None = None
    codes: dict[str, Annotated[Code, BeforeValidator(_fits_dicom)]] = {}
    mask_header: MaskHeader = "own"
    # True of this data set's masks alone, so it is never passed on to a model or its predictions.
    drawn: Drawn = Field(default="all", exclude=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        paired = [value for pair in self.mirror_pairs for value in pair]
        for key, values in (("layers", list(self.layers)), ("mirror_pairs", paired)):
            if len(set(values)) < len(values):
                raise ValueError(f"{key} lists a label twice")
            for value in values:
                if self.labels and value not in self.labels and value not in self.background:
                    raise ValueError(f"{key} lists {value}, which is not named under [labels]")
        if self.ignore in (*self.background, *self.layers, *paired):
            raise ValueError(f"ignore is {self.ignore}, which is also in use as a label")
        return self

    @model_validator(mode="after")
    def _structures_exist(self) -> Self:
        unscored = {*self.background, self.ignore}
        for key, values in (*self.regions.items(), *self.overlaps.items()):
            what = f"the {'region' if isinstance(key, str) else 'overlap'} {key!r}"
            for value in values:
                if value in unscored or value in self.overlaps:
                    raise ValueError(f"{what} lists {value}, which is not a structure's label")
                if self.labels and isinstance(key, int) and value not in self.labels:
                    raise ValueError(f"{what} lists {value}, which is not named under [labels]")
        for value in self.overlaps.keys() & {*self.labels, *unscored, *self.parts}:
            raise ValueError(f"the overlap {value} is also in use as a label")
        for value in self.spellings.keys() - self.labels.keys():
            raise ValueError(f"spellings lists {value}, which is not named under [labels]")
        names = [name.casefold().strip() for name in (*self.labels.values(), *self.regions)]
        for name in self.regions:
            if not name.strip() or names.count(name.casefold().strip()) > 1:
                raise ValueError(f"the region {name!r} needs a name of its own")
        return self

    @property
    def foreground(self) -> tuple[int, ...]:
        """The values that belong to a structure, in ascending order: not all have a name."""
        values = {*self.labels, *self.overlaps, *self.parts}
        return tuple(sorted(values - {*self.background, self.ignore}))

    @property
    def reserved(self) -> set[int]:
        """Every value that has a meaning."""
        ignored = [] if self.ignore is None else [self.ignore]
        return {*self.labels, *self.foreground, *self.background, *ignored}

    @property
    def parts(self) -> set[int]:
        """The labels that some region is made of."""
        return {value for values in self.regions.values() for value in values}

    @property
    def region_labels(self) -> dict[int, str]:
        """The label under which each region is scored, measured and written."""
        taken = {*self.foreground, *self.background, self.ignore}
        free = (label for label in count(FIRST_REGION) if label not in taken)
        return dict(zip(free, self.regions, strict=False))

    @property
    def structures(self) -> dict[int, str]:
        """The name of all that is scored and measured, by label: named labels, then regions."""
        named = {value: self.labels[value] for value in self.foreground if value in self.labels}
        return named | self.region_labels

    @property
    def memberships(self) -> dict[int, tuple[int, ...]]:
        """A mask's `overlaps`: the structures of each value that is not just its own."""
        values = sorted({*self.overlaps, *self.parts})
        return {value: self.with_regions(self.overlaps.get(value, (value,))) for value in values}

    def name_of(self, value: int) -> str:
        """What to call the voxels of one value, or a region."""
        if value in self.overlaps:
            return " + ".join(map(self.name_of, self.overlaps[value]))
        return self.labels.get(value) or self.region_labels.get(value) or f"label {value}"

    def with_regions(self, labels: Collection[int]) -> tuple[int, ...]:
        """The structures of a voxel that has `labels`. An unnamed part is only its regions'."""
        nameless = self.parts - self.labels.keys() if self.labels else ()
        regions = (r for r, name in self.region_labels.items() if {*labels} & {*self.regions[name]})
        return tuple(sorted({*(label for label in labels if label not in nameless), *regions}))
