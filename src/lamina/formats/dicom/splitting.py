"""Which images of a series make one scan, and which are no scan at all.

One series can hold several planes, kinds of image and acquisitions. Each rule below parts a stack
by one of these. Localizers, screen captures and stray pictures are then marked, to be left out.
"""

import re
from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import groupby, pairwise
from statistics import median
from typing import TypeVar

import numpy as np

from lamina.formats.dicom.dimensions import (
    LONGEST_BEAT_MS,
    Ancillary,
    Stack,
    by_contrast,
    by_place,
    place_tolerance_mm,
)
from lamina.formats.dicom.images import Image, Setup, dot, grouped
from lamina.formats.dicom.stacking import bscan_volumes

_Key = TypeVar("_Key")
_Groups = list[list[Image]]

_LONGEST_JOIN_STEPS = 3.5  # a slab that starts further on than this is a scan of its own
# Fewer passes over the same positions are phases of contrast or repeats, and more are a time
# series. A liver CT has up to five phases.
_FEWEST_FRAMES_CT, _FEWEST_FRAMES = 6, 3

_LOCALIZER_TYPES = {"LOCALIZER", "SCOUT"}
_LOCALIZER_NAME = re.compile(
    r"locali[sz]|lokalis|scout|pilot|survey|surview|topogram|scanogram|(?<![a-z])loc(?![a-z])"
    r"|(3|three|tri)[ _-]?pl(ane)?(?![a-z])",
    re.IGNORECASE,
)
_SCREEN = re.compile(
    r"screen[ _-]?(save|shot|cap)|surview|dose[ _-]?(info|report|record)|patient protocol"
    r"|exam summary",
    re.IGNORECASE,
)
_MOST_LOCALIZER_SLICES = 3  # where a localizer has only one plane


def stacks_of(series: Mapping[_Key, list[Image]]) -> dict[_Key, list[Stack]]:
    """The stacks of each series of one folder, in the order in which they were acquired."""
    stacks = {key: _split(images) for key, images in series.items()}
    beside_volumes = any(_is_volume(stack) for own in stacks.values() for stack in own)
    for own in stacks.values():
        planes = _count_planes(own)
        longest = max((len(stack.images) for stack in own), default=0)
        for stack in own:
            stack.ancillary = _ancillary(stack, planes, longest, beside_volumes)
    return stacks


def _split(images: list[Image]) -> list[Stack]:
    stacks = list(map(Stack, _planes([image for image in images if image.placed])))
    for rule in _RULES:
        parted = ((stack, rule(stack)) for stack in stacks)
        stacks = [new for old, own in parted for new in (map(Stack, own) if own[1:] else [old])]
    stacks += map(Stack, bscan_volumes([image for image in images if not image.placed]))
    if len(stacks) > 1:
        stacks.sort(key=lambda stack: min(map(_rank, stack.images)))
    return stacks


def _rank(image: Image) -> tuple[float, float, str, int]:
    return image.acquisition or 0, image.number or 0, image.name, image.index


def _planes(images: list[Image]) -> _Groups:
    planes: _Groups = []
    homes: dict[Setup, list[Image]] = {}
    for image in images:
        if (own := homes.get(image.setup)) is None:
            alike = (plane for plane in reversed(planes) if image.setup.stacks_with(plane[0].setup))
            if (own := next(alike, None)) is None:
                planes.append(own := [])
            homes[image.setup] = own
        own.append(image)
    return planes


def _by_derivation(stack: Stack) -> _Groups:
    def key(image: Image) -> Hashable:
        words = image.setup.kind.image_type
        return "DERIVED" in words[:1], "LOCALIZER" in words, image.setup.colour

    return grouped(stack.images, key)


def _by_kind(stack: Stack) -> _Groups:
    """Magnitude and phase, water and fat, two kernels, or the stacks of an enhanced file."""
    groups = grouped(stack.images, lambda image: image.setup.kind)
    if len(groups) == 1:
        return groups
    slabs = sorted((_Slab(group, stack.setup) for group in groups), key=lambda s: s.depths[0])
    # A stack for each slice or for each phase of one cine is still one scan.
    if len({group[0].setup.kind._replace(stack="") for group in groups}) == 1 and stack.gated:
        per_slice = all(len(slab.depths) == 1 for slab in slabs)
        if per_slice or not any(slab.is_timed for slab in slabs):
            return [stack.images]
    return [slab.images for slab in _joined(slabs, _LONGEST_JOIN_STEPS)]


