"""DICOM files on disk or in a zip. A member is named `study.zip/inner/path`, and never unpacked."""

import io
import os
import zipfile
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from lamina.core.errors import LaminaError
from lamina.formats.dicom.headers import PIXELS, Header, parse
from lamina.formats.filenames import HEAD_BYTES, is_dangling, is_dicom, is_hidden
from lamina.formats.streams import open_zip, refusing
from lamina.formats.table import ending

_Members = dict[Path, dict[str, zipfile.ZipInfo]]  # by folder, then by name


class Stamp(NamedTuple):
    """What changes when a file or a folder does."""

    inode: int
    size: int
    changed_ns: int
    modified_ns: int


def _stamp(path: str | Path) -> Stamp:
    status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    return Stamp(status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)


class Store:
    """Opens the files around `path`, in its zip if it lies in one.

    A file is given as a folder and a name, since an export has too many to make a path of each.
    """

    def __init__(self, path: Path) -> None:
        self.archive = next(
            (p for p in (path, *path.parents) if ending(p) == ".zip" and p.is_file()), None
        )
        self._members: _Members = {}
        if self.archive:
            with refusing(self.archive):
                self._version = _stamp(self.archive)
                opened = _opened(self.archive, self.archive.absolute(), self._version)
            self._zip, self._members = opened

    def stamp(self, folder: Path, name: str = ".") -> Stamp:
        """The stamp of a file, or else of its folder. A zip's members share that of the zip."""
        return self._version if self.archive else _stamp(f"{folder}{os.sep}{name}")

    def is_file(self, path: Path) -> bool:
        return path.name in self._members.get(path.parent, ()) if self.archive else path.is_file()

    def folders_below(self, root: Path) -> list[Path]:
        """`root` and the visible folders below it. Of a zip, only those that hold files."""
        if self.archive:
            return [folder for folder in sorted(self._members) if folder.is_relative_to(root)]
        found = []
        for folder, inner, _ in os.walk(root):
            inner[:] = sorted(name for name in inner if not is_hidden(name))
            found.append(Path(folder))
        return found

    def names_in(self, folder: Path) -> tuple[list[str], list[str]]:
        """The files directly in a folder, and the broken links that may stand for DICOM files."""
        if self.archive:
            return sorted(self._members.get(folder, ())), []
        names, links = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink() and is_dangling(path := folder / entry.name):
                    likely = is_dicom(entry.name, b"") or not path.suffix[1:].isalpha()
                    links += [entry.name] * (likely and not is_hidden(entry.name))
                elif entry.is_file():
                    names.append(entry.name)
        return sorted(names), sorted(links)

    def open(self, folder: Path, name: str) -> IO[bytes]:
        if not self.archive:
            return open(f"{folder}{os.sep}{name}", "rb", buffering=0)  # noqa: PTH123
        if name not in self._members.get(folder, ()):
            raise LaminaError(f"{folder / name} is not in that zip. Check the path.")
        return self._zip.open(self._members[folder][name])

    def content(self, path: Path) -> bytes:
        with refusing(path), self.open(path.parent, path.name) as file:
            return file.read()

    def header(self, path: Path, stop_at: tuple[str, ...] = PIXELS) -> Header:
        with refusing(path), self.open(path.parent, path.name) as file:
            return parse(file, stop_at)

    def header_if_dicom(self, folder: Path, name: str, stop_at: tuple[str, ...]) -> Header | None:
        """None if neither its name nor its first bytes make it DICOM."""
        named = is_dicom(name, b"")
        try:
            file = self.open(folder, name)
        except OSError:
            if named:
                raise
            return None
        with file:
            head = file.read(HEAD_BYTES)
            return parse(file, stop_at, head) if named or is_dicom(name, head) else None


class _Unheld(io.RawIOBase):
    """A file that is open only during each read, so that it can be moved or deleted meanwhile."""

    def __init__(self, path: Path) -> None:
        self._path, self._absolute, self._at = path, path.absolute(), 0

    def __str__(self) -> str:
        return str(self._path)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._absolute.stat().st_size
        self._at = max(0, offset + (self._at if whence == io.SEEK_CUR else 0))
        return self._at

    def read(self, size: int = -1) -> bytes:
        with self._absolute.open("rb") as file:
            file.seek(self._at)
            content = file.read(size)
        self._at += len(content)
        return content


@lru_cache(maxsize=2)
def _opened(path: Path, absolute: Path, stamp: Stamp) -> tuple[zipfile.ZipFile, _Members]:
    """Remembered, or a zip of n series would have its list of members parsed n times."""
    archive = open_zip(cast(Path, _Unheld(path)))
    folders: dict[str, dict[str, zipfile.ZipInfo]] = {}
    for entry in archive.infolist():
        folder, _, name = entry.filename.replace("\\", "/").rpartition("/")
        parts = entry.filename.replace("\\", "/").split("/")
        if not parts[0] or ".." in parts or (len(parts) > 1 and parts[0][1:] == ":"):
            raise LaminaError(
                f"{path} holds {entry.filename}, which points outside it. Zip the folder again."
            )
        if name and not is_hidden(name):
            folders.setdefault(folder, {})[name] = entry
    members: _Members = {}
    for folder, entries in folders.items():
        if not any(map(is_hidden, PurePosixPath(folder).parts)):
            members.setdefault(path / folder, {}).update(entries)
    return archive, members
