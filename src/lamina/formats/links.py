"""Files that lead to other files: symbolic links, and headers that name their voxels' file."""

import os
import unicodedata
from pathlib import Path

from lamina.core.errors import LaminaError


def is_dangling(path: Path) -> bool:
    """Whether this is a link to nothing, as DataLad leaves in place of a file not yet fetched."""
    return os.path.islink(path) and not os.path.exists(path)  # noqa: PTH110, PTH114 (never raise)


def dangling_message(path: Path) -> str:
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