def _by_acquisition(stack: Stack) -> _Groups:
    groups = grouped(stack.images, lambda image: image.acquisition or 0)
    return _passes(stack, sorted(groups, key=lambda group: group[0].acquisition or 0))


def _by_clock(stack: Stack) -> _Groups:
    """CT moves one way through the body, so a return in time is another pass. MR need not."""
    if stack.setup.modality != "CT" or len({image.acquisition or 0 for image in stack.images}) > 1:
        return [stack.images]
    groups = grouped(stack.images, lambda image: image.clock_s or 0)
    if len(groups) == 1 or stack.gated:
        return [stack.images]
    return _passes(stack, sorted(groups, key=lambda group: group[0].clock_s or 0))


def _by_contrast(stack: Stack) -> _Groups:
    """Echoes are channels, unless each has frames too or they cover different slices."""
    groups = by_contrast(stack.images)
    if len(groups) == 1:
        return groups
    slabs = [_Slab(group, stack.setup) for group in groups]
    if all(slab.lies_on(slabs[0]) for slab in slabs):
        diffusion = any(group[0].setup.contrast.b_value for group in groups)
        framed = all(slab.is_timed or (slab.repeats and not diffusion) for slab in slabs)
        # Enhanced files count each direction and b-value as a time point of its own.
        moments = [{image.moment for image in slab.places[0]} for slab in slabs]
        framed &= not diffusion or moments[0] == moments[1]
        return groups if framed else [stack.images]
    # An echo time that differs on some slices divides nothing. Nor does a missing image.
    shared = len(stack.places) < sum(len(slab.depths) for slab in slabs)
    whole = all(len(slab.depths) > 1 for slab in slabs) and not _lack_a_few(slabs)
    return groups if shared and whole else [stack.images]


def _by_outer_cycle(stack: Stack) -> _Groups:
    """A cine at each time point or breathing phase, or time points that share no positions."""
    for key in (lambda image: image.moment.temporal, lambda image: image.moment.respiratory):
        groups = grouped(stack.images, key)
        if len(groups) > 1 and all(key(group[0]) is not None for group in groups):
            parts = list(map(Stack, groups))
            moved = len(stack.places) > max(len(part.places) for part in parts) * 1.5
            if all(part.gated for part in parts) or (moved and _interleave(stack, parts)):
                return sorted(groups, key=lambda group: key(group[0]))
    return [stack.images]


def _interleave(stack: Stack, parts: list[Stack]) -> bool:
    slabs = [_Slab(part.images, stack.setup) for part in parts]
    overlap = max(slab.depths[0] for slab in slabs) < min(slab.depths[-1] for slab in slabs)
    return overlap and not _are_packages(slabs)


