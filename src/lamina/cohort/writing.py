"""How `predict` fills a cohort, in an order that keeps its table true wherever it is killed."""

import os
import re
import shutil
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from lamina import formats
from lamina.cohort import migrations
from lamina.cohort.cohort import Cohort
from lamina.cohort.corrections import CORRECTED
from lamina.cohort.records import (
    OWNED,
    PENDING,
    RECORDS,
    Record,
    Records,
    Row,
    ScanDigest,
    case_cells,
    frame_sums,
    image_cell,
    images_in,
    is_coded,
    not_ours,
    rows_in_table,
    scan_digest,
    short_hash,
    write_table,
)
from lamina.cohort.state import INPUTS_FILE, MODELS_FILE, SECOND_READING, chosen_series, read_state
from lamina.core.description import (
    DESCRIPTION_FILE,
    Description,
    read_description,
    write_description,
)
from lamina.core.errors import Finding, LaminaError, collect_findings
from lamina.core.files import digest, path_as_cell, unless_held, write_bytes, write_json
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Case
from lamina.datasets.dataset import is_present
from lamina.datasets.listing import TABLE_FILE
from lamina.datasets.names import from_headers
from lamina.datasets.opening import is_dataset
from lamina.formats.table import RTSTRUCT

Format = Literal["same", "nifti", "nrrd", "dicom-seg", "rtstruct", "per-label"]

_ENDINGS = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd", "dicom-seg": ".dcm", "rtstruct": RTSTRUCT}
_OWN_FOLDERS = ("uncertainty", CORRECTED, SECOND_READING)


@dataclass(frozen=True)
class Job:
    """What one `predict` command makes of each case. It is small, so that workers can take it.

    Attributes:
        folder: The cohort's folder.
        model: The digest of the weights.
        settings: All else that could change a mask.
        format: The masks' format.
        identifiers: Whether rows have DICOM's patient ID and study date in place of codes.
    """

    folder: Path
    model: str
    settings: str
    format: Format
    identifiers: bool = False

    def key(self, scan: ScanDigest) -> str:
        return short_hash(self.model, self.settings, scan.content)

    def draft(self, case: Case, read: Callable[[Case], Scan]) -> "Draft":
        """Read a case. Its digest comes first, so that a scan that changes meanwhile is redone."""
        with collect_findings() as found:
            source = scan_digest(case.images, self.folder)
            scan = read(case)
        return Draft(self, case, scan, source, found)

    def failure(self, case: Case, message: str) -> Row:
        """The row of a case that could not be segmented."""
        outcome = {"status": "failed", "message": message, "model": self.model}
        return case_cells(case, self.folder) | outcome

    def claim(self, record: Record, case: Case, scan: ScanDigest) -> Record:
        """`record` as this job's result for `case`, wherever its scan now lies."""
        row = (record.row or {}) | case_cells(case, self.folder)
        ours = {"key": self.key(scan), "format": self.format, "identifiers": self.identifiers}
        return record.model_copy(update=ours | {"row": row, "scan": scan, "outdated": False})


