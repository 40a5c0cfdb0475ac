"""Knowing Lamina's own output wherever it lies, so that it is never taken for a scan or a truth."""

import os
import re
from pathlib import Path

from lamina.datasets.dataset import Dataset

# A PNG text chunk, which Lamina's charts, maps and contact sheets carry before their pixels.
_FIGURE_MARK = b"tEXtSoftware\0Lamina"
_HEAD_BYTES = 512
# Figures that carry no mark are known by the names that Lamina gives them.
_FIGURE_NAME = re.compile(r".+-check\.png")


def is_own_output(path: Path) -> bool:
    """Whether `path` is a folder of predictions, a run, a report's data or a figure of Lamina's."""
    if path.suffix.lower() == ".png":
        return bool(_FIGURE_NAME.fullmatch(path.name)) or _is_marked(path)
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return False
    return is_predictions(path) or is_run(path) or _is_report_data(path)


def is_predictions(path: Path) -> bool:
    from lamina.datasets import predictions  # which lists files, and so asks this module in turn

    return predictions.is_output(path)


def open_predictions(path: Path) -> Dataset:
    from lamina.datasets import predictions

    return predictions.open_output(path)


def is_run(folder: Path) -> bool:
    """Whether `lamina train` wrote this folder."""
    if not os.path.isfile(folder / "plan.json"):  # noqa: PTH113 (never raises)
        return False
    return any(folder.glob("*.safetensors")) or b'"recipe"' in (folder / "plan.json").read_bytes()


def _is_report_data(folder: Path) -> bool:
    page = folder.name.removesuffix("_files")
    pages = (folder.with_name(f"{page}{ending}") for ending in (".html", ".htm"))
    return page != folder.name and any(file.is_file() for file in pages)


def _is_marked(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return _FIGURE_MARK in stream.read(_HEAD_BYTES)
    except OSError:
        return False
