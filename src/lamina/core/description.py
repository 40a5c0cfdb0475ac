"""What a data set's files cannot say: the content of `dataset.toml`, also kept in each model.

In that file, a colour may stand as "#rrggbb" wherever a label can.
"""

import json
import re
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from lamina.core.errors import LaminaError
from lamina.core.files import write_text
from lamina.core.labels import LabelTable, is_code, name_key
from lamina.core.palette import label_text, to_labels
from lamina.core.scan import Code, Modality
from lamina.core.settings import Settings, read_toml

FIRST_REGION = 1001  # results number the regions from here, well clear of the usual labels

DESCRIPTION_FILE = "dataset.toml"

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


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


def read_description(path: str | Path) -> Description:
    """Read a dataset.toml.

    Args:
        path: The file.

    Example:
        >>> lamina.datasets.read_description("masks/dataset.toml").background
        (0,)
    """
    path = Path(path)
    values = read_toml(path)
    if isinstance(modality := values.get("modality"), str):
        values["modality"] = modality.strip().lower().replace("mri", "mr")
    for key in ("drawn", "mask_header", "unlisted"):
        if isinstance(values.get(key), str):
            values[key] = values[key].strip().lower()
    if isinstance(values.get("background"), int | str):
        values["background"] = [values["background"]]
    for key in Description.LABEL_KEYS:
        if key in values:
            values[key] = _with_values(values[key])
    if isinstance(labels := values.get("labels"), dict):
        for key in sorted(labels.keys() & Description.model_fields.keys()):
            raise LaminaError(f"{path} has {key} under [labels]. Move it above that heading.")
        for key, name in labels.items():
            if isinstance(name, int):
                raise LaminaError(
                    f'{path} has {key} = {name}. Write the value first: {name} = "{key}".'
                )
        named = {_with_values(key): name for key, name in labels.items()}
        lists = {key: names for key, names in named.items() if names and isinstance(names, list)}
        values["labels"] = named | {key: names[0] for key, names in lists.items()}
        if spellings := {key: names[1:] for key, names in lists.items() if names[1:]}:
            values["spellings"] = spellings
    for table in ("regions", "overlaps"):
        if isinstance(values.get(table), dict):
            values[table] = _with_members(values[table], values.get("labels"), table, path)
    description = Description.parse(values, path)
    if labels and len(description.labels) < len(labels):
        raise LaminaError(f"{path} names one value twice under [labels]. Keep one of the two.")
    _refuse_slips(description, path)
    return description


def write_description(description: Description, path: str | Path) -> None:
    """Write a dataset.toml.

    Args:
        description: What to state. Settings that have their default are left out.
        path: The file.

    Example:
        >>> from lamina.core.description import Description
        >>> lamina.datasets.write_description(Description(labels={1: "liver"}), "liver.toml")
        >>> lamina.datasets.read_description("liver.toml").labels
        {1: 'liver'}
    """
    values = description.model_dump(
        exclude_defaults=True, exclude={"labels", "overlaps", "spellings"}
    )
    values |= {key: _with_colours(values[key]) for key in Description.LABEL_KEYS if key in values}
    if description.drawn != "all":
        values["drawn"] = description.drawn
    values["labels"] = {label_text(v): name for v, name in sorted(description.labels.items())}
    for value, others in description.spellings.items():
        values["labels"][label_text(value)] = [description.labels[value], *others]
    if description.regions:
        values["regions"] = {k: _with_colours(own) for k, own in description.regions.items()}
    if overlaps := sorted(description.overlaps.items()):
        values["overlaps"] = {str(value): _with_colours(own) for value, own in overlaps}
    write_text(Path(path), tomli_w.dumps(values))


def as_toml(labels: int | tuple) -> str:
    """A label, or nested lists of labels, as a message tells the user to type them."""
    return json.dumps(_with_colours(labels))


def _refuse_slips(description: Description, path: Path) -> None:
    owners = {name_key(name): value for value, name in description.structures.items()}
    for name in description.codes if description.labels else ():
        if name_key(name) not in owners:
            raise LaminaError(f"{path} has a code for {name!r}, which is no label. Correct it.")
    for value, names in description.spellings.items():
        for name in (name for name in names if owners.setdefault(name_key(name), value) != value):
            raise LaminaError(f"{path} lists {name!r} under two labels. Keep one of the two.")


def _with_members(table: dict, labels: object, heading: str, path: Path) -> dict:
    """Each entry as a list of values. A label may be given by its name."""
    named = labels.items() if isinstance(labels, dict) else ()
    table_of_labels = LabelTable({value: str(name) for value, name in named})
    result = {}
    for key, members in table.items():
        if key in Description.model_fields:
            raise LaminaError(f"{path} has {key} under [{heading}]. Move it above every heading.")
        listed = map(_with_values, members if isinstance(members, list) else [members])
        found = ((m, table_of_labels.find(m) if isinstance(m, str) else None) for m in listed)
        result[key] = [member if value is None else value for member, value in found]
    return result


def _with_colours(labels: int | tuple) -> object:
    if isinstance(labels, tuple):
        return [_with_colours(part) for part in labels]
    text = label_text(labels)
    return text if _COLOUR.fullmatch(text) else labels


def _with_values(item: object) -> object:
    if isinstance(item, list):
        return [_with_values(part) for part in item]
    if isinstance(item, str) and _COLOUR.fullmatch(item):
        red, green, blue = bytes.fromhex(item[1:])
        return int(to_labels(np.array([[red, green, blue]]))[0])
    return item
