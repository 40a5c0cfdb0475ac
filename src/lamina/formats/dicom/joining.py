"""Cardiac MR takes a slice or two in each breath-hold, often as a series each, and retakes some."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lamina.formats.dicom.frames import Frame, grouped
from lamina.formats.dicom.places import SAME_PLACE_MM, by_place

Take = list[Frame]  # one slice, as one breath-hold acquired it
_Run = list[Take]  # the slices of one series or acquisition

_FEWEST_SLICES = 3
_LONGEST_GAP_STEPS = 3.5
_LONGEST_BEAT_MS = 3000
# Series that differ in these words are not one stack, even with one sequence and geometry.
_KINDS = re.compile(r"stress|rest|dobu|tag|grid|perf|flow|map|molli|t1|t2|lge|post|pre", re.I)


@dataclass(frozen=True, eq=False)
class Joined:
    """The slices of one stack, and each take that is left out with the one that is read."""

    takes: list[Take]
    replaced: list[tuple[Take, Take]]

    @property
    def frames(self) -> list[Frame]:
        return [frame for take in self.takes for frame in take]

    @property
    def all_frames(self) -> list[Frame]:
        return self.frames + [frame for take, _ in self.replaced for frame in take]


def is_cine(frames: list[Frame]) -> bool:
    """Whether a stack is MR with frames that, unlike those of perfusion, lie in one heartbeat."""
    if not frames[0].placed or frames[0].file.modality != "MR":
        return False
    fullest = max(by_place(frames), key=len)
    return len({frame.time for frame in fullest}) > 1 and _span_ms(fullest) <= _LONGEST_BEAT_MS


def is_joinable(frames: list[Frame]) -> bool:
    if not frames[0].placed or frames[0].file.modality != "MR":
        return False
    return len(by_place(frames)) == 1 or (is_cine(frames) and _span_ms(frames) > 0)


def join(stacks: Sequence[list[Frame]]) -> list[Joined]:
    """The stacks that these make together. One that is whole by itself is not among them."""
    groups: dict[Hashable, list[list[_Run]]] = {}
    for frames in filter(is_joinable, stacks):
        alike = groups.setdefault(_kind(frames), [])
        own = next((runs for runs in alike if frames[0].stacks_with(runs[0][0][0])), None)
        if own is None:
            alike.append(own := [])
        own += _runs(frames)
    return [
        stack
        for alike in groups.values()
        for runs in alike
        if len(runs) > 1
        for stack in _stacks(sorted(runs, key=lambda run: min(map(_when, run))))
    ]


def _span_ms(frames: list[Frame]) -> float:
    return float(np.ptp([frame.trigger_ms for frame in frames]))


def _kind(frames: list[Frame]) -> Hashable:
    """A cine's slices are named at will. A still has no frames to go by, so its name counts."""
    first, cine = frames[0], is_cine(frames)
    name = first.file.description.casefold()
    words = frozenset(_KINDS.findall(name)) if cine else re.sub(r"[\d\W_]|repeat", "", name)
    return first.file.exam.key, first.file.sequence, first.reconstruction._replace(stack=()), words


def _when(take: Take) -> tuple[object, ...]:
    return min(frame.when for frame in take)


def _runs(frames: list[Frame]) -> list[_Run]:
    """A stack, with any slice that was taken again within its series set apart."""
    places = by_place(frames)
    count = min(map(len, places))
    runs: list[_Run] = [[]]
    for place in places:
        place = sorted(place, key=lambda frame: frame.when)
        takes = [place[start : start + count] for start in range(0, len(place), count)]
        whole = all(len({frame.time for frame in take}) == count for take in takes)
        if not whole or any(a[-1].when == b[0].when for a, b in pairwise(takes)):
            takes = [place]
        runs[0].append(takes[0])
        runs += [[take] for take in takes[1:]]
    return runs


