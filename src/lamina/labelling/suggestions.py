"""What the learning model offers the reader: proposed masks, the next slice, and when to stop."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from lamina.core.errors import LaminaError
from lamina.datasets import Case
from lamina.labelling.drawing import Drawing, SliceKey
from lamina.labelling.project import Overlap
from lamina.labelling.project_store import ProjectStore
from lamina.labelling.requests import Place
from lamina.labelling.training_process import Proposal

_KEPT_BYTES = 2**28  # of proposals
_KEPT_CASES = 3  # however large their proposals are
_SHORTLIST = 12
_REMEMBERED = 8  # proposals; older ones are the opinion of a model that has since moved on
_MOST_TRIED = 50  # cases that are opened for one pick
_LATEST = 8  # slices, over which the match is pooled
_LEAST_GAIN = 0.01  # of Dice, from one such run of slices to the next


@dataclass
class _Proposed:
    """One case's proposal, and each slice of it as the page last showed it."""

    voxels: np.ndarray
    stamp: int = 0
    seen: dict[SliceKey, np.ndarray] = field(default_factory=dict)


class Proposals:
    """The model's masks, which are kept apart from the reader's and never written over one.

    They hold `undrawn` where nothing is proposed yet.
    """

    def __init__(self, undrawn: int) -> None:
        self.undrawn, self._lock, self._count = undrawn, Lock(), 0
        self._cases: OrderedDict[str, _Proposed] = OrderedDict()

    def add(self, part: Proposal) -> None:
        with self._lock:
            cases = self._cases
            case = cases.pop(part.case, None)
            dtype = np.result_type(part.labels, np.min_scalar_type(self.undrawn))
            if case is None or case.voxels.shape != part.shape:
                case = _Proposed(np.full(part.shape, self.undrawn, dtype, order="F"))
            case.voxels = case.voxels.astype(np.promote_types(dtype, case.voxels.dtype), copy=False)
            case.voxels[..., part.frame][part.box] = part.labels
            self._count += 1
            case.stamp, cases[part.case] = self._count, case
            size = sum(kept.voxels.nbytes for kept in cases.values())
            while len(cases) > _KEPT_CASES and size > _KEPT_BYTES:
                size -= cases.popitem(last=False)[1].voxels.nbytes

    def clear(self) -> None:
        with self._lock:
            self._cases.clear()

    def stamp(self, name: str) -> int:
        """A number that changes with the case's proposal, and is 0 if it has none."""
        case = self._cases.get(name)
        return case.stamp if case else 0

    def of(self, name: str, drawing: Drawing) -> np.ndarray | None:
        case = self._cases.get(name)
        return case.voxels if case and case.voxels.shape == drawing.voxels.shape else None

    def show(self, name: str, drawing: Drawing, key: SliceKey, is_seen: bool) -> np.ndarray | None:
        """The block of one slice, if any of it is proposed. If it `is_seen`, that is remembered."""
        with self._lock:
            voxels = self.of(name, drawing)
            if voxels is None or (voxels[key.region] == self.undrawn).all():
                return None
            block = voxels[key.region].copy()
            if is_seen:
                seen = self._cases[name].seen
                seen.pop(key, None)
                seen[key] = block
                self._cases.move_to_end(name)
            return block

    def as_seen(self, name: str, drawing: Drawing) -> np.ndarray | None:
        """The proposal with each slice as it was last shown, since that is what a person judged."""
        with self._lock:
            if (voxels := self.of(name, drawing)) is None:
                return None
            voxels = voxels.copy("F")
            for key, block in self._cases[name].seen.items():
                np.copyto(voxels[key.region], block, where=block != self.undrawn)
            return voxels

    def slice_as_seen(self, name: str, drawing: Drawing, key: SliceKey) -> np.ndarray | None:
        """The block of one slice of `as_seen`, if all of it is proposed."""
        with self._lock:
            if (voxels := self.of(name, drawing)) is None:
                return None
            block = self._cases[name].seen.get(key, voxels[key.region])
            return None if (block == self.undrawn).any() else block.copy()


class Pick(NamedTuple):
    """A slice to draw next, and the reason to give the reader."""

    place: Place
    reason: str


