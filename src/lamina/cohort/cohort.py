"""`Cohort`: what a reader can do with a folder of predictions."""

import getpass
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lamina import formats
from lamina.cohort.corrections import Stroke, Version
from lamina.cohort.decisions import STATUSES, Action, CohortCase, Decision, Ruling, rulings
from lamina.cohort.records import (
    image_cell,
    images_in,
    mask_digest,
    voxel_digest,
)
from lamina.cohort.state import (
    INPUTS_FILE,
    MODELS_FILE,
    SCAN_CHANGED,
    SECOND_READING,
    CohortState,
    differing_frames,
    read_state,
)
from lamina.core.description import DESCRIPTION_FILE, Description, write_description
from lamina.core.errors import Finding, LaminaError
from lamina.core.files import PARTIAL_PREFIX
from lamina.core.labels import count_labels
from lamina.core.scan import LabelMap, Scan
from lamina.core.text import folded
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset, Problem

if TYPE_CHECKING:
    import pandas

_ROWS_DISPLAYED = 20


@dataclass(frozen=True)
class CohortDataset(Dataset):
    """A cohort's cases as they were when it was opened."""

    def read_mask(self, case: Case, scan: Scan | None = None) -> LabelMap:
        """The case's mask, unless `predict` has replaced it since."""
        mask = super().read_mask(case, scan)
        predicted = isinstance(case, CohortCase) and case.label == case.predicted
        if predicted and cast(CohortCase, case).mask_digest not in ("", mask_digest(case.label)):
            raise LaminaError(
                f"{case.label} was predicted again or edited while {self.root} was being read. "
                "Run this again."
            )
        return mask


