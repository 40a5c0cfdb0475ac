"""A drawing project: the folder that `lamina label` fills, which is an ordinary data set."""

import json
import os
import secrets
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Literal

from pydantic import Field

from lamina.cohort.records import image_cell
from lamina.core.description import DESCRIPTION_FILE, Description, read_description
from lamina.core.errors import LaminaError
from lamina.core.files import path_as_cell, path_from_cell, write_csv, write_json
from lamina.core.settings import Settings
from lamina.core.text import folded
from lamina.datasets import Case, Dataset, check, open_dataset, open_inputs, write_description
from lamina.datasets.case import CASE_COLUMNS
from lamina.datasets.layouts.cases_csv import AUTHOR_COLUMN
from lamina.datasets.layouts.dicom_export import open_export
from lamina.datasets.listing import LABELLING_NOTES, TABLE_FILE
from lamina.datasets.names import named
from lamina.datasets.opening import recognise
from lamina.labelling import migrations
from lamina.labelling.structures import undrawn_value

MASKS, VERSIONS = "labels", "versions"

_OWN_COLUMNS = (AUTHOR_COLUMN, "decision", "note", "finished_slices")
_SURVEYED_MASKS = 16

# For each structure, its voxels in both a proposal and the finished slice, and in the two summed.
Overlap = dict[int, tuple[int, int]]


class Notes(Settings):
    """What a project must remember that a data set has no place for.

    Attributes:
        format_version: The version of this record.
        identity: Tells this project's unsaved edits from others' in a browser's storage.
        source: The scans' folder, relative to the project, as is `model`.
        model: The model that the user gave to start from.
        model_digest: Identifies that model wherever it lies.
        model_values: The value here of each of that model's structures, whatever it is now called.
        port: The port on which Lamina 0.1 served it, where a browser may still hold unsent edits.
        order: The structures in the order that the page lists them. Any other is a late one.
        removed: The names of removed structures, by their values, which are never given out again.
        matches: How each slice's proposal matched the drawing, in the order they were finished.
    """

    format_version: Literal[2] = 2
    identity: str = Field(default_factory=lambda: secrets.token_hex(8))
    source: str
    model: str | None = None
    model_digest: str = ""
    model_values: dict[int, int] = {}
    port: int = 0
    order: tuple[int, ...] = ()
    removed: dict[int, str] = {}
    matches: dict[str, Overlap] = {}


class Project:
    """A project's table, description and notes.

    Each change is on disk before it is in memory, so a failed write changes nothing.
    """

    def __init__(self, dataset: Dataset, notes: Notes) -> None:
        self.dataset, self.notes, self.folder = dataset, notes, dataset.root
        self.cases = {case.name: case for case in dataset.cases}
        self._rows = {case.name: self._row(case) for case in dataset.cases}
        self._lock = Lock()

    def owns(self, mask: Path | None) -> bool:
        """Whether this mask was drawn here. No other is ever written to."""
        return mask is not None and mask.parent == self.folder / MASKS

    def save(self) -> None:
        """Write it all. The table comes last, because with it the folder is a data set."""
        self.note()
        self.describe(self.dataset.description)
        self._write(self._rows)

    def note(self, **changes: object) -> None:
        self.notes = write_notes(self.folder, self.notes.model_copy(update=changes))

    def describe(self, description: Description) -> None:
        with self._lock:
            write_description(description, self.folder / DESCRIPTION_FILE)
            self.dataset = replace(self.dataset, description=description)

    def update(self, *changed: Case) -> None:
        with self._lock:
            rows = self._rows | {case.name: self._row(case) for case in changed}
            if rows != self._rows:
                self._write(rows)
            self._rows, self.cases = rows, self.cases | {case.name: case for case in changed}
            self.dataset = replace(self.dataset, cases=tuple(self.cases.values()))

    def _row(self, case: Case) -> dict[str, object]:
        cells = dict(case.cells)
        if case.undrawn or "undrawn" in cells:
            cells["undrawn"] = "|".join(map(str, case.undrawn))
        if case.drawn != "all" or "drawn" in cells:
            cells["drawn"] = case.drawn
        return {
            **cells,
            "case": case.name,
            "image": image_cell(case.images, self.folder),
            "label": case.label and path_as_cell(case.label, self.folder),
            "patient": case.patient,
            "split": case.split,
            AUTHOR_COLUMN: case.label and case.author,
        }

    def _write(self, rows: dict[str, dict[str, object]]) -> None:
        others = (column for row in rows.values() for column in row)
        columns = list(dict.fromkeys([*CASE_COLUMNS, *_OWN_COLUMNS, *others]))
        write_csv(self.folder / TABLE_FILE, columns, rows.values())