@dataclass(frozen=True)
class Draft:
    """One case's new files, on their way into the folder. Any process of a command may add them.

    Write the mask with `save`, and any `report` and `uncertainty` at those paths. Then `add` them.
    """

    job: Job
    case: Case
    scan: Scan
    source: ScanDigest
    findings: list[Finding]

    @property
    def mask(self) -> Path:
        if self.job.format == "per-label":
            name = self.case.name
            taken = name.casefold() in _OWN_FOLDERS or formats.format_of(name)
            return self._aside / (f"{name}_structures" if taken or name.endswith(".csv") else name)
        ending = _ENDINGS.get(self.job.format) or formats.mask_ending(self.scan)
        return self._aside / f"{self.case.name}{ending}"

    @property
    def report(self) -> Path:
        return self._aside / f"{self.case.name}.sr.dcm"

    @property
    def uncertainty(self) -> Path:
        ending = ".png" if formats.mask_ending(self.scan) == ".png" else ".nii.gz"
        return self._aside / "uncertainty" / f"{self.case.name}{ending}"

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep the block's findings, and let its refusals name the files as users know them."""
        try:
            with collect_findings() as found:
                yield
        except LaminaError as error:
            raise LaminaError(self._reworded(str(error))) from error
        self.findings.extend(found)

    def save(self, mask: LabelMap) -> None:
        if self.job.format != "per-label":
            return mask.save(self.mask)
        shutil.rmtree(self.mask, ignore_errors=True)  # an earlier one, which was set aside
        formats.write_per_label(mask, self.mask)

    def confirm(self, mask: LabelMap, score: float | None) -> Row | None:
        """Keep the existing mask if a new prediction matches it, and give its row."""
        records, name = self._records, self.case.name
        record = records.load(name)
        if record is None or not records.is_listed(record):
            return None
        same_file = records.mask(record) == self.job.folder / self.mask.name
        if not (same_file and migrations.gives_same_mask(records, record, mask, score)):
            records.save(name, record.model_copy(update={"scan": migrations.EARLIER_SCAN}))
            raise LaminaError(
                f"{self.case.file} now gives another mask than the one that was reviewed. Run "
                "the command again to replace that mask."
            )
        records.save(name, record := self.job.claim(record, self.case, self.source))
        return record.row

    def add(
        self,
        files: Sequence[Path],
        mask: LabelMap,
        score: float | None,
        reasons: Sequence[str],
        checks: Sequence[Finding],
    ) -> Row:
        """Record `files` as the case's, and move them into the folder."""
        records, folder, key = self._records, self.job.folder, self.job.key(self.source)
        names = {file: file.relative_to(self._aside).as_posix() for file in files}
        for name in names.values():
            if (folder / name).exists():  # Lamina's own were withdrawn, so it is a person's
                raise LaminaError(not_ours(folder / name))
        cells = {file: path_as_cell(folder / name, folder) for file, name in names.items()}
        found = [replace(f, message=self._reworded(f.message)) for f in self.findings]
        said = dict.fromkeys((*self.case.findings, *found, *checks))
        row = case_cells(self.case, folder) | {
            "label": cells[self.mask],
            "status": "ok",
            "review_score": None if score is None else round(score, 5),
            "reasons": None if score is None else "; ".join(reasons),
            "uncertainty": cells.get(self.uncertainty),
            "message": "; ".join(f.message for f in said if f.severity != "note"),
            "model": self.job.model,
        }
        digests: dict[str, str | None] = {name: digest([file]) for file, name in names.items()}
        earlier = records.load(self.case.name)
        if earlier and earlier.key == key:  # the same mask in other formats stays beside it
            digests = records.at_hand(self.case.name, earlier) | digests
        record = Record(
            key=key,
            row=row,
            files=digests,
            scan=self.source,
            format=self.job.format,
            identifiers=self.job.identifiers,
            findings=tuple(dict.fromkeys(map(self._without_path, found))),
            checks=tuple(checks),
            frame_sums=frame_sums(mask.voxels),
        )
        records.save(self.case.name, record)
        records.place(self.case.name, record)
        return row

    def _reworded(self, message: str) -> str:
        message = message.removeprefix(f"{self.scan.title}: ")
        return message.replace(str(self._aside), str(self.job.folder))

    def _without_path(self, finding: Finding) -> Finding:
        """Remove the scan's path from the message, since it may name the patient."""
        paths = (self.scan.title, self.case.file, *self.case.file.parents)
        start = "|".join(re.escape(str(path)) for path in paths)
        message = re.sub(rf"^({start})(?=[ :])", "the scan", finding.message)
        return replace(
            finding, message=re.sub(r"^(the|its?|series)\b", lambda m: m[1].title(), message)
        )

    @property
    def _records(self) -> Records:
        return Records(self.job.folder)

    @property
    def _aside(self) -> Path:
        return self._records.aside(self.case.name)


@dataclass(frozen=True)
class _Task:
    """What a command has to do about one case, given what the folder holds.

    Attributes:
        action: To `confirm` is to segment again, and keep the mask that is there if the two agree.
        record: The case's earlier record.
        message: Why the case must `fail`.
        scan_changed: Whether the recorded mask is of another scan.
        namesake: Whether the recorded mask is of another case with the same name.
    """

    action: Literal["skip", "segment", "confirm", "fail"]
    record: Record | None = None
    message: str = ""
    scan_changed: bool = False
    namesake: bool = False


