"""What lies in a folder, less what is hidden there and what Lamina itself wrote."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.datasets.names import composed, folded, natural
from lamina.datasets.own_output import is_own_output
from lamina.formats import Found
from lamina.formats.links import is_dangling
from lamina.formats.table import DICOM


def entries(folder: Path, wanted: Callable[[os.DirEntry[str]], bool] = bool) -> list[Path]:
    """What a folder holds, in order, less what operating systems and editors hide there."""
    hidden = (".", "__MACOSX", "~$")
    try:
        with os.scandir(folder) as found:
            names = [one.name for one in found if not one.name.startswith(hidden) and wanted(one)]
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
