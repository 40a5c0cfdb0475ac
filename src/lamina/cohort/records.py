"""What `predict` made of each case: its record, and its row of `cases.csv`.

A case's files are written aside, then recorded, then moved into the folder; and they are moved
aside again before others replace them. So whenever a command is killed, every file of Lamina's in
the folder has its digest in a record, and any other content is a person's work.

`cases.csv` shows the records. Lamina owns some of its columns; the user may fill in any other.
"""

import hashlib
import json
import os
import re
import shutil
from collections import Counter, UserString
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, model_validator

from lamina import formats
from lamina.core.errors import Finding, LaminaError
from lamina.core.files import (
    PARTIAL_PREFIX,
    digest,
    path_as_cell,
    path_from_cell,
    retry_while_held,
    write_csv,
    write_json,
)
from lamina.datasets.case import SCAN_COLUMNS, Case
from lamina.datasets.dataset import Dataset, refuse
from lamina.datasets.layouts.cases_csv import CHANNEL_SEPARATOR, from_rows, read_cases_table
from lamina.datasets.listing import TABLE_FILE, as_on_disk
from lamina.datasets.names import STUDY_CODE
from lamina.datasets.opening import completed
from lamina.formats.per_label import volumes_in

Row = dict[str, Any]  # the cells of one case in cases.csv, by column

RECORDS = ".lamina"

_FOREIGN_SCORE = 0.6  # a review score that no sound scan reaches

COLUMNS = (
    "case",
    "image",
    "label",
    "status",
    "review_score",
    "reasons",
    "patient",
    "uncertainty",
    "message",
    "model",
)
# What a data set says of a case, which `measure` and `evaluate` need beside its mask.
PASSED_ON = (*SCAN_COLUMNS, "from_split", "left_out")
OWNED = tuple(column for column in COLUMNS if column != "patient")
PENDING = "It has not been segmented yet. Run `lamina predict` again."

_LAST_WRITTEN = "listed"  # among the records: the rows as Lamina last wrote them
_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?")


class ScanDigest(BaseModel, frozen=True):
    """The identity of a scan, by the content of every file that it is read from.

    Attributes:
        content: Identifies the scan. It is empty if one of the files cannot be read.
        files: Those files, as cells of a table in the cohort's folder.
        read: The digest of the files, which the scans in one archive share.
        stamp: A digest of their sizes and times. While it holds, they need not be read again.
    """

    content: str = ""
    files: tuple[str, ...] = ()
    read: str = ""
    stamp: str = ""

    def is_untouched(self, folder: Path) -> bool:
        # Plain strings, since a cohort of cines has several hundred thousand files.
        paths = (
            path_from_cell(cell, folder) if cell.startswith("file:") else f"{folder}/{cell}"
            for cell in self.files
        )
        with suppress(OSError):
            return self.stamp == _stamp(paths)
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
            content = short_hash(read, [_archive_member(image) for image in images])
            return ScanDigest(content=content, files=cells, read=read, stamp=stamp)
    return ScanDigest()


def mask_digest(mask: Path | None) -> str:
    """The digest of a mask's files. It is empty if there is no mask to read."""
    with suppress(OSError, LaminaError):
        if mask and mask.exists():
            per_label = mask.is_dir() and volumes_in(mask)  # there, the files' names count too
            return digest([mask] if per_label else formats.files_of(mask))
    return ""


def voxel_digest(voxels: np.ndarray) -> str:
    """The digest of a mask's voxels, whatever their integer type or the format of their file."""
    narrow = np.uint8 if voxels.min() >= 0 and voxels.max() < 256 else np.int64
    values = np.ascontiguousarray(voxels, narrow)
    return short_hash(voxels.shape[:3], hashlib.sha256(values.data).hexdigest())


def frame_sums(voxels: np.ndarray) -> tuple[int, ...]:
    """A checksum of each frame of a cine's mask, whatever the order of its other axes."""
    frames = range(voxels.shape[3]) if voxels.ndim == 4 else ()
    return tuple(int(voxels[..., frame].sum()) for frame in frames)


def short_hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _archive_member(image: Path) -> tuple[str, ...]:
    on_disk = next(path for path in (image, *image.parents) if path.exists())
    return image.relative_to(on_disk).parts


