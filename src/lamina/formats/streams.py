"""Moving voxels between files and arrays, with no second copy in memory."""

import io
import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_ARCHIVE_FILES,
    MAX_HEADER_BYTES,
    check_header,
    check_shape,
)

CHUNK_BYTES = 2**22


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a refusal that names the file."""
    try:
        yield
    except LaminaError as error:
        if str(path) in str(error) or str(error).startswith(
            (str(path.parent), f"{path.parent.parent}:")
        ):
            raise
        raise LaminaError(f"{path}: {error}") from error
    except MemoryError as error:
        raise LaminaError(
            f"{path} needs more memory than is free. If it is not damaged, crop it or free some."
        ) from error
    except PermissionError as error:
        raise LaminaError(
            f"{path} may not be read. Close it in other programs, and check its permissions."
        ) from error
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]
        raise LaminaError(
            f"{path} could not be read ({cause}). It is damaged, cut short or not what its "
            "name says. Copy or export it again."
        ) from error


class Inflating:
    """A zlib stream as a file, which unpacks no more than is asked for."""

    def __init__(self, file: IO[bytes], window_bits: int = 32 + zlib.MAX_WBITS) -> None:
        self._file, self._stream = file, zlib.decompressobj(window_bits)

    def read(self, size: int) -> bytes:
        while not self._stream.eof:
            packed = self._stream.unconsumed_tail or self._file.read(2**16)
            if content := self._stream.decompress(packed, size):
                return content
            if not packed and not self._stream.eof:
                raise EOFError("its compressed data ends early")
        return b""


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip that is within the limits. No member can unpack to more than it declares."""
    archive = zipfile.ZipFile(path)
    entries = archive.infolist()
    size = sum(entry.file_size for entry in entries)
    if size > MAX_ARCHIVE_BYTES or len(entries) > MAX_ARCHIVE_FILES:
        problem = (
            f"unpacks to {size:,} bytes in {len(entries):,} files, and the limit is "
            f"{MAX_ARCHIVE_BYTES:,} bytes in {MAX_ARCHIVE_FILES:,}"
        )
    elif any(entry.flag_bits & 1 for entry in entries):
        problem = "needs a password"
    elif {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        problem = "is compressed by another method than deflate"  # zipfile bounds only that one
    else:
        return archive
    archive.close()
    raise LaminaError(f"{path} {problem}. Unpack it yourself.")


def header_lines(file: IO[bytes], path: Path) -> Iterator[str]:
    """Lines of text, leaving `file` just after the last one taken."""
    size = 0
    while line := file.readline(MAX_HEADER_BYTES + 1):
        check_header(path, size := size + len(line))
        yield line.decode(errors="surrogateescape").rstrip("\r\n")


def skip_to_voxels(
    file: Any, path: Path, skip_bytes: int, shape: tuple[int, ...], dtype: np.dtype
) -> None:
    """Pass over a foreign header in a plain file. A size of −1 means that the voxels end it."""
    check_shape(path, shape)
    check_header(path, skip_bytes)
    if skip_bytes >= 0:
        file.read(skip_bytes)
    else:
        start, end = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(max(start, end - math.prod(shape) * dtype.itemsize))


def read_voxels(
    file: Any, path: Path, shape: tuple[int, ...], dtype: np.dtype, *, at_end: bool = False
) -> np.ndarray:
    """Read an array whose first axis runs fastest, in this machine's byte order.

    `at_end` says that a header of unknown size comes first, in a stream that cannot seek.
    """
    check_shape(path, shape)
    # Pages are taken only as they are filled, so a header that overstates costs nothing.
    content = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    filled = 0
    while filled < content.size:
        chunk = file.read(min(CHUNK_BYTES, content.size - filled))
        if not chunk:
            raise LaminaError(
                f"{path} is cut short: it holds {filled:,} of {content.size:,} bytes of voxels. "
                "Copy or export it again."
            )
        content[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
        filled += len(chunk)
    if at_end and (rest := file.read(MAX_HEADER_BYTES + 1)):
        check_header(path, len(rest))
        tail = np.frombuffer(rest, np.uint8)[-content.size :]
        content[: -tail.size] = content[tail.size :]
        content[-tail.size :] = tail
    file.read(1)  # a compressed stream checks its sum only at its end
    voxels = content.view(dtype)
    if not dtype.isnative:
        voxels = voxels.byteswap(inplace=True).view(dtype.newbyteorder("="))
    return voxels.reshape(shape, order="F")


def write_voxels(file: IO[bytes] | Any, voxels: np.ndarray, dtype: np.dtype) -> None:
    """Write an array with its first axis running fastest."""
    for index in np.ndindex(voxels.shape[:1:-1]):
        file.write(voxels.T[index].astype(dtype, copy=False).tobytes())


@contextmanager
def reader_of(path: Path, decoder: str) -> Iterator[Any]:
    """An ITK reader that has seen the header and found its size within the limit."""
    import SimpleITK as sitk

    with TemporaryDirectory() as folder:
        # ITK opens only names that are valid UTF-8, with endings in lower case.
        copy = shutil.copyfile(path, Path(folder, f"image{path.suffix.lower()}"))
        reader = sitk.ImageFileReader()
        reader.SetImageIO(decoder)
        reader.SetFileName(str(copy))
        reader.ReadImageInformation()
        check_shape(path, reader.GetSize())
        yield reader
