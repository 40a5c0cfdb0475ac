"""What a command has to do about each case, given what the folder holds. It changes nothing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lamina.cohort.cases_table import about, image_cell, images_in
from lamina.cohort.digests import ScanDigest, scan_digest, summed
from lamina.cohort.records import Record, Records, kept
from lamina.cohort.reviews import REVIEW_FILE, correction_of
from lamina.cohort.undigested import dates_match
from lamina.datasets.case import Case

Format = Literal["same", "nifti", "nrrd", "dicom-seg", "rtstruct", "per-label"]


@dataclass(frozen=True)
class Job:
    """`model` identifies the weights, and `settings` all else that could change a mask."""

    model: str
    settings: str
    format: Format

    def key(self, scan: ScanDigest) -> str:
        return summed(self.model, self.settings, scan.content)


@dataclass(frozen=True)
class Task:
    """To `confirm` is to segment again, and keep the mask that is there if the two agree.

    A case that must `fail` has a `message`. `scan_changed` tells of the recorded mask's scan.
    """

    action: Literal["skip", "segment", "confirm", "fail"]
    record: Record | None = None
    message: str = ""
    scan_changed: bool = False
    namesake: bool = False


def triage(records: Records, job: Job, case: Case, record: Record | None) -> Task:
    if record is None or record.row is None:
        return Task("segment", record)
    folder, listed = records.folder, records.is_listed(record)
    scan = scan_digest(case.images, folder, record.scan)
    if listed and (other := _namesake(case, scan, record.row["image"], folder)):
        message = (
            f"{case.file} would replace the mask of {other}, which has the same name. "
            "Give both in one command, or give --out another folder."
        )
        return Task("fail", record, message, namesake=True)
    if not scan.content:
        message = f"{case.file} cannot be read. Check that all its files are there."
        return Task("fail", record, message) if listed else Task("segment", record)
    if record.scan:
        same = (record.key, record.format) == (job.key(scan), job.format)
    else:
        same = dates_match(records, case, record, (job.model, job.settings, job.format))
    if same and records.at_hand(case.name, record) == record.files:
        return Task("skip", current(record, job, case, scan, folder))
    edited = records.edited(record)
    unsure = listed and record.scan is None and record.row["model"] == job.model
    if unsure and (edited or (folder / REVIEW_FILE).exists() or correction_of(records, record)):
        return Task("confirm", record)
    changed = bool(record.scan and record.scan.content != scan.content)
    task = Task("segment", record, scan_changed=changed)
    return replace(task, action="fail", message=kept(edited[0])) if edited else task


def current(record: Record, job: Job, case: Case, scan: ScanDigest, folder: Path) -> Record:
    """`record` as this job's result for `case`, wherever its scan now lies."""
    row = (record.row or {}) | about(case, folder)
    return Record(key=job.key(scan), row=row, files=record.files, scan=scan, format=job.format)


def _namesake(case: Case, scan: ScanDigest, earlier: str, folder: Path) -> Path | None:
    """The scan of the recorded mask, if it is still there and is not this one."""
    if earlier == image_cell(case.images, folder):
        return None
    images = images_in(earlier, folder)
    # A DICOM series that has gained slices may be known by another of its files.
    theirs, ours = (
        {file.resolve() for cell in found.files for file in images_in(cell, folder)}
        for found in (scan_digest(images, folder), scan)
    )
    return images[0] if theirs and theirs.isdisjoint(ours) else None
