"""Opening what earlier versions of Lamina stored in and beside a folder of predictions.

- `review.csv`, which the HTML report saved, with corrected masks in `corrected/`.
- `NAME-labelled/`, the project that `lamina label NAME` made from a folder of predictions.
- Records that know a scan only by its path and date, as version 0.1 wrote them.

Decisions and corrections are taken into the cohort's log once each, and the old files stay.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from lamina import formats
from lamina.cohort.cohort import Cohort
from lamina.cohort.decisions import Action, Decision, now
from lamina.cohort.records import (
    Record,
    Records,
    Rows,
    ScanDigest,
    image_cell,
    images_in,
    mask_digest,
    short_hash,
)
from lamina.cohort.state import SCAN_CHANGED
from lamina.core.description import DESCRIPTION_FILE, Description, read_description
from lamina.core.errors import LaminaError
from lamina.core.files import path_from_cell
from lamina.core.labels import LabelTable
from lamina.core.overlaps import with_values_moved
from lamina.core.scan import LabelMap
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset
from lamina.datasets.layouts.cases_csv import read_cases_table
from lamina.datasets.listing import TABLE_FILE, as_on_disk

REVIEW_FILE = "review.csv"
PROJECT_SUFFIX = "-labelled"
EARLIER_SCAN = ScanDigest(content="earlier")  # stands for a scan that is known to have changed

_PROJECT_NOTES = ".lamina-label.json"
_ROUNDED_SCORE = 1e-4  # a spreadsheet may round a review score's last digit
# Another machine's arithmetic moves a few voxels, and the review score's last digits.
_MOVED_SHARE = 0.01
_MOVED_SCORE = 0.002


def import_earlier_work(cohort: Cohort, given: Path | None = None) -> None:
    """Take in the review and the project of this cohort, and the one that the user has `given`."""
    folder = cohort.folder
    review, whole = folder / REVIEW_FILE, folder.resolve()
    project = whole.with_name(whole.name + PROJECT_SUFFIX) if whole.name else whole
    for path in dict.fromkeys([review, *([given] if given and given.is_file() else [])]):
        if path.is_file() and is_review(path):
            _import_review(cohort, path)
    for path in dict.fromkeys([project, *([given.resolve()] if given else [])]):
        source = source_of_project(path)
        if source and whole in (source, source.parent):
            _import_project(cohort, path)


def is_review(table: Path) -> bool:
    """Whether a table in a cohort's folder is a review that the HTML report saved."""
    if table.name.lower() == REVIEW_FILE:
        return True
    with suppress(LaminaError, OSError):
        if table.suffix.lower() in (".csv", ".tsv"):
            columns = read_cases_table(table).columns
            return "decision" in columns and "status" not in columns
    return False


def source_of_project(folder: Path) -> Path | None:
    """What `lamina label` was given when it made `folder`, if it did."""
    with suppress(OSError, ValueError, KeyError):
        notes = json.loads((folder / _PROJECT_NOTES).read_bytes())
        return path_from_cell(notes["source"], folder).resolve()
    return None


# review.csv


def _import_review(cohort: Cohort, file: Path) -> None:
    rows: list[Decision] = []
    names: list[str] = []
    for name, cells in _rows_by_case(cohort, file):
        decision, note = cells.get("decision", "").casefold(), cells.get("note", "")
        if decision not in ("", "accepted", "flagged"):
            raise LaminaError(
                f"{file} gives {name} the decision {decision!r:.40}. Write accepted or flagged."
            )
        facts = (decision, note, cells.get("digest"), cells.get("rejected"), cells.get("label"))
        origin = f"{file.name} {short_hash(*facts)}"
        if not _is_new(cohort, name, origin, decision):
            continue
        case = cohort[name]
        names.append(name)
        scan, mask = _digests_seen(cohort, name, cells)
        row = Decision(
            time=now(file.stat().st_mtime),
            case=name,
            decision=_action(decision),
            note=note,
            scan=scan,
            mask=mask,
            origin=origin,
        )
        if _is_overtaken(cohort, row):
            rows.append(replace(row, decision="note", note=case.note or note))
            continue
        label = _path(cells, "label", cohort.folder)
        elsewhere = label not in (None, case.label, case.predicted)
        if decision != "accepted" and label and elsewhere and label.exists():
            noted = _correct(cohort, row, label)
            row = row if noted is row else replace(noted, mask=case.mask_digest)
        rows.append(row)
        # A later review flagged the correction too.
        case, rejected = cohort[name], cells.get("rejected", "").replace("m", " ").split()
        if case.corrected and case.mask_digest in rejected and decision == "accepted":
            with suppress(LaminaError):
                cohort.discard_correction(name, reader="")
        if cohort[name].corrected and case.mask_digest in rejected:
            rows.append(replace(row, decision="flagged", mask=case.mask_digest))
    if rows:
        cohort.log_found_work(*rows)
    for name in names:
        cohort.refresh(name)


