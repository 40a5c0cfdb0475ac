"""`cases.csv`, as Lamina writes it and as spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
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
    for line, row in _rows(path):
        images = [part for part in row.get("image", "").split(CHANNEL_SEPARATOR) if part.strip()]
        label = row.get("label") if row.get("status") != "failed" else None
        if not images and not label:
            message = (
                f"{path}, line {line}, names no file and is left out. Fill it in or remove it."
            )
            problems.append(Problem(path, message, fatal=False))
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
        patient = row.get("patient", "")
        cases.append(
            Case(
                name=row.get("case") or formats.case_name(files[0] if files else mask or path),
                images=files,
                label=mask,
                patient=patients.setdefault(folded(patient), patient),
                split=split,
                extra={key: cell for key, cell in row.items() if key not in _OWN_COLUMNS},
            )
        )
    for column, lines in blank.items():
        if 0 < len(lines) < len(cases):
            outcome = "count as other patients" if column == "patient" else "may be trained on"
            message = (
                f"{path} has no {column} on line {some(lines)}, so those cases {outcome}. "
                "Fill in every row; a merged cell is saved in its first row only."
            )
            problems.append(Problem(path, message, fatal=False))
    return Dataset(path.parent, TABLE_FILE, Description(), tuple(cases), tuple(problems))


def _file(table: Path, cell: str) -> Path:
    if "\0" in cell or max(len(part.encode()) for part in cell.replace("\\", "/").split("/")) > 255:
        raise LaminaError(f"{table} holds {cell!r:.60}, which is not a path. Correct that cell.")
    return table.parent / cell.strip().replace("\\", "/")


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header that holds anything, with its line number."""
    text = read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            headers = map(_columns, islice(reader, _HEADER_WITHIN_ROWS))
            columns = next((names for names in headers if "image" in names), None)
            if columns is None:
                continue
            for name in _OWN_COLUMNS:
                if columns.count(name) > 1:
                    raise LaminaError(f"{path} has two columns named {name}. Remove one.")
            for row in reader:
                cells = [from_cell(cell.strip()) for cell in row]
                if any(cells[len(columns) :]):
                    raise LaminaError(
                        f"{path}, line {reader.line_num}, has more cells than the header. "
                        f"Put quotes around any cell that holds {delimiter!r}."
                    )
                if any(cells) and _columns(row) != columns:
                    cells += [""] * (len(columns) - len(cells))
                    pairs = zip(columns, cells, strict=False)
                    yield reader.line_num, {name: cell for name, cell in pairs if name}
            return
        except csv.Error as error:
            raise LaminaError(
                f"{path}, line {reader.line_num}, is not CSV: {error}. Look for an unclosed quote."
            ) from None
    raise LaminaError(
        f"{path} has no column named image; it starts with {text.strip()[:60]!r}. Give it a header "
        "row such as image,label,patient,split, with commas, semicolons or tabs between the cells."
    )


def _columns(header: list[str]) -> list[str]:
    names = [from_cell(cell.strip()).casefold() for cell in header]
    meant = [_SYNONYMS.get(name.replace("_", " "), name) for name in names]
    return [name if own in names else own for name, own in zip(names, meant, strict=True)]
