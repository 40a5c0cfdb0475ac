"""The folder's `cases.csv`. Lamina owns some of its columns; the user may fill in any other."""

import json
import re
from collections import Counter, UserString
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lamina.cohort.records import RECORDS, Record, Records, Row
from lamina.core.files import path_as_cell, path_from_cell, write_csv, write_json
from lamina.datasets.case import SCAN_COLUMNS, Case
from lamina.datasets.dataset import Dataset, refuse
from lamina.datasets.layouts.cases_csv import CHANNEL_SEPARATOR, from_rows, read_cases_table
from lamina.datasets.listing import TABLE_FILE, as_on_disk
from lamina.datasets.names import STUDY_CODE
from lamina.datasets.opening import completed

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
