"""Knowing Lamina's own output wherever it lies, so that it is never taken for a scan or a truth."""

import os
import re
from pathlib import Path

from lamina.datasets.dataset import Dataset

FOLDS_FILE = "folds.json"
LABELLING_NOTES = ".lamina-label.json"

# A PNG text chunk, which a contact sheet carries before its pixels.
_FIGURE_MARK = b"tEXtSoftware\0Lamina"
_HEAD_BYTES = 512
_SHEET_PAPER = (18, 18, 20)
_MAPS = re.compile(r".+-thickness\.(png|npz)")
_REPORT_DATA = re.compile(r"scans-[0-9a-f]{12}")


def is_own_output(path: Path) -> bool:
    """Whether `path` is Lamina's predictions, drawn masks, run, report data or figure."""
    if _MAPS.fullmatch(path.name):
        return all(path.with_suffix(ending).is_file() for ending in (".png", ".npz"))
    if path.suffix.lower() == ".png":
        return _is_contact_sheet(path)
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return False
    if os.path.isfile(path / LABELLING_NOTES):  # noqa: PTH113 (never raises)
        return True
    return is_predictions(path) or is_run(path) or bool(_REPORT_DATA.fullmatch(path.name))


def is_predictions(path: Path) -> bool:
    # That module lists files, and so asks this one in turn.
    from lamina.cohort import reading

    return reading.is_output(path)


def open_predictions(path: Path) -> Dataset:
    from lamina.cohort import reading

    return reading.open_output(path)


def is_run(folder: Path) -> bool:
    """Whether `lamina train` wrote this folder."""
    if os.path.isfile(folder / FOLDS_FILE):  # noqa: PTH113 (never raises)
        return b'"recipe"' in (folder / FOLDS_FILE).read_bytes()
    if not os.path.isfile(folder / "plan.json"):  # noqa: PTH113 (never raises)
        return False
    return any(folder.glob("*.safetensors")) or b'"recipe"' in (folder / "plan.json").read_bytes()


def _is_contact_sheet(file: Path) -> bool:
    """Those of Lamina 0.1.0 carry no mark, and are known by their name and their paper."""
    try:
        with file.open("rb") as stream:
            if _FIGURE_MARK in stream.read(_HEAD_BYTES):
                return True
        if not file.name.endswith("-check.png"):
            return False
        from PIL import Image

        with Image.open(file) as picture:
            return picture.getpixel((0, 0)) == _SHEET_PAPER
    except OSError:
        return False
