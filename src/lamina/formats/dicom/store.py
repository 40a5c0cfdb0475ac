"""DICOM files on disk or in a zip. A member is named `study.zip/inner/path`, and never unpacked."""

import io
import os
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

import pydicom
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from lamina.core.errors import LaminaError
from lamina.formats.endings import ending
from lamina.formats.limits import MAX_DEFLATED_BYTES
from lamina.formats.links import is_dangling
from lamina.formats.sniffing import HEAD_BYTES, is_dicom, is_dicom_file, is_hidden
from lamina.formats.streams import CHUNK_BYTES, Inflating, open_zip, refusing

_Members = dict[Path, dict[str, zipfile.ZipInfo]]  # by folder, then by name


class Stamp(NamedTuple):
    """What changes when a file or a folder does."""

    inode: int
    size: int
    changed_ns: int
    modified_ns: int


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)


class Store:
    """Opens the files around `path`, in its zip if it lies in one."""

    def __init__(self, path: Path) -> None:
        self.archive = next(
            (p for p in (path, *path.parents) if ending(p) == ".zip" and p.is_file()), None
        )
        self._zip: zipfile.ZipFile | None = None
        self._members: _Members = {}
        if self.archive:
            with refusing(self.archive):
                version = (self.archive.absolute(), stamp_of(self.archive))
                self._zip, self._members = _opened(self.archive, *version)

    def stamp(self, path: Path) -> Stamp:
        return stamp_of(self.archive or path)

    def is_file(self, path: Path) -> bool:
        return path.name in self._members.get(path.parent, ()) if self._zip else path.is_file()

    @property
    def zipped(self) -> bool:
        return self._zip is not None

    def zip_folders(self) -> list[Path]:
        return sorted(self._members)

    def files_in(self, folder: Path) -> list[Path]:
        """The DICOM files directly in a folder, by name."""
        return list(self.each_file_in(folder))

    def each_file_in(self, folder: Path) -> Iterator[Path]:
        """`files_in`, with each file opened only when its turn comes."""
        if self._zip is None:
            yield from filter(is_dicom_file, sorted(folder.iterdir()))
            return
        for path in sorted(folder / name for name in self._members[folder]):
            with refusing(path), self.open(path) as file:
                head = file.read(HEAD_BYTES)
            if is_dicom(path, head):
                yield path

    def broken_links_in(self, folder: Path) -> list[str]:
        """The names of links to nothing that may stand for DICOM files."""
        if self._zip is not None:
            return []
        with os.scandir(folder) as entries:
            links = [Path(entry.path) for entry in entries if entry.is_symlink()]
        likely = (p for p in links if is_dicom(p, b"") or not p.suffix[1:].isalpha())
        return sorted(p.name for p in likely if is_dangling(p) and not is_hidden(p.name))

    def open(self, path: Path) -> IO[bytes]:
        if self._zip is None:
            return path.open("rb")
        if not self.is_file(path):
            raise LaminaError(f"{path} is not in that zip. Check the path.")
        return self._zip.open(self._members[path.parent][path.name])

    def read(self, path: Path, *, pixels: bool) -> pydicom.FileDataset:
        with refusing(path), self.open(path) as file:
            _check_deflated(file, path)
            file.seek(0)
            dataset = pydicom.dcmread(file, stop_before_pixels=not pixels, force=True)
            if "TransferSyntaxUID" not in dataset.file_meta:
                dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
            dataset.buffer = None  # a zip's member cannot be copied or pickled
            return dataset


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
    members: _Members = {}
    for entry in archive.infolist():
        inner = PurePosixPath(entry.filename.replace("\\", "/"))
        if inner.is_absolute() or ".." in inner.parts or inner.as_posix()[1:3] == ":/":
            raise LaminaError(
                f"{path} holds {entry.filename}, which points outside it. Zip the folder again."
            )
        if not entry.is_dir() and not any(map(is_hidden, inner.parts)):
            members.setdefault(path / inner.parent, {})[inner.name] = entry
    return archive, members


def _check_deflated(file: IO[bytes], path: Path) -> None:
    """pydicom unpacks a deflated file whole, even to read its header."""
    read_preamble(file, force=True)  # type: ignore[arg-type]
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        stream, size = Inflating(file, window_bits=-15), 0
        while chunk := stream.read(CHUNK_BYTES):
            if (size := size + len(chunk)) > MAX_DEFLATED_BYTES:
                raise LaminaError(
                    f"{path} unpacks to more than {MAX_DEFLATED_BYTES:,} bytes, the limit for "
                    "deflated DICOM. Export it with another compression."
                )