class Picker:
    """Picks the next slice to draw: one that the model doubts, of a patient who is drawn least."""

    def __init__(self, store: ProjectStore) -> None:
        self.store, self._lock = store, Lock()
        self._shuffled = {name: hashlib.sha256(name.encode()).digest() for name in store.names}
        self._doubts: OrderedDict[str, dict[SliceKey, float]] = OrderedDict()
        self._looked: Counter[str] = Counter()
        self._offered: set[Place] = set()
        self._turns: Counter[str] = Counter()  # how many slices of each patient were offered
        self._spent: set[str] = set()

    def consider(self, proposal: Proposal) -> None:
        with self._lock:
            self._looked[proposal.case] += 1
            self._doubts.pop(proposal.case, None)
            self._doubts[proposal.case] = proposal.doubt
            if len(self._doubts) > _REMEMBERED:
                self._doubts.popitem(last=False)

    def leave_out(self, name: str) -> None:
        self._spent.add(name)

    def shortlist(self) -> tuple[Case, ...]:
        """The cases that the model should look through next."""
        ranked, turns = self._ranked()
        ranked.sort(key=lambda case: (turns[case.patient], self._looked[case.name]))
        return tuple(ranked[:_SHORTLIST])

    def pick(self) -> Pick | None:
        """No slice is offered twice, so asking again passes over the last one."""
        for pick in self._picks():
            if pick.place not in self._offered:
                self._offered.add(pick.place)
                self._turns[self.store.case(str(pick.place.case)).patient] += 1
                return pick
        return None

    def _ranked(self) -> tuple[list[Case], Counter[str]]:
        """The cases with work left, and how many turns each patient has had."""
        store, finished = self.store, Counter[str]()
        for case in store.dataset.cases:
            finished[case.patient] += store.finished_slices(case.name)
        held, turns = store.dataset.held_out_patients, finished | self._turns
        cases = [
            case
            for case in store.dataset.cases
            if case.patient not in held
            and case.name not in self._spent
            and (case.label is None or store.project.owns(case.label))
            and not store.decision(case.name)
        ]
        cases.sort(key=lambda case: (turns[case.patient], self._shuffled[case.name]))
        return cases, turns

    def _picks(self) -> Iterator[Pick]:
        ranked, turns = self._ranked()
        fresh = {case.name for case in ranked if turns[case.patient] == turns[ranked[0].patient]}
        with self._lock:
            doubts = [
                (doubt, name, key)
                for name, own in self._doubts.items()
                if name in fresh
                for key, doubt in own.items()
            ]
        for _, name, key in sorted(doubts, key=lambda entry: -entry[0]):
            drawing = self._drawing(name)
            if drawing and not drawing.is_drawn(key) and (place := drawing.place(name, key)):
                reason = (
                    "Picked as the slice that the model doubts most, in a few scans of the "
                    "patients you have drawn least."
                )
                yield Pick(place, reason)
        for case in ranked[:_MOST_TRIED]:
            if drawing := self._drawing(case.name):
                yield from self._from_the_middle(case.name, drawing)

    def _from_the_middle(self, name: str, drawing: Drawing) -> Iterator[Pick]:
        state = self.store.state(name)
        if drawing.is_finished and not state.undrawn:
            self.leave_out(name)
        for frame in range(drawing.voxels.shape[3]):
            keys = drawing.keys(None, frame)
            for n in sorted(range(len(keys)), key=lambda n: abs(n - len(keys) // 2)):
                place = Place(case=name, component=frame, slice=n)
                if not drawing.is_drawn(keys[n]):
                    yield Pick(place, "Picked as a middle slice of a patient you have drawn least.")
                elif state.missing(keys[n]):
                    yield Pick(place, "Picked because a structure was added since you finished it.")

    def _drawing(self, name: str) -> Drawing | None:
        try:
            return self.store.drawing(name)
        except LaminaError:  # which the page says when the case is opened
            self.leave_out(name)
            return None


def is_untouched(drawn: np.ndarray) -> bool:
    """Whether a slice is drawn only where finished slices of the other planes cross it."""
    crossing = drawn.all(axis=0) | drawn.all(axis=1, keepdims=True)
    return not drawn.all() and not (drawn & ~crossing).any()


def count_overlap(proposed: np.ndarray, finished: np.ndarray, values: Iterable[int]) -> Overlap:
    """For each structure in either: its voxels in both, and in the two summed."""
    pairs = ((value, proposed == value, finished == value) for value in values)
    counts = {value: (int((a & b).sum()), int(a.sum() + b.sum())) for value, a, b in pairs}
    return {value: pair for value, pair in counts.items() if pair[1]}


def stopping_signal(matches: Iterable[Overlap]) -> dict[str, Any]:
    """How well proposals matched slices that the model had not yet learned from.

    `curve` holds the Dice of the latest slices, as it stood after each slice.
    """
    slices = [counts for counts in matches if counts]
    ends = range(max(1, len(slices) - 99), len(slices) + 1)
    curve = [_pooled_dice(slices[max(0, end - _LATEST) : end]) for end in ends]
    gain = curve[-1] - curve[-1 - _LATEST] if len(slices) >= 2 * _LATEST else None
    return {
        "slices": min(len(slices), _LATEST),
        "curve": curve,
        "gain": gain,
        "levelled": gain is not None and gain < _LEAST_GAIN,
    }


def _pooled_dice(slices: Sequence[Overlap]) -> float:
    """The mean over structures of 2 |A ∩ B| / (|A| + |B|), with the slices taken as one volume."""
    both, summed = Counter[int](), Counter[int]()
    for counts in slices:
        for value, (shared, total) in counts.items():
            both[value] += shared
            summed[value] += total
    return fmean(2 * both[value] / summed[value] for value in summed)
