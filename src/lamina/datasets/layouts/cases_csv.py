"""`cases.csv`, as Lamina writes it and as spreadsheets save it."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import get_args

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import Finding, LaminaError
from lamina.core.files import path_from_cell, refuse_if_locked
from lamina.core.tables import Table, read_table
from lamina.core.text import folded, some
from lamina.datasets.case import COLUMNS, SYNONYMS, Author, Case
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts.dicom_export import with_slices_alone
from lamina.datasets.listing import JOURNALS, TABLE_FILE, as_on_disk
from lamina.datasets.splits import parse_split

CHANNEL_SEPARATOR = "|"
AUTHOR_COLUMN = "made_by"

_NAME_BYTES = 255
_TOLD_IN_THE_ROW = ("visit_day", "date", "age_years")  # measuring has its own checks of the others


def open_table(path: Path) -> Dataset:
    """The data set that a table lists."""
    return from_rows(path, ((row.line, row) for row in read_cases_table(path).rows))


def open_predicted(path: Path) -> Dataset:
    """A folder of predictions, or its table, as a data set of a model's masks.

    What readers decided and corrected is not read here: `lamina.open_cohort` adds that.
    """
    table = path / TABLE_FILE if path.is_dir() else path
    refuse_if_locked(table.parent)
    if not table.exists():
        raise LaminaError(f"{path} has lost its {TABLE_FILE}. Run `lamina predict` again.")
    return open_table(table)


def read_cases_table(path: Path) -> Table:
    """A table of cases, with every column that Lamina knows under its own name."""
    return read_table(path, COLUMNS, required=("image",), synonyms=SYNONYMS)


def from_rows(path: Path, rows: Iterable[tuple[int, dict[str, str]]]) -> Dataset:
    """The data set that these rows of the table at `path` list, each with its line."""
    cases, problems = [], []
    patients: dict[str, str] = {}
    blank: dict[str, list[int]] = {"patient": [], "split": []}
    for line, row in rows:
        images = _channels(path, row.get("image", ""))
        # A user's own table may have a status too, but only predictions have a review score.
        failed = row.get("status") in ("failed", "pending") and "review_score" in row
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
                author=_author(row),
                flagged=_is_flagged(row),
            ).with_cells(row)
        )
        if unread := [text for name, text in cases[-1].faults.items() if name in _TOLD_IN_THE_ROW]:
            findings = (Finding("cell_not_read", "warning", text) for text in unread)
            cases[-1] = replace(cases[-1], findings=tuple(findings))
    for column, lines in blank.items():
        if lines and (column == "patient" or len(lines) < len(cases)):
            outcome = "count as other patients" if column == "patient" else "may be trained on"
            message = (
                f"{path} has no {column} on line {some(lines)}, so those cases {outcome}. "
                "Fill in every row; a merged cell is saved in its first row only."
            )
            problems.append(Problem(path, message, fatal=False))
    listed = with_slices_alone(_with_unwritten_edits(cases, path.parent, problems), path.parent)
    return Dataset(path.parent, TABLE_FILE, Description(), listed, tuple(problems))


def _with_unwritten_edits(cases: list[Case], folder: Path, problems: list[Problem]) -> list[Case]:
    """Mark each case whose latest strokes are still in the journal of `lamina label`."""
    waiting = {file.parent.name for file in (folder / JOURNALS).glob("*/*.edits")}
    marked = []
    for case in cases:
        if case.name in waiting:
            message = (
                f"{case.name} has strokes that are not yet in its mask. Run "
                f"`lamina label {folder}` and close it, which writes them."
            )
            problems.append(Problem(case.file, message, fatal=False))
            case = replace(
                case, findings=(*case.findings, Finding("unwritten_edits", "invalid", message))
            )
        marked.append(case)
    return marked


def _author(row: dict[str, str]) -> Author:
    """Who made a row's mask. Any other text in the column, such as initials, is a person."""
    usual: Author = "model" if {"status", "review_score"} <= row.keys() else "person"
    if _is_review(row):
        accepted = row["decision"].casefold() == "accepted"
        unchanged = row.get("label") == row["prediction"] or not row["prediction"]
        usual = ("accepted" if accepted else "model") if unchanged else "corrected"
    stated = row.get(AUTHOR_COLUMN, "").casefold()
    return next((author for author in get_args(Author) if author == stated), usual)


def _is_flagged(row: dict[str, str]) -> bool:
    rejected = AUTHOR_COLUMN in row or (_is_review(row) and _author(row) == "model")
    return rejected and row.get("decision", "").casefold() == "flagged"


def _is_review(row: dict[str, str]) -> bool:
    """Whether this is a row of the review.csv that the report of Lamina 0.1 saved."""
    return {"decision", "prediction"} <= row.keys()


def _is_remark(table: Path, row: dict[str, str]) -> bool:
    """Whether a row is a total or a footnote: one cell, which neither names nor finds a file."""
    text = row["image"]
    alone = len(row) > 1 and sum(map(bool, row.values())) == 1
    if not (text and alone) or re.search(r"[/\\]|\.[A-Za-z]", text):
        return False
    return len(text.encode()) > _NAME_BYTES or not _file(table, text).exists()


def _channels(table: Path, cell: str) -> list[str]:
    """The files that a cell names: one, if the bar is part of that file's name."""
    parts = [part for part in cell.split(CHANNEL_SEPARATOR) if part.strip()]
    return [cell] if len(parts) > 1 and os.path.lexists(table.parent / cell) else parts


def _file(table: Path, cell: str) -> Path:
    path = path_from_cell(cell, table.parent)
    if "\0" in str(path) or any(len(os.fsencode(part)) > _NAME_BYTES for part in path.parts):
        raise LaminaError(f"{table} holds {cell!r:.60}, which is not a path. Correct that cell.")
    # Outside Windows, a backslash can be part of a name.
    literal = table.parent / cell
    return literal if "\\" in cell and os.path.lexists(literal) else as_on_disk(path)