@dataclass
class OutputFolder:
    """One command's work in a folder, whose lock it holds: `begin`, a `Draft` a case, `end`."""

    job: Job
    cases: Sequence[Case]
    description: Description
    _tasks: dict[str, _Task] = field(default_factory=dict)
    _unfinished: list[Row] = field(default_factory=list)
    _relabelled: bool = False

    @property
    def path(self) -> Path:
        return self.job.folder

    @property
    def records(self) -> Records:
        return Records(self.path)

    def begin(self, model: Mapping[str, Any]) -> dict[str, Row]:
        """Clear the way for the cases to segment, and give the rows of all the others by name.

        Args:
            model: What `Cohort.models` is to say of the job's model.
        """
        records, earlier = self.records, self.records.load_all()
        written = records.root / DESCRIPTION_FILE
        self._relabelled = written.exists() and (
            read_description(written).model_dump() != self.description.model_dump()
        )
        reviewed = self._secure_readers_work(earlier)
        chosen = chosen_series(self.path)
        for case in self.cases:
            task = self._triage(case, earlier.get(case.name), reviewed, case.name in chosen)
            if self._relabelled and task.action == "confirm":
                task = replace(task, action="segment")
            self._tasks[case.name] = task
        self._unfinished = self._left_unfinished(earlier, reviewed)
        self._refuse_mixing(earlier)
        leaving = {
            name: task.record
            for name, task in self._tasks.items()
            if task.record and (task.action == "segment" or not self._stands(task))
        }
        records.root.mkdir(exist_ok=True)
        self._list(earlier, hidden=leaving)
        for name, record in leaving.items():
            if not self._stands(self._tasks[name]):
                records.save(name, record.model_copy(update={"outdated": True}))
            records.withdraw(name, record)
        self._describe(model)
        self._keep_listing(chosen)
        rows = {}
        for case in self.cases:
            task = self._tasks[case.name]
            if task.action == "skip" and task.record and task.record.row:
                if task.record != earlier[case.name]:
                    records.save(case.name, task.record)
                records.place(case.name, task.record)
                rows[case.name] = task.record.row
            elif task.action == "fail":
                rows[case.name] = self.job.failure(case, task.message)
        records.tidy(TABLE_FILE, DESCRIPTION_FILE)
        if rows:
            self.update(rows)
        return rows

    def update(self, rows: Mapping[str, Row]) -> None:
        """Bring the table up to date. `rows` says which cases have failed."""
        self._list(self.records.load_all(), rows)

    def end(self, rows: Mapping[str, Row]) -> None:
        """Give the cases that failed their earlier masks back, where those are still true."""
        for name, task in self._tasks.items():
            if task.record and rows[name]["status"] != "ok" and self._stands(task):
                self.records.place(name, task.record)
        with unless_held():
            self.update(rows)

    def _secure_readers_work(self, earlier: Mapping[str, Record]) -> set[str]:
        """Log all work on the present masks before any is replaced. Gives the cases with any."""
        if not (any(map(self.records.is_listed, earlier.values())) or rows_in_table(self.path)):
            return set()
        cohort = Cohort(self.path, predicting=True)
        migrations.import_earlier_work(cohort)
        cohort.save_edits()
        if cohort.has_second_reading:
            Cohort(self.path, second_reading=True, predicting=True).save_edits()
        return {row.case for row in cohort.history()}

    def _left_unfinished(self, earlier: Mapping[str, Record], reviewed: set[str]) -> list[Row]:
        """The rows of other commands' cases with no mask, while a scan or a decision remains."""
        ours = {image_cell(case.images, self.path) for case in self.cases}
        rows = []
        for row in rows_in_table(self.path):
            name, record = row["case"], earlier.get(row["case"])
            if name in self._tasks or (record and self.records.is_listed(record)):
                continue
            present = all(map(is_present, images_in(row["image"], self.path)))
            if name in reviewed or (present and row["image"] not in ours):
                gone = dict.fromkeys(OWNED[2:]) | {"status": "pending", "message": PENDING}
                rows.append(row | gone if row["status"] == "ok" else row)
        return rows

    def _triage(self, case: Case, record: Record | None, reviewed: set[str], chosen: bool) -> _Task:
        """Decide what to do about a case. It changes nothing."""
        if record is None or record.row is None:
            return _Task("segment", record)
        records, job = self.records, self.job
        listed, scan = records.is_listed(record), scan_digest(case.images, self.path, record.scan)
        if listed and not chosen and (other := self._namesake(case, scan, record.row["image"])):
            message = (
                f"{case.file} would replace the mask of {other}, which has the same name. "
                "Give both in one command, or give `out=` another folder."
            )
            return _Task("fail", record, message, namesake=True)
        if not scan.content:
            message = f"{case.file} cannot be read. Check that all its files are there."
            return _Task("fail", record, message) if listed else _Task("segment", record)
        if record.scan:
            same = (record.key, record.format) == (job.key(scan), job.format)
        else:
            settings = (job.model, job.settings, job.format)
            same = migrations.has_same_dates(records, case, record, settings)
        if same and records.at_hand(case.name, record) == record.files:
            return _Task("skip", job.claim(record, case, scan))
        edited = records.edited(record)
        unsure = listed and record.scan is None and record.row["model"] == job.model
        if unsure and (edited or case.name in reviewed):
            return _Task("confirm", record)
        changed = bool(record.scan and record.scan.content != scan.content)
        task = _Task("segment", record, scan_changed=changed)
        return replace(task, action="fail", message=not_ours(edited[0])) if edited else task

    def _namesake(self, case: Case, scan: ScanDigest, earlier: str) -> Path | None:
        """The scan of the recorded mask, if it is still there and is not this one."""
        if earlier == image_cell(case.images, self.path):
            return None
        images = images_in(earlier, self.path)
        # A DICOM series that has gained slices may be known by another of its files.
        theirs, ours = (
            {file.resolve() for cell in found.files for file in images_in(cell, self.path)}
            for found in (scan_digest(images, self.path), scan)
        )
        return images[0] if theirs and theirs.isdisjoint(ours) else None

    def _stands(self, task: _Task) -> bool:
        """Whether a case's earlier mask remains one of its scan, under the folder's labels."""
        return task.action == "skip" or not (task.scan_changed or self._relabelled)

    def _refuse_mixing(self, earlier: Mapping[str, Record]) -> None:
        """Refuse a command after which the folder would hold two kinds of labels or of names."""
        records, folder, identifiers = self.records, self.path, self.job.identifiers
        ours = {name for name, task in self._tasks.items() if not task.namesake}
        others = [r for name, r in earlier.items() if name not in ours and records.is_listed(r)]
        unlike = [record.row or {} for record in others if record.identifiers != identifiers]
        inputs = read_state(folder, INPUTS_FILE)
        named = {name for name, own in inputs.items() if own["identifiers"]}
        unlike += [row for row in self._unfinished if (row["case"] in named) != identifiers]
        cells = (case_cells(case, folder) for case in self.cases)
        if unlike and any(map(is_coded, unlike if identifiers else cells)):
            raise LaminaError(
                f"{folder} holds other cases, such as {unlike[0]['case']}, that are named by "
                f"{'codes' if identifiers else 'patient IDs and dates'}, and a table may not mix "
                f"the two. {'Leave out' if identifiers else 'Give'} `identifiers=True`, or give "
                "all the scans in one command."
            )
        if not self._relabelled:
            return
        drawn = (folder / reading / CORRECTED for reading in ("", SECOND_READING))
        if others or any(any(corrections.glob("[!.]*")) for corrections in drawn):
            raise LaminaError(
                f"{folder} holds masks with other labels or spacing, which would be misread. Give "
                f"`out=` another folder. To give those masks a spacing, and keep their review, set "
                f"spacing_mm in its {DESCRIPTION_FILE}."
            )
        shown, written = folder / DESCRIPTION_FILE, records.root / DESCRIPTION_FILE
        if shown.exists() and shown.read_bytes() != written.read_bytes():
            raise _another_folder(f"{shown} was edited for other labels or spacing than these")

    def _describe(self, model: Mapping[str, Any]) -> None:
        """Write dataset.toml and record the model. A hidden copy reveals later edits."""
        shown, written = self.path / DESCRIPTION_FILE, self.records.root / DESCRIPTION_FILE
        if self._relabelled:
            shown.unlink(missing_ok=True)
        if self._relabelled or not written.exists():
            write_description(self.description, written)
        if not shown.exists():
            write_bytes(shown, written.read_bytes())
        models = read_state(self.path, MODELS_FILE)
        models.pop(self.job.model, None)  # so that the latest comes last
        write_json(self.records.state / MODELS_FILE, models | {self.job.model: model})

    def _keep_listing(self, chosen: Container[str]) -> None:
        """Store what listing the inputs found. It holds for failed and skipped cases too."""
        stored = read_state(self.path, INPUTS_FILE)
        inputs = dict(stored)
        for case in (case for case in self.cases if not self._tasks[case.name].namesake):
            series = [[title, path_as_cell(image, self.path)] for title, image in case.study_series]
            series = series if len(series) > 1 else []
            if not series and case.name in chosen:  # `predict_series` lists no study
                series = stored.get(case.name, {}).get("series", [])
            inputs[case.name] = {
                "findings": list(map(asdict, case.findings)),
                "series": series,
                "identifiers": self.job.identifiers,
            }
        inputs = {name: own for name, own in inputs.items() if any(own.values())}
        if inputs != stored:
            write_json(self.records.state / INPUTS_FILE, inputs)

    def _list(
        self,
        earlier: Mapping[str, Record],
        outcomes: Mapping[str, Row] | None = None,
        hidden: Mapping[str, Record] | None = None,
    ) -> None:
        """List this command's cases, and after them those of earlier commands."""
        recorded = {name: record.row for name, record in earlier.items() if record.row}
        masks = {
            name: row
            for name, row in recorded.items()
            if name not in (hidden or ()) and self.records.is_listed(earlier[name])
        }
        rows = []
        for case in self.cases:
            mask, outcome = masks.pop(case.name, None), (outcomes or {}).get(case.name)
            cells = {} if self._tasks[case.name].namesake else case_cells(case, self.path)
            if mask and outcome and outcome["status"] != "ok":
                said = filter(None, (mask["message"], f"Not replaced: {outcome['message']}"))
                rows.append(mask | cells | {"message": "; ".join(said)})
            elif mask:
                rows.append(mask | cells)
            elif outcome and outcome["status"] != "ok":
                rows.append(outcome)
            else:
                rows.append(case_cells(case, self.path) | {"status": "pending", "message": PENDING})
        write_table(self.path, [*rows, *masks.values(), *self._unfinished], list(recorded.values()))


