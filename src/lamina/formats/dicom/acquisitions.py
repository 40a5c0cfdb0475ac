"""One series can hold several scans: planes, kinds of image, and acquisitions."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from lamina.formats.dicom.frames import Frame, grouped
from lamina.formats.dicom.places import SAME_PLACE_MM, by_place, positions_of

_LONGEST_JOIN_STEPS = 3.5  # a slab that starts further on than this is a scan of its own
# Fewer passes over the same positions are phases of contrast or repeats, and more are a time
# series. A liver CT has up to five phases.
_FEWEST_FRAMES_CT, _FEWEST_FRAMES = 6, 3


def split(frames: list[Frame]) -> list[list[Frame]]:
    """The scans among placed frames of one series."""
    scans = _planes(frames)
    for rule in (_by_derivation, _by_reconstruction, _by_acquisition, _by_clock, _by_contrast):
        scans = [part for scan in scans for part in rule(scan)]
    return scans


def _planes(frames: list[Frame]) -> list[list[Frame]]:
    stacks: list[list[Frame]] = []
    for frame in frames:
        if (own := next((s for s in reversed(stacks) if frame.stacks_with(s[0])), None)) is None:
            stacks.append(own := [])
        own.append(frame)
    return stacks


def _by_derivation(frames: list[Frame]) -> list[list[Frame]]:
    def key(frame: Frame) -> Hashable:
        words = frame.reconstruction.image_type
        return ("DERIVED" in words[:1], "LOCALIZER" in words, frame.file.colour)

    return grouped(frames, key)


def _by_reconstruction(frames: list[Frame]) -> list[list[Frame]]:
    """Magnitude and phase, water and fat, two kernels, or the stacks of an enhanced file."""
    groups = grouped(frames, lambda frame: frame.reconstruction)
    if len(groups) == 1:
        return groups
    slabs = sorted((_Slab(group, frames[0]) for group in groups), key=lambda slab: slab.depths[0])
    return [slab.frames for slab in _joined(slabs, _LONGEST_JOIN_STEPS)]


def _by_acquisition(frames: list[Frame]) -> list[list[Frame]]:
    return _passes(grouped(sorted(frames, key=lambda f: f.acquisition), lambda f: f.acquisition))


def _by_clock(frames: list[Frame]) -> list[list[Frame]]:
    """CT moves one way through the body, so a return in time is another pass. MR need not."""
    if frames[0].file.modality != "CT" or len({frame.acquisition for frame in frames}) > 1:
        return [frames]
    return _passes(grouped(sorted(frames, key=lambda f: f.acquired_at), lambda f: f.acquired_at))


def _by_contrast(frames: list[Frame]) -> list[list[Frame]]:
    """Echoes are channels, unless each has frames too or they cover different slices."""
    groups = grouped(frames, lambda frame: frame.contrast)
    if len(groups) == 1:
        return groups
    slabs = [_Slab(group, frames[0]) for group in groups]
    if all(slab.lies_on(slabs[0]) for slab in slabs):
        return groups if all(slab.is_timed for slab in slabs) else [frames]
    # An echo time that is merely rounded another way on some slices divides nothing.
    shared = len(by_place(frames)) < sum(len(slab.depths) for slab in slabs)
    return groups if shared and all(len(slab.depths) > 1 for slab in slabs) else [frames]


def _passes(groups: list[list[Frame]]) -> list[list[Frame]]:
    """Acquisitions, in order of time, joined where they only move the table or count frames."""
    frames = [frame for group in groups for frame in group]
    if len(groups) == 1:
        return groups
    slabs = [_Slab(group, frames[0]) for group in groups]
    per_slice = all(len(slab.depths) == 1 for slab in slabs)
    moves = np.diff([slab.depths[0] for slab in slabs])
    if per_slice and (moves * np.sign(moves[0]) > SAME_PLACE_MM).all():  # one sweep: the usual case
        return [frames]
    counts = {len({frame.time for frame in place}) for place in by_place(frames)}
    cine = len(counts) == 1 and counts != {1} and not any(slab.is_timed for slab in slabs)
    if cine or _are_packages(slabs):
        return [frames]
    ct = frames[0].file.modality == "CT"
    passes = _joined(slabs, np.inf if per_slice else _LONGEST_JOIN_STEPS)
    if per_slice and len(slabs) == len(by_place(frames)):
        # A number for each slice, in whatever order they were taken.
        apart = ct and all(len(slab.depths) > 2 for slab in passes)
    elif all(slab.lies_on(passes[0]) and not slab.is_timed for slab in passes):
        apart = len(passes) < (_FEWEST_FRAMES_CT if ct else _FEWEST_FRAMES)
    else:
        apart = True
    return [slab.frames for slab in passes] if apart else [frames]


class _Slab:
    """Some frames, with their distinct depths along the normal of `first`."""

    def __init__(self, frames: list[Frame], first: Frame) -> None:
        self.frames, self.first = frames, first
        depths = np.sort(positions_of(frames) @ first.normal)
        self.depths = depths[np.diff(depths, prepend=-np.inf) > SAME_PLACE_MM]

    @cached_property
    def is_timed(self) -> bool:
        return any(len({frame.time for frame in place}) > 1 for place in by_place(self.frames))

    @cached_property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.depths))) if len(self.depths) > 1 else 0

    def lies_on(self, other: "_Slab") -> bool:
        same_count = len(self.depths) == len(other.depths)
        return same_count and np.abs(self.depths - other.depths).max() <= SAME_PLACE_MM

    def continues(self, other: "_Slab", steps: float) -> bool:
        """Whether it starts within so many steps of the other's end, or fills a hole in it."""
        gap = max(self.depths[0] - other.depths[-1], other.depths[0] - self.depths[-1])
        step = max(self.step_mm, other.step_mm)
        if gap > SAME_PLACE_MM:
            return not step or gap <= steps * step
        nearest = np.abs(self.depths[:, None] - other.depths).min()
        return bool(step and nearest >= 0.9 * step)


def _joined(slabs: list[_Slab], steps: float) -> list[_Slab]:
    """Each slab added to the latest that it continues, until none continues another."""
    joined: list[_Slab] = []
    for slab in slabs:
        for n in reversed(range(len(joined))):
            if slab.continues(joined[n], steps):
                joined[n] = _Slab(joined[n].frames + slab.frames, slab.first)
                break
        else:
            joined.append(slab)
    return joined if len(joined) == len(slabs) else _joined(joined, steps)


def _are_packages(slabs: list[_Slab]) -> bool:
    """MR takes odd and even slices in turn. They are one stack if no two slices overlap."""
    first = slabs[0].first
    gaps = np.diff(np.sort(np.concatenate([slab.depths for slab in slabs])))
    thickness = first.reconstruction.thickness_mm or np.inf
    return (
        first.file.modality == "MR"
        and 0.9 * thickness <= gaps.min()
        and gaps.max() <= _LONGEST_JOIN_STEPS * gaps.min()
    )
