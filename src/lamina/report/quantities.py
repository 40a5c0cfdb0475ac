"""The names of measured quantities, such as `lv_esv_ml`, in words."""

from dataclasses import fields

from lamina.measures.results import HeartFunction

_UNITS = {"_ml": "ml", "_percent": "%", "_g": "g", "_um": "µm", "_mm2": "mm²", "_mm3": "mm³"}
_WORDS = {"lv": "LV", "rv": "RV", "edv": "end-diastolic volume", "esv": "end-systolic volume"}

HEART_QUANTITIES = [f.name for f in fields(HeartFunction) if f.name.endswith(tuple(_UNITS))]


def quantity_title(quantity: str, name: str) -> tuple[str, str]:
    """A quantity of the structure `name` in words, and its unit."""
    ending = next((ending for ending in _UNITS if quantity.endswith(ending)), "_px")
    words = " ".join(_WORDS.get(word, word) for word in quantity.removesuffix(ending).split("_"))
    words = "size" if words == "voxels" else words
    title = f"{name}: {words}" if name else words[0].upper() + words[1:]
    return title, _UNITS.get(ending, "pixels")
