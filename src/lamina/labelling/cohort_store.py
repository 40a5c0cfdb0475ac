"""The masks of a cohort under review. Everything is read and written through `lamina.cohort`."""

import getpass
import hashlib
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from time import monotonic

import numpy as np

from lamina.cohort import Cohort, CohortCase, rulings, voxel_digest
from lamina.core.errors import LaminaError, collect_findings
from lamina.core.files import refuse_if_locked
from lamina.datasets import Case, Dataset
from lamina.formats.values import integer_type
from lamina.labelling import structures
from lamina.labelling.drawing import CaseState, Change, Drawing, SliceKey, with_frames
from lamina.labelling.requests import Structures
from lamina.labelling.store import Answer, BusyError, Store

_WORST_FIRST = ("failed", "withheld", "flagged", "unreviewed", "corrected", "accepted", "excluded")
_CHECKING_SECONDS = 0.025  # at a time, for the scans of cases that are not open
_PREDICTION = 0  # its number among a case's versions


class CohortStore(Store):
    """The cases of a cohort, worst first.

    Args:
        cohort: The first reading or the second.
        reader: The name under which decisions are logged. By default, the login name.
        sample: How many cases to take. The same ones are taken each time.
    """

    # Other commands read the cohort's journal too, so the whole mask is in no hurry.
    pause_seconds = 30.0

    def __init__(
        self, cohort: Cohort, reader: str | None = None, sample: int | None = None
    ) -> None:
        self.cohort, self.reader = cohort, _login_name() if reader is None else reader.strip()
        self._sample = sample
        identity = _hashed(f"{cohort.folder.resolve()} {cohort.second_reading}")[:16]
        super().__init__(cohort.folder, identity, [])
        self._stamps: dict[str, str] = {}  # the cohort's stamp of each open case
        self._edited: dict[str, frozenset[SliceKey]] = {}
        self._log_length = len(cohort.history())
        self._list_cases()

    @property
    def dataset(self) -> Dataset:
        return self.cohort.predictions

    def case(self, name: str) -> CohortCase:
        return self.cohort[name]

    def state(self, name: str) -> CaseState:
        case = self.case(name)
        return CaseState(
            decision=case.decision or "",
            rulings=len(rulings(self.cohort.history(name))),
            note=case.note,
            frames=case.frames and (case.frames[0] - 1, case.frames[1] - 1),
        ).but(edited=self._edited.get(name, frozenset()))

    def listed(self, name: str) -> Answer:
        case = self.case(name)
        failure = next((own.message for own in case.findings if own.code == "failed"), "")
        return {
            "name": name,
            "patient": case.patient,
            "visit": case.visit,
            "status": case.qc_status,
            "decision": case.decision or "",
            "note": case.note,
            "reader": case.reader,
            "score": case.review_score,
            "reasons": case.prediction.reasons if case.prediction and not case.corrected else (),
            "findings": [asdict(finding) for finding in case.findings],
            "failure": failure if case.qc_status == "failed" else "",
        }

    def reload(self) -> None:
        """Read the whole cohort again, with any cases that `predict` has added."""
        self.cohort.reload()
        self._list_cases()

    def changed_elsewhere(self) -> set[str]:
        """The cases that any program has logged or predicted since the last call."""
        rows = self.cohort.history()
        names = {row.case for row in rows[self._log_length :]} & self._known
        self._log_length = len(rows)
        for name in names:
            with suppress(LaminaError):  # it has left the cohort
                self.cohort.refresh(name)
        if self._listing is not self.cohort.predictions:
            self._list_cases()
            return set(self.names)
        return names

    def check_some_scans(self) -> list[str]:
        """Look at the next few scans, which the queue did not wait for. Gives the changed cases."""
        changed, deadline = [], monotonic() + _CHECKING_SECONDS
        with suppress(LaminaError, IndexError):
            while monotonic() < deadline:
                before = self.case(name := self._unchecked.pop())
                if self.cohort.refresh(name).findings != before.findings:
                    changed.append(name)
        return changed

    def has_applied(self, name: str, edit_id: str) -> bool:
        return self.cohort.has_edit(name, edit_id)

    def refresh(self, name: str) -> None:
        self.wait_for_predict()
        self.cohort.refresh(name)

    def before_change(self, name: str) -> None:
        self.refresh(name)

    def wait_for_predict(self) -> None:
        """Raise `BusyError` while `predict` is writing into the folder."""
        try:
            refuse_if_locked(self.folder)
        except LaminaError as error:
            raise BusyError(str(error)) from None

    def versions(self, name: str) -> list[Answer]:
        self.save(name)
        earlier = [
            {"number": own.number, "replaced": datetime.fromisoformat(own.time).timestamp()}
            | {"title": "An earlier correction"}
            for own in self.cohort.versions(name)
        ]
        case = self.case(name)
        prediction = {"number": _PREDICTION, "replaced": None, "title": "The model's prediction"}
        return earlier + [prediction] * bool(case.corrected and case.predicted)

    def version(self, name: str, number: int) -> tuple[np.ndarray, CaseState]:
        state = self.state(name)
        if number == _PREDICTION:
            mask = self.cohort.read_prediction(name)
            return with_frames(mask.voxels), state.but(edited=frozenset())
        return with_frames(self.cohort.read_version(name, number).voxels), state

    def set_structures(self, wanted: Structures) -> None:
        """Add structures to the model's own, or rename or remove those that were added."""
        cohort, old = self.cohort, self.cohort.description
        if cohort.second_reading:
            raise LaminaError("A second reading takes the structures as they are.")
        new, _ = structures.revised(old, wanted, {})
        learned = old.labels.keys() - cohort.added_structures.keys()
        if new.layers != old.layers or any(new.labels.get(v) != old.labels[v] for v in learned):
            raise LaminaError(
                "The model's own structures and layers stay as they are in a review. You can add "
                "others, and rename or remove those."
            )
        with self.saving, self.lock:
            self.save_all()
            cohort.set_added_structures({v: n for v, n in new.labels.items() if v not in learned})

    def training_cases(self) -> list[Case]:
        held = self.dataset.held_out_patients
        seen = (case for case in self.cohort.cases if case.qc_status in ("accepted", "corrected"))
        return [
            replace(case, folder=None)
            for case in seen
            if case.label
            and case.author != "model"
            and case.patient not in held
            and case.from_split not in ("valid", "test")
        ]

    def _list_cases(self) -> None:
        cohort = self.cohort
        cases = cohort.cases if self._sample is None else _sampled(cohort, self._sample)
        self.names = [case.name for case in sorted(cases, key=_urgency)]
        self._known, self._listing = set(self.names), cohort.predictions
        self._unchecked = self.names[::-1]

    def _is_current(self, name: str) -> bool:
        is_same = self.cohort.stamp(name) == self._stamps.get(name)
        drawing = self._open.get(name)
        return is_same and drawing is not None and drawing.description == self.cohort.description

    def _read(self, name: str) -> Drawing:
        cohort, description = self.cohort, self.cohort.description
        stamp, case = cohort.stamp(name), self.case(name)
        for finding in case.findings:
            if finding.code == "scan_changed":
                raise LaminaError(finding.message)
        with collect_findings():  # the case has them already, and routine ones need no printing
            scan = cohort.read_scan(name)
        if case.label or case.corrected:
            voxels = cohort.read_mask(name, scan).voxels
        else:  # the model failed, but the reader may draw it by hand
            shape, empty = (*scan.geometry.shape, scan.frame_count), description.background[0]
            voxels = np.full(shape, empty, integer_type(empty, empty), order="F")
        drawing = Drawing(scan, voxels, description, self.undrawn)
        # Another model may number the same structures otherwise, which outdates a waiting stroke.
        drawing.scan_digest = f"{case.scan_digest} {_hashed(str(description.labels))[:8]}"
        self._stamps[name] = stamp
        if not case.corrected:
            self._edited.pop(name, None)
        elif name not in self._edited:
            with suppress(LaminaError):
                predicted = with_frames(cohort.read_prediction(name, scan).voxels)
                self._edited[name] = _differing_slices(drawing, predicted)
        return drawing

    def _journal(self, name: str, edit_id: str, change: Change | None, state: CaseState) -> None:
        cohort, old, reader = self.cohort, self.state(name), self.reader
        with cohort.writing():
            was_current = self._is_current(name)
            if change and not was_current:
                raise BusyError(f"Another program has just changed the mask of {name}.")
            if state.frames != old.frames:
                ed, es = (n + 1 for n in state.frames) if state.frames else (None, None)
                cohort.choose_frames(name, ed, es, reader=reader)
            if change:
                changed = change.changed
                where = [own + at for own, at in zip(changed.nonzero(), change.corner, strict=True)]
                cohort.edit(name, where, change.after[changed], reader=reader, edit_id=edit_id)
            for _ in range(old.rulings - state.rulings):  # an undo, which lets an earlier one count
                cohort.take_back(name, reader=reader)
            if change and state.decision != old.decision:
                cohort.save_edits(name)  # the mask may be one again that a decision was made on
            is_ruled = (cohort[name].decision or "") == state.decision
            if state.decision != old.decision and not is_ruled:
                shown = self._open[name].voxels if name in self._open and not change else None
                self._decide(name, state, shown)
            if state.note != old.note:
                cohort.set_note(name, state.note, reader=reader)
            if not change and edit_id:
                cohort.remember_edit(name, edit_id)
            if was_current:
                self._stamps[name] = cohort.stamp(name)
        self._edited[name] = state.edited

    def _decide(self, name: str, state: CaseState, shown: np.ndarray | None) -> None:
        cohort, reader = self.cohort, self.reader
        if state.decision == "accepted":
            seen = None if shown is None else voxel_digest(shown)
            cohort.accept(name, state.note, reader=reader, seen=seen)
        elif state.decision == "flagged":
            cohort.flag(name, state.note, reader=reader)
        elif state.decision == "excluded":
            cohort.exclude(name, state.note, reader=reader)
        else:
            cohort.take_back(name, reader=reader)

    def _write(self, name: str) -> None:
        with self.cohort.writing():
            was_current = self._is_current(name)
            self.cohort.save_edits(name)
            if was_current:
                self._stamps[name] = self.cohort.stamp(name)


