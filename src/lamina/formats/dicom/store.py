"""DICOM files on disk or in a zip. A member is named `study.zip/inner/path`, and never unpacked."""

import zipfile
from pathlib import Path, PurePosixPath
from typing import IO, Self

import pydicom
from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from lamina.errors import LaminaError
from lamina.formats.endings import ending
from lamina.formats.limits import MAX_DEFLATED_BYTES
from lamina.formats.sniffing import HEAD_BYTES, is_dicom, is_dicom_file, is_hidden
from lamina.formats.streams import CHUNK_BYTES, Inflating, open_zip, refusing


class Store:
    """Opens the files around `path`, in its zip if it lies in one."""

    def __init__(self, path: Path) -> None:
        self._zip: zipfile.ZipFile | None = None
        self._members: dict[Path, dict[str, zipfile.ZipInfo]] = {}  # by folder, then by name
        for archive in (path, *path.parents):
            if ending(archive) == ".zip" and archive.is_file():
                with refusing(archive):
                    self._zip = open_zip(archive)
                self._members = _members(self._zip, archive)
                break

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._zip is not None:
            self._zip.close()

    @property
    def zipped(self) -> bool:
        return self._zip is not None

    def zip_folders(self) -> list[Path]:
        return sorted(self._members)

    def files_in(self, folder: Path) -> list[Path]:
        """The DICOM files directly in a folder, by name."""
        if self._zip is None:
            return sorted(path for path in folder.iterdir() if is_dicom_file(path))
        found = []
        for path in sorted(folder / name for name in self._members[folder]):
            with refusing(path), self.open(path) as file:
                if is_dicom(path, file.read(HEAD_BYTES)):
                    found.append(path)
        return found

    def open(self, path: Path) -> IO[bytes]:
        if self._zip is None:
            return path.open("rb")
        if path.name not in self._members.get(path.parent, ()):
            raise LaminaError(f"{path} is not in that zip. Check the path.")
        return self._zip.open(self._members[path.parent][path.name])

    def read(self, path: Path, *, pixels: bool) -> pydicom.FileDataset:
        with refusing(path), self.open(path) as file:
            _check_deflated(file, path)
            file.seek(0)
            dataset = pydicom.dcmread(file, stop_before_pixels=not pixels, force=True)
            if "TransferSyntaxUID" not in dataset.file_meta:
                dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
            dataset.buffer = None  # so that a header can be copied once its zip is closed
            return dataset


def _members(archive: zipfile.ZipFile, path: Path) -> dict[Path, dict[str, zipfile.ZipInfo]]:
    members: dict[Path, dict[str, zipfile.ZipInfo]] = {}
    for entry in archive.infolist():
        inner = PurePosixPath(entry.filename.replace("\\", "/"))
        if inner.is_absolute() or ".." in inner.parts or inner.as_posix()[1:3] == ":/":
            raise LaminaError(
                f"{path} holds {entry.filename}, which points outside it. Zip the folder again."
            )
        if not entry.is_dir() and not any(map(is_hidden, inner.parts)):
            members.setdefault(path / inner.parent, {})[inner.name] = entry
    return members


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