def _digests_seen(cohort: Cohort, name: str, cells: Mapping[str, str]) -> tuple[str, str]:
    """The digests of the scan and mask that a row of a review is about."""
    case = cohort[name]
    if cells.get("digest"):
        scan, _, mask = cells["digest"].removeprefix("s").partition("m")
        return scan, mask
    # Version 0.1 wrote no digest. There, the review score tells one prediction from another.
    mask = mask_digest(_path(cells, "prediction", cohort.folder) or case.predicted)
    with suppress(KeyError, ValueError):
        score = float(cells["review_score"].replace(",", "."))
        if case.review_score is not None and abs(score - case.review_score) > _ROUNDED_SCORE:
            mask = "earlier"
    return case.scan_digest, mask


# NAME-labelled/


def _import_project(cohort: Cohort, project: Path) -> None:
    table = project / TABLE_FILE
    for name, cells in _rows_by_case(cohort, table) if table.is_file() else ():
        decision, note = cells.get("decision", "").casefold(), cells.get("note", "")
        label = _path(cells, "label", project)
        drawn = label if label and label.resolve().is_relative_to(project) else None
        origin = f"{project.name} {short_hash(decision, note, mask_digest(drawn))}"
        if not (drawn or decision or note) or not _is_new(cohort, name, origin, decision):
            continue
        case = cohort[name]
        row = Decision(
            time=now(table.stat().st_mtime),
            case=name,
            decision=_action(decision),
            note=note,
            origin=origin,
        )
        stale = any(finding.code == SCAN_CHANGED for finding in case.findings)
        # An acceptance of the prediction's own file came from review.csv, which has its digest.
        copied = decision == "accepted" and not drawn and not case.corrected
        if stale or copied or _is_overtaken(cohort, row):
            row = replace(row, decision="note", note=case.note or note)
        elif drawn:
            row = _correct(cohort, row, drawn, read_description(project / DESCRIPTION_FILE))
        case = cohort[name]
        cohort.log_found_work(replace(row, scan=case.scan_digest, mask=case.mask_digest))
        cohort.refresh(name)


def _over_prediction(
    cohort: Cohort, name: str, file: Path, project: Description
) -> LabelMap | None:
    """A project's mask, with the prediction wherever nothing was drawn. None if that is all."""
    scan, case = cohort.read_scan(name), cohort[name]
    drawn = Dataset(file.parent, TABLE_FILE, project, ()).read_mask(Case(name, (), file), scan)
    moves = _moves_into(cohort, project)
    if case.label:
        below = cohort.read_mask(name, scan)
    else:
        below = replace(drawn, voxels=np.full_like(drawn.voxels, project.background[0]))
    if drawn.voxels.shape != below.voxels.shape:
        raise LaminaError(f"{file} has another shape than {case.label}.")
    moved = with_values_moved(drawn.voxels, moves)
    voxels = np.where(drawn.voxels == project.ignore, below.voxels, moved)
    return None if np.array_equal(voxels, below.voxels) else replace(below, voxels=voxels)


def _moves_into(cohort: Cohort, project: Description) -> dict[int, int]:
    """The cohort's value for each of a project's labels. It gains the structures that it lacks."""
    own = cohort.description
    named = LabelTable.of(own).match(project.labels, guess=False)
    moves, labels = {}, dict(own.labels)
    for value, name in project.labels.items():
        target = named.get(value)
        if target is None and value in own.labels and value not in named.values():
            target = value  # it was renamed in the project
        elif target is None:
            taken = {*labels, *own.foreground, *own.background, own.ignore or 0}
            target = max(taken - {own.ignore}) + 1 if value in taken else value
            labels[target] = name
        moves[value] = target
    if new := {value: name for value, name in labels.items() if value not in own.labels}:
        cohort.set_added_structures(cohort.added_structures | new)
    return moves


