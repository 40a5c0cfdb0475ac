"""What lies in a folder, less what is hidden there and what Lamina itself wrote."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.tables import read_table
from lamina.core.text import composed, folded, natural
from lamina.formats import Found
from lamina.formats.filenames import is_dangling, is_hidden
from lamina.formats.table import DICOM

TABLE_FILE = "cases.csv"
FOLDS_FILE = "folds.json"
LABELLING_NOTES, JOURNALS = ".lamina-label.json", ".journal"  # in a folder of drawn masks

# The two signs of a folder of predictions. Only `lamina.cohort` reads more of it than its table.
_RECORDS = ".lamina"
_PREDICTED_COLUMNS = frozenset(("status", "review_score"))
# A PNG text chunk, which a contact sheet carries before its pixels.
_FIGURE_MARK = b"tEXtSoftware\0Lamina"
_HEAD_BYTES = 512
_SHEET_PAPER = (18, 18, 20)
_MAPS = re.compile(r".+-thickness\.(png|npz)")
_REPORT_DATA = re.compile(r"scans-[0-9a-f]{12}")


def entries(folder: Path, wanted: Callable[[os.DirEntry[str]], bool] = bool) -> list[Path]:
    """What a folder holds, in order, less what operating systems and editors hide there."""
    try:
        with os.scandir(folder) as found:
            names = [one.name for one in found if not is_hidden(one.name) and wanted(one)]
        return [folder / name for name in sorted(names, key=natural)]
    except OSError as error:
        raise LaminaError(f"{folder} cannot be listed: {error.strerror}. Check it.") from None


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders in `folder`, by their names in lower case."""
    return {folded(path.name): path for path in entries(folder, os.path.isdir)}


def file_named(folder: Path, name: str) -> Path | None:
    """The file of this name, in any letter case."""
    return next(iter(entries(folder, lambda one: one.name.lower() == name)), None)


def as_on_disk(path: Path) -> Path:
    """`path` with its accents encoded as on disk: a Mac's file names differ from typed text."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    parent, name = as_on_disk(path.parent), composed(path.name)
    with suppress(OSError):
        for entry in parent.iterdir():
            if composed(entry.name) == name:
                return entry
    return parent / path.name


def find_scans(folder: Path) -> list[Found]:
    """Every scan below `folder`."""
    return formats.find_scans(folder, skip=is_own_output)


def find_masks(folder: Path) -> list[Found]:
    """Everything below `folder` that could be a mask. A DICOM series counts once."""
    found, has_dicom = [], False
    for path in entries(folder):
        if is_own_output(path):
            continue
        if path.is_dir():
            # A link back to a folder above would never end.
            if not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
                found += find_masks(path)
        elif formats.is_scan_file(path):
            if may_be_slice(path) and not is_dangling(path):
                has_dicom = True
            else:
                found.append(Found(formats.case_name(path), path))
    if has_dicom:
        from lamina.formats import dicom

        found += [Found(name, path) for name, path in dicom.find_masks(folder)]
    return sorted(found, key=lambda mask: [natural(part) for part in mask.path.parts])


def may_be_slice(path: Path) -> bool:
    """Whether a scan's file is, by its name, one that a DICOM series may be made of."""
    return formats.format_of(path) in (None, DICOM) and path.suffix.lower() != ".zip"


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
    """Whether `path` is a folder that `predict` wrote, or the table of one."""
    with suppress(OSError, LaminaError):
        if (path / _RECORDS).is_dir():
            return True
        table = path / TABLE_FILE if path.is_dir() else path
        if table.suffix.lower() == ".csv" and table.is_file():
            return {*read_table(table, _PREDICTED_COLUMNS).columns} >= _PREDICTED_COLUMNS
    return False


def is_run(folder: Path) -> bool:
    """Whether `lamina train` wrote this folder."""
    if os.path.isfile(folder / FOLDS_FILE):  # noqa: PTH113 (never raises)
        return b'"recipe"' in (folder / FOLDS_FILE).read_bytes()
    if not os.path.isfile(folder / "plan.json"):  # noqa: PTH113 (never raises)
        return False
    return any(folder.glob("*.safetensors")) or b'"recipe"' in (folder / "plan.json").read_bytes()


def _is_contact_sheet(file: Path) -> bool:
    """Whether `check` drew this picture. Older ones have no mark, only a name and a background."""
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
