"""The state of each case of a cohort: the mask that counts, and the decision in force.

State is never stored. It is worked out from the files that are there and from the log, whose rows
count only for the scan and mask that they name. So nothing goes stale, whichever program changes a
file, and wherever a process is killed.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from lamina.cohort.corrections import CORRECTED, Corrections, Stroke
from lamina.cohort.decisions import (
    DECISIONS_FILE,
    CohortCase,
    Decision,
    DecisionLog,
    Ruling,
    rulings,
)
from lamina.cohort.records import (
    Record,
    Records,
    ScanDigest,
    frame_sums,
    mask_digest,
    read_listing,
    scan_digest,
    short_hash,
    voxel_digest,
)
from lamina.core.description import DESCRIPTION_FILE, Description, read_description
from lamina.core.errors import Finding, LaminaError, warn
from lamina.core.files import refuse_if_locked, write_json
from lamina.core.labels import count_labels
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Author, Case
from lamina.datasets.dataset import has_scan

if TYPE_CHECKING:
    from filelock import BaseFileLock

SECOND_READING = "second-reading"
SCAN_CHANGED = "scan_changed"
MODELS_FILE = "models.json"
INPUTS_FILE = "inputs.json"  # by case: what `predict` knew from listing its inputs
_CHECKS_FILE = "checks.json"
_LOG_FILE = "decisions.jsonl"
_LOCK_SECONDS = 60
_PREDICT_AGAIN = "Run `lamina predict` again."


class _Content(NamedTuple):
    voxels: str  # their digest
    values: list[int]


class CohortState:
    """The cases of a folder of predictions, as its files and its log now have them.

    Args:
        folder: The cohort's folder.
        second_reading: Whether to take the second reader's log and corrections.
        predicting: Whether the caller is the `predict` that holds the folder's lock.
        check_scans: False puts off seeing whether a case's scan has changed until `refresh`.

    Attributes:
        predictions: The cases as cases.csv lists them, each with its prediction.
        added_structures: The names of the labels that the model does not have, by their values.
            Each is undrawn, not absent, in a case whose mask does not hold it.
    """

    def __init__(
        self,
        folder: Path,
        second_reading: bool = False,
        predicting: bool = False,
        check_scans: bool = True,
    ) -> None:
        self._check_scans = check_scans
        self.folder, self.second_reading, self._predicting = folder, second_reading, predicting
        self._records = Records(folder)
        part = SECOND_READING if second_reading else ""
        shown, hidden = folder / part, self._records.state / part
        self.log = DecisionLog(hidden / _LOG_FILE, shown / DECISIONS_FILE)
        self._corrections = Corrections(shown / CORRECTED, hidden)
        self._threads = threading.RLock()
        self._write_depth = 0
        self._scans: dict[str, ScanDigest] = {}
        self._shapes: dict[tuple[str, str], tuple[int, ...]] = {}
        self._last_scan: tuple[object, Scan] | None = None
        self.reload()

    def __len__(self) -> int:
        return len(self._cases)

    def __iter__(self) -> Iterator[CohortCase]:
        return iter(self.cases)

    def __contains__(self, name: object) -> bool:
        return name in self._cases

    def __getitem__(self, name: str) -> CohortCase:
        return self._cases[self._listing(name).name]

    @property
    def cases(self) -> tuple[CohortCase, ...]:
        """Every case, each with its `name`, `qc_status` and `findings`."""
        return tuple(self._cases.values())

    @property
    def description(self) -> Description:
        """The names of the labels, and whatever else the folder's dataset.toml says."""
        return self.predictions.description

    def history(self, name: str | None = None) -> list[Decision]:
        """The rows of the log, or those of one case, the earliest first."""
        with self._threads:
            self.log.read()
            return list(self.log.rows if name is None else self.log.of(self[name].name))

    def reload(self) -> None:
        """Read the whole folder again, as is needed after `predict` has run."""
        with self._threads:
            if not self._predicting:
                refuse_if_locked(self.folder)
            self._recorded = self._records.load_all()
            self.predictions = read_listing(self._records, self._recorded)
            self._listed = {case.name: case for case in self.predictions.cases}
            self._checks = {} if self.second_reading else read_state(self.folder, _CHECKS_FILE)
            inputs = read_state(self.folder, INPUTS_FILE)
            self._found_in_listing = {name: own["findings"] for name, own in inputs.items()}
            written = self._records.root / DESCRIPTION_FILE
            learned = read_description(written) if written.exists() else self.description
            known = {*learned.foreground, *learned.background}
            self._labels = learned.labels
            self.added_structures = {
                value: name for value, name in self.description.labels.items() if value not in known
            }
            self._with_strokes = self._corrections.cases_with_strokes()
            self.log.read()
            unclaimed = {f for files in self._corrections.list_files().values() for f in files}
            self._cases = {name: self._assess(name, self._check_scans) for name in self._listed}
            for name, case in self._listed.items():
                unclaimed.difference_update(self._corrections.files(name, case.label))
            if unclaimed and not self._predicting:
                warn(
                    f"{min(unclaimed)} is not named after any case of {self.folder}, and is not "
                    "used. Give a correction the name of the mask that it corrects."
                )
            if not self.log.is_shown():
                with suppress(LaminaError), self.writing():
                    pass  # which ends by bringing decisions.csv up to date

    def refresh(self, name: str) -> CohortCase:
        """One case as it stands now, with whatever other programs have done to it."""
        with self._threads:
            record = self._records.load(self[name].name)
            if record != self._recorded.get(name):
                self.reload()
            self.log.read()
            self._corrections.list_files()
            self._with_strokes.add(name)
            self._cases[name] = self._assess(self[name].name)
            return self._cases[name]

    def stamp(self, name: str) -> str:
        """A token that changes whenever the case's scan or the mask that counts may have."""
        case = self.refresh(name)
        return short_hash(case.scan_digest, case.mask_digest, len(self._corrections.journal(name)))

    def read_scan(self, name: str) -> Scan:
        """The case's scan."""
        case = self._listing(name)
        key, last = (case.images, self._scan_digest(name)), self._last_scan
        if last is None or last[0] != key:
            self._last_scan = last = key, self.predictions.read_scan(case)
        return last[1]

    def read_mask(self, name: str, scan: Scan | None = None) -> LabelMap:
        """The mask that counts: the correction, else the prediction, with every saved edit."""
        with self._threads:
            case = self.refresh(name)
            strokes = self._strokes(case)
            if case.label is None and not strokes:
                raise LaminaError(f"{name} has no mask. {_first_message(case)}")
            mask = self._read(name, case.label, scan)
            if not strokes:
                return mask
            voxels = np.array(mask.voxels, np.result_type(mask.voxels, self._label_type), order="C")
            for stroke in strokes:
                voxels.reshape(-1)[stroke.indices] = stroke.values
            return replace(mask, voxels=voxels)

    def read_prediction(self, name: str, scan: Scan | None = None) -> LabelMap:
        """The model's own mask."""
        case = self[name]
        if case.predicted is None:
            raise LaminaError(f"{name} has no prediction. {_first_message(case)}")
        return self._read(name, case.predicted, scan)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other threads and processes from changing the cohort. It may be nested."""
        with self._threads:
            try:
                self._records.root.mkdir(exist_ok=True)
                self._lock.acquire(timeout=_LOCK_SECONDS)
            except OSError as error:
                raise LaminaError(
                    f"{self.folder} cannot be written to: {error.strerror or 'it is in use'}. "
                    "Try again, or work on a copy of the folder."
                ) from error
            self._write_depth += 1
            try:
                if self._write_depth == 1 and not self._predicting:
                    refuse_if_locked(self.folder)
                self.log.read()
                yield
                if self._write_depth == 1:
                    self.log.show()
            finally:
                self._write_depth -= 1
                self._lock.release()

    def log_found_work(self, *rows: Decision) -> None:
        """Log edits made outside Lamina. If the log cannot be written, keep them in memory."""
        try:
            with self.writing():
                self.log.append(*rows)
        except LaminaError:
            self.log.remember(rows)

    def _listing(self, name: str) -> Case:
        """A case as cases.csv lists it, with its prediction."""
        if name not in self._listed:
            known = ", ".join(list(self._listed)[:3])
            raise LaminaError(f"{self.folder} has no case {name!r}. Give a name such as {known}.")
        return self._listed[name]

    def _assess(self, name: str, check_scan: bool = True) -> CohortCase:
        listed, record = self._listed[name], self._recorded.get(name)
        predicted, prediction = listed.label, mask_digest(listed.label)
        as_written = record and prediction in record.files.values()
        # A file that another program saved is bound to the scan as it is now, so that is needed.
        needs_scan = check_scan or not as_written or self._corrections.files(name, predicted)
        scan = record.scan.content if not needs_scan and record and record.scan else ""
        scan = scan or self._scan_digest(name)
        findings = [Finding(**found) for found in self._found_in_listing.get(name, ())]
        findings += [*listed.findings, *(record.findings if record and predicted else ())]
        stale = bool(predicted and record and record.scan and scan not in ("", record.scan.content))
        if stale:
            message = f"The scan of {name} has changed since it was segmented. {_PREDICT_AGAIN}"
            findings.append(Finding(SCAN_CHANGED, "invalid", message))

        label, digest, saved = self._mask_that_counts(name, prediction, scan, stale, findings)
        strokes = self._corrections.journal(name) if name in self._with_strokes else []
        drawing = [line["reader"] for line in strokes if line["scan"] == scan]
        if label is None:
            said = listed.prediction.message if listed.prediction else ""
            findings.append(Finding("failed", "invalid", said or f"{name} has no mask."))
        corrected = bool(saved or drawing)
        ruling = self._ruling(name, label, "" if drawing else digest, corrected, scan, findings)

        rows = self.log.of(name)
        choices = [row for row in rows if row.decision == "frames" and row.is_of_scan(scan)]
        ed, es = (choices[-1].ed_frame, choices[-1].es_frame) if choices else (None, None)
        frames = (ed, es) if ed and es else None
        checks = self._stored_checks(name, record, digest, frames, corrected)
        readers = [row.reader for row in rows if row.reader and row in (saved, ruling)] + drawing
        if ruling and ruling.decision != "accepted":
            readers.append(ruling.reader)
        note = rows[-1].note if rows else ""
        if not readers and (note or frames):
            readers = [rows[-1].reader]
        author: Author = "corrected" if corrected else listed.author
        if author == "model" and ruling and ruling.decision == "accepted":
            author = "accepted"
        given = {part.name: getattr(listed, part.name) for part in fields(Case) if part.init}
        given |= {
            "label": label,
            "author": author,
            "findings": (*dict.fromkeys((*findings, *checks)),),
        }
        case = CohortCase(
            **given,
            checks=checks,
            decision=cast(Ruling, ruling.decision) if ruling else None,
            corrected=corrected,
            predicted=predicted,
            reader=readers[-1] if readers else "",
            note=note,
            frames=frames,
            edited_frames=saved.edited_frames if saved else (),
            review_score=listed.prediction.review_score if listed.prediction else None,
            mask_digest=digest,
            scan_digest=scan,
            folder=None if self.second_reading else self.folder,
        )
        if undrawn := self.added_structures.keys() - self._added_labels_in(case):
            case = replace(case, undrawn=(*case.undrawn, *sorted(undrawn)))
        return replace(case, flagged=True) if label and "all" in case.held else case

    def _mask_that_counts(
        self, name: str, prediction: str, scan: str, stale: bool, findings: list[Finding]
    ) -> tuple[Path | None, str, Decision | None]:
        """The correction, else the prediction: its file, its digest, and the row that saved it."""
        predicted, record = self._listed[name].label, self._recorded.get(name)
        candidates = self._corrections.files(name, predicted)[::-1]
        written = record.files.get(predicted.name) if record and predicted else None
        if predicted and written and prediction not in ("", written) and not self.second_reading:
            candidates.insert(0, predicted)  # it was edited in place
        valid: dict[Decision, Path] = {}
        for file in candidates:
            digest = mask_digest(file)
            try:
                rows = self._rows_that_saved(name, digest) or self._adopt(name, file, digest, stale)
            except LaminaError as error:
                findings.append(Finding("unreadable_correction", "invalid", str(error)))
                return file, digest, None
            valid |= {row: file for row in rows if row.is_of_scan(scan)}
            if rows and not any(row.is_of_scan(scan) for row in rows):
                message = "Its correction was drawn on an earlier scan, and no longer counts."
                findings.append(Finding("correction_lapsed", "warning", message))
        if latest := next((row for row in reversed(self.log.of(name)) if row in valid), None):
            return valid[latest], latest.mask, latest
        return predicted, prediction, None

    def _adopt(self, name: str, file: Path, digest: str, stale: bool) -> list[Decision]:
        """Log a mask that another program saved. A mere copy of the prediction is no correction."""
        predicted, record = self._listed[name].label, self._recorded.get(name)
        row = Decision(case=name, decision="edited", mask=digest)
        if stale and record and record.scan:  # it can only have been drawn on the predicted scan
            row = replace(row, scan=record.scan.content)
        else:
            voxels = self._read(name, file).voxels
            if file == predicted and record:
                sums = enumerate(zip(frame_sums(voxels), record.frame_sums, strict=False), 1)
                edited = tuple(frame for frame, (now, then) in sums if now != then)
            else:
                edited = differing_frames(voxels, self._read(name, predicted).voxels, file)
                if predicted and not edited:
                    return []
            seen = self._voxel_digest(voxels)
            row = replace(row, scan=self._scan_digest(name), voxels=seen, edited_frames=edited)
        earlier = self.log.of(name)
        self.log_found_work(row := replace(row, note=earlier[-1].note if earlier else ""))
        return [row]

    def _ruling(
        self,
        name: str,
        label: Path | None,
        digest: str,
        corrected: bool,
        scan: str,
        findings: list[Finding],
    ) -> Decision | None:
        """The acceptance, flag or exclusion that is in force.

        An acceptance holds for one mask of one scan. A flag holds until the scan changes or the
        mask is corrected: a new prediction still waits for a reader. An exclusion always holds.
        """
        standing = rulings(self.log.of(name))
        if not standing:
            return None
        row = standing[-1]
        if not row.is_of_scan(scan):
            message = f"It was {row.decision} before its scan changed."
            findings.append(Finding("decided_on_earlier_scan", "warning", message))
            return row if row.decision == "excluded" else None
        if row.decision == "excluded" or self._is_of_mask(row, label, digest):
            return row
        if corrected:
            return None
        message = f"It was {row.decision} before its mask changed."
        findings.append(Finding("decided_on_earlier_mask", "warning", message))
        return row if row.decision == "flagged" else None

    def _is_of_mask(self, row: Decision, label: Path | None, digest: str) -> bool:
        if not (label and digest):
            return not (label or row.mask)
        if row.mask == digest or not row.voxels:
            return row.mask == digest
        return self._content(row.case, label, digest).voxels == row.voxels  # in a new file

    def _content(self, name: str, mask: Path, digest: str) -> _Content:
        """What a mask's file holds. It is kept by the file's digest, and so read only once."""
        key = short_hash(digest, self._scan_digest(name), sorted(self.description.labels.items()))
        cache = self._records.state / "contents" / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            return _Content(*json.loads(cache.read_bytes()))
        content = _Content("", [])
        with suppress(LaminaError):
            voxels = self._read(name, mask).voxels
            content = _Content(self._voxel_digest(voxels), list(map(int, count_labels(voxels))))
            write_json(cache, content)
        return content

    def _added_labels_in(self, case: CohortCase) -> set[int]:
        """Those of the added structures that a reader has drawn in a case."""
        if not (self.added_structures and case.corrected):
            return set()
        values = {int(value) for stroke in self._strokes(case) for value in set(stroke.values)}
        if case.label:
            values.update(self._content(case.name, case.label, case.mask_digest).values)
        return values & self.added_structures.keys()

    def _rows_that_saved(self, name: str, digest: str) -> list[Decision]:
        saving = (row for row in self.log.of(name) if row.decision in ("corrected", "edited"))
        return [row for row in saving if row.mask == digest]

    def _stored_checks(
        self, name: str, record: Record | None, digest: str, frames: object, corrected: bool
    ) -> tuple[Finding, ...]:
        """What `measure` last found in this mask, or else what `predict` did."""
        stored = self._checks.get(name)
        if stored and stored["key"] == short_hash(digest, frames):
            return tuple(Finding(**finding) for finding in stored["findings"])
        found = record.checks if record and digest else ()
        return tuple(f for f in found if not corrected or f.severity == "invalid")

    def _scan_digest(self, name: str) -> str:
        """The digest of the case's scan as it is now, or as last seen if it cannot be read."""
        case, record = self._listed[name], self._recorded.get(name)
        recorded = record.scan if record and case.label else None
        known = self._scans.get(short_hash(case.images)) or recorded
        if known and known.is_untouched(self.folder):
            return known.content
        found = scan_digest(case.images, self.folder)
        if not found.content:
            return known.content if known else ""
        self._scans[short_hash(case.images)] = found
        if record and recorded and found.content == recorded.content:
            # The files were copied or touched. Their new stamp spares the next reader the digest.
            with suppress(LaminaError), self.writing():
                if self._records.load(name) == record:
                    record = record.model_copy(update={"scan": found})
                    self._records.save(name, record)
                    self._recorded[name] = record
        return found.content

    def _read(self, name: str, file: Path | None, scan: Scan | None = None) -> LabelMap:
        """A mask of the case, on its scan's grid. With no file, it is an empty one."""
        case, description = Case(name, self._listed[name].images, file), self.description
        if file:
            scan = scan or (self.read_scan(name) if has_scan(case) else None)
            return self.predictions.read_mask(case, scan)
        scan = scan or self.read_scan(name)
        shape = scan.voxels.shape if scan.frame_count > 1 else scan.geometry.shape
        empty = np.full(shape, description.background[0], self._label_type)
        return self.predictions.described(LabelMap(empty, scan.geometry, scan.source))

    def _shape(self, case: CohortCase) -> tuple[int, ...]:
        key = case.name, case.scan_digest
        if key not in self._shapes:
            self._shapes[key] = self._read(case.name, case.predicted).voxels.shape
        return self._shapes[key]

    def _strokes(self, case: CohortCase) -> list[Stroke]:
        return [s for s in self._corrections.strokes(case.name) if s.scan == case.scan_digest]

    def _voxel_digest(self, voxels: np.ndarray) -> str:
        return short_hash(voxel_digest(voxels), sorted(self._labels.items()))

    @property
    def _label_type(self) -> np.dtype[Any]:
        values = (*self.description.foreground, *self.description.background)
        return np.result_type(*map(np.min_scalar_type, values))

    @cached_property
    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self._records.root / "write.lock", thread_local=False)


