"""Telling DICOM and Spectralis exports, whose names say little, from the files around them."""

import os
from pathlib import Path

from lamina.formats.links import is_dangling
from lamina.formats.table import DICOM, ending, format_of

HEAD_BYTES = 1024
# Older files lack the preamble, and open with the first tags of group 2 or 8.
_FIRST_TAGS = {bytes([group, 0, element, 0]) for group in (2, 8) for element in (0, 1, 5, 8, 0x16)}


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def is_dicom(path: Path, head: bytes) -> bool:
    if is_hidden(path.name) or path.stem.upper() == "DICOMDIR":
        return False
    if ending(path):
        return format_of(path) is DICOM and ending(path) != ".zip"
    return head[128:132] == b"DICM" or (head[:4] in _FIRST_TAGS and not path.suffix[1:].isalpha())


def is_dicom_file(path: Path) -> bool:
    return path.is_file() and is_dicom(path, b"" if ending(path) else _head(path))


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
