"""`dataset.toml`, read and written. A colour may stand as "#rrggbb" wherever a label can."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np

from lamina.datasets.text import read_text
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.files import write_text
from lamina.formats.colours import label_text, to_labels

DESCRIPTION_FILE = "dataset.toml"

_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


def read_description(path: str | Path) -> Description:
    path = Path(path)
    try:
        values = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise LaminaError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    if isinstance(modality := values.get("modality"), str):
        values["modality"] = modality.strip().lower().replace("mri", "mr")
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
        values["labels"] = {_with_values(key): name for key, name in labels.items()}
    description = Description.parse(values, path)
    if labels and len(description.labels) < len(labels):
        raise LaminaError(f"{path} names one value twice under [labels]. Keep one of the two.")
    return description


def write_description(description: Description, path: str | Path) -> None:
    lines = []
    for key, value in description.model_dump(exclude_defaults=True, exclude={"labels"}).items():
        lines.append(
            f"{key} = {as_toml(value) if key in Description.LABEL_KEYS else json.dumps(value)}"
        )
    lines += ["", "[labels]"]
    for value, name in sorted(description.labels.items()):
        # JSON's escapes are TOML's, except that TOML also forbids a bare DEL.
        text = json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")
        lines.append(f"{as_toml(value)} = {text}")
    write_text(Path(path), "\n".join(lines).lstrip() + "\n")


def as_toml(labels: int | tuple) -> str:
    """A label, or nested lists of labels, as dataset.toml spells them."""
    if isinstance(labels, tuple):
        return f"[{', '.join(map(as_toml, labels))}]"
    text = label_text(labels)
    return f'"{text}"' if text.startswith("#") else text


def _with_values(item: object) -> object:
    if isinstance(item, list):
        return [_with_values(part) for part in item]
    if isinstance(item, str) and _COLOUR.fullmatch(item):
        red, green, blue = bytes.fromhex(item[1:])
        return int(to_labels(np.array([[red, green, blue]]))[0])
    return item
