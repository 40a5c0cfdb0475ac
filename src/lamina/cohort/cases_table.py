"""The folder's `cases.csv`. Lamina owns some of its columns; the user may fill in any other."""

import json
import re
from collections import Counter, UserString
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lamina.cohort.records import RECORDS, Row
from lamina.core.files import path_as_cell, path_from_cell, write_csv, write_json
from lamina.datasets.case import SCAN_COLUMNS, Case
from lamina.datasets.layouts.cases_csv import CHANNEL_SEPARATOR, TABLE_FILE
from lamina.datasets.listing import as_on_disk
from lamina.datasets.tables import read_table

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

_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?")


def about(case: Case, folder: Path) -> Row:
    """The cells that come from the case, whatever its mask."""
    stated = {column: case.extra.get(column) for column in PASSED_ON}
    image = image_cell(case.images, folder)
    return {"case": case.name, "image": image, "patient": case.patient, **stated}


def image_cell(images: Sequence[Path], folder: Path) -> str:
    return CHANNEL_SEPARATOR.join(path_as_cell(image, folder) for image in images)


def images_in(cell: str, folder: Path) -> list[Path]:
    parts = filter(str.strip, cell.split(CHANNEL_SEPARATOR))
    return [as_on_disk(path_from_cell(part, folder)) for part in parts]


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


def write_table(folder: Path, rows: Sequence[Row], recorded: Sequence[Row]) -> None:
    """Write `rows`, with every cell and row that the user has added to the table or changed.

    A cell is the user's if it differs from what Lamina last wrote. In a folder that has no copy
    of that, the `recorded` rows stand for it.
    """
    copy = folder / RECORDS / "listed"
    last = recorded
    with suppress(OSError, ValueError):
        last = json.loads(copy.read_bytes())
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
            table[name] |= own
        elif not cells.get("status"):
            added.append(cells)
        elif own:
            kept = {key: (before or cells).get(key) or "" for key in ("case", "image", "patient")}
            former.append(kept | {"status": "pending", "message": PENDING})
            added.append(former[-1] | own)
    whole = [*table.values(), *added]
    filled = [column for column in PASSED_ON if any(row.get(column) for row in whole)]
    columns = list(dict.fromkeys([*COLUMNS, *headings, *filled]))
    write_csv(
        folder / TABLE_FILE,
        columns,
        ({column: _as_typed(cell) for column, cell in row.items()} for row in whole),
        headings=[
            column if column in COLUMNS else headings.get(column, column) for column in columns
        ],
    )
    write_json(copy, [*rows, *former])


def _read(path: Path) -> tuple[dict[str, str], list[dict[str, str]]]:
    """The heading of each column, and the rows. Columns with no name of their own get a key."""
    if not path.exists():
        return {}, []
    table = read_table(path)
    keys = [
        column if column and column not in table.columns[:index] else f"\0{index}"
        for index, column in enumerate(table.columns)
    ]
    rows = [dict(zip(keys, cells, strict=False)) for _, cells in table.rows]
    return dict(zip(keys, table.header, strict=True)), rows


def _as_typed(cell: object) -> object:
    """A user's -1.5 is no formula, and an apostrophe would turn it into text."""
    return UserString(cell) if isinstance(cell, str) and _NUMBER.fullmatch(cell) else cell