def with_chosen_series(cases: Sequence[Case], folder: Path) -> tuple[Case, ...]:
    """`cases`, each with the scan that a reader chose in place of its own, if any did."""
    chosen = {name: images_in(cell, folder) for name, cell in chosen_series(folder).items()}
    listed = {os.path.realpath(case.file) for case in cases} if chosen else set()
    return tuple(
        with_scan(case, chosen[case.name][0])
        if case.name in chosen and os.path.realpath(chosen[case.name][0]) not in listed
        else case
        for case in cases
    )


def last_settings(folder: Path) -> dict[str, Any] | None:
    """What the latest command gave `OutputFolder.begin` of its model, with the model's digest."""
    models = [model | {"digest": key} for key, model in read_state(folder, MODELS_FILE).items()]
    return models[-1] if models else None


def with_scan(case: Case, image: Path) -> Case:
    """`case` with another scan of the same study, and with what that one's header says."""
    if os.path.realpath(image) == os.path.realpath(case.file):
        return case
    notes = tuple(finding for finding in case.findings if finding.severity == "note")
    other = replace(case, images=(image,), findings=notes, heart_rate_bpm=None, condition="")
    return from_headers([other])[0]


def check_place(folder: Path, cases: Sequence[Case]) -> None:
    """Refuse a folder in which a user's data would be replaced or misread."""
    real = os.path.realpath(folder)
    for file in (file for case in cases for file in (*case.images, case.label) if file):
        target = os.path.realpath(file)
        if real in (target, str(Path(target).parent), os.path.realpath(file.parent)):
            raise _another_folder(
                f"{folder} holds the input {file.name}, which a mask could replace"
            )
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        if formats.format_of(folder) or folder.suffix.lower() == ".csv":
            raise _another_folder(f"{folder} is named as a file, but masks go into a folder")
    elif not (folder / RECORDS).is_dir():
        for file in folder.iterdir():
            if file.name.lower() in (TABLE_FILE, DESCRIPTION_FILE):
                raise _another_folder(
                    f"{file} was not written by `lamina predict`, and would be replaced"
                )
        if is_dataset(folder):
            raise _another_folder(
                f"{folder} is a data set, and predictions would be taken for its true masks"
            )


def _another_folder(conflict: str) -> LaminaError:
    return LaminaError(f"{conflict}. Give `out=` another folder.")