class Cohort(CohortState):
    """The folder that `predict` wrote, with what readers have made of it. `open_cohort` opens one.

    Each method that decides or corrects takes the `reader`'s name, which is the login name by
    default. Its change is on disk when it returns, and it gives the case as it then stands.

    Attributes:
        folder: The folder.
        second_reading: Whether this is the second reading, which is blind to the first.

    Example:
        >>> cohort = lamina.open_cohort(lamina.predict("run", "scan.nii.gz", "cohort").folder)
        >>> cohort.flag("scan", note="apex missing", reader="AB").qc_status
        'flagged'
        >>> cohort.correct("scan", "mask.nii.gz").qc_status
        'corrected'
    """

    def __repr__(self) -> str:
        counts = Counter(case.qc_status for case in self.cases)
        parts = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
        return f"<Cohort {self.folder}: {len(self)} cases; {parts}>"

    def _repr_html_(self) -> str:
        rows = sorted(self._summary(), key=lambda row: STATUSES.index(row["qc_status"]))
        head = "".join(f"<th>{column}</th>" for column in rows[0])
        body = "".join(
            "<tr>"
            + "".join(f"<td>{escape(str(cell or ''))}</td>" for cell in row.values())
            + "</tr>"
            for row in rows[:_ROWS_DISPLAYED]
        )
        return f"<p>{escape(repr(self)[1:-1])}</p><table><tr>{head}</tr>{body}</table>"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def dataset(self) -> Dataset:
        """The cases as a data set, each with the mask that counts."""
        with self._threads:
            if not self._check_scans:
                self._check_scans = True
                self.reload()
            self.save_edits()
            stale = (
                Problem(case.file, finding.message, fatal=False)
                for case in self.cases
                for finding in case.findings
                if finding.code == SCAN_CHANGED
            )
            listed = self.predictions
            problems = (*listed.problems, *stale)
            return CohortDataset(self.folder, listed.layout, self.description, self.cases, problems)

    @property
    def has_second_reading(self) -> bool:
        """Whether a second reader has decided or drawn anything."""
        return (self._records.state / SECOND_READING).is_dir()

    @property
    def models(self) -> list[dict[str, Any]]:
        """The `name`, `digest`, `network` and `provenance` of each model that made a mask."""
        known = read_state(self.folder, MODELS_FILE)
        used = dict.fromkeys(r.row["model"] for r in self._recorded.values() if r.row)
        return [{"name": "", **known.get(digest, {}), "digest": digest} for digest in used]

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each case, with its status, findings, reader and note. It needs pandas."""
        import pandas

        return pandas.DataFrame(self._summary())

    def accept(
        self,
        name: str,
        note: str | None = None,
        *,
        reader: str | None = None,
        seen: str | None = None,
    ) -> CohortCase:
        """Say that the mask is right, which overrules the checks. It lapses if mask or scan change.

        Args:
            name: The case.
            note: A new note. By default the case keeps the one that it has.
            reader: Who decides.
            seen: The `voxel_digest` of the mask that was shown. Any other mask is refused.
        """
        return self._rule(name, "accepted", note, reader, seen)

    def flag(
        self,
        name: str,
        note: str | None = None,
        *,
        reader: str | None = None,
        seen: str | None = None,
    ) -> CohortCase:
        """Say that the mask is wrong. The case has no numbers until it is corrected or accepted.

        The arguments are those of `accept`.
        """
        return self._rule(name, "flagged", note, reader, seen)

    def exclude(
        self, name: str, note: str | None = None, *, reader: str | None = None
    ) -> CohortCase:
        """Rule the case out, for the reason in `note`. It keeps its row, with no numbers."""
        if not (self[name].note if note is None else note).strip():
            raise LaminaError(f"An exclusion needs a reason. Give `note=` the one for {name}.")
        return self._rule(name, "excluded", note, reader, None)

    def take_back(self, name: str, *, reader: str | None = None) -> CohortCase:
        """Undo the case's last acceptance, flag or exclusion. The one before it counts again."""
        with self.writing():
            case = self.refresh(name)
            if not rulings(self.log.of(name)):
                raise LaminaError(f"{name} has no decision to take back.")
            return self._record(case, "taken back", reader)

    def set_note(self, name: str, note: str, *, reader: str | None = None) -> CohortCase:
        """Change the case's note, and decide nothing."""
        with self.writing():
            case = self.refresh(name)
            return case if note == case.note else self._record(case, "note", reader, note=note)

    def choose_frames(
        self, name: str, ed: int | None, es: int | None, *, reader: str | None = None
    ) -> CohortCase:
        """Fix end-diastole and end-systole, counted from 1. None for both leaves them to Lamina."""
        with self.writing():
            case = self.refresh(name)
            if ed is None and es is None:
                return self._record(case, "frames", reader)
            frames = range(1, (*self._shape(case), 1)[3] + 1)
            if ed is None or es is None or ed == es or ed not in frames or es not in frames:
                raise LaminaError(
                    f"{name} has {len(frames)} frame(s), so {ed} and {es} cannot be its "
                    "end-diastole and end-systole. Give two different frames, counted from 1."
                )
            return self._record(case, "frames", reader, ed_frame=int(ed), es_frame=int(es))

    def set_added_structures(self, structures: Mapping[int, str]) -> None:
        """Say which structures readers may draw besides the model's, by their values and names.

        One that is left out is removed, unless a correction holds it.
        """
        with self.writing():
            self.reload()
            self.save_edits()
            added, description = self.added_structures, self.description
            own = {v: name for v, name in description.labels.items() if v not in added}
            taken = {*description.foreground, *description.background, description.ignore}
            if clash := sorted(structures.keys() & (taken - added.keys())):
                raise LaminaError(f"The value {clash[0]} is in use in {self.folder}. Give another.")
            labels = own | dict(structures)
            if len({folded(name) for name in labels.values()}) < len(labels):
                raise LaminaError("Two structures would have one name. Give each its own.")
            readings = [self, CohortState(self.folder, not self.second_reading)]
            for reading, case in ((one, case) for one in readings for case in one.cases):
                if lost := sorted(reading._added_labels_in(case) - structures.keys()):
                    raise LaminaError(
                        f"{added[lost[0]]} is drawn in {case.name}. Erase it there first."
                    )
            values = description.model_dump(exclude_unset=True) | {"labels": labels}
            file = self.folder / DESCRIPTION_FILE
            write_description(Description.parse(values, file), file)
            self.reload()

    def series(self, name: str) -> list[tuple[str, Path]]:
        """The title and path of each series that a reader may choose for a case, its own too.

        It is empty unless `predict` picked the case's scan from several series of a DICOM study.
        """
        stored = read_state(self.folder, INPUTS_FILE).get(self[name].name, {}).get("series", ())
        return [(title, images_in(cell, self.folder)[0]) for title, cell in stored]

    def record_series(self, name: str, image: Path, reader: str | None = None) -> None:
        """Log the choice of another scan for a case. `prediction.predict_series` segments it."""
        with self.writing():
            series = image_cell([image], self.folder)
            self._record(self.refresh(name), "series", reader, series=series)

    def correct(
        self,
        name: str,
        mask: Any,
        note: str | None = None,
        *,
        reader: str | None = None,
    ) -> CohortCase:
        """Make `mask` the one that counts, until the case's scan changes. It ends any exclusion.

        Args:
            name: The case.
            mask: A whole mask of its scan: a file in any format, a `LabelMap`, or a nibabel or
                SimpleITK image. Named segments are matched by name.
            note: A new note. By default the case keeps the one that it has.
            reader: Who corrected it.
        """
        with self.writing():
            case = self._current(name)
            scan, listed = self.read_scan(name), self.predictions
            if isinstance(mask, str | os.PathLike):
                new = listed.read_mask(Case(name, case.images, Path(mask)), scan)
            else:
                new = listed.described(formats.as_mask(mask, like=scan))
            if new.voxels.size != np.prod(shape := self._shape(case)):
                raise LaminaError(
                    f"{new.title} has {new.components} frame(s), and {name} has {(*shape, 1)[3]}. "
                    "Give a whole mask, with every frame."
                )
            self._check_values(count_labels(new.voxels), new.title, new.overlaps)
            case = self._save(case, new, "corrected", reader, note)
            while case.decision == "excluded":
                case = self.take_back(name, reader=reader)
            return case

    def discard_correction(self, name: str, *, reader: str | None = None) -> CohortCase:
        """Go back to the prediction. The correction is kept as a version."""
        with self.writing():
            self.save_edits(name)
            return self._revert(self.refresh(name), reader)

    def versions(self, name: str) -> list[Version]:
        """The case's earlier corrections, the latest first: the first of all, and the last 29."""
        return self._corrections.versions(self[name].name)

    def read_version(self, name: str, number: int) -> LabelMap:
        """The mask of one of the case's `versions`."""
        version = next((one for one in self.versions(name) if one.number == number), None)
        if version is None:
            raise LaminaError(f"{name} has no version {number}.")
        with self._threads, tempfile.TemporaryDirectory() as folder:
            file, digest = self._corrections.unpack(version, Path(folder))
            saved = self._rows_that_saved(name, digest)
            if saved and not any(row.is_of_scan(self._scan_digest(name)) for row in saved):
                raise LaminaError(f"Version {number} of {name} was drawn on another scan.")
            mask = self._read(name, file)
            return replace(mask, voxels=np.array(mask.voxels))  # free of the file, which now goes

    def restore(self, name: str, number: int, *, reader: str | None = None) -> CohortCase:
        """Make one of the case's `versions` its correction again."""
        with self.writing():
            return self.correct(name, self.read_version(name, number), reader=reader)

    def edit(
        self,
        name: str,
        where: Sequence[Any],
        values: Any,
        *,
        reader: str | None = None,
        edit_id: str = "",
    ) -> CohortCase:
        """Save `mask.voxels[where] = values` as one stroke, without writing the whole mask.

        Args:
            name: The case.
            where: An array of indices for each axis of the mask's voxels.
            values: A label for all those voxels, or one for each.
            reader: Who drew it.
            edit_id: Identifies the stroke, so that one that is sent twice is applied once.
        """
        with self.writing():
            case = self._with_its_scan(self.refresh(name))
            if edit_id and self.has_edit(name, edit_id):
                return case
            shape = (*self._shape(case), 1)[: max(len(where), len(self._shape(case)))]
            try:
                indices = np.ravel_multi_index(tuple(where), shape).reshape(-1)
                labels = np.broadcast_to(values, indices.shape).astype(np.int64, casting="safe")
            except (TypeError, ValueError) as error:
                raise LaminaError(f"The edit does not fit {name}, of shape {shape}.") from error
            self._check_values(np.unique(labels).tolist(), "The edit", self.description.memberships)
            if indices.size:
                stroke = Stroke(edit_id, _name_of(reader), case.scan_digest, indices, labels)
                self._corrections.add_stroke(name, stroke)
            elif edit_id:
                self.remember_edit(name, edit_id)
            return self.refresh(name)

    def remember_edit(self, name: str, edit_id: str) -> None:
        """Make `has_edit` true of a request that changed no voxel, such as a decision."""
        with self.writing():
            self._corrections.keep_ids(self[name].name, [edit_id])

    def has_edit(self, name: str, edit_id: str) -> bool:
        """Whether the stroke with this identity is saved already."""
        return edit_id in self._corrections.stroke_ids(name)

    def save_edits(self, name: str | None = None) -> None:
        """Write the strokes of one case, or of all, into their masks in `corrected/`."""
        waiting = self._corrections.cases_with_strokes() & self._cases.keys()
        for one in sorted(waiting if name is None else waiting & {name}):
            with self.writing():
                case = self.refresh(one)
                strokes = self._strokes(case)
                if not strokes or _scan_has_changed(case):
                    continue
                self._save(case, self.read_mask(one), "edited", strokes[-1].reader)
                stale = [s for s in self._corrections.strokes(one) if s.scan != strokes[-1].scan]
                self._corrections.clear_strokes(one, keeping=stale)
                self.refresh(one)

    def _rule(
        self, name: str, ruling: Ruling, note: str | None, reader: str | None, seen: str | None
    ) -> CohortCase:
        with self.writing():
            self.save_edits(name)
            case, voxels = self.refresh(name), ""
            if ruling == "accepted":
                mask = self.read_mask(self._with_its_scan(case).name)
            else:
                mask = None
                with suppress(LaminaError):  # a mask that cannot be read can still be rejected
                    mask = self.read_mask(name) if ruling == "flagged" else None
            if mask:
                if seen and seen != voxel_digest(mask.voxels):
                    raise LaminaError(f"The mask of {name} has changed since it was shown. Reload.")
                voxels = self._voxel_digest(mask.voxels)
            kept = case.note if note is None else note
            return self._record(case, ruling, reader, note=kept, voxels=voxels)

    def _record(
        self, case: CohortCase, action: Action, reader: str | None, **cells: Any
    ) -> CohortCase:
        cells = {"note": case.note, "scan": case.scan_digest, "mask": case.mask_digest} | cells
        self.log.append(Decision(case=case.name, decision=action, reader=_name_of(reader), **cells))
        return self.refresh(case.name)

    def _save(
        self,
        case: CohortCase,
        new: LabelMap,
        action: Action,
        reader: str | None,
        note: str | None = None,
    ) -> CohortCase:
        """The log's row comes before the file, so that a crash leaves no file unexplained."""
        name, scan = case.name, self.read_scan(case.name)
        differing = differing_frames(new.voxels, self._read(name, case.predicted).voxels, name)
        in_place = bool(case.label == case.predicted and case.edited_frames)
        if action == "edited" and not differing:
            return self._revert(case, reader)
        edited = differing
        if case.edited_frames:
            # A newer model's prediction may differ in every frame, and not by the reader's hand.
            changed = differing_frames(new.voxels, self._read(name, case.label).voxels, name)
            frames = sorted({*case.edited_frames, *changed})
            edited = tuple(frame for frame in frames if in_place or frame in differing)
        root = self._records.root
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=root) as scratch:
            file = Path(scratch, f"{name}{formats.mask_ending(scan)}")
            # An added structure may be renamed, so the file knows it by its value alone.
            names = {v: name for v, name in new.names.items() if v not in self.added_structures}
            formats.write_mask(replace(new, names=names), file, like=scan)
            row = Decision(
                case=name,
                decision=action,
                reader=_name_of(reader),
                note=case.note if note is None else note,
                edited_frames=edited,
                scan=case.scan_digest,
                mask=mask_digest(file),
                voxels=self._voxel_digest(new.voxels),
            )
            self.log.append(row)
            self._corrections.replace(name, self._corrections.files(name, case.predicted), file)
        return self.refresh(name)

    def _revert(self, case: CohortCase, reader: str | None) -> CohortCase:
        if files := self._corrections.files(case.name, case.predicted):
            self._corrections.replace(case.name, files, None)
            return self._record(self.refresh(case.name), "reverted", reader)
        return case

    def _current(self, name: str) -> CohortCase:
        """The case with its strokes saved, if its scan is the one that was predicted."""
        self.save_edits(name)
        return self._with_its_scan(self.refresh(name))

    def _with_its_scan(self, case: CohortCase) -> CohortCase:
        if finding := _scan_has_changed(case):
            raise LaminaError(finding.message)
        return case

    def _check_values(self, values: Iterable[int], title: str, overlaps: Iterable[int]) -> None:
        description = self.description
        known = {*description.foreground, *description.background, *overlaps}
        if description.labels and (unknown := sorted(set(values) - known)):
            labels = ", ".join(f"{value} ({name})" for value, name in description.labels.items())
            raise LaminaError(
                f"{title} holds the value {unknown[0]}, which is not a label of {self.folder}. "
                f"Its labels are {labels}."
            )

    def _summary(self) -> list[dict[str, Any]]:
        return [
            {
                "case": case.name,
                "patient": case.patient,
                "qc_status": case.qc_status,
                "review_score": case.review_score,
                "findings": " ".join(f.message for f in case.findings if f.severity != "note"),
                "reader": case.reader,
                "reader_note": case.note,
            }
            for case in self.cases
        ]


def _scan_has_changed(case: CohortCase) -> Finding | None:
    return next((finding for finding in case.findings if finding.code == SCAN_CHANGED), None)


def _name_of(reader: str | None) -> str:
    if reader is not None:
        return reader
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return ""
