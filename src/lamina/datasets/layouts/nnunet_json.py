"""`dataset.json` and `splits_final.json`, as nnU-Net and the Decathlon write them."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import Modality
from lamina.core.settings import Settings
from lamina.datasets.names import composed
from lamina.datasets.text import read_text

_MODALITIES: dict[Modality, str] = {
    "ct": r"\bcta?\b",
    "oct": r"\boct\b",
    "mr": r"\bmri?\b|\bt[12]|flair|\badc\b|\bdwi\b|cine",
}


_Name = Annotated[str, AfterValidator(composed)]


class _Foreign(Settings):
    """Another program's file, whose other keys are none of our business."""

    model_config = ConfigDict(extra="ignore")


class ListedCase(_Foreign):
    image: str
    label: str | None = None


class CaseFiles(_Foreign):
    images: tuple[str, ...]
    label: str


def _if_cases(value: object) -> object:
    """nnU-Net v2 may list its cases under `dataset`, where other programs put other things."""
    items = value.values() if isinstance(value, dict) else [None]
    return value if all(isinstance(item, dict) and "images" in item for item in items) else {}


class Manifest(_Foreign):
    dataset: Annotated[dict[str, CaseFiles], BeforeValidator(_if_cases)] = {}
    labels: dict[str, Any] = {}
    channel_names: dict[int, str] = {}
    modality: dict[int, str] | str = ""
    file_ending: str = ""
    training: tuple[ListedCase, ...] = ()
    validation: tuple[ListedCase | str, ...] = ()
    test: tuple[ListedCase | str, ...] = ()

    @property
    def channels(self) -> list[str]:
        names = self.channel_names or self.modality
        return [names] if isinstance(names, str) else list(names.values())


class Fold(_Foreign):
    train: tuple[_Name, ...]
    val: tuple[_Name, ...]


def read_manifest(path: Path) -> Manifest:
    return Manifest.parse(_read_json(path, dict, "an object with labels"), path)


def read_folds(path: Path) -> list[Fold]:
    folds = _read_json(path, list, "a list of {train, val}")
    return [Fold.parse(fold, f"{path}, fold {number}") for number, fold in enumerate(folds)]


def _read_json(path: Path, kind: type, wanted: str) -> Any:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise LaminaError(f"{path} is not valid JSON: {error}. Correct that line.") from None
    if not isinstance(content, kind):
        raise LaminaError(f"{path} holds {content!r:.60}, but must hold {wanted}. Correct it.")
    return content


def describe(manifest: Manifest, file: Path) -> Description:
    names: dict[int, str] = {}
    regions = {}
    for key, item in manifest.labels.items():
        if isinstance(item, list) and len(item) != 1:
            regions[key] = item
            continue
        value = item[0] if isinstance(item, list) else item
        text = f"{value:g}" if isinstance(value, float) else str(value)
        # nnU-Net maps names to values, and the Decathlon values to names.
        number, name = (text, key) if _is_whole(text) and not _is_whole(key) else (key, text)
        if manifest.channel_names and _is_whole(text):
            number, name = text, key
        if not _is_whole(number):
            raise LaminaError(f"{file} has the label {key!r}: {item!r}. Give it a whole number.")
        if names.setdefault(int(number), name) != name:
            raise LaminaError(
                f"{file} calls the value {number} both {names[int(number)]!r} and {name!r}. "
                "Give each label a value of its own."
            )
    ignore = next((v for v, name in names.items() if name.strip().lower() == "ignore"), None)
    channels = " ".join(manifest.channels).lower().replace("_", " ")
    kinds = [kind for kind, words in _MODALITIES.items() if re.search(words, channels)]
    # CT's fixed window would ruin any other channel, such as the PET of a PET-CT.
    mixed = kinds == ["ct"] and not all(
        re.search(_MODALITIES["ct"], name.lower().replace("_", " ")) for name in manifest.channels
    )
    values = {
        "modality": "other" if mixed or len(kinds) > 1 else next(iter(kinds), None),
        "ignore": ignore,
        "labels": {value: name for value, name in names.items() if value not in (0, ignore)},
        "regions": regions,
    }
    return Description.parse(values, file)


def _is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"\s*-?[0-9]{1,10}\s*", text))
