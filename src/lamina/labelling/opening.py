"""From what the user names to a project: bare scans, a data set, predictions or earlier work."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path

from lamina.cohort.cases_table import OWNED
from lamina.cohort.corrections import CORRECTED
from lamina.cohort.migrations import REVIEW_FILE
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import path_as_cell, path_from_cell
from lamina.datasets import Case, Dataset, check, open_dataset, open_inputs
from lamina.datasets.description_file import DESCRIPTION_FILE, read_description
from lamina.datasets.layouts.cases_csv import TABLE_FILE
from lamina.datasets.layouts.dicom_export import open_export
from lamina.datasets.names import folded, named
from lamina.datasets.own_output import is_predictions
from lamina.datasets.recognition import recognise
from lamina.labelling.project import Notes, Predicted, Project, read_notes, with_cells

_SURVEYED_MASKS = 16
_UNDRAWN = 255
_ABOUT_THE_PREDICTION = {*OWNED, "from_split", "prediction", "digest", "rejected"}


def folder_for(data: Path, out: Path | None) -> Path:
    """Where the work goes: `out`, or `data` if that is earlier work, or else a folder beside it."""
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
        raise LaminaError(f"{out} lies in {data}, which is never changed. Give --out a new folder.")
    if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
        raise LaminaError(f"{folder} is not an empty folder. Give --out a new one.")
    return folder


def open_project(data: Path, folder: Path, model: Path | None) -> Project:
    """Begin in `folder`, or go on there with any scans that `data` has gained."""
    data, notes = data.resolve(), read_notes(folder)
    if notes and (folder / TABLE_FILE).exists():
        dataset, source = open_dataset(folder), None
        if folder not in (data, data.parent):
            if path_from_cell(notes.source, folder).resolve() != data:
                raise LaminaError(
                    f"{folder} holds the labels of {notes.source}, not of {data}. Give --out "
                    f"another folder, or go on with `lamina label {folder}`."
                )
            source = _source(data)
    else:
        source, notes = _source(data), Notes(source=path_as_cell(data, folder))
        dataset = Dataset(folder, TABLE_FILE, _description(source), ())
    description = dataset.description
    if model:
        description = _with_model(description, model)
        notes = notes.model_copy(update={"model": path_as_cell(model, folder)})
    dataset = replace(dataset, description=_with_undrawn(description))
    project = Project(*(_joined(dataset, source, notes) if source else (dataset, notes)))
    project.save()
    return project


def _source(data: Path) -> Dataset:
    if is_predictions(data):
        return _reviewed(open_dataset(data))
    if data.is_dir() and not recognise(data) and open_export(data):
        return open_dataset(data)
    dataset = open_inputs([data])
    beside = (data if data.is_dir() else data.parent) / DESCRIPTION_FILE
    if beside.is_file() and not recognise(data):
        return replace(dataset, description=read_description(beside))
    return dataset


def _reviewed(predictions: Dataset) -> Dataset:
    """With the decisions and corrections that are in the folder already."""
    review = predictions.root / REVIEW_FILE
    decided = {c.name: c for c in open_dataset(review).cases} if review.is_file() else {}
    cases = []
    for case in predictions.cases:
        said = decided.get(case.name, case)
        correction = case.label and predictions.root / CORRECTED / case.label.name
        if said.author == "accepted":
            case = replace(case, author="accepted")
        elif correction and correction.exists() and not said.flagged:
            case = replace(case, label=correction, author="corrected")
        cells = {column: said.extra.get(column, "") for column in ("decision", "note")}
        if case.author == "corrected" and cells["decision"] == "flagged":  # and since mended
            cells["decision"] = ""
        cases.append(with_cells(case, cells))
    return replace(predictions, cases=tuple(cases))


def _joined(dataset: Dataset, source: Dataset, notes: Notes) -> tuple[Dataset, Notes]:
    known = {os.path.realpath(case.file) for case in dataset.cases}
    taken = {folded(case.name) for case in dataset.cases}
    new = [case for case in source.cases if not known or os.path.realpath(case.file) not in known]
    cases, predicted = list(dataset.cases), dict(notes.predicted)
    for case in new:
        names = (f"{case.name}_{n}" if n > 1 else case.name for n in count(1))
        case = replace(case, name=next(name for name in names if folded(name) not in taken))
        taken.add(folded(case.name))
        if case.label and case.author == "model":
            said = case.prediction
            predicted[case.name] = Predicted(
                mask=path_as_cell(case.label, dataset.root),
                score=said.review_score if said else None,
                reasons=said.reasons if said else (),
            )
        cases.append(_as_listed(case))
    notes = notes.model_copy(update={"predicted": predicted})
    return replace(dataset, cases=named(cases)), notes


def _as_listed(case: Case) -> Case:
    """A model's mask is only a proposal, so its case has none yet."""
    if case.prediction:
        extra = {key: cell for key, cell in case.extra.items() if key not in _ABOUT_THE_PREDICTION}
        case = replace(case, extra=extra, split=case.split or case.prediction.from_split)
    if case.drawn != "all":  # which its data set may have said for all its cases
        case = with_cells(case, {"drawn": case.drawn})
    return replace(case, label=None, author="person") if case.author == "model" else case


def _description(source: Dataset) -> Description:
    """Where nothing names the labels, a sample of the masks says which there are."""
    masked, description = [case for case in source.cases if case.label], source.description
    if any(case.drawn == "slices" for case in masked) and (description.ignore or 0) < 0:
        description = description.model_copy(update={"ignore": None})  # no picture could hold it
    if description.labels or not masked:
        return description
    sample = masked[:: -(-len(masked) // _SURVEYED_MASKS)]
    found = check(replace(source, cases=tuple(sample))).description
    return description.model_copy(update={"labels": found.labels, "overlaps": found.overlaps})


def _with_model(description: Description, model: Path) -> Description:
    from lamina.model.file import read_info

    learned = read_info(model).description
    if description.labels:
        return description
    own: dict[str, object] = {
        "spacing_mm": description.spacing_mm,
        "mask_header": description.mask_header,
    }
    own |= {"ignore": description.ignore if description.ignore not in learned.labels else None}
    return learned.model_copy(update=own | {"modality": description.modality or learned.modality})


def _with_undrawn(description: Description) -> Description:
    if description.ignore is not None:
        return description
    taken = {*description.foreground, *description.background}
    free = next(value for value in range(_UNDRAWN, -2, -1) if value not in taken)
    return description.model_copy(update={"ignore": free})