def _urgency(case: CohortCase) -> tuple[int, int, float]:
    """Sorts the worst case first: by status, by whether a check warned, and by review score."""
    # Every picture gets an assumed spacing, which says nothing against its mask.
    is_doubted = any(f.severity != "note" and f.code != "assumed_spacing" for f in case.findings)
    return _WORST_FIRST.index(case.qc_status), -is_doubted, -(case.review_score or 0)


def _sampled(cohort: Cohort, count: int) -> list[CohortCase]:
    """A sample that chance alone picks, by the names' hashes. Cases that are begun stay in it."""
    if count < 1:
        raise LaminaError(f"`sample=` is {count}. Give the number of cases to read, at least 1.")
    begun = {row.case for row in cohort.history()} if cohort.second_reading else set()
    cases = [case for case in cohort.cases if case.predicted]
    cases.sort(key=lambda case: (case.name not in begun, _hashed(case.name)))
    return cases[:count]


def _differing_slices(drawing: Drawing, other: np.ndarray) -> frozenset[SliceKey]:
    if other.shape != drawing.voxels.shape:
        return frozenset()
    axis = drawing.scan.geometry.slice_axis
    differs = (drawing.voxels != other).any(axis=tuple(n for n in range(3) if n != axis))
    return frozenset(SliceKey(axis, frame, n) for n, frame in np.argwhere(differs).tolist())


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _login_name() -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return ""
