"""Identifying a scan or a mask by the content of every file that it is read from."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.files import digest, path_as_cell, path_from_cell
from lamina.formats.per_label import volumes_in


class ScanDigest(BaseModel, frozen=True):
    """`content` identifies the scan, and is empty if one of its `files` cannot be read.

    `read` is the digest of those files, which holds as long as their `stamp` does.
    """

    content: str = ""
    files: tuple[str, ...] = ()
    read: str = ""
    stamp: str = ""

    def is_untouched(self, folder: Path) -> bool:
        with suppress(OSError):
            return self.stamp == _stamp(path_from_cell(cell, folder) for cell in self.files)
        return False


def scan_digest(
    images: Sequence[Path], folder: Path, known: ScanDigest | None = None
) -> ScanDigest:
    """The digest of a scan's channels, for a record in `folder`. `known` may spare the reading."""
    with suppress(OSError, LaminaError):
        files = [file for image in images for file in formats.files_of(image)]
        if files:
            stamp, cells = _stamp(files), tuple(path_as_cell(file, folder) for file in files)
            read = known.read if known and known.stamp == stamp else digest(files)
            # The scans in one archive share its file.
            content = summed(read, [_member(image) for image in images])
            return ScanDigest(content=content, files=cells, read=read, stamp=stamp)
    return ScanDigest()


def mask_digest(mask: Path | None) -> str:
    """Empty if there is no mask to read."""
    with suppress(OSError, LaminaError):
        if mask and mask.exists():
            whole = mask.is_dir() and volumes_in(mask)  # there, the files' names count too
            return digest([mask] if whole else formats.files_of(mask))
    return ""


def summed(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _member(image: Path) -> tuple[str, ...]:
    on_disk = next(path for path in (image, *image.parents) if path.exists())
    return image.relative_to(on_disk).parts


def _stamp(files: Iterable[Path]) -> str:
    # A copy can restore a file's size and date, but not the time of its last change of status.
    stats = (file.stat() for file in files)
    return summed(*((s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in stats))
