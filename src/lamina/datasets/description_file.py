"""`dataset.toml`, read and written. A colour may stand as "#rrggbb" wherever a label can."""

import json
import re
from pathlib import Path

import numpy as np
import tomli_w

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import write_text
from lamina.core.labels import name_key
from lamina.core.palette import label_text, to_labels
from lamina.core.settings import read_toml

DESCRIPTION_FILE = "dataset.toml"

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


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
    if isinstance(drawn := values.get("drawn"), str):
        values["drawn"] = drawn.strip().lower()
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
    values = {name_key(str(name)): value for value, name in named}
    result = {}
    for key, members in table.items():
        if key in Description.model_fields:
            raise LaminaError(f"{path} has {key} under [{heading}]. Move it above every heading.")
        listed = map(_with_values, members if isinstance(members, list) else [members])
        result[key] = [values.get(name_key(m), m) if isinstance(m, str) else m for m in listed]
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
