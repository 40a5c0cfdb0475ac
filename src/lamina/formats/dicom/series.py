"""From the frames of a folder's series to stacks, each of which is a scan or is left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from lamina.formats.dicom import acquisitions, ancillary, bscans
from lamina.formats.dicom.ancillary import Ancillary
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.headers import SeriesKey


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames that make one scan, or else are what `ancillary` says."""

    frames: list[Frame]
    ancillary: Ancillary | None = None

    @cached_property
    def names(self) -> list[str]:
        """Its files."""
        return sorted({frame.file.name for frame in self.frames})


def stacks_of(
    series: Mapping[SeriesKey | None, list[Frame]],
) -> dict[SeriesKey | None, list[Stack]]:
    """The stacks of each series of one folder, in the order in which they were acquired."""
    stacks = {key: _split(frames) for key, frames in series.items()}
    beside_volumes = any(ancillary.is_volume(stack) for own in stacks.values() for stack in own)
    return {
        key: list(map(Stack, own, ancillary.judge(own, beside_volumes)))
        for key, own in stacks.items()
    }


def _split(frames: list[Frame]) -> list[list[Frame]]:
    stacks = acquisitions.split([frame for frame in frames if frame.placed])
    stacks += bscans.volumes([frame for frame in frames if not frame.placed])
    return sorted(
        stacks, key=lambda s: min((f.acquisition, f.file.number, f.file.name, f.index) for f in s)
    )
