"""Tables of cases, as spreadsheets save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

from lamina.core.errors import LaminaError
from lamina.core.files import from_cell
from lamina.datasets.text import read_text

CASE_COLUMNS = ("case", "image", "label", "patient", "split")

_TITLE_ROWS = 30
_LAST_LINE = "\uffff"  # an unclosed quote swallows it; csv's strict mode also refuses `"a" ,b`
_SYNONYMS = {
    "images": "image",
    **dict.fromkeys(("labels", "mask", "masks"), "label"),
    **dict.fromkeys(("patient id", "patientid", "subject", "subject id"), "patient"),
    **dict.fromkeys(("height cm", "height (cm)"), "height_cm"),
    **dict.fromkeys(("weight kg", "weight (kg)"), "weight_kg"),
    "visit day": "visit_day",
}


class Table(NamedTuple):
    """The `header` as written, the `columns` that it means, and each row's line and cells."""

    header: list[str]
    columns: list[str]
    rows: list[tuple[int, list[str]]]


def read_table(path: Path) -> Table:
    """The rows that hold anything, below the line that names the most of `CASE_COLUMNS`."""
    lines = [f"{line}\n" for line in (*read_text(path).split("\n"), _LAST_LINE)]

    def rows_from(start: int, stop: int | None, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(lines[start:stop], delimiter=delimiter, skipinitialspace=True)
        line = start + 1
        with suppress(csv.Error):
            for row in reader:
                yield line, [from_cell(cell.strip()) for cell in row]
                line = start + reader.line_num + 1

    headers = [
        (line, delimiter, cells)
        for start, delimiter in product(range(_TITLE_ROWS), ",;\t")
        for line, cells in rows_from(start, start + 1, delimiter)
        if "image" in _columns(cells)
    ]
    if not headers:
        raise LaminaError(
            f"{path} has no column named image; it starts with {lines[0][:60].strip()!r}. Give it "
            "a header such as image,label,patient,split, with commas, semicolons or tabs between "
            "the cells."
        )
    start, delimiter, header = max(headers, key=lambda h: len({*_columns(h[2])} & {*CASE_COLUMNS}))
    columns, width = _columns(header), len(header)
    if twice := [name for name in CASE_COLUMNS if columns.count(name) > 1]:
        raise LaminaError(f"{path} has two columns named {twice[0]}. Remove one.")
    *rows, (line, last) = (start, header), *rows_from(start, None, delimiter)
    if last != [_LAST_LINE]:
        raise LaminaError(f"{path} has a cell with no end, from line {line}: an unclosed quote.")
    if wide := [line for line, cells in rows if any(cells[width:])]:
        raise LaminaError(
            f"{path}, line {wide[0]}, has more cells than the header. "
            f"Put quotes around any cell that holds {delimiter!r}."
        )
    body = [(n, cells) for n, cells in rows if any(cells) and _columns(cells) != columns]
    return Table(header, columns, [(n, (cells + [""] * width)[:width]) for n, cells in body])


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by their columns."""
    table = read_table(path)
    for line, cells in table.rows:
        yield line, {name: cell for name, cell in zip(table.columns, cells, strict=True) if name}


def _columns(header: list[str]) -> list[str]:
    names = [cell.casefold() for cell in header]
    meant = [_SYNONYMS.get(name.replace("_", " "), name) for name in names]
    return [name if own in names else own for name, own in zip(names, meant, strict=True)]