def store_checks(cases: Iterable[Case]) -> None:
    """Keep the `checks` of cohorts' cases, so that `open_cohort` need not measure their masks."""
    by_folder: dict[Path, dict[str, object]] = defaultdict(dict)
    for case in cases:
        if isinstance(case, CohortCase) and case.folder and case.mask_digest:
            by_folder[case.folder][case.name] = {
                "key": short_hash(case.mask_digest, case.frames),
                "findings": [asdict(finding) for finding in case.checks],
            }
    for folder, checks in by_folder.items():
        stored = read_state(folder, _CHECKS_FILE)
        if stored | checks != stored:
            with suppress(LaminaError):  # a read-only folder can still be measured
                write_json(Records(folder).state / _CHECKS_FILE, stored | checks)


def chosen_series(folder: Path) -> dict[str, str]:
    """By case, the scan that a reader chose in its place, as cases.csv would name it."""
    log = DecisionLog(Records(folder).state / _LOG_FILE, folder / DECISIONS_FILE)
    return {row.case: row.series for row in log.rows if row.decision == "series"}


def read_state(folder: Path, name: str) -> dict[str, Any]:
    """One of the cohort's JSON files of state, or nothing."""
    with suppress(OSError, ValueError):
        return dict(json.loads((Records(folder).state / name).read_bytes()))
    return {}


def differing_frames(new: np.ndarray, old: np.ndarray, title: object) -> tuple[int, ...]:
    """The frames, counted from 1, in which two masks differ. A volume is one frame."""
    if new.size != old.size:
        raise LaminaError(
            f"{title} has the shape {new.shape}, and the mask that it corrects has {old.shape}. "
            "Save a whole mask, with every frame."
        )
    new, old = (voxels if voxels.ndim == 4 else voxels[..., None] for voxels in (new, old))
    frames = range(new.shape[3])
    return tuple(f + 1 for f in frames if not np.array_equal(new[..., f], old[..., f]))


def _first_message(case: CohortCase) -> str:
    return next((finding.message for finding in case.findings if finding.code == "failed"), "")
