"""What keeps a drawing project's work safe: a journal of edits, and earlier versions of masks."""

import gzip
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import time

from pydantic import TypeAdapter, ValidationError

from lamina.core.errors import LaminaError
from lamina.core.files import atomic, write_bytes
from lamina.core.settings import Settings

MAX_VERSIONS = 30  # of one case
MAX_VERSION_BYTES = 32 * 10**6  # of one case, unless its latest few alone are larger
_LATEST_VERSIONS = 4  # are never thinned out
_ENTRY = struct.Struct("<III")  # the lengths of an entry's two parts, and their CRC-32
_SEGMENT = ".edits"
_INDEX = "versions.json"


class Journal:
    """The edits of one case that its mask's file does not hold yet, in the order they were made.

    An entry is two strings of bytes. Entries lie in numbered segments, so that drawing goes on in
    a new one while the mask is written. An entry that a kill cut short was never reported as
    saved, and is passed over.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segment: Path | None = None

    def append(self, facts: bytes, voxels: bytes) -> None:
        """The entry is on disk when this returns."""
        if self._segment is None:
            last = max((int(file.stem) for file in self.segments()), default=0)
            self._segment = self.folder / f"{last + 1:06}{_SEGMENT}"
        self.folder.mkdir(parents=True, exist_ok=True)
        head = _ENTRY.pack(len(facts), len(voxels), zlib.crc32(facts + voxels))
        segment, start = self._segment, None
        try:
            with segment.open("ab") as file:
                start = file.tell()
                file.write(head + facts + voxels)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            self._segment = None
            with suppress(OSError):
                if start:
                    os.truncate(segment, start)
                elif start == 0:
                    segment.unlink()
            raise

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        for segment in self.segments():
            content, start = segment.read_bytes(), 0
            while start + _ENTRY.size <= len(content):
                facts, voxels, checksum = _ENTRY.unpack_from(content, start)
                start += _ENTRY.size + facts + voxels
                body = content[start - facts - voxels : start]
                if not facts or start > len(content) or zlib.crc32(body) != checksum:
                    break
                yield body[:facts], body[facts:]

    def segments(self) -> list[Path]:
        return sorted(self.folder.glob(f"[0-9]*{_SEGMENT}"))

    def rotate(self) -> list[Path]:
        """Begin a new segment. Returns those so far, to be deleted once the mask holds them."""
        self._segment = None
        return self.segments()


class Version(Settings):
    """An earlier mask of a case.

    Attributes:
        number: Its place in the order in which the masks were replaced.
        file: Its name in the case's folder of versions.
        replaced: When it was replaced, in seconds since 1970.
        finished_slices: How many of its slices were finished.
        structures: The structures that had been drawn on all of those slices.
        milestone: Why it was replaced, if not by more drawing. These are thinned out last.
        scan: The digest of the scan that it was drawn on, if that is known.
        permanent: Whether it is never thinned out.
    """

    number: int
    file: str
    replaced: float
    finished_slices: int = 0
    structures: tuple[int, ...] = ()
    milestone: str = ""
    scan: str = ""
    permanent: bool = False


_VERSIONS = TypeAdapter(list[Version])


@dataclass(frozen=True)
class Versions:
    """The earlier masks of one case: the very files that were replaced, compressed with gzip."""

    folder: Path

    def listed(self) -> list[Version]:
        """The earliest first. One whose file the user deleted is left out."""
        try:
            versions = _VERSIONS.validate_json((self.folder / _INDEX).read_bytes())
        except FileNotFoundError:
            return []
        except ValidationError:
            raise LaminaError(f"{self.folder / _INDEX} is damaged. Move it away.") from None
        return [version for version in versions if (self.folder / version.file).exists()]

    def keep(self, mask: Path, ending: str, **facts: object) -> None:
        """Copy a mask's file, which has this `ending`. `facts` are attributes of `Version`."""
        numbers = (file.name.partition(".")[0].partition("-")[0] for file in self.folder.glob("*"))
        number = max((int(text) for text in numbers if text.isdecimal()), default=0) + 1
        file = compressed_copy(mask, self.folder / f"{number:04}{ending}")
        known = {"number": number, "file": file.name, "replaced": time()}
        versions = [*self.listed(), Version.model_validate(known | facts)]
        kept = self._thinned(versions)
        self.write_index(kept)
        for version in versions:
            if version not in kept:
                with suppress(OSError):
                    (self.folder / version.file).unlink()

    def write_index(self, versions: list[Version]) -> None:
        write_bytes(self.folder / _INDEX, _VERSIONS.dump_json(versions, indent=1))

    @contextmanager
    def unpacked(self, version: Version) -> Iterator[Path]:
        """Give a version as a file that the mask readers take."""
        file = self.folder / version.file
        if file.suffix != ".gz":
            yield file
            return
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as scratch:
            plain = Path(scratch, file.stem)
            with gzip.open(file) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            yield plain

    def _thinned(self, versions: list[Version]) -> list[Version]:
        """Drop versions until the rest fit, so that they lie further apart the older they are."""
        sizes = {v.number: (self.folder / v.file).stat().st_size for v in versions}
        own, latest = [v for v in versions if not v.permanent], versions[-1].number
        while len(own) > 1 + _LATEST_VERSIONS and (
            len(own) > MAX_VERSIONS or sum(sizes[v.number] for v in own) > MAX_VERSION_BYTES
        ):
            # What dropping each would cost: the gap that it leaves, relative to its age.
            costs = [
                (bool(v.milestone), (after.number - before.number) / (latest - v.number), n)
                for n, (before, v, after) in enumerate(zip(own, own[1:], own[2:], strict=False), 1)
                if n < len(own) - _LATEST_VERSIONS
            ]
            del own[min(costs)[2]]
        return [version for version in versions if version.permanent or version in own]


def compressed_copy(source: Path, target: Path) -> Path:
    """Copy a file, and return the copy, whose name gains `.gz` unless it was compressed already."""
    is_small = target.suffix.lower() in (".gz", ".png")
    target = target if is_small else target.with_name(f"{target.name}.gz")
    with atomic(target) as scratch, source.open("rb") as reading, scratch.open("wb") as raw:
        if is_small:
            shutil.copyfileobj(reading, raw)
        else:
            with gzip.GzipFile("", "wb", 3, raw, mtime=0) as packed:
                shutil.copyfileobj(reading, packed, 2**20)
    return target
