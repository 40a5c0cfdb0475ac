"""Which scans a file or a folder holds."""

import os
from dataclasses import dataclass
from pathlib import Path

from lamina.errors import LaminaError
from lamina.formats.endings import FORMATS, case_name, ending


@dataclass(frozen=True)
class Found:
    """A scan that `read_scan(path)` reads. `name` is safe as a file name, but may repeat."""

    name: str
    path: Path


def is_dicom_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def is_scan_file(path: str | Path) -> bool:
    """Whether this is a visible file of a format that Lamina reads."""
    path = Path(path)
    return path.is_file() and path.name[0] != "." and bool(ending(path) or is_dicom_file(path))


def find_scans(path: str | Path) -> list[Found]:
    """Every scan in a file, a zip, or a folder and those below it, in a stable order."""
    path = Path(path)
    if not path.exists():
        raise LaminaError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [Found(case_name(path), path)]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        files = [Path(folder, name) for name in sorted(names)]
        found += [Found(case_name(f), f) for f in files if is_scan_file(f) and ending(f) in FORMATS]
    return found