def _stacks(runs: list[_Run]) -> Iterator[Joined]:
    """`runs` are in order of time, and lie in parallel planes."""
    normal = runs[0][0][0].normal
    depths = [np.array([take[0].position @ normal for take in run]) for run in runs]
    near_mm = _same_slice_mm(depths, runs[0][0][0].reconstruction.thickness_mm or np.inf)
    for start, stop in pairwise([*_pass_starts(depths, near_mm), len(runs)]):
        depth_of = {
            take[0]: depth
            for run, own in zip(runs[start:stop], depths[start:stop], strict=True)
            for take, depth in zip(run, own, strict=True)
        }
        takes = sorted((t for run in runs[start:stop] for t in run), key=lambda t: depth_of[t[0]])
        along = np.array([depth_of[take[0]] for take in takes])
        slots = np.split(np.arange(len(takes)), np.flatnonzero(np.diff(along) > near_mm) + 1)
        if len(slots) < _FEWEST_SLICES:
            continue
        gaps = np.diff([along[slot[0]] for slot in slots])
        ends = np.flatnonzero(gaps > _LONGEST_GAP_STEPS * np.median(gaps)) + 1
        for first, last in pairwise([0, *ends, len(slots)]):
            stack = _latest([[takes[n] for n in slot] for slot in slots[first:last]])
            heads = {take[0] for take in (*stack.takes, *(old for old, _ in stack.replaced))}
            used = [run for run in runs[start:stop] if any(take[0] in heads for take in run)]
            whole = all(take[0] in heads for run in used for take in run)
            if whole and len(used) > 1 and len(stack.takes) >= _FEWEST_SLICES:
                yield stack


def _same_slice_mm(depths: list[np.ndarray], thickness_mm: float) -> float:
    """How far a retake may lie from its slice: half a step."""
    if steps := [step for own in depths for step in np.abs(np.diff(own))]:
        return float(np.median(steps)) / 2 + SAME_PLACE_MM
    moves = np.abs(np.diff(np.concatenate(depths)))
    moves = moves[moves > SAME_PLACE_MM]
    return min(thickness_mm, float(np.median(moves)) if moves.size else 1) / 2


def _pass_starts(depths: list[np.ndarray], near_mm: float) -> list[int]:
    """Where the stack begins anew, as under stress. Going back over half or less is retaking."""

    def met(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (np.abs(these[:, None] - those) <= near_mm).any(axis=1)

    def sweep(start: int) -> np.ndarray:
        """The slices from this run on, until one comes again."""
        seen = np.empty(0)
        for own in depths[start:]:
            if met(own, seen).any():
                break
            seen = np.append(seen, own)
        return seen

    starts, seen = [0], np.empty(0)
    for n, own in enumerate(depths):
        if len(seen) >= _FEWEST_SLICES and met(own, seen).any():
            again = sweep(n)
            alike = min(met(seen, again).mean(), met(again, seen).mean()) > 0.5
            if alike and len(again) >= len(sweep(n + 1)):
                starts, seen = [*starts, n], np.empty(0)
        seen = np.append(seen, own[~met(own, seen)])
    return starts


def _latest(slots: list[list[Take]]) -> Joined:
    """The last take of each slice, unless it was broken off and an earlier one was not."""
    ((usual, _),) = Counter(len(take) for slot in slots for take in slot).most_common(1)
    kept = [max(slot, key=lambda take: (len(take) == usual, _when(take))) for slot in slots]
    pairs = zip(slots, kept, strict=True)
    return Joined(kept, [(take, own) for slot, own in pairs for take in slot if take is not own])


def series_numbers(frames: list[Frame]) -> str:
    """Such as `5` or `5-14`."""
    files = [own[0].file for own in grouped(frames, lambda frame: frame.file.series)]
    numbers = sorted({file.series_number for file in files} - {""}, key=lambda n: (len(n), n))
    return "-".join(dict.fromkeys([*numbers[:1], *numbers[-1:]]))
