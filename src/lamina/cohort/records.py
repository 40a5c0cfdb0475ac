"""What `predict` made of each case, and where its files are.

A case's files are written aside, then recorded, then moved into the folder; and they are moved
aside again before others replace them. So whenever a command is killed, every file of ours in the
folder has its digest in a record, and any other content is a person's work.
"""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lamina.cohort.digests import ScanDigest
from lamina.core.errors import LaminaError
from lamina.core.files import PARTIAL_PREFIX, digest, path_from_cell, write_json

Row = dict[str, Any]

RECORDS = ".lamina"


class Record(BaseModel, frozen=True):
    """`key` sums the model, settings and scan. `files` holds the digest of each by its name.

    An `outdated` mask is of an earlier scan, or has other labels than the folder's. Records of
    Lamina 0.1 have no `scan`, and no row or digests if the command was killed while it wrote.
    """

    key: str | None
    row: Row | None
    files: dict[str, str | None]
    scan: ScanDigest | None = None
    format: str | None = None
    outdated: bool = False


@dataclass(frozen=True)
class Records:
    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / RECORDS

    def file(self, case: str) -> Path:
        return self.root / f"{case}.json"

    def aside(self, case: str) -> Path:
        return self.root / "aside" / case

    def load(self, case: str) -> Record | None:
        try:
            return Record.model_validate(json.loads(self.file(case).read_bytes()))
        except (OSError, ValueError):
            return None

    def load_all(self) -> dict[str, Record]:
        names = sorted(file.stem for file in self.root.glob("*.json"))
        return {name: record for name in names if (record := self.load(name))}

    def save(self, case: str, record: Record) -> None:
        write_json(self.file(case), record.model_dump())

    def mask(self, record: Record) -> Path | None:
        return path_from_cell(record.row["label"], self.folder) if record.row else None

    def is_listed(self, record: Record) -> bool:
        """Whether the record's row is true of a mask in the folder."""
        mask = self.mask(record)
        return mask is not None and not record.outdated and mask.exists()

    def at_hand(self, case: str, record: Record) -> dict[str, str | None]:
        """Those of the record's files that are in the folder, or can be brought back."""
        return {
            name: written
            for name, written in record.files.items()
            if (self.folder / name).exists() or _holds(self.aside(case) / name, written)
        }

    def edited(self, record: Record) -> list[Path]:
        """The files that someone has changed since they were written."""
        files = ((self.folder / name, written) for name, written in record.files.items())
        return [file for file, written in files if file.exists() and not _holds(file, written)]

    def withdraw(self, case: str, record: Record) -> None:
        """Move the files aside, except those that were edited."""
        edited = self.edited(record)
        for name in record.files:
            if (file := self.folder / name).exists() and file not in edited:
                _move(file, self.aside(case) / name)

    def place(self, case: str, record: Record) -> None:
        """Move the files into the folder; the mask last, since it is what gets a case listed."""
        aside, mask = self.aside(case), self.mask(record)
        if not aside.exists():
            return
        for name in sorted(record.files, key=lambda name: self.folder / name == mask):
            if not (self.folder / name).exists() and _holds(aside / name, record.files[name]):
                _move(aside / name, self.folder / name)
        shutil.rmtree(aside, ignore_errors=True)

    def tidy(self, *names: str) -> None:
        """Remove what a killed command left half written, here and under the folder's `names`."""
        shown = [file for name in names for file in self.folder.glob(f"{PARTIAL_PREFIX}*-{name}")]
        for scratch in (*shown, *self.root.rglob(f"{PARTIAL_PREFIX}*")):
            if scratch.is_dir():
                shutil.rmtree(scratch, ignore_errors=True)
            else:
                scratch.unlink(missing_ok=True)


def kept(file: Path) -> str:
    return (
        f"{file} is not as `lamina predict` wrote it, so it is kept. "
        "Move it, or give --out another folder."
    )


def _holds(file: Path, written: str | None) -> bool:
    with suppress(OSError):
        return digest([file]) == written or written is None
    return False


def _move(file: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and RECORDS in target.parts[-4:-3]:  # an older one that was set aside
            shutil.rmtree(target)
        file.replace(target)
    except OSError as error:
        raise LaminaError(
            f"{file} could not be moved to {target.parent}: {error.strerror}. Close any program "
            "that has it open, and run the command again."
        ) from error