def _stamp(files: Iterable[str | Path]) -> str:
    # A copy can restore a file's size and date, but not the time of its last change of status.
    stats = map(os.stat, files)
    return short_hash(*((s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in stats))


class Record(BaseModel, frozen=True):
    """What `predict` made of one case.

    Attributes:
        key: A digest of the model, the settings and the scan.
        row: The case's cells in cases.csv.
        files: The digest of each file that was written, by its name in the folder.
        scan: The scan that was segmented. Records of Lamina 0.1 lack it.
        format: The format that was asked for.
        outdated: Whether the mask is of an earlier scan, or has other labels than the folder's.
        identifiers: Whether the row has DICOM's patient ID and study date in place of codes.
        findings: What was found while the scan was listed, read and segmented.
        checks: What the checks on results found in the predicted mask.
        frame_sums: By these, the frames that were edited in place in a cine's mask are found.
    """

    key: str | None
    row: Row | None
    files: dict[str, str | None]
    scan: ScanDigest | None = None
    format: str | None = None
    outdated: bool = False
    identifiers: bool = False
    findings: tuple[Finding, ...] = ()
    checks: tuple[Finding, ...] = ()
    frame_sums: tuple[int, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _type_earlier_findings(cls, values: Any) -> Any:
        """Before version 0.2, what was found is only in the row's `message` and `reasons`."""
        if not (isinstance(values, dict) and values.get("row")) or "findings" in values:
            return values
        row, findings = values["row"], []
        if message := row.get("message"):
            if foreign := re.search(r"t is (CT|MR|OCT), and the model learned \w+\.", message):
                findings.append(Finding("other_modality", "withhold", f"I{foreign[0]}"))
            else:
                findings.append(Finding("warning", "warning", message))
        reasons = row.get("reasons") or ""
        if "unlike the training scans" in reasons and row["review_score"] > _FOREIGN_SCORE:
            findings.append(Finding("unfamiliar_scan", "withhold", f"{reasons}."))
        return values | {"findings": findings}


@dataclass(frozen=True)
class Records:
    """The records of one folder, and the moving of the files that they list."""

    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / RECORDS

    @property
    def state(self) -> Path:
        """The folder for whatever is not one case's record."""
        return self.root / "state"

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
        files = self.root.glob("*.json")
        names = sorted(file.stem for file in files if not file.name.startswith(PARTIAL_PREFIX))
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


def not_ours(file: Path) -> str:
    """The message for a file that `predict` would have to replace, but may not."""
    return (
        f"{file} is not as `lamina predict` wrote it, so it is kept. "
        "Move it, or give `out=` another folder."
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
        retry_while_held(file, lambda: file.replace(target))
    except OSError as error:
        raise LaminaError(
            f"{file} could not be moved to {target.parent}: {error.strerror}. Close any program "
            "that has it open, and run the command again."
        ) from error


def case_cells(case: Case, folder: Path) -> Row:
    """The cells that come from the case, whatever its mask, with the user's own columns."""
    cells = case.cells
    own = {column: cell for column, cell in case.extra.items() if column not in COLUMNS}
    stated = {column: cells.get(column) for column in PASSED_ON} | own
    image = image_cell(case.images, folder)
    return {"case": case.name, "image": image, "patient": case.patient, **stated}


def image_cell(images: Sequence[Path], folder: Path) -> str:
    return CHANNEL_SEPARATOR.join(path_as_cell(image, folder) for image in images)


def images_in(cell: str, folder: Path) -> list[Path]:
    parts = filter(str.strip, cell.split(CHANNEL_SEPARATOR))
    return [_file(part, folder) for part in parts]


def _file(cell: str, folder: Path) -> Path:
    return as_on_disk(path_from_cell(cell, folder))


class Rows:
    """Rows by case. A spreadsheet turns the name 007 into 7, so a row's scan comes first."""

    def __init__(self, rows: Sequence[Mapping[str, str]]) -> None:
        counts = Counter(row.get("image") for row in rows)
        self._by_image = {row.get("image"): row for row in rows if counts[row.get("image")] == 1}
        self._by_name = {row.get("case"): row for row in rows}

    def find(self, like: Mapping[str, str]) -> Mapping[str, str]:
        """The row of the same case, or an empty one."""
        named = self._by_name.get(like.get("case") or "", {})
        if named.get("image") == like.get("image"):
            return named
        return self._by_image.get(like.get("image") or "", named)


def read_listing(records: Records, recorded: Mapping[str, Record]) -> Dataset:
    """The folder's cases, each with its prediction if it has one.

    The table says which cases there are, and what the user typed. The records say which masks are
    finished, since a command that was killed leaves the table behind.
    """
    folder, table = records.folder, records.folder / TABLE_FILE
    finished = {
        name: _as_text(record.row)
        for name, record in recorded.items()
        if record.row and records.is_listed(record)
    }
    last = _last_written(folder, list(finished.values()))
    written, rows = Rows([_as_text(row) for row in last]), []
    shown = [(row.line, row) for row in read_cases_table(table).rows] if table.exists() else None
    for line, row in enumerate(map(_as_text, last)) if shown is None else shown:
        if row.get("status"):
            row["case"] = written.find(row).get("case") or row.get("case", "")
            own = finished.get(row["case"])
            if own and row["status"] != "ok":
                row |= {column: own.get(column, "") for column in OWNED}
            elif row["status"] != "ok":
                row["status"] = "failed"  # to a reader, so has a case that no command has reached
            elif not (own or (row.get("label") and _file(row["label"], folder).exists())):
                message = "Its mask is gone. Run `lamina predict` again."
                row |= {"status": "failed", "message": message}
        rows.append((line, row))
    dataset = completed(from_rows(table, rows))
    refuse(dataset.problems)
    return dataset


def written_case(folder: Path, name: str) -> Case:
    """A case as `predict` listed it, without what the user has typed since."""
    rows = [_as_text(row) for row in _last_written(folder, []) if row["case"] == name]
    cells = [{k: cell for k, cell in row.items() if k not in OWNED[2:]} for row in rows]
    return from_rows(folder / TABLE_FILE, enumerate(cells)).cases[0]


def rows_in_table(folder: Path) -> list[Row]:
    """The rows as Lamina last wrote them, less those that the user has deleted."""
    last = _last_written(folder, [])
    if not (folder / TABLE_FILE).exists():
        return list(last)
    written = Rows(last)
    kept = {written.find(cells).get("case") for cells in _read(folder / TABLE_FILE)[1]}
    return [row for row in last if row["case"] in kept]


def write_table(folder: Path, rows: Sequence[Row], recorded: Sequence[Row]) -> None:
    """Write `rows`, with every cell and row that the user has added to the table or changed.

    A cell is the user's if it differs from what Lamina last wrote. In a folder that has no copy
    of that, the `recorded` rows stand for it.
    """
    last = _last_written(folder, recorded)
    headings, shown = _read(folder / TABLE_FILE)
    written, table = Rows(last), {row["case"]: dict(row) for row in rows}
    current, former, added = Rows(rows), [], []
    for cells in shown:
        before = written.find(cells)
        own = {
            column: cell
            for column, cell in cells.items()
            if column not in OWNED and cell != (before.get(column) or "")
        }
        # By name: the scan may have moved.
        name = before.get("case") or current.find(cells).get("case")
        if name in table:
            if is_coded(before) != is_coded(table[name]):
                own.pop("visit", None)  # a spreadsheet rewrites dates, which the user did not type
            table[name] |= own
        elif not cells.get("status"):
            added.append(cells)
        elif own:
            kept = {key: (before or cells).get(key) or "" for key in ("case", "image", "patient")}
            former.append(kept | {"status": "pending", "message": PENDING})
            added.append(former[-1] | own)
    whole = [*table.values(), *added]
    stated = dict.fromkeys([*PASSED_ON, *(column for row in rows for column in row)])
    filled = [column for column in stated if any(row.get(column) for row in whole)]
    columns = list(dict.fromkeys([*COLUMNS, *headings, *filled]))
    write_csv(
        folder / TABLE_FILE,
        columns,
        ({column: _as_typed(cell) for column, cell in row.items()} for row in whole),
        headings=[
            column if column in COLUMNS else headings.get(column, column) for column in columns
        ],
    )
    write_json(folder / RECORDS / _LAST_WRITTEN, [*rows, *former])


def is_coded(row: Mapping[str, object]) -> bool:
    """Whether a row names its visit by a code that stands for DICOM's study."""
    return bool(STUDY_CODE.match(str(row.get("visit") or "")))


def _last_written(folder: Path, otherwise: Sequence[Row]) -> Sequence[Row]:
    with suppress(OSError, ValueError):
        return list(json.loads((folder / RECORDS / _LAST_WRITTEN).read_bytes()))
    return otherwise


def _as_text(row: Row) -> dict[str, str]:
    return {column: "" if cell is None else str(cell) for column, cell in row.items()}


def _read(path: Path) -> tuple[dict[str, str], list[dict[str, str]]]:
    """The heading of each column, and the rows. Columns with no name of their own get a key."""
    if not path.exists():
        return {}, []
    table = read_cases_table(path)
    keys = [
        column if column and column not in table.columns[:index] else f"\0{index}"
        for index, column in enumerate(table.columns)
    ]
    rows = [dict(zip(keys, row.cells, strict=False)) for row in (*table.rows, *table.totals)]
    return dict(zip(keys, table.headings, strict=True)), rows


def _as_typed(cell: object) -> object:
    """A user's -1.5 is no formula, and an apostrophe would turn it into text."""
    return UserString(cell) if isinstance(cell, str) and _NUMBER.fullmatch(cell) else cell
