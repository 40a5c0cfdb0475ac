"""The masks of a drawing project, with their journals, versions and structures."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.core.files import PARTIAL_PREFIX, write_text
from lamina.core.labels import count_labels
from lamina.core.overlaps import labels_in
from lamina.core.scan import LabelMap, Scan
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset
from lamina.datasets.listing import JOURNALS
from lamina.formats.values import integer_type
from lamina.labelling import structures, tools
from lamina.labelling.drawing import CaseState, Change, Drawing, with_frames
from lamina.labelling.journal import Journal, Versions
from lamina.labelling.project import MASKS, VERSIONS, Project
from lamina.labelling.requests import Structures
from lamina.labelling.store import Answer, Stamp, Store, stamp_of

_REMEMBERED_IDS = 1000  # of each case's latest edits, so that none is applied again after a restart
_RECORD = "record.json"


class _Entry(Settings):
    """The facts of one edit in the journal: its id, its scan's digest, and the state after it."""

    id: str
    scan: str
    state: CaseState


class _Record(Settings):
    """A case as it was last written. It outlasts the case's row in the table.

    Attributes:
        state: The case's state.
        mask: The name of its file in `labels/`, if it has one there.
        mask_stamp: The stamp of that file.
        scan: The digest of the scan that the work was done on.
        scan_stamp: The stamp of that scan's files.
        applied: The ids of the latest edits.
        lapsed: Whether the scan was replaced, and nothing has been drawn since.
    """

    state: CaseState = CaseState()
    mask: str = ""
    mask_stamp: Stamp = ()
    scan: str = ""
    scan_stamp: Stamp = ()
    applied: tuple[str, ...] = ()
    lapsed: bool = False


class _Work:
    """One case of a project as it is in memory: its record, and the edits since."""

    def __init__(self, folder: Path) -> None:
        self.journal, self.file = Journal(folder), folder / _RECORD
        self.record = _Record()
        with suppress(FileNotFoundError, ValueError):  # the table and the mask say nearly as much
            self.record = _Record.model_validate_json(self.file.read_bytes())
        self.applied, self.scan = dict.fromkeys(self.record.applied), self.record.scan
        self.state: CaseState | None = None  # None until it is first asked for
        self.mask_stamp: Stamp | None = None  # as it was read; None while Lamina writes it
        self.scan_stamp = self.record.scan_stamp
        self.has_new_voxels, self.milestone = False, ""

    def remember(self, edit_id: str, state: CaseState, scan: str, has_voxels: bool) -> None:
        self.applied[edit_id], self.state, self.scan = None, state, scan
        self.has_new_voxels |= has_voxels

    def write(self, record: _Record) -> None:
        write_text(self.file, record.model_dump_json())
        self.record = record


