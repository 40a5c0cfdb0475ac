"""The names of cases, from the names of files and the text of headers."""

import re
from pathlib import Path

from lamina.formats.table import ending

__all__ = ["case_name", "ending", "safe_name"]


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


def safe_name(text: str) -> str:
    """Text from a header as part of a file name, on any system."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")[:48]
