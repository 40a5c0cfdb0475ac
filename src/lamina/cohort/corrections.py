"""The files of readers' corrections: whole masks, their earlier versions, and strokes that wait.

A stroke is appended to a journal, at a cost that does not grow with the scan. The journal is later
applied to the mask and emptied. A stroke sets voxels to values, so applying a journal twice, as may
happen after a crash, gives the same mask.
"""

import base64
import json
import os
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lamina import formats
from lamina.cohort.decisions import append_lines, json_lines, now
from lamina.cohort.records import mask_digest
from lamina.core.errors import LaminaError
from lamina.core.files import atomic, write_text
from lamina.core.text import folded

CORRECTED = "corrected"
VERSIONS_KEPT = 30  # of each case: the first, and the latest others
_EDIT_IDS_KEPT = 5000  # of each case


class Version(NamedTuple):
    """An earlier correction: its number, when it was replaced, and the zip that holds its file."""

    number: int
    time: str
    file: Path


@dataclass(frozen=True)
class Stroke:
    """One edit: `values` for the voxels at `indices` of the flattened mask, in C order."""

    id: str
    reader: str
    scan: str
    indices: np.ndarray
    values: np.ndarray

    def as_json(self) -> dict[str, str]:
        # Neighbours' indices differ by little, so their differences compress well.
        numbers = np.stack([np.diff(self.indices, prepend=0), self.values]).astype("<i8")
        voxels = base64.b64encode(zlib.compress(numbers.tobytes(), 1)).decode()
        return {"id": self.id, "reader": self.reader, "scan": self.scan, "voxels": voxels}

    @classmethod
    def from_json(cls, line: dict[str, Any]) -> Self:
        numbers = np.frombuffer(zlib.decompress(base64.b64decode(line["voxels"])), "<i8")
        steps, values = numbers.reshape(2, -1)
        return cls(line["id"], line["reader"], line["scan"], steps.cumsum(), values)


class Corrections:
    """The corrections of one reading: masks in `folder`, and versions and journals in `hidden`.

    Whoever changes any of them holds the cohort's write lock.
    """

    def __init__(self, folder: Path, hidden: Path) -> None:
        self.folder, self.hidden = folder, hidden
        self._names: list[str] = []
        self._by_case: dict[str, list[Path]] = {}

    def list_files(self) -> dict[str, list[Path]]:
        """Look into the folder again. Gives its masks by their names less the ending, folded."""
        names = []
        with suppress(OSError):
            names = os.listdir(self.folder)  # noqa: PTH208 (far quicker than making each path)
        if names != self._names:
            by_case = defaultdict(list)
            for file in (self.folder / name for name in names if not name.startswith(".")):
                if file.is_dir():
                    by_case[folded(file.name)].append(file)
                elif formats.format_of(file) and not file.name.endswith(".sr.dcm"):
                    by_case[folded(formats.case_name(file))].append(file)
            self._names, self._by_case = names, dict(by_case)
        return self._by_case

    def files(self, case: str, predicted: Path | None) -> list[Path]:
        """The masks named after the case or its prediction, in any format, the newest first."""
        if not self._by_case:
            return []
        names = {folded(case), folded(formats.case_name(predicted) if predicted else case)}
        found = [file for name in names for file in self._by_case.get(name, ()) if file.exists()]
        return sorted(found, key=lambda file: file.stat().st_mtime_ns, reverse=True)

    def replace(self, case: str, earlier: Sequence[Path], new: Path | None) -> None:
        """Move the file `new` into the folder, and keep the `earlier` files as versions."""
        target = new and self.folder / new.name
        try:
            for file in reversed(earlier):
                self._keep_version(case, file)
            if new and target:
                self.folder.mkdir(parents=True, exist_ok=True)
                new.replace(target)
            for file in reversed(earlier):
                if file.is_dir():
                    shutil.rmtree(file)
                elif not (target and file.samefile(target)):
                    file.unlink()
        except OSError as error:
            raise LaminaError(
                f"The correction of {case} in {self.folder} could not be replaced: "
                f"{error.strerror}. Close any program that has it open, and try again."
            ) from error
        self.list_files()

    def versions(self, case: str) -> list[Version]:
        """The latest first."""
        files = (self.hidden / "versions" / case).glob("[0-9]*.zip")
        kept = [Version(int(file.stem), now(file.stat().st_mtime), file) for file in files]
        return sorted(kept, reverse=True)

    def unpack(self, version: Version, folder: Path) -> tuple[Path, str]:
        """Put a version's mask into `folder`. Gives its path, and the digest that it had."""
        with zipfile.ZipFile(version.file) as archive:
            archive.extractall(folder)
            name, digest = json.loads(archive.comment)
        return folder / name, digest

    def cases_with_strokes(self) -> set[str]:
        return {file.stem for file in (self.hidden / "strokes").glob("*.jsonl")}

    def strokes(self, case: str) -> list[Stroke]:
        """The journal: the strokes that are not yet part of the case's mask file."""
        return [Stroke.from_json(line) for line in self.journal(case)]

    def journal(self, case: str) -> list[dict[str, Any]]:
        """The lines of the journal, with their voxels still packed."""
        with suppress(FileNotFoundError):
            return list(json_lines(self._journal(case).read_bytes()))
        return []

    def add_stroke(self, case: str, stroke: Stroke) -> None:
        append_lines(self._journal(case), [stroke.as_json()])

    def stroke_ids(self, case: str) -> list[str]:
        """The identities of the latest strokes, applied or not, so that none is taken twice."""
        applied = []
        with suppress(FileNotFoundError):
            applied = json.loads(self._journal(case).with_suffix(".ids").read_bytes())
        return [*applied, *(line["id"] for line in self.journal(case) if line["id"])]

    def keep_ids(self, case: str, others: Sequence[str] = ()) -> None:
        ids = list(dict.fromkeys([*self.stroke_ids(case), *others]))[-_EDIT_IDS_KEPT:]
        write_text(self._journal(case).with_suffix(".ids"), json.dumps(ids))

    def clear_strokes(self, case: str, keeping: Sequence[Stroke]) -> None:
        """Empty the journal of all but the strokes in `keeping`, and remember their identities."""
        journal = self._journal(case)
        self.keep_ids(case)
        if keeping:
            write_text(journal, "".join(f"{json.dumps(stroke.as_json())}\n" for stroke in keeping))
        else:
            journal.unlink(missing_ok=True)

    def _journal(self, case: str) -> Path:
        return self.hidden / "strokes" / f"{case}.jsonl"

    def _keep_version(self, case: str, mask: Path) -> None:
        earlier = self.versions(case)
        number = earlier[0].number + 1 if earlier else 1
        files = sorted(mask.iterdir()) if mask.is_dir() else formats.files_of(mask)
        with (
            atomic(self.hidden / "versions" / case / f"{number:04}.zip") as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        ):
            archive.comment = json.dumps([mask.name, mask_digest(mask)]).encode()
            for file in files:
                archive.write(file, os.path.relpath(file, mask.parent))
        for version in earlier[VERSIONS_KEPT - 2 : -1]:
            version.file.unlink()