def _by_take(stack: Stack) -> _Groups:
    """A stack of which more than half was taken again, as under stress, is a second scan."""
    if len(stack.places) == len(stack.images):
        return [stack.images]
    counts = sorted(map(len, stack.takes))
    if (passes := counts[(len(counts) - 1) // 2]) == 1:
        return [stack.images]
    groups: _Groups = [[] for _ in range(passes)]
    for takes in stack.takes:
        for number, take in enumerate(takes):
            groups[min(number, passes - 1)] += take
    return groups


_RULES = (
    *(_by_derivation, _by_kind, _by_acquisition, _by_clock),
    *(_by_contrast, _by_outer_cycle, _by_take),
)


def _passes(stack: Stack, groups: _Groups) -> _Groups:
    """Acquisitions, in order of time, joined where they only move the table or count frames."""
    whole, ct = [stack.images], stack.setup.modality == "CT"
    if len(groups) == 1:
        return whole
    slabs = [_Slab(group, stack.setup) for group in groups]
    near_mm, thickness_mm = place_tolerance_mm(stack.setup), stack.setup.kind.thickness_mm
    per_slice = all(len(slab.depths) == 1 for slab in slabs)
    moves = np.diff([slab.depths[0] for slab in slabs])
    if per_slice and (moves * np.sign(moves[0]) > near_mm).all():  # one sweep: the usual case
        return whole
    timed = any(slab.is_timed for slab in slabs)
    if (per_slice and stack.is_cine) or (not timed and _has_frames(stack)):
        return whole
    fewest = _FEWEST_FRAMES_CT if ct else _FEWEST_FRAMES
    repeated = per_slice and not timed and median(map(len, stack.places)) >= fewest
    if repeated or _are_packages(slabs):
        return whole
    passes = _joined(slabs, np.inf if per_slice else _LONGEST_JOIN_STEPS)
    if per_slice and len(slabs) == len(stack.places):
        # A number or time for each slice, in whatever order. In CT, even sweeps whose slices
        # overlap are a scan each.
        overlap = _Slab(stack.images, stack.setup).step_mm < 0.9 * (thickness_mm or np.inf)
        sweeps = all(slab.is_even for slab in passes) and _follow_each_other(passes, groups)
        apart = ct and overlap and sweeps
    elif per_slice and not timed and not _follow_each_other(passes, groups):
        apart = False
    elif not timed and all(slab.lies_on(passes[0]) for slab in passes):
        contrasts = [len(by_contrast(slab.images)) for slab in passes]
        channels = len(by_contrast(stack.images)) == sum(contrasts)
        apart = len(passes) < fewest and not channels
    else:  # a time series that lacks images stays whole, to be refused
        many = len(passes) >= fewest or len(by_contrast(stack.images)) >= len(passes) > 1
        apart = timed or not many or not _lack_a_few(passes)
    return [slab.images for slab in passes] if apart else whole


def _follow_each_other(passes: list["_Slab"], groups: _Groups) -> bool:
    """Whether each pass was over before the next began, so that none borrows another's images."""
    owners = {image: number for number, slab in enumerate(passes) for image in slab.images}
    return len(list(groupby(owners[group[0]] for group in groups))) == len(passes)


def _has_frames(stack: Stack) -> bool:
    """Whether most slices have images at several phases or numbered time points."""
    if stack.gated:
        return True
    moments = (
        {image.moment._replace(trigger_ms=None) for image in place} for place in stack.places
    )
    long = any((image.moment.trigger_ms or 0) > LONGEST_BEAT_MS for image in stack.images)
    return long or median(map(len, moments)) > 1


def _lack_a_few(slabs: list["_Slab"]) -> bool:
    """Whether these cover the same slices, but for a few that are missing within some."""
    depths = _Slab([image for slab in slabs for image in slab.images], slabs[0].plane).depths
    share = sum(len(slab.depths) for slab in slabs) / (len(depths) * len(slabs))
    spans = (np.searchsorted(depths, [slab.depths[0], slab.depths[-1]]) for slab in slabs)
    holes = any(b - a >= len(slab.depths) for (a, b), slab in zip(spans, slabs, strict=True))
    return share >= 0.75 or (holes and share > 0.55)


class _Slab:
    """Some images, with their distinct depths along the normal of `plane`."""

    def __init__(self, images: list[Image], plane: Setup) -> None:
        self.images, self.plane = images, plane
        self.places = by_place(images, plane)
        self.depths = [dot(place[0].position, plane.normal) for place in self.places]

    @cached_property
    def is_timed(self) -> bool:
        """Whether most of its slices have several phases or time points."""
        return median(len({image.moment for image in place}) for place in self.places) > 1

    @cached_property
    def repeats(self) -> bool:
        """Whether each of its slices was acquired several times."""
        return all(len({(i.acquisition, i.clock_s) for i in place}) > 1 for place in self.places)

    @cached_property
    def step_mm(self) -> float:
        return median(b - a for a, b in pairwise(self.depths)) if self.depths[1:] else 0

    @property
    def is_even(self) -> bool:
        """Whether it has three or more slices, and lacks at most a tenth between its ends."""
        span_mm = self.depths[-1] - self.depths[0]
        return len(self.depths) > 2 and span_mm <= 1.1 * self.step_mm * (len(self.depths) - 1)

    def lies_on(self, other: "_Slab") -> bool:
        near_mm = place_tolerance_mm(self.plane)
        return len(self.depths) == len(other.depths) and all(
            abs(a - b) <= near_mm for a, b in zip(self.depths, other.depths, strict=True)
        )

    def continues(self, other: "_Slab", steps: float) -> bool:
        """Whether it starts within so many steps of the other's end, or fills a hole in it."""
        gap = max(self.depths[0] - other.depths[-1], other.depths[0] - self.depths[-1])
        step = max(self.step_mm, other.step_mm)
        if gap > place_tolerance_mm(self.plane):
            return not step or gap <= steps * step
        nearest = np.abs(np.subtract.outer(self.depths, other.depths)).min()
        return bool(step and nearest >= 0.9 * step)


def _joined(slabs: list[_Slab], steps: float) -> list[_Slab]:
    """Each slab added to the latest that it continues, until none continues another."""
    joined: list[_Slab] = []
    for slab in slabs:
        for n in reversed(range(len(joined))):
            if slab.continues(joined[n], steps):
                joined[n] = _Slab(joined[n].images + slab.images, slab.plane)
                break
        else:
            joined.append(slab)
    return joined if len(joined) == len(slabs) else _joined(joined, steps)


def _are_packages(slabs: list[_Slab]) -> bool:
    """MR takes odd and even slices in turn. They are one stack if no two slices overlap."""
    plane = slabs[0].plane
    gaps = np.diff(sorted(depth for slab in slabs for depth in slab.depths))
    return bool(
        plane.modality == "MR"
        and 0.9 * (plane.kind.thickness_mm or np.inf) <= gaps.min()
        and gaps.max() <= _LONGEST_JOIN_STEPS * gaps.min()
    )


def _is_volume(stack: Stack) -> bool:
    return stack.placed and not (stack.setup.secondary_capture and len(stack.places) == 1)


def _count_planes(stacks: list[Stack]) -> int:
    """How many directions the stacks face, up to four."""
    planes: list[Setup] = []
    for own in (stack.setup for stack in stacks if stack.placed):
        if len(planes) < 4 and all(abs(dot(own.normal, other.normal)) < 0.999 for other in planes):
            planes.append(own)
    return len(planes)


def _ancillary(stack: Stack, planes: int, longest: int, beside_volumes: bool) -> Ancillary | None:
    """What a stack is, or None for a scan. `planes` and `longest` describe its whole series."""
    setup, count = stack.setup, len(stack.images)
    words = setup.kind.image_type
    tomographic = setup.modality in ("CT", "MR", "PT")
    if _is_screen_capture(stack, tomographic, beside_volumes):
        return "screen capture"
    if _LOCALIZER_TYPES.intersection(words) and (stack.placed or tomographic or beside_volumes):
        return "localizer"
    # A name alone proves nothing: "skeletal survey" and "T1 after scout" are scans.
    named = tomographic and _LOCALIZER_NAME.search(setup.description)
    if named and (planes > 1 or count <= _MOST_LOCALIZER_SLICES):
        return "localizer"
    # A reformat's planning picture, or the views of a turning projection.
    if stack.placed and count == 1 and (longest > 2 or (planes > 3 and "DERIVED" in words)):
        return "stray image"
    return None


def _is_screen_capture(stack: Stack, tomographic: bool, beside_volumes: bool) -> bool:
    """Converters store true scans as secondary captures too, so that class alone is not enough."""
    setup = stack.setup
    if any(map(_SCREEN.search, setup.kind.image_type)):
        return True
    if not setup.secondary_capture:
        return False
    slices = len(stack.places) if stack.placed else 0
    return bool(
        _SCREEN.search(setup.description)
        or (setup.colour and tomographic)
        or (slices <= 1 and beside_volumes)
        or (slices == 1 < len(stack.images) and len({i.moment for i in stack.images}) == 1)
    )
