"""`cases.csv`, as Lamina writes it and as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from lamina import formats
from lamina.datasets.dataset import Case, Dataset, Problem
from lamina.datasets.names import folded
from lamina.datasets.splits import parse_split
from lamina.datasets.text import read_text, some
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.files import from_cell

TABLE_FILE = "cases.csv"
CHANNEL_SEPARATOR = "|"

_HEADER_WITHIN_ROWS = 30
_HEADER_LENGTH = 100_000
_END = "\uffff"
_OWN_COLUMNS = ("case", "image", "label", "patient", "split")
_SYNONYMS = {
    "images": "image",
    "labels": "label",
    "mask": "label",
    "masks": "label",
    "patient id": "patient",
    "patientid": "patient",
    "subject": "patient",
    "subject id": "patient",
}


def open_table(path: Path) -> Dataset:
    cases, problems = [], []
    patients: dict[str, str] = {}
    blank: dict[str, list[int]] = {"patient": [], "split": []}
    for line, row in read_rows(path):
        images = [part for part in row.get("image", "").split(CHANNEL_SEPARATOR) if part.strip()]
        # A user's own table may have a status too, but only predictions have a review score.
        failed = row.get("status") == "failed" and "review_score" in row
        label = None if failed else row.get("label")
        if not images and not label:
            message = (
                f"{path}, line {line}, names no file and is left out. Fill it in or remove it."
            )
            problems.append(Problem(path, message, fatal=False))
            continue
        if _is_remark(path, row):
            message = f"{path}, line {line}, is left out: {row['image']!r:.60} is not a scan."
            problems.append(Problem(path, f"{message} Correct or remove it.", fatal=False))
            continue
        for column, lines in blank.items():
            if row.get(column) == "":
                lines.append(line)
        files = tuple(_file(path, cell) for cell in images)
        mask = _file(path, label) if label else None
        try:
            split = parse_split(row["split"], f"{path}, line {line}") if row.get("split") else None
        except LaminaError as error:
            split = None
            problems.append(Problem(path, str(error)))
        patient = " ".join(row.get("patient", "").split())
        cases.append(
            Case(
                name=row.get("case") or formats.case_name(files[0] if files else mask or path),
                images=files,
                label=mask,
                patient=patients.setdefault(folded(patient), patient),
                split=split,
                extra={key: cell for key, cell in row.items() if key not in _OWN_COLUMNS},
                author="model" if {"status", "review_score"} <= row.keys() else "person",
            )
        )
    for column, lines in blank.items():
        if lines and (column == "patient" or len(lines) < len(cases)):
            outcome = "count as other patients" if column == "patient" else "may be trained on"
            message = (
                f"{path} has no {column} on line {some(lines)}, so those cases {outcome}. "
                "Fill in every row; a merged cell is saved in its first row only."
            )
            problems.append(Problem(path, message, fatal=False))
    return Dataset(path.parent, TABLE_FILE, Description(), tuple(cases), tuple(problems))


def _is_remark(table: Path, row: dict[str, str]) -> bool:
    """Whether a row is a total or a footnote: one cell, which neither names nor finds a file."""
    text = row["image"]
    alone = len(row) > 1 and sum(map(bool, row.values())) == 1
    if not (text and alone) or re.search(r"[/\\]|\.[A-Za-z]", text):
        return False
    return len(text.encode()) > 255 or not _file(table, text).exists()


def _file(table: Path, cell: str) -> Path:
    if "\0" in cell or max(len(part.encode()) for part in cell.replace("\\", "/").split("/")) > 255:
        raise LaminaError(f"{table} holds {cell!r:.60}, which is not a path. Correct that cell.")
    return table.parent / cell.strip().replace("\\", "/")


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header that holds anything, with its line number."""
    lines = read_text(path).split("\n")
    start, delimiter, columns = _header(path, lines)
    for name in _OWN_COLUMNS:
        if columns.count(name) > 1:
            raise LaminaError(f"{path} has two columns named {name}. Remove one.")
    # A last line of our own shows whether an unclosed quote swallowed the rest of the table.
    body = (f"{line}\n" for line in (*lines[start:], _END))
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    with suppress(csv.Error):
        for row in reader:
            if row == [_END]:
                return
            cells = [from_cell(cell.strip()) for cell in row]
            if _END in "".join(cells):
                break
            if any(cells[len(columns) :]):
                raise LaminaError(
                    f"{path}, line {line}, has more cells than the header. "
                    f"Put quotes around any cell that holds {delimiter!r}."
                )
            if any(cells) and _columns(row) != columns:
                pairs = zip_longest(columns, cells, fillvalue="")
                yield line, {name: cell for name, cell in pairs if name}
            line = start + reader.line_num + 1
    raise LaminaError(f"{path}, line {line}, has a cell with no end. Look for an unclosed quote.")


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line number, delimiter and columns of the first row that names the most known columns."""
    found = []
    for number, line in enumerate(lines[:_HEADER_WITHIN_ROWS], 1):
        for delimiter in ",;\t":
            cells = csv.reader([line[:_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True)
            if "image" in (columns := _columns(next(cells, []))):
                found.append((number, delimiter, columns))
    if not found:
        raise LaminaError(
            f"{path} has no column named image; it starts with {lines[0][:60]!r}. Give it a header "
            "such as image,label,patient,split, with commas, semicolons or tabs between the cells."
        )
    return max(found, key=lambda header: len(set(header[2]) & set(_OWN_COLUMNS)))


def _columns(header: list[str]) -> list[str]:
    names = [from_cell(cell.strip()).casefold() for cell in header]
    meant = [_SYNONYMS.get(name.replace("_", " "), name) for name in names]
    return [name if own in names else own for name, own in zip(names, meant, strict=True)]
