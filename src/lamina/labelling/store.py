"""Opening and saving the masks of a project. When a method returns, its change is on disk."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock

import numpy as np

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.core.overlaps import labels_in
from lamina.datasets import Author, Case
from lamina.labelling.drawing import Drawing, with_frames
from lamina.labelling.project import MASKS, VERSIONS, Project, with_cells
from lamina.labelling.versions import Versions

_OPEN_CASES = 3

Stamp = tuple[int, ...]


def stamp_of(mask: Path | None) -> Stamp:
    """Changes whenever the file does."""
    with suppress(OSError):
        if mask:
            status = mask.stat()
            return status.st_mtime_ns, status.st_size, status.st_ino
    return ()


class Store:
    """Hold `lock` from reading a drawing until its changed copy is saved. Looking needs no lock.

    `channels` is the number that a given model takes, which tells them from a cine's frames.
    """

    def __init__(self, project: Project, channels: int = 1) -> None:
        self.project, self.channels, self.lock = project, channels, RLock()
        self._open: OrderedDict[int, tuple[Stamp, Drawing]] = OrderedDict()

    def case(self, number: int) -> Case:
        if number >= len(self.project.cases):
            raise LaminaError(f"There is no case number {number}. Reload the page.")
        return self.project.cases[number]

    def drawing(self, number: int) -> Drawing:
        """The case as it is on disk, even if another program has just saved its mask."""
        if drawing := self._known(number):
            return drawing
        with self.lock:
            if drawing := self._known(number):
                return drawing
            case = self.case(number)
            stamp = stamp_of(case.label)
            drawing = Drawing.read(self.project.dataset, case, 1 if self.channels > 1 else None)
            self._name_strangers(drawing)
            self._remember(number, stamp, drawing)
            return drawing

    def save(self, number: int, new: Drawing, author: Author, milestone: bool = False) -> None:
        """The mask that is replaced stays as a version, at a `milestone` and now and then."""
        case, old, description = self.case(number), self.drawing(number), self.project.description
        own = self.project.owns(case.label)
        if not np.array_equal(old.voxels, new.voxels):
            ending, versions = formats.mask_ending(old.scan), self.versions(number)
            if milestone or not own or versions.is_due():
                versions.keep(old.mask(description), int(old.finished().sum()), ending)
            file = case.label if own and case.label else self._new_file(case, ending)
            formats.write_mask(new.mask(description), file)
            case = replace(case, label=file, author=author)
            if case.drawn != "all":  # the new file itself says which slices are undrawn
                case = with_cells(replace(case, drawn="all"), {"drawn": "all"})
        finished = new.finished()
        cells = {"finished_slices": str(finished.sum())}
        if case.extra.get("decision") == "accepted" and not finished.all():
            cells["decision"] = ""
        if (new.voxels == new.undrawn).all():
            case = replace(case, label=None, author="person")
        self.project.update(number, with_cells(case, cells))
        self._remember(number, stamp_of(case.label), new)

    def versions(self, number: int) -> Versions:
        return Versions(self.project.folder / VERSIONS / self.case(number).name)

    def restore(self, number: int, version: int) -> None:
        with self.lock:
            case, drawing = self.case(number), self.drawing(number)
            mask = formats.read_mask(self.versions(number).file(version), drawing.scan, "scan")
            restored = replace(drawing, voxels=with_frames(mask.voxels))
            author: Author = "person" if case.label and case.author == "person" else "corrected"
            self.save(number, restored, author, milestone=True)

    def _new_file(self, case: Case, ending: str) -> Path:
        return self.project.folder / MASKS / f"{case.name}{ending}"

    def _known(self, number: int) -> Drawing | None:
        stamp, drawing = self._open.get(number, (None, None))
        return drawing if stamp == stamp_of(self.case(number).label) else None

    def _remember(self, number: int, stamp: Stamp, drawing: Drawing) -> None:
        self._open[number] = stamp, drawing
        self._open.move_to_end(number)
        if len(self._open) > _OPEN_CASES:
            self._open.popitem(last=False)

    def _name_strangers(self, drawing: Drawing) -> None:
        """A value with no name could be neither seen nor learned."""
        description = self.project.description
        known = {*description.foreground, *description.background, drawing.undrawn}
        if new := [value for value in count_labels(drawing.voxels) if value not in known]:
            regions = description.region_labels
            overlaps = description.overlaps | {
                value: tuple(label for label in drawing.overlaps[value] if label not in regions)
                for value in drawing.overlaps.keys() & new
            }
            unnamed = set(labels_in(new, overlaps)) - known
            labels = description.labels | {value: f"label {value}" for value in sorted(unnamed)}
            update = {"labels": labels, "overlaps": overlaps}
            self.project.describe(description.model_copy(update=update))
