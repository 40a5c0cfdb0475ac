"""What the model proposes. It is held apart from the masks, and never written over one."""

from collections import OrderedDict
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from lamina.labelling.drawing import Drawing
from lamina.labelling.messages import Proposal
from lamina.labelling.requests import Place

_KEPT_BYTES = 2**28
_KEPT_CASES = 3  # however large they are


@dataclass
class _Case:
    voxels: np.ndarray
    stamp: int
    seen: dict[Place, np.ndarray] = field(default_factory=dict)


class Proposals:
    """Masks [i, j, k, frame] that hold `undrawn` where nothing is proposed yet."""

    def __init__(self, undrawn: int) -> None:
        self.undrawn, self._lock, self._count = undrawn, Lock(), 0
        self._cases: OrderedDict[str, _Case] = OrderedDict()

    def add(self, part: Proposal) -> None:
        with self._lock:
            case = self._cases.get(part.case)
            kind = np.result_type(part.labels, np.min_scalar_type(self.undrawn))
            if case is None or case.voxels.shape != part.shape:
                case = _Case(np.full(part.shape, self.undrawn, kind), 0)
            case.voxels = case.voxels.astype(np.promote_types(kind, case.voxels.dtype), copy=False)
            case.voxels[..., part.frame][part.box] = part.labels
            self._keep(part.case, case)

    def begin_with(self, name: str, voxels: np.ndarray) -> None:
        """A mask that was predicted earlier, unless the model has spoken since."""
        with self._lock:
            if name not in self._cases:
                kind = np.result_type(voxels, np.min_scalar_type(self.undrawn))
                self._keep(name, _Case(voxels.astype(kind), 0))

    def stamp(self, name: str) -> int:
        """Changes with the case's proposal, and is 0 if it has none."""
        case = self._cases.get(name)
        return case.stamp if case else 0

    def of(self, name: str, drawing: Drawing) -> np.ndarray | None:
        case = self._cases.get(name)
        return case.voxels if case and case.voxels.shape == drawing.voxels.shape else None

    def show(self, name: str, drawing: Drawing, place: Place) -> np.ndarray | None:
        """`of`, noting that this slice of it is now on the screen."""
        with self._lock:
            if (voxels := self.of(name, drawing)) is not None:
                seen, place = self._cases[name].seen, drawing.normal(place)
                seen.pop(place, None)
                seen[place] = drawing.at(voxels, place).copy()
                self._cases.move_to_end(name)
            return voxels

    def as_seen(self, name: str, drawing: Drawing) -> np.ndarray | None:
        """The proposal with each slice as it was last shown, since that is what a person judged."""
        with self._lock:
            if (voxels := self.of(name, drawing)) is None:
                return None
            voxels = voxels.copy()
            for place, labels in self._cases[name].seen.items():
                np.copyto(drawing.at(voxels, place), labels, where=labels != self.undrawn)
            return voxels

    def slice_as_seen(self, name: str, drawing: Drawing, place: Place) -> np.ndarray | None:
        """One slice of `as_seen`, if all of it is proposed."""
        with self._lock:
            if (voxels := self.of(name, drawing)) is None:
                return None
            labels = self._cases[name].seen.get(drawing.normal(place), drawing.at(voxels, place))
            return None if (labels == self.undrawn).any() else labels.copy()

    def _keep(self, name: str, case: _Case) -> None:
        self._count += 1
        case.stamp, cases = self._count, self._cases
        cases[name] = case
        cases.move_to_end(name)
        size = sum(kept.voxels.nbytes for kept in cases.values())
        while len(cases) > _KEPT_CASES and size > _KEPT_BYTES:
            size -= cases.popitem(last=False)[1].voxels.nbytes