class ProjectStore(Store):
    """The cases of a drawing project.

    Masks are written without the structures' names, which `dataset.toml` alone holds. So a value
    means the same structure in every mask and version, however it has been renamed.

    `channels` is the number that a given model takes, which tells channels from a cine's frames.
    """

    def __init__(self, project: Project, channels: int = 1) -> None:
        self.project, self.channels = project, channels
        super().__init__(project.folder, project.notes.identity, list(project.cases))
        self._work: dict[str, _Work] = {}
        for folder in (self.folder / JOURNALS).glob("*"):
            if folder.name in self._known:
                self._recover(folder.name)
        if (
            project.notes.order
        ):  # dataset.toml may have gained a structure, by hand or before a kill
            description = self.dataset.description
            named = description.labels.keys() & description.foreground
            self._mark_undrawn(named - set(project.notes.order), set())
        self._note_order()

    @property
    def dataset(self) -> Dataset:
        return self.project.dataset

    def case(self, name: str) -> Case:
        return self.project.cases[name]

    def structures(self) -> list[Answer]:
        return structures.listed(self.dataset.description, self.project.notes.order)

    def state(self, name: str) -> CaseState:
        work = self._work_of(name)
        if work.state is None:
            work.state = work.record.state.but(**_table_state(self.case(name)))
        return work.state

    def decision(self, name: str) -> str:
        """The reader's decision. An acceptance counts once every later structure is drawn."""
        state = self._brief_state(name)
        return "" if state.decision == "accepted" and state.undrawn else state.decision

    def finished_slices(self, name: str) -> int:
        if name in self._unsaved and (drawing := self._open.get(name)):
            return _count_finished(drawing, self.state(name))
        return _table_count(self.case(name))

    def listed(self, name: str) -> Answer:
        case, work, description = self.case(name), self._work.get(name), self.dataset.description
        state, drawing = self._brief_state(name), self._open.get(name)
        findings = []
        if work and work.record.lapsed and not work.has_new_voxels:
            message = "The scan has changed since it was drawn. The old mask is kept as a version."
            findings.append({"code": "scan_changed", "severity": "warning", "message": message})
        if state.undrawn:
            names = ", ".join(map(description.name_of, sorted(state.undrawn)))
            message = f"Not yet drawn on every finished slice: {names}."
            findings.append({"code": "undrawn", "severity": "note", "message": message})
        return {
            "name": name,
            "patient": case.patient,
            "held_out": case.held_out or case.split in ("valid", "test"),
            "has_mask": not drawing.is_blank if drawing else case.label is not None,
            "finished_slices": self.finished_slices(name),
            "decision": self.decision(name),
            "note": state.note,
            "findings": findings,
        }

    def has_applied(self, name: str, edit_id: str) -> bool:
        return edit_id in self._work_of(name).applied

    def refresh(self, name: str) -> None:
        if name in self._open and self._work_of(name).scan_stamp != self._scan_stamp(name):
            with self.saving, self.lock:
                self.save(name)
                self._open.pop(name, None)

    def checkpoint(self, name: str, reason: str) -> None:
        self.save(name)
        self._work_of(name).milestone = reason

    def training_cases(self) -> list[Case]:
        held = self.dataset.held_out_patients
        drawn = (case for case in self.dataset.cases if case.label and case.author != "model")
        return [case for case in drawn if not case.flagged and case.patient not in held]

    def versions(self, name: str) -> list[Answer]:
        self.save(name)
        facts = {"number", "finished_slices", "replaced"}
        scans = ("", self._work_of(name).scan)
        return [
            version.model_dump(include=facts)
            | {"title": version.milestone if version.scan in scans else "Drawn on another scan"}
            for version in reversed(self._versions(name).listed())
        ]

    def version(self, name: str, number: int) -> tuple[np.ndarray, CaseState]:
        versions, drawing, state = self._versions(name), self.drawing(name), self.state(name)
        version = next((own for own in versions.listed() if own.number == number), None)
        if version is None:
            raise LaminaError(f"{name} has no version {number}. Reload the page.")
        with versions.unpacked(version) as file:
            voxels = with_frames(formats.read_mask(file, drawing.scan, "scan").voxels)
        if voxels.shape != drawing.voxels.shape:
            raise LaminaError(f"Version {number} of {name} does not fit its scan.")
        description = drawing.description
        earlier = Drawing(drawing.scan, voxels, description, self.undrawn)
        known = {*description.foreground, *description.background, self.undrawn}
        if erasure := tools.without_structures(earlier, count_labels(voxels).keys() - known):
            earlier.apply(erasure)
        late = (description.labels.keys() & description.foreground) - set(version.structures)
        author = "person" if state.author == "person" else "corrected"
        state = state.but(author=author, undrawn=frozenset(late), revisited=frozenset())
        return earlier.voxels, state

    def set_structures(self, wanted: Structures) -> None:
        with self.saving, self.lock:
            project, old = self.project, self.dataset.description
            new, order = structures.revised(old, wanted, project.notes.removed)
            for name in list(self._unsaved):
                self.save(name)
            if any(new.labels.get(value) != name for value, name in old.labels.items()):
                for case in self.dataset.cases:
                    self._prepare_mask(case, wanted.remove)
            removed = project.notes.removed | {value: old.labels[value] for value in wanted.remove}
            project.note(removed=removed)
            # The table may name only structures that exist, so they are removed from it first.
            self._mark_undrawn(set(), set(wanted.remove))
            self._describe(new)
            try:
                self._mark_undrawn(new.labels.keys() - old.labels.keys(), set())
            except LaminaError:
                self._describe(old)
                raise
            project.note(order=order)

    def tidy(self) -> None:
        """Delete the scratch files that a kill left."""
        for folder in (".", MASKS, f"{VERSIONS}/*", f"{JOURNALS}/*"):
            for scratch in self.folder.glob(f"{folder}/{PARTIAL_PREFIX}*"):
                scratch.unlink(missing_ok=True)

    def _work_of(self, name: str) -> _Work:
        if name not in self._work:
            self._work.setdefault(name, _Work(self.folder / JOURNALS / name))
        return self._work[name]

    def _brief_state(self, name: str) -> CaseState:
        """The state for a list, which reads no file for a case that nobody has touched."""
        if name in self._work:
            return self.state(name)
        return CaseState.model_construct(**_table_state(self.case(name)))

    def _versions(self, name: str) -> Versions:
        return Versions(self.folder / VERSIONS / name)

    def _scan_stamp(self, name: str) -> Stamp:
        with suppress(LaminaError, OSError):
            files = (file for image in self.case(name).images for file in formats.files_of(image))
            stamp = stamp_of(*files)
            return sum(stamp[::2]), sum(stamp[1::2])
        return ()

    def _recover(self, name: str) -> None:
        """After a restart: write journalled edits, and notice a new scan or a lost row."""
        work, case = self._work_of(name), self.case(name)
        entries = list(work.journal.entries())
        for facts, voxels in entries:
            entry = _Entry.model_validate_json(facts)
            work.remember(entry.id, entry.state, entry.scan, bool(voxels))
        is_unlisted = work.record.mask and not self.project.owns(case.label)
        try:
            if work.journal.segments():
                self._mark_unsaved(name)
            if entries or is_unlisted or (work.scan and work.scan_stamp != self._scan_stamp(name)):
                if work.scan:
                    self.drawing(name)
                self._mark_unsaved(name)
            self.save(name)
        except (LaminaError, OSError) as error:
            warn(f"{name} cannot be brought up to date, and its edits are kept: {error}")

    def _is_current(self, name: str) -> bool:
        return self._work_of(name).mask_stamp in (None, stamp_of(self.case(name).label))

    def _read(self, name: str) -> Drawing:
        work, scan_stamp = self._work_of(name), self._scan_stamp(name)
        scan = self.dataset.read_scan(self.case(name))
        digest = scan.digest
        if (work.scan or self._digest_in_table(name)) not in ("", digest):
            self._archive_replaced_scan(name)
        elif work.record.mask and not self.project.owns(self.case(name).label):
            self._take_up(name)
        case = self.case(name)
        mask_stamp = stamp_of(case.label)
        drawing = self._drawing(scan, self.dataset.read_mask(case, scan) if case.label else None)
        drawing.scan_digest = digest
        for _, voxels in work.journal.entries():
            if voxels:
                drawing.apply(Change.unpack(voxels))
        work.scan, work.scan_stamp, work.mask_stamp = digest, scan_stamp, mask_stamp
        if self.project.owns(case.label) and not work.record.scan:
            self._mark_unsaved(name)  # so that a later change of its scan is noticed
        return drawing

    def _digest_in_table(self, name: str) -> str:
        """The digest of the scan that was drawn on, for a copy that lacks the hidden records."""
        cell = self.case(name).cells.get("scan_digest", "")
        return cell[1:] if cell.startswith("#") else ""

    def _drawing(self, scan: Scan, mask: LabelMap | None) -> Drawing:
        if mask:
            self._name_unknown_values(mask)
            return Drawing(scan, mask.voxels, self.dataset.description, self.undrawn)
        shape = (*scan.geometry.shape, 1 if self.channels > 1 else scan.frame_count)
        blank = np.full(shape, self.undrawn, integer_type(self.undrawn, self.undrawn), order="F")
        return Drawing(scan, blank, self.dataset.description, self.undrawn)

    def _take_up(self, name: str) -> None:
        """List a mask again whose row was deleted, or was replaced by an older one."""
        work = self._work_of(name)
        if (file := self.folder / MASKS / work.record.mask).is_file():
            known = frozenset(self.dataset.description.foreground)
            state = work.state if name in self._unsaved and work.state else work.record.state
            work.state = state.but(undrawn=state.undrawn & known)
            self.project.update(_with_state(replace(self.case(name), label=file), work.state))

    def _archive_replaced_scan(self, name: str) -> None:
        """Archive the mask and journal of a case whose scan was replaced."""
        work, case, state = self._work_of(name), self.case(name), self.state(name)
        own = [case.label] if self.project.owns(case.label) else []
        own += [self.folder / MASKS / work.record.mask] if work.record.mask else []
        files = {file for file in own if file and file.is_file()}
        for file in files:
            self._keep_version(name, file, "Before its scan was replaced")
        segments = work.journal.rotate()
        for segment in segments:
            target = self.folder / VERSIONS / name / f"unwritten-{work.scan}-{segment.name}"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(segment, target)
        if files:
            case = replace(case, label=None, undrawn=(), author="person")
        state = CaseState(note=state.note, author=case.author, undrawn=frozenset(case.undrawn))
        cells = {"finished_slices": "", "scan_digest": ""}
        self.project.update(_with_state(case, state).with_cells(cells))
        for file in files:
            file.unlink()
        applied = tuple(work.applied)[-_REMEMBERED_IDS:]
        work.write(_Record(state=state, applied=applied, lapsed=bool(files or segments)))
        work.state, work.scan, work.has_new_voxels = state, "", False
        if work.record.lapsed:
            warn(
                f"{case.file} has changed since it was drawn. Its mask is kept in "
                f"{self.folder / VERSIONS / name}, and the case is undrawn again."
            )

    def _journal(self, name: str, edit_id: str, change: Change | None, state: CaseState) -> None:
        work = self._work_of(name)
        facts = _Entry(id=edit_id, scan=work.scan, state=state).model_dump_json().encode()
        work.journal.append(facts, change.packed if change else b"")
        work.remember(edit_id, state, work.scan, change is not None)

    def _write(self, name: str) -> None:
        """Write the mask, the record and the row, and only then delete the journal.

        A kill at any point is safe, since a journal may be replayed over a mask that has its edits.
        """
        work, mask, is_blank = self._work_of(name), None, False
        with self.lock:
            drawing = self.drawing(name) if work.has_new_voxels else self._open.get(name)
            case, state, segments = self.case(name), self.state(name), work.journal.rotate()
            applied = tuple(work.applied)[-_REMEMBERED_IDS:]
            if drawing:
                case = case.with_cells({"finished_slices": str(_count_finished(drawing, state))})
            if drawing and work.has_new_voxels:
                mask = drawing.mask(drawing.voxels.copy("F"), named=False)
                is_blank, mask_stamp = drawing.is_blank, work.mask_stamp
                work.mask_stamp, work.has_new_voxels = None, False
        try:
            record = work.record
            if drawing and mask:
                file = self._write_mask(name, drawing, mask)
                mask_stamp = () if is_blank else stamp_of(file)
                case = replace(case, label=None if is_blank else file, drawn="all")
                record = _Record(mask="" if is_blank else file.name, mask_stamp=mask_stamp)
            facts = {"scan": work.scan, "scan_stamp": work.scan_stamp}
            work.write(record.model_copy(update=facts | {"state": state, "applied": applied}))
            if self.project.owns(case.label):
                case = case.with_cells({"scan_digest": f"#{work.scan}"})
            self.project.update(_with_state(case, state))
            if is_blank:
                file.unlink()
        except BaseException:
            work.has_new_voxels |= mask is not None
            raise
        finally:
            if mask:
                work.mask_stamp = mask_stamp if case.label == self.case(name).label else ()
        for segment in segments:
            segment.unlink(missing_ok=True)

    def _write_mask(self, name: str, drawing: Drawing, mask: LabelMap) -> Path:
        """Write a mask into `labels/`. Whatever it takes the place of is kept as a version."""
        work, case, ending = self._work_of(name), self.case(name), formats.mask_ending(drawing.scan)
        owned = self.project.owns(case.label)
        file = case.label if case.label and owned else self.folder / MASKS / f"{name}{ending}"
        if file.exists():
            is_foreign = stamp_of(file) != work.record.mask_stamp
            self._keep_version(name, file, work.milestone or is_foreign * "As it was found")
        if case.label and not owned:
            given = with_frames(self.dataset.read_mask(case, drawing.scan).voxels)
            with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as scratch:
                copy = Path(scratch, f"{name}{ending}")
                formats.write_mask(drawing.mask(given, named=False), copy)
                self._keep_version(name, copy, "The data set's own mask")
        formats.write_mask(mask, file)
        work.milestone = ""
        return file

    def _keep_version(self, name: str, file: Path, milestone: str) -> None:
        case = self.case(name)
        self._versions(name).keep(
            file,
            file.name.removeprefix(name) if file.name.startswith(name) else f"-{file.name}",
            finished_slices=_table_count(case),
            structures=sorted(set(self.dataset.description.foreground) - set(case.undrawn)),
            milestone=milestone,
            scan=self._work_of(name).record.scan,
        )

    def _prepare_mask(self, case: Case, removed: list[int]) -> None:
        """Rewrite a mask if it holds a removed structure, or is read by the structures' names."""
        if case.label is None:
            return
        work, is_named = self._work_of(case.name), True
        if self.project.owns(case.label) and stamp_of(case.label) == work.record.mask_stamp:
            is_named = False
        else:
            with suppress(LaminaError):  # contours cannot be read without their scan
                is_named = bool(self.dataset.read_file(case.label).names)
        held = count_labels(self.dataset.read_mask(case).voxels) if removed else {}
        if is_named or held.keys() & set(removed):
            drawing = self.drawing(case.name)
            change = tools.without_structures(drawing, removed) if removed else None
            self.commit(case.name, "", change, self.state(case.name))
            work.has_new_voxels, work.milestone = True, "Before the structures were changed"
            self.save(case.name)

    def _mark_undrawn(self, added: set[int], removed: set[int]) -> None:
        """Say of each case with a mask that the `added` structures are not drawn in it."""
        states = {}
        for case in self.dataset.cases:
            if case.label and (added or removed & set(case.undrawn)):
                state = self.state(case.name)
                undrawn = (state.undrawn - removed) | added
                kept = frozenset(own for own in state.revisited if own[0] in undrawn - added)
                states[case.name] = state.but(undrawn=undrawn, revisited=kept)
        self.project.update(*(_with_state(self.case(name), own) for name, own in states.items()))
        for name, state in states.items():
            work = self._work_of(name)
            work.state = state
            if work.file.exists():
                work.write(work.record.model_copy(update={"state": state}))

    def _describe(self, description: Description) -> None:
        self.project.describe(description)
        for name, old in self._open.items():
            self._open[name] = Drawing(old.scan, old.voxels, description, self.undrawn)
            self._open[name].scan_digest = old.scan_digest

    def _name_unknown_values(self, mask: LabelMap) -> None:
        """Name the values that another program drew, so that they can be seen and learned."""
        description = self.dataset.description
        known = {*description.foreground, *description.background, self.undrawn}
        if new := [value for value in count_labels(mask.voxels) if value not in known]:
            regions = description.region_labels
            overlaps = description.overlaps | {
                value: tuple(label for label in mask.overlaps[value] if label not in regions)
                for value in mask.overlaps.keys() & new
            }
            unnamed = set(labels_in(new, overlaps)) - known
            labels = description.labels | {value: f"label {value}" for value in sorted(unnamed)}
            self._describe(description.model_copy(update={"labels": labels, "overlaps": overlaps}))
            self._note_order()

    def _note_order(self) -> None:
        self.project.note(order=tuple(structure["value"] for structure in self.structures()))


def _table_state(case: Case) -> dict[str, Any]:
    """The part of a case's state that its row holds, where the user may have edited it."""
    decision = case.cells.get("decision", "").strip().casefold()
    return {
        "decision": decision if decision in ("accepted", "flagged") else "",
        "note": case.cells.get("note", ""),
        "author": case.author,
        "undrawn": frozenset(case.undrawn),
    }


def _table_count(case: Case) -> int:
    cell = case.cells.get("finished_slices", "")
    return int(cell) if cell.isdecimal() else 0


def _with_state(case: Case, state: CaseState) -> Case:
    return replace(
        case.with_cells({"decision": state.decision, "note": state.note}),
        author=state.author if case.label else "person",
        flagged=state.decision == "flagged",
        undrawn=tuple(sorted(state.undrawn)) if case.label else (),
    )


def _count_finished(drawing: Drawing, state: CaseState) -> int:
    """The finished slices of the scan's own plane, and those that were finished in other planes."""
    axis = drawing.scan.geometry.slice_axis
    own = drawing.finished(axis)
    whole = np.asarray(own.all(axis=0))
    others = (key for key in state.edited if key.axis != axis and not whole[key.frame])
    return int(own.sum()) + sum(map(drawing.is_drawn, others))
