"""What a path is: a scan's file, a hidden file or a broken link; and the name of its case."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.files import is_litter
from lamina.formats.exam import Outline
from lamina.formats.table import DICOM, ending, format_of

HEAD_BYTES = 1024
# Older files lack the preamble, and open with the first tags of group 2 or 8.
_FIRST_TAGS = {bytes([group, 0, element, 0]) for group in (2, 8) for element in (0, 1, 5, 8, 0x16)}
_NUMBER = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class Found:
    """A scan that `read_scan(path)` reads. `name` is safe as a file name, but may repeat.

    Args:
        name: What to call its case.
        path: What `read_scan` takes.
        outline: For DICOM, its study and what kind of series it is.
        parts: For a stack that is joined from several series, those series.

    Example:
        >>> (found,) = lamina.formats.find_scans("scan.nii.gz")
        >>> scan = lamina.read_scan(found.path)
    """

    name: str
    path: Path
    outline: Outline | None = field(default=None, compare=False, repr=False)
    parts: tuple["Found", ...] = field(default=(), compare=False, repr=False)


def case_name(path: str | Path) -> str:
    """A file's name less its known ending.

    Args:
        path: A file or a folder, which need not exist.

    Example:
        >>> lamina.formats.case_name("images/patient.01.nii.gz")
        'patient.01'
    """
    path = Path(path)
    name = path.name if path.name not in ("", "..") else path.resolve().name
    return name[: len(name) - len(ending(path))] or name


def name_part(text: str) -> str:
    """Text from a header as part of a file name, on any system."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")[:48]


def is_dangling(path: Path) -> bool:
    """Whether this is a link to nothing, as DataLad leaves in place of a file not yet fetched."""
    return os.path.islink(path) and not os.path.exists(path)  # noqa: PTH110, PTH114 (never raise)


def dangling_message(path: Path) -> str:
    """What to tell the user of a link to a missing file."""
    return (
        f"{path} is a link to {path.readlink()}, which is missing. Fetch that file "
        "(`datalad get`, in a DataLad data set), or connect the drive that holds it."
    )


def beside(header: Path, name: str) -> Path:
    """The file that a header names, which must lie in the header's folder or below it."""
    relative = name.replace("\\", "/")
    # A copy to or from a Mac can change how a name's accents are encoded, but not the header.
    spellings = [relative, name, *(unicodedata.normalize(f, relative) for f in ("NFC", "NFD"))]
    found = (path for path in map(header.parent.joinpath, spellings) if os.path.lexists(path))
    target = next(found, header.parent / relative)
    if is_dangling(target):
        raise LaminaError(f"{header} needs {name}. {dangling_message(target)}")
    # A link is followed only to where the header itself, perhaps a link too, really lies.
    real = header.resolve()
    annex = [folder for folder in real.parents if folder.match(".git/annex/objects")]
    folders = (header.parent.resolve(), real.parent, *annex)
    if Path(relative).anchor or not any(target.resolve().is_relative_to(f) for f in folders):
        raise LaminaError(
            f"{header} points to {name}, outside its own folder. Keep the two files together."
        )
    if not target.is_file():
        raise LaminaError(f"{header} needs {name}, which is not beside it. Copy that file too.")
    return target


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or by Office."""
    return name.startswith((".", "__MACOSX")) or is_litter(name)


def is_dicom(name: str, head: bytes) -> bool:
    """Whether a file's name, or else its first bytes, make it a DICOM file."""
    stem, dot, suffix = name.rpartition(".")
    if is_hidden(name) or (stem if dot else name).upper() == "DICOMDIR":
        return False
    if known := ending(name):
        return known in DICOM.endings and known != ".zip"
    return head[128:132] == b"DICM" or (head[:4] in _FIRST_TAGS and not (dot and suffix.isalpha()))


def is_dicom_file(path: Path) -> bool:
    """Whether this is a DICOM file, by its name or its first bytes."""
    return path.is_file() and is_dicom(path.name, b"" if ending(path) else _head(path))


def is_scan_file(path: str | Path) -> bool:
    """Whether this is a visible file of a format that Lamina reads.

    Args:
        path: The file. A link to a missing file counts by its name, so that it is not passed over.

    Example:
        >>> lamina.formats.is_scan_file("scan.nii.gz")
        True
    """
    path = Path(path)
    if is_hidden(path.name):
        return False
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return ending(path) not in ("", ".xml") and is_dangling(path)
    if ending(path) == ".xml":
        return b"<HEDX" in _head(path)
    return bool(ending(path)) or is_dicom_file(path)


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return b""


def is_picture(path: Path) -> bool:
    """Whether a visible file has the ending of a picture."""
    row = format_of(path)
    return bool(row and row.picture and not is_hidden(path.name))


def is_stack(folder: Path) -> bool:
    """Whether a folder holds pictures whose names differ only by numbers."""
    return bool(_numbered_runs(folder))


def stack_files(folder: Path) -> list[Path]:
    """The slices, in order. A gap is refused, as it would shift every slice after it."""
    family, *others = _numbered_runs(folder)
    numbers = np.array([list(map(int, _NUMBER.findall(file.name))) for file in family], object)
    varying = [n for n in range(numbers.shape[1]) if len(set(numbers[:, n])) > 1]
    if others or len(varying) != 1 or len(set(numbers[:, varying[0]])) < len(family):
        raise LaminaError(
            f"{folder} holds more than one run of numbered pictures, such as {family[0].name} and "
            f"{(others or [family])[0][-1].name}. Give each volume a folder of its own."
        )
    ordered = sorted(zip(numbers[:, varying[0]], family, strict=True))
    step = min(b - a for (a, _), (b, _) in pairwise(ordered))
    for (a, before), (b, after) in pairwise(ordered):
        if b - a != step:
            raise LaminaError(
                f"{folder} lacks the pictures between {before.name} and {after.name}, so the "
                "others make no even volume. Copy the missing ones."
            )
    return [file for _, file in ordered]


def _numbered_runs(folder: Path) -> list[list[Path]]:
    families = defaultdict(list)
    for file in sorted(filter(is_picture, folder.iterdir())):
        families[_NUMBER.sub("0", file.name.casefold())].append(file)
    return [own for name, own in families.items() if len(own) > 1 and "0" in name]