# Both


def _rows_by_case(cohort: Cohort, table: Path) -> Iterator[tuple[str, Mapping[str, str]]]:
    """The rows of an old table, each with the name of the cohort's case that it is about."""
    folder = cohort.folder
    cases = Rows([{"case": c.name, "image": image_cell(c.images, folder)} for c in cohort.cases])
    for cells in read_cases_table(table).rows:
        image = image_cell(images_in(cells.get("image", ""), table.parent), folder)
        if name := cases.find({"case": cells.get("case", ""), "image": image}).get("case"):
            yield name, cells


def _is_new(cohort: Cohort, name: str, origin: str, decision: str) -> bool:
    """Whether a row is yet to be logged. An older file, saved again, brings back only a flag."""
    source = origin.rpartition(" ")[0]
    logged = [row.origin for row in cohort.log.of(name) if row.origin.startswith(f"{source} ")]
    return origin not in (logged[-1:] if decision == "flagged" else logged)


def _is_overtaken(cohort: Cohort, row: Decision) -> bool:
    """Whether a reader has worked on the case in the cohort since the old file was saved."""
    saved = datetime.fromisoformat(row.time)
    own = [one.time for one in cohort.log.of(row.case) if one.reader]
    with suppress(ValueError, TypeError):  # a log that was rescued from a spreadsheet's copy
        return any(datetime.fromisoformat(time) >= saved for time in own)
    return True


def _correct(
    cohort: Cohort, row: Decision, file: Path, project: Description | None = None
) -> Decision:
    """Make `file` the correction. If it cannot be, `row` comes back as a flag that says why."""
    try:
        mask = _over_prediction(cohort, row.case, file, project) if project else file
        if mask is not None:
            cohort.correct(row.case, mask, reader="")
    except LaminaError as error:
        note = f"{row.note} (Its correction was not taken in. {error})".strip()
        return replace(row, decision="flagged", note=note)
    return row


def _action(decision: str) -> Action:
    return "accepted" if decision == "accepted" else "flagged" if decision else "note"


def _path(cells: Mapping[str, str], column: str, folder: Path) -> Path | None:
    return as_on_disk(path_from_cell(cells[column], folder)) if cells.get(column) else None


# Records of version 0.1


def has_same_dates(records: Records, case: Case, record: Record, settings: Sequence[str]) -> bool:
    """Whether the record's key, a digest of `settings` and of paths, sizes and dates, holds."""
    with suppress(OSError, LaminaError):
        files = []
        for image in case.images:
            image = next(path for path in (image, *image.parents) if path.exists())
            folder = image if image.is_dir() else image.parent
            beside = sorted(filter(Path.is_file, folder.iterdir())) if _is_series(image) else []
            files += [image, *beside]
        stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        patient = (record.row or {}).get("patient", case.patient)  # headers may have named it since
        facts = (*settings, patient, [image.name for image in case.images], stamps)
        if record.key == hashlib.sha256(ascii(facts).encode()).hexdigest():
            # That key leaves out files such as the .raw behind an .mhd.
            read = (file for image in case.images for file in formats.files_of(image))
            written = records.file(case.name).stat().st_mtime_ns
            return all(file.stat().st_mtime_ns <= written for file in read)
    return False


def gives_same_mask(records: Records, record: Record, mask: LabelMap, score: float | None) -> bool:
    """Whether segmenting again gave the recorded mask or, if that was edited, its review score."""
    file = records.mask(record)
    if file is None or record.row is None:
        return False
    if file in records.edited(record):
        return abs((score or 0) - (record.row.get("review_score") or 0)) <= _MOVED_SCORE
    with suppress(LaminaError):
        earlier = formats.read_mask(file, like=mask).voxels
        if file.suffix == ".dcm":  # a SEG numbers its segments from 1
            return _agree(earlier > 0, mask.voxels > 0)
        return _agree(earlier, mask.voxels)
    return False


def _agree(earlier: np.ndarray, voxels: np.ndarray) -> bool:
    moved = np.count_nonzero(earlier != voxels) if earlier.shape == voxels.shape else np.inf
    return bool(moved <= _MOVED_SHARE * np.count_nonzero(voxels))


def _is_series(file: Path) -> bool:
    if not file.is_file():
        return True
    with file.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"
