"""The folder that labelling fills. It is an ordinary data set, with its own notes tucked away."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from lamina.cohort.cases_table import image_cell
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import path_as_cell, path_from_cell, write_csv, write_json
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset, write_description
from lamina.datasets.description_file import DESCRIPTION_FILE
from lamina.datasets.layouts.cases_csv import AUTHOR_COLUMN, TABLE_FILE
from lamina.datasets.own_output import LABELLING_NOTES
from lamina.datasets.tables import CASE_COLUMNS

MASKS, VERSIONS, CACHE = "labels", "versions", ".cache"
OWN_COLUMNS = (AUTHOR_COLUMN, "decision", "note", "finished_slices")


class Predicted(Settings):
    """A mask of `lamina predict`, which is proposed until a model does better."""

    mask: str
    score: float | None = None
    reasons: tuple[str, ...] = ()


class Notes(Settings):
    """What a data set has no place for. Paths are as a table in the folder would give them.

    `matches` holds, for each slice in the order they were finished, each structure's voxels in
    both the proposal and the finished slice, and its voxels in the two together.
    """

    format_version: Literal[1] = 1
    identity: str = Field(default_factory=lambda: secrets.token_hex(8))
    source: str
    model: str | None = None
    port: int = 0
    predicted: dict[str, Predicted] = {}
    matches: dict[str, dict[int, tuple[int, int]]] = {}


class Project:
    """Each change is on disk before it is in memory, so a failed write changes nothing."""

    def __init__(self, dataset: Dataset, notes: Notes) -> None:
        self.dataset, self.notes, self.folder = dataset, notes, dataset.root
        self._rows = [self._row(case) for case in dataset.cases]

    @property
    def cases(self) -> tuple[Case, ...]:
        return self.dataset.cases

    @property
    def description(self) -> Description:
        return self.dataset.description

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    def path(self, cell: str) -> Path:
        return path_from_cell(cell, self.folder)

    def owns(self, mask: Path | None) -> bool:
        """Whether this mask was drawn here. No other is ever written to."""
        return mask is not None and mask.parent == self.folder / MASKS

    def save(self) -> None:
        """The table comes last: with it, the folder is a data set."""
        self.note()
        self.describe(self.description)
        self._write(self._rows)

    def note(self, **changes: object) -> None:
        notes = self.notes.model_copy(update=changes)
        write_json(self.folder / LABELLING_NOTES, notes.model_dump(mode="json"))
        self.notes = notes

    def describe(self, description: Description) -> None:
        write_description(description, self.folder / DESCRIPTION_FILE)
        self.dataset = replace(self.dataset, description=description)

    def update(self, number: int, case: Case) -> None:
        rows, cases = list(self._rows), list(self.cases)
        rows[number], cases[number] = self._row(case), case
        if rows[number] != self._rows[number]:
            self._write(rows)
        self._rows, self.dataset = rows, replace(self.dataset, cases=tuple(cases))

    def _row(self, case: Case) -> dict[str, object]:
        return {
            **case.extra,
            "case": case.name,
            "image": image_cell(case.images, self.folder),
            "label": case.label and path_as_cell(case.label, self.folder),
            "patient": case.patient,
            "split": case.split,
            AUTHOR_COLUMN: case.label and case.author,
        }

    def _write(self, rows: list[dict[str, object]]) -> None:
        others = (column for row in rows for column in row)
        columns = list(dict.fromkeys([*CASE_COLUMNS, *OWN_COLUMNS, *others]))
        write_csv(self.folder / TABLE_FILE, columns, rows)


def read_notes(folder: Path) -> Notes | None:
    """None if `folder` is not one that labelling made."""
    file = folder / LABELLING_NOTES
    if not file.is_file():
        return None
    try:
        return Notes.model_validate_json(file.read_bytes())
    except ValidationError:
        raise LaminaError(
            f"{file} is damaged, or is from a newer Lamina. Upgrade, or delete it and run "
            f"`lamina label {folder}`, which goes on from the same masks in a new folder."
        ) from None


def with_cells(case: Case, cells: Mapping[str, str]) -> Case:
    extra = {**case.extra, **cells}
    return replace(case, extra=extra, flagged=extra.get("decision") == "flagged")


def finished_slices(case: Case) -> int:
    cell = case.extra.get("finished_slices", "")
    return int(cell) if cell.isdecimal() else 0
