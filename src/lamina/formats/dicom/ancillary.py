"""Images that come with an exam and are no scans: localizers, screen captures, stray pictures."""

import re
from typing import Literal

from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.places import by_place

Ancillary = Literal["localizer", "screen capture", "stray image"]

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


def judge(stacks: list[list[Frame]], beside_volumes: bool) -> list[Ancillary | None]:
    """What each stack of one series is, or None for a scan."""
    planes: list[Frame] = []
    for first in (stack[0] for stack in stacks if stack[0].placed):
        if len(planes) < 4 and all(abs(first.normal @ other.normal) < 0.999 for other in planes):
            planes.append(first)
    longest = max(map(len, stacks), default=0)
    return [_judge(stack, len(planes), longest, beside_volumes) for stack in stacks]


def is_volume(stack: list[Frame]) -> bool:
    return stack[0].placed and not (stack[0].file.secondary_capture and len(by_place(stack)) == 1)


def _judge(stack: list[Frame], planes: int, longest: int, beside_volumes: bool) -> Ancillary | None:
    first = stack[0]
    words = first.reconstruction.image_type
    slices = len(by_place(stack)) if first.placed else 0
    tomographic = first.file.modality in ("CT", "MR", "PT")
    if _is_screen_capture(stack, slices, tomographic, beside_volumes):
        return "screen capture"
    if _LOCALIZER_TYPES.intersection(words) and (first.placed or tomographic or beside_volumes):
        return "localizer"
    # A name alone proves nothing: "skeletal survey" and "T1 after scout" are scans.
    named = tomographic and _LOCALIZER_NAME.search(first.file.description)
    if named and (planes > 1 or len(stack) <= _MOST_LOCALIZER_SLICES):
        return "localizer"
    # A reformat's planning picture, or the views of a turning projection.
    if first.placed and len(stack) == 1 and (longest > 2 or (planes > 3 and "DERIVED" in words)):
        return "stray image"
    return None


def _is_screen_capture(
    stack: list[Frame], slices: int, tomographic: bool, beside_volumes: bool
) -> bool:
    """Converters store true scans as secondary captures too, so that class alone is not enough."""
    file, words = stack[0].file, stack[0].reconstruction.image_type
    if any(map(_SCREEN.search, words)):
        return True
    return file.secondary_capture and bool(
        _SCREEN.search(file.description)
        or (file.colour and tomographic)
        or (slices <= 1 and beside_volumes)
        or (slices == 1 < len(stack) and len({frame.time for frame in stack}) == 1)
    )
