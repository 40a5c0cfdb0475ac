"""The resolution and patch of a volume network, and whether the data call for one."""

from dataclasses import dataclass
from math import log2, prod

import numpy as np

from lamina.training.planning.resolution import Scale, fine_enough
from lamina.training.planning.survey import Survey

FEWEST_SLICES = 16  # for `auto` to take a stack for a volume
_MOST_ASPECT = 2.0  # and its slices are at most this many pixels apart, once resampled
_LEAST_DETAIL = 0.8  # and it keeps this share of the resolution that slices would
_TILTED_ASPECT = 1.5
_VOXELS_IN_TEN_MINUTES, _FEWEST_VOXELS, _MOST_VOXELS = 50_000, 50_000, 1_600_000
_PATCHES_IN_ANATOMY = 8  # so a patch spans half of it each way
_DEEP_SIDE = 64  # a patch this wide gets a fifth level


@dataclass(frozen=True)
class VolumeView:
    """`aspect` is the distance between resampled slices, in resampled pixels."""

    scale: Scale
    patch: tuple[int, int, int]
    aspect: float
    levels: int
    flat_levels: int

    @property
    def can_tilt(self) -> bool:
        return self.aspect <= _TILTED_ASPECT


def volume_view(survey: Survey, cpu_minutes: float) -> VolumeView:
    """A longer run affords a larger patch, and so a finer resolution."""
    voxels = np.clip(
        _VOXELS_IN_TEN_MINUTES * (cpu_minutes / 10) ** 0.6, _FEWEST_VOXELS, _MOST_VOXELS
    )
    steps = np.array([survey.aspect, 1.0, 1.0])  # in pixels
    extent = np.array([survey.extent_slices, *survey.extent])
    step = steps.min()
    while prod(extent * np.minimum(1, steps / step)) > _PATCHES_IN_ANATOMY * voxels:
        step *= 1.05
    scale = fine_enough(survey.outlines, tuple(np.minimum(1, steps / step).tolist()))
    steps /= scale
    aspect = float(steps[0] / steps[1])
    wanted = np.minimum(1.4 * extent, [survey.stack_slices, *survey.shape]) * scale
    for levels in (5, 4):
        flat = int(np.clip(round(log2(aspect)), 0, levels - 1))
        multiples = 2 ** np.array([levels - 1 - flat, levels - 1, levels - 1])
        least = np.maximum(multiples, [4, 16, 16])
        patch = np.maximum(least, (wanted / multiples).round() * multiples).astype(int)
        while prod(patch) > 1.1 * voxels and (patch > least).any():
            longest = np.argmax(patch * steps * (patch > least))
            patch[longest] -= multiples[longest]
        if patch[1:].max() >= _DEEP_SIDE:
            break
    return VolumeView(scale, tuple(patch.tolist()), aspect, levels, flat)


def why_slices(survey: Survey, cpu_minutes: float, slice_scale: float) -> str | None:
    """The reason against a volume network, if any, where slices would get `slice_scale`."""
    if survey.stack_slices < FEWEST_SLICES:
        return f"a scan has only {survey.stack_slices:.0f} slice(s)"
    view = volume_view(survey, cpu_minutes)
    if view.aspect > _MOST_ASPECT:
        return f"the slices are {view.aspect:.1f} times as far apart as the network's pixels"
    if view.scale[1] < _LEAST_DETAIL * slice_scale:
        wider = slice_scale / view.scale[1]
        return f"in this time, volumes would need pixels {wider:.1f} times as wide"
    return None
