"""One stack from several series.

Cardiac MR takes a slice or two in each breath-hold, often as a series each. Some slices are taken
again, and the field of view may be widened or moved on the way.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from lamina.formats.dicom.dimensions import SAME_PLACE_MM, Stack
from lamina.formats.dicom.images import Image, Setup, dot, grouped
from lamina.formats.dicom.stacking import in_pixels, positions_of

Take = list[Image]  # one slice, as one breath-hold acquired it
_Run = list[Take]  # the slices of one series or acquisition

_FEWEST_SLICES = 3
_LONGEST_GAP_STEPS = 3.5
_PARALLEL = 0.9999  # the cosine of the angle between two normals
# Series that differ in these words are not one stack, even with one sequence and geometry.
_KINDS = re.compile(r"stress|rest|dobu|tag|grid|perf|flow|map|molli|t1|t2|lge|post|pre", re.I)


def is_joinable(stack: Stack) -> bool:
    """Whether a stack may be part of a larger one, or may hold a slice twice."""
    if not stack.placed:
        return False
    if stack.setup.modality != "MR":
        return len(stack.places) == 1 < len(stack.images)
    return len(stack.places) == 1 or stack.is_cine


def join(stacks: Sequence[Stack]) -> list[Stack]:
    """The stacks that these make together, each on one matrix. One that is whole is not listed."""
    return [stack for runs in _alike(stacks, Setup.stacks_with) for stack in _stacks(runs)]


def merge(stacks: Sequence[Stack]) -> list[Stack]:
    """The cines that these make together from parts with different matrices or fields of view."""
    cines = [stack for stack in stacks if stack.is_cine]
    if all(stack.setup.stacks_with(cines[0].setup) for stack in cines):
        return []
    merged = []
    for runs in _alike(cines, lambda a, b: abs(dot(a.normal, b.normal)) > _PARALLEL):
        if not all(run[0][0].setup.stacks_with(runs[0][0][0].setup) for run in runs):
            merged += [
                stack
                for stack in _stacks(runs)
                if len(set(map(len, stack.places))) == 1
                and not all(place[0].setup.stacks_with(stack.setup) for place in stack.places)
            ]
    return merged


def all_images(stack: Stack) -> list[Image]:
    """The images of a joined stack, with the takes that it leaves out."""
    return stack.images + [image for take, _ in stack.replaced for image in take]


def series_numbers(images: list[Image]) -> str:
    """Such as `5` or `5-14`."""
    setups = {image.setup for image in images}
    numbers = sorted({setup.series_number for setup in setups} - {""}, key=lambda n: (len(n), n))
    return "-".join(dict.fromkeys([*numbers[:1], *numbers[-1:]]))


def _alike(
    stacks: Sequence[Stack], same_plane: Callable[[Setup, Setup], bool]
) -> Iterator[list[_Run]]:
    """The runs of each study, sequence and plane that has several, in order of time."""
    groups: dict[Hashable, list[list[_Run]]] = {}
    joinable = list(filter(is_joinable, stacks))
    for stack, kind in zip(joinable, _kinds(joinable), strict=True):
        alike = groups.setdefault(kind, [])
        own = next((runs for runs in alike if same_plane(stack.setup, runs[0][0][0].setup)), None)
        if own is None:
            alike.append(own := [])
        own += _runs(stack)
    for alike in groups.values():
        for runs in alike:
            if len(runs) > 1:
                yield sorted(runs, key=lambda run: min(map(_when, run)))


def _kinds(stacks: list[Stack]) -> Iterator[Hashable]:
    """What each stack must share with those that it joins.

    A cine's slices are named at will, but for any other stack the name counts. One slice says
    little of whether it is a cine, so namesakes go by what most of them are.
    """
    names = [
        (own.setup.exam.key, own.setup.kind._replace(stack=""), _bare_name(own.setup))
        for own in stacks
    ]
    votes = Counter[Hashable]()
    for stack, name in zip(stacks, names, strict=True):
        votes[name, len(stack.cycles[0])] += 1 if stack.is_cine else -1
    for stack, name in zip(stacks, names, strict=True):
        words = frozenset(_KINDS.findall(stack.setup.description.casefold()))
        yield (*name[:2], words) if votes[name, len(stack.cycles[0])] >= 0 else name


def _bare_name(setup: Setup) -> str:
    return re.sub(r"[\d\W_]|repeat", "", setup.description.casefold())


def _when(take: Take) -> tuple[Any, ...]:
    return min(image.when for image in take)


def _runs(stack: Stack) -> list[_Run]:
    """A stack, with any slice that was taken again within its series set apart."""
    depths = [dot(place[0].position, stack.setup.normal) for place in stack.places]
    gaps = [later - earlier for earlier, later in pairwise(depths)]
    near_mm = min(median(gaps or [0]), stack.setup.kind.thickness_mm or np.inf) / 2
    slots = [list(stack.takes[0])]
    for gap, takes in zip(gaps, stack.takes[1:], strict=True):
        if gap < near_mm and _when(takes[0]) != _when(slots[-1][0]):
            slots[-1] = sorted(slots[-1] + takes, key=_when)
        else:
            slots.append(list(takes))
    return [[slot[0] for slot in slots], *([take] for slot in slots for take in slot[1:])]


def _stacks(runs: list[_Run]) -> Iterator[Stack]:
    """`runs` are in order of time, and lie in parallel planes."""
    plane = runs[0][0][0].setup
    depths = [[dot(take[0].position, plane.normal) for take in run] for run in runs]
    near_mm = _same_slice_mm(depths, plane.kind.thickness_mm or np.inf)
    for start, stop in pairwise([*_pass_starts(depths, near_mm), len(runs)]):
        placed = [
            pair
            for run, own in zip(runs[start:stop], depths[start:stop], strict=True)
            for pair in zip(own, run, strict=True)
        ]
        placed.sort(key=lambda pair: pair[0])
        slots, starts = [[placed[0][1]]], [placed[0][0]]
        for (before, _), (depth, take) in pairwise(placed):
            if depth - before > near_mm:
                slots.append([])
                starts.append(depth)
            slots[-1].append(take)
        if len(slots) < _FEWEST_SLICES:
            continue
        gaps = [later - earlier for earlier, later in pairwise(starts)]
        longest = _LONGEST_GAP_STEPS * median(gaps)
        ends = [n for n, gap in enumerate(gaps, 1) if gap > longest]
        for first, last in pairwise([0, *ends, len(slots)]):
            heads = {take[0] for slot in slots[first:last] for take in slot}
            used = [run for run in runs[start:stop] if any(take[0] in heads for take in run)]
            whole = all(take[0] in heads for run in used for take in run)
            if whole and len(used) > 1 and last - first >= _FEWEST_SLICES:
                yield _best_takes(slots[first:last])


def _same_slice_mm(depths: list[list[float]], thickness_mm: float) -> float:
    """How far a retake may lie from its slice: half a step."""
    if steps := [abs(b - a) for own in depths for a, b in pairwise(own)]:
        return min(median(steps), 2 * thickness_mm) / 2 + SAME_PLACE_MM
    moves = [abs(b[0] - a[0]) for a, b in pairwise(depths)]
    return min(thickness_mm, median([move for move in moves if move > SAME_PLACE_MM] or [1])) / 2


def _pass_starts(depths: list[list[float]], near_mm: float) -> list[int]:
    """Where the stack begins anew, as under stress. Going back over half or less is retaking."""

    def met(these: list[float], those: list[float]) -> list[bool]:
        return [any(abs(depth - other) <= near_mm for other in those) for depth in these]

    def sweep(start: int) -> list[float]:
        """The slices from this run on, until one comes again."""
        seen: list[float] = []
        for own in depths[start:]:
            if any(met(own, seen)):
                break
            seen += own
        return seen

    starts, seen = [0], list[float]()
    for n, own in enumerate(depths):
        if len(seen) >= _FEWEST_SLICES and any(met(own, seen)):
            again = sweep(n)
            alike = min(np.mean(met(seen, again)), np.mean(met(again, seen))) > 0.5
            if alike and len(again) >= len(sweep(n + 1)):
                starts, seen = [*starts, n], []
        seen += [depth for depth, known in zip(own, met(own, seen), strict=True) if not known]
    return starts


def _best_takes(slots: list[list[Take]]) -> Stack:
    """The last take of each slice, unless it was broken off or moved and an earlier one was not."""
    if all(len(slot) == 1 for slot in slots):
        kept = [slot[0] for slot in slots]
    else:
        counts = Counter(len(take) for slot in slots for take in slot)
        usual = max(counts, key=lambda count: (counts[count], count))
        on_grid = usual_grid([[take[0] for take in slot] for slot in slots])
        if 2 * len(on_grid) <= len(slots):  # a sheared stack, in which every slice has moved
            on_grid = []
        kept = [
            max(slot, key=lambda take: (len(take) == usual, take[0] in on_grid, _when(take)))
            for slot in slots
        ]
    pairs = zip(slots, kept, strict=True)
    replaced = [(take, own) for slot, own in pairs for take in slot if take is not own]
    return Stack([image for take in kept for image in take], replaced)


def usual_grid(slots: list[list[Image]]) -> list[Image]:
    """The images that lie on the pixel grid which most slices have, or else the widest grid."""
    slot_of = {image: number for number, slot in enumerate(slots) for image in slot}
    images, grids = list(slot_of), []
    positions = positions_of(images)
    for first, *_ in grouped(images, lambda image: image.position):
        moved = np.abs(in_pixels(positions - first.position, first.setup)).max(axis=1)
        near = (image for image, pixels in zip(images, moved, strict=True) if pixels <= 0.5)
        grids.append([image for image in near if image.setup.stacks_with(first.setup)])

    def rank(grid: list[Image]) -> tuple[int, float]:
        setup = grid[0].setup
        return len({slot_of[i] for i in grid}), np.prod([*setup.size, *(setup.spacing_mm or ())])

    return max(grids, key=rank)