def read_notes(folder: Path) -> Notes | None:
    """None if `folder` is not a drawing project."""
    file = folder / LABELLING_NOTES
    if not file.is_file():
        return None
    try:
        return Notes.model_validate(migrations.upgraded_notes(dict(json.loads(file.read_bytes()))))
    except (ValueError, TypeError):
        raise LaminaError(
            f"{file} is damaged, or is from a newer Lamina. Upgrade, or delete it and run "
            f"`lamina label {folder}`, which goes on from the same masks in a new folder."
        ) from None


def write_notes(folder: Path, notes: Notes) -> Notes:
    write_json(folder / LABELLING_NOTES, notes.model_dump(mode="json"))
    return notes


def folder_for(data: Path, out: Path | None) -> Path:
    """Where the work goes: `out`, or `data` if that is a project, or else a folder beside it."""
    if not os.path.lexists(data):
        raise LaminaError(f"{data} does not exist. Give a folder of scans.")
    given = data.resolve()
    home = given if given.is_dir() else given.parent
    if out is None and read_notes(home):
        return home
    name = home if given.is_dir() or given.suffix.lower() in (".csv", ".tsv") else given
    folder = out.resolve() if out else name.parent / f"{name.name}-labelled"
    if read_notes(folder):
        return folder
    if given.is_dir() and folder.is_relative_to(given):
        raise LaminaError(f"{out} lies in {data}, which is never changed. Give `out=` another.")
    if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
        raise LaminaError(f"{folder} is not an empty folder. Give `out=` a new one.")
    return folder


def open_project(data: Path, folder: Path, learned: Description | None = None) -> Project:
    """Begin a project in `folder`, or go on with it, adding any scans that `data` has gained.

    `learned` is a model's description, whose structures are taken if `data` names none.
    """
    data, notes = data.resolve(), read_notes(folder)
    if notes and (folder / TABLE_FILE).exists():
        dataset, source = open_dataset(folder), None
        if folder not in (data, data.parent):
            if path_from_cell(notes.source, folder).resolve() != data:
                raise LaminaError(
                    f"{folder} holds the labels of {notes.source}, not of {data}. Give `out=` "
                    f"another folder, or go on with `lamina label {folder}`."
                )
            source = _open_source(data)
    else:
        source, notes = _open_source(data), notes or Notes(source=path_as_cell(data, folder))
        kept = folder / DESCRIPTION_FILE  # it is there if only the table was deleted
        description = read_description(kept) if kept.is_file() else _source_description(source)
        dataset = Dataset(folder, TABLE_FILE, description, ())
    description = dataset.description
    if learned and not description.labels:
        description = _with_model_labels(description, learned)
    description = description.model_copy(
        update={"ignore": undrawn_value(description), "drawn": "all"}  # each row says its own
    )
    cases = _joined(dataset.cases, source.cases) if source else dataset.cases
    cases = tuple(replace(case, findings=()) for case in cases)  # unwritten edits are written now
    migrations.index_versions(folder / VERSIONS, description.foreground)
    project = Project(replace(dataset, description=description, cases=cases), notes)
    project.save()
    return project


def _open_source(data: Path) -> Dataset:
    if data.is_dir() and not recognise(data) and open_export(data):
        return open_dataset(data)
    dataset = open_inputs([data])
    beside = (data if data.is_dir() else data.parent) / DESCRIPTION_FILE
    if beside.is_file() and not recognise(data):
        return replace(dataset, description=read_description(beside))
    return dataset


def _joined(listed: tuple[Case, ...], found: tuple[Case, ...]) -> tuple[Case, ...]:
    """The `listed` cases, and then those `found` whose scans are not among them."""
    known = {os.path.realpath(case.file) for case in listed}
    cases, taken = list(listed), {folded(case.name) for case in listed}
    for case in found:
        if not known or os.path.realpath(case.file) not in known:
            names = (f"{case.name}_{n}" if n > 1 else case.name for n in count(1))
            cases.append(replace(case, name=next(n for n in names if folded(n) not in taken)))
            taken.add(folded(cases[-1].name))
    return named(cases)


def _source_description(source: Dataset) -> Description:
    """The source's description. If it names no label, a sample of the masks says which exist."""
    masked, description = [case for case in source.cases if case.label], source.description
    if any(case.drawn == "slices" for case in masked) and (description.ignore or 0) < 0:
        description = description.model_copy(update={"ignore": None})  # no picture could hold it
    if description.labels or not masked:
        return description
    sample = masked[:: -(-len(masked) // _SURVEYED_MASKS)]
    found = check(replace(source, cases=tuple(sample))).description
    return description.model_copy(update={"labels": found.labels, "overlaps": found.overlaps})


def _with_model_labels(description: Description, learned: Description) -> Description:
    own = {
        "spacing_mm": description.spacing_mm,
        "mask_header": description.mask_header,
        "ignore": description.ignore if description.ignore not in learned.labels else None,
        "modality": description.modality or learned.modality,
    }
    return learned.model_copy(update=own)
