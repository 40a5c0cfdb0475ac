"""Where a session's masks are kept. An edit is journalled at once, and the volume written later."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from threading import RLock
from time import monotonic
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.datasets import Case, Dataset
from lamina.labelling import structures
from lamina.labelling.drawing import CaseState, Change, Drawing
from lamina.labelling.requests import Structures

_OPEN_CASES = 3
_LONGEST_WAIT = 15  # pauses, after which a mask is written although drawing goes on

Answer = dict[str, Any]
Stamp = tuple[int, ...]


class BusyError(LaminaError):
    """Another program is writing into the folder, so a change must be sent again later."""


def stamp_of(*files: Path | None) -> Stamp:
    """Changes whenever one of the files does."""
    with suppress(OSError):
        statuses = [file.stat() for file in files if file]
        return tuple(n for status in statuses for n in (status.st_mtime_ns, status.st_size))
    return ()


class Store(ABC):
    """The cases of a session, of which a few are open in memory.

    Hold `lock` from reading a drawing until its change is committed; looking needs no lock.
    `save` takes `saving` and then `lock`, so never call it while holding `lock` alone.
    """

    pause_seconds = 1.5  # without an edit, after which a mask is written

    def __init__(self, folder: Path, identity: str, names: list[str]) -> None:
        self.folder, self.identity, self.names = folder, identity, names
        self.undrawn = structures.undrawn_value(self.dataset.description)
        self.lock, self.saving = RLock(), RLock()
        self._failures: dict[str, str] = {}  # why a case's files could not be written
        self.writes = 0  # how many times a case's files have been written
        self._known = set(names)
        self._open: OrderedDict[str, Drawing] = OrderedDict()
        self._unsaved: dict[str, tuple[float, float]] = {}  # the times of the first and last edit

    @property
    @abstractmethod
    def dataset(self) -> Dataset:
        """The cases as their files now are."""

    @abstractmethod
    def case(self, name: str) -> Case: ...

    @abstractmethod
    def state(self, name: str) -> CaseState: ...

    @abstractmethod
    def listed(self, name: str) -> Answer:
        """The case's row in the page's list."""

    @abstractmethod
    def has_applied(self, name: str, edit_id: str) -> bool:
        """Whether the change with this id is saved already, also from before a restart."""

    @abstractmethod
    def refresh(self, name: str) -> None:
        """Notice whether the case's scan has been replaced."""

    @abstractmethod
    def versions(self, name: str) -> list[Answer]:
        """The case's earlier masks, the latest first."""

    @abstractmethod
    def version(self, name: str, number: int) -> tuple[np.ndarray, CaseState]:
        """The voxels of an earlier mask, and the case's state if it is restored."""

    @abstractmethod
    def set_structures(self, wanted: Structures) -> None:
        """Add, rename, reorder and remove structures."""

    @abstractmethod
    def training_cases(self) -> list[Case]:
        """The cases that a model may learn from."""

    @abstractmethod
    def _is_current(self, name: str) -> bool:
        """Whether no other program has changed the mask since it was read."""

    @abstractmethod
    def _read(self, name: str) -> Drawing: ...

    @abstractmethod
    def _journal(self, name: str, edit_id: str, change: Change | None, state: CaseState) -> None:
        """Put an edit on disk, at a cost that does not depend on the size of the volume."""

    @abstractmethod
    def _write(self, name: str) -> None:
        """Bring the case's files up to date with its journal."""

    @property
    def trouble(self) -> str:
        """Why some mask cannot be written, if one cannot."""
        for name, cause in self._failures.copy().items():
            return f"Your edits of {name} are kept, but are not yet in its files: {cause}"
        return ""

    def name_of(self, case: str | int) -> str:
        if isinstance(case, int) and case < len(self.names):
            return self.names[case]
        if isinstance(case, str) and case in self._known:
            return case
        raise LaminaError(f"There is no case {case!r:.60} here. Reload the page.")

    def structures(self) -> list[Answer]:
        return structures.listed(self.dataset.description)

    def drawing(self, name: str) -> Drawing:
        """The case with every committed change, even if another program has just saved its mask."""
        if (drawing := self._open.get(name)) and self._is_current(name):
            return drawing
        with self.lock:
            if name not in self._open or not self._is_current(name):
                old = self._open.pop(name, None)
                new = self._open[name] = self._read(name)
                is_same_scan = old and old.scan_digest == new.scan_digest
                if old and is_same_scan and np.array_equal(old.voxels, new.voxels):
                    new.revision = old.revision
                saved = [other for other in self._open if other not in self._unsaved]
                for other in saved[:-_OPEN_CASES]:
                    del self._open[other]
            return self._open[name]

    def opened(self, name: str) -> Drawing | None:
        """The case if it is in memory. Nothing is read."""
        return self._open.get(name)

    def commit(self, name: str, edit_id: str, change: Change | None, state: CaseState) -> None:
        """Make a change. It is on disk when this returns, and nothing has changed if it raises."""
        with self.lock:
            self._journal(name, edit_id, change, state)
            if change:
                self._open[name].apply(change)
            self._mark_unsaved(name)

    def save(self, name: str) -> None:
        """Write the case's files now, if they lack any edit."""
        with self.saving:
            if times := self._unsaved.get(name):
                self._write(name)
                with self.lock:
                    self.writes += 1
                    self._failures.pop(name, None)
                    if self._unsaved[name] is times:
                        del self._unsaved[name]
                    else:
                        self._unsaved[name] = monotonic(), monotonic()

    def save_all(self, *, only_due: bool = False) -> None:
        """Write every case, or those whose reader has paused.

        A failure loses nothing, since the journal holds the edits. It is told in `trouble`.
        """
        now = monotonic()
        for name, (first, last) in self._unsaved.copy().items():
            if only_due and max(now - last, (now - first) / _LONGEST_WAIT) < self.pause_seconds:
                continue
            try:
                self.save(name)
            except (LaminaError, OSError) as error:
                with self.lock:
                    if name in self._unsaved:
                        self._failures[name] = str(error)
                        self._unsaved[name] = monotonic(), monotonic()

    def before_change(self, name: str) -> None:  # noqa: B027 (a project has only one writer)
        """Take in what other programs have decided about the case, at little cost."""

    def checkpoint(self, name: str, reason: str) -> None:
        """Make sure that the mask as it now is becomes a version, before it is changed widely."""
        self.save(name)

    def _mark_unsaved(self, name: str) -> None:
        now = monotonic()
        self._unsaved[name] = self._unsaved.get(name, (now, now))[0], now
