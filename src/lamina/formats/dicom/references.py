"""What a SEG or an RTSTRUCT was drawn on: which scan, and which of its frames."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from lamina.core.errors import LaminaError, warn
from lamina.core.labels import name_key
from lamina.core.scan import LabelMap, Scan
from lamina.formats.dicom.headers import Header
from lamina.formats.dicom.images import Image, content_of
from lamina.formats.dicom.index import listing_of, split_path, stack_at
from lamina.formats.dicom.series import ImageKey, Series
from lamina.formats.dicom.store import Stamp, Store
from lamina.formats.streams import refusing
from lamina.formats.table import DICOM, format_of

_VALID_UID = re.compile(r"(?=.{3,64}$)[012](\.(0|[1-9][0-9]*))+")
_COMBINED = re.compile(r"combined(?:-([1-9]\d?))?")


@dataclass(frozen=True)
class Origin:
    """The UIDs of a scan, or those that a mask says it was drawn on. Each field may be empty."""

    series: frozenset[str]
    instances: frozenset[str]
    frames_of_reference: frozenset[str]
    patient: str

    def __str__(self) -> str:
        if self.series:
            return f"series {', '.join(sorted(self.series))}"
        spaces = ", ".join(sorted(self.frames_of_reference))
        return f"a series in frame of reference {spaces or '(not stated)'}"


@dataclass(frozen=True, eq=False)
class Drawn:
    """The `Source.header` of a SEG or RTSTRUCT: its origin, and the image behind each slice."""

    origin: Origin
    sources: dict[int, ImageKey | None]


class Drawing(NamedTuple):
    """One frame of a SEG, or one contour."""

    structure: str
    place: Hashable  # its slice
    sources: tuple[ImageKey, ...]


def stand_in_uid(text: str, name: str, fallback: str = "") -> str:
    """`text` if it is a valid UID. Else a new one, which is the same each time."""
    if _VALID_UID.fullmatch(text):
        return text
    import pydicom

    return pydicom.uid.generate_uid(entropy_srcs=[name, text or fallback])


def series_of(like: Scan | LabelMap | None) -> Series | None:
    """The DICOM series behind a scan or its predicted mask, if there is one."""
    header = like and like.source and like.source.header
    return header if isinstance(header, Series) else None


def referenced(items: Iterable[Header]) -> tuple[ImageKey, ...]:
    """The images that the items of a sequence name."""
    keys: list[ImageKey] = []
    for item in items:
        if uid := item.stored("ReferencedSOPInstanceUID"):
            frames = [int(number) - 1 for number in item.numbers("ReferencedFrameNumber")]
            keys += [(uid, frame) for frame in frames] or [(uid, None)]
    return tuple(keys)


def sources_of(frame: Header) -> tuple[ImageKey, ...]:
    """The images that a frame of a SEG was drawn on."""
    derivations = frame.sequence("DerivationImageSequence")
    return referenced(item for own in derivations for item in own.sequence("SourceImageSequence"))


def _uids(items: Iterable[Header], name: str) -> frozenset[str]:
    return frozenset(item.stored(name) for item in items) - {""}


def _within(items: Iterable[Header], name: str) -> list[Header]:
    return [inner for item in items for inner in item.sequence(name)]


def origin_of_seg(seg: Header) -> Origin:
    studies = [seg, *seg.sequence("StudiesContainingOtherReferencedInstancesSequence")]
    series = _within(studies, "ReferencedSeriesSequence")
    listed = _uids(_within(series, "ReferencedInstanceSequence"), "ReferencedSOPInstanceUID")
    return Origin(
        _uids(series, "SeriesInstanceUID"),
        listed | {uid for frame in seg.frames() for uid, _ in sources_of(frame)},
        _uids([seg], "FrameOfReferenceUID"),
        seg.stored("PatientID").strip(),
    )


def origins_of_rtstruct(rt: Header) -> dict[str, Origin]:
    """An origin for each frame of reference that holds structures. The planning scan's is first."""
    listed = rt.sequence("ReferencedFrameOfReferenceSequence")
    used = _uids(rt.sequence("StructureSetROISequence"), "ReferencedFrameOfReferenceUID")
    stated = [item.stored("FrameOfReferenceUID") for item in (rt, *listed)]
    spaces = [uid for uid in dict.fromkeys([*stated, *sorted(used)]) if uid in used]
    origins = {}
    for space in spaces or [next(filter(None, stated), "")]:
        own = [item for item in listed if item.stored("FrameOfReferenceUID") == space]
        studies = _within(own or listed * (len(spaces) < 2), "RTReferencedStudySequence")
        series = _within(studies, "RTReferencedSeriesSequence")
        origins[space] = Origin(
            _uids(series, "SeriesInstanceUID"),
            _uids(_within(series, "ContourImageSequence"), "ReferencedSOPInstanceUID"),
            frozenset({space} - {""}),
            rt.stored("PatientID").strip(),
        )
    return origins


def _origin_of_images(images: Sequence[Image]) -> Origin:
    """A malformed UID counts also as its stand-in, by which Lamina's own SEGs may name it."""
    instances = {image.uid for image in images} - {""}
    setups = {image.setup for image in images}
    return Origin(
        frozenset({setup.series.uid for setup in setups} - {""}),
        frozenset(instances | {stand_in_uid(uid, "SOPInstanceUID") for uid in instances}),
        frozenset({setup.frame_of_reference for setup in setups} - {""}),
        images[0].setup.exam.patient_id,
    )


def origin_behind(like: Scan | LabelMap | None) -> Origin | None:
    """The origin of a scan or mask that was read from DICOM."""
    if series := series_of(like):
        return _origin_of_images([image for place in series.images for image in place])
    header = like and like.source and like.source.header
    return header.origin if isinstance(header, Drawn) else None


def closest(origins: Collection[Origin], scan: Origin | None) -> Origin:
    """The one that names the scan's images, else its series, else its space; else the first."""

    def likeness(own: Origin) -> tuple[bool, ...]:
        pairs = zip(_keys(own), _keys(scan), strict=False)
        return tuple(not set(ours).isdisjoint(theirs) for ours, theirs in pairs)

    return max(origins, key=likeness)


def check_origin(own: Origin, like: Scan | LabelMap | None, path: Path, *, placed: bool) -> None:
    """Refuse a mask that was drawn on another scan. `placed` says that it has positions."""
    other = origin_behind(like)
    if like is None or other is None or own.instances & other.instances:
        return
    same_series = _agree(own.series, other.series, "SeriesInstanceUID")
    same_space = _agree(own.frames_of_reference, other.frames_of_reference, "FrameOfReferenceUID")
    same_patient = own.patient == other.patient or not (own.patient and other.patient)
    if same_series is None and same_space is not False:
        return  # nothing speaks against it
    # Two masks of one scan may each list only the images that they were drawn on.
    mask = series_of(like) is None
    if same_series and (not (own.instances and other.instances) or (mask and placed)):
        return
    found = f"{path} was drawn on {own}, and {like.title} {'on' if mask else 'is'} {other}"
    found += ", but they are other images of it" if same_series else ""
    if not (placed and same_patient and (same_space or same_series)):
        raise LaminaError(
            f"{found}. Pair the mask with its own scan. If the two were anonymised separately, "
            "convert one of them to NIfTI or NRRD and give that."
        )
    warn(
        f"{found}. They share a frame of reference, so the mask is placed by position.",
        "mask_of_other_series",
    )


def _agree(first: Set[str], second: Set[str], name: str) -> bool | None:
    """Whether two sets of UIDs share one, or None if either is not stated."""
    if not first or not second:
        return None
    valid = {stand_in_uid(uid, name) for uid in first}
    return any(stand_in_uid(uid, name) in valid for uid in second)


def frames_drawn_on(
    drawings: Sequence[Drawing], series: Series | None, path: Path
) -> tuple[int, list[Collection[int]]]:
    """How many frames the mask has, and those of each drawing, by the images that it refers to.

    A mask of a cine has the cine's frames. One that is drawn at a single point of a time series is
    a still, which holds for all. A drawing with no frame is of another scan, and is left out.
    """
    known = series.indices if series else {}
    own: list[Collection[int]] = [
        {known[key][1] for key in drawing.sources if key in known} for drawing in drawings
    ]
    count, used = series.frame_count if series else 1, set[int]().union(*own)
    throughout = all(len(frames) == count for frames in own if frames)
    if series and count > 1 and not throughout and (series.phased or len(used) > 1):
        if not all(own):
            raise LaminaError(
                f"{path} is drawn on single frames of its scan, but some of "
                f"{drawings[own.index(set())].structure!r} refers to none of that scan's images, "
                "so its frame is not known. Give the very series that it was drawn on."
            )
        if len(used) < count:
            warn(
                f"{path} is drawn on {len(used)} of its scan's {count} frames. "
                "The others are empty.",
                "undrawn_frames",
                "note",
            )
        return count, own
    images = defaultdict(set)
    for drawing, frames in zip(drawings, own, strict=True):
        if drawing.sources:
            images[drawing.structure, drawing.place].add(bool(frames) or drawing.sources)
    mixed = sorted({structure for (structure, _), seen in images.items() if len(seen) > 1})
    here = {drawing.structure for drawing, frames in zip(drawings, own, strict=True) if frames}
    for name in mixed:
        found = f"{name!r} in {path} is drawn on several images at one position, such as phases"
        if name not in here:
            raise LaminaError(
                f"{found} of a cine. Give the DICOM series that it was drawn on, so that each "
                "finds its frame: beside it in a data set, or as `like=`."
            )
        warn(f"{found}. Only what is drawn on this scan is read.", "drawn_on_other_images")
    pairs = zip(drawings, own, strict=True)
    return 1, [(0,) if frames or d.structure not in mixed else () for d, frames in pairs]


def scans_of(masks: Sequence[Path], scans: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each SEG or RTSTRUCT among `masks`, those of `scans` that it could have been drawn on."""
    drawn = {mask: summary.origins for mask in masks if (summary := _summary(mask))}
    index: dict[tuple[str, str], dict[Path, None]] = defaultdict(dict)
    for scan in scans if drawn else ():
        if format_of(scan) in (None, DICOM) and (stack := stack_at(scan)):
            for keys in _keys(_origin_of_images(stack.images)):
                for key in keys:
                    index[key][scan] = None

    def matches(origin: Origin) -> list[Path]:
        images, series, space = _keys(origin)
        # A frame of reference is shared by a whole session, so it counts only if nothing else does.
        steps = (images, series) if series else (images, space)
        found = (sorted({scan for key in keys for scan in index.get(key, ())}) for keys in steps)
        return next(filter(None, found), [])

    return {mask: next(filter(None, map(matches, own)), []) for mask, own in drawn.items()}


def _keys(origin: Origin | None) -> list[list[tuple[str, str]]]:
    if origin is None:
        return []
    kinds = {
        "image": origin.instances,
        "series": origin.series,
        "space": origin.frames_of_reference,
    }
    return [[(kind, uid) for uid in uids] for kind, uids in kinds.items()]


class _Summary(NamedTuple):
    origins: tuple[Origin, ...]
    names: frozenset[str]


def _summary(mask: Path) -> _Summary | None:
    """What a SEG or RTSTRUCT is drawn on, and what it names. None for any other file."""
    with suppress(LaminaError), refusing(mask):
        if format_of(mask) in (None, DICOM) and (store := Store(mask)).is_file(mask):
            return _summary_of(mask, mask.absolute(), store.stamp(mask.parent, mask.name))
    return None


@lru_cache(maxsize=1024)
def _summary_of(mask: Path, absolute: Path, stamp: Stamp) -> _Summary | None:
    header = Store(mask).header(mask, ("PixelData", "FloatPixelData", "ROIContourSequence"))
    if content_of(header) != "segmentation":
        return None
    if "StructureSetROISequence" in header:
        origins = tuple(origins_of_rtstruct(header).values())
        names = [item.text("ROIName") for item in header.sequence("StructureSetROISequence")]
    else:
        origins = (origin_of_seg(header),)
        segments = header.sequence("SegmentSequence")
        names = [item.text("SegmentLabel") for item in segments if item.number("SegmentNumber")]
    return _Summary(origins, frozenset(map(name_key, names)))


def combined(masks: Sequence[Path]) -> Path | None:
    """One path for several SEGs or structure sets of a series, such as one for each organ.

    None if a name occurs twice, as with two readers, or if the path would take in other files too.
    """
    names = [name for mask in masks if (summary := _summary(mask)) for name in summary.names]
    first = min(masks)
    levels = len(first.parent.relative_to(os.path.commonpath(masks)).parts)
    path = first / (f"combined-{levels}" if levels else "combined")
    distinct = len(names) == len(set(names))
    return path if distinct and parts_of(path, Store(path)) == sorted(masks) else None


def parts_of(path: Path, store: Store) -> list[Path]:
    """The files that a path from `combined` stands for. For any other path, there are none.

    They are the masks of the first one's series, in the folder that is N levels up or below it.
    """
    file, part = split_path(path, store)
    if not (match := _COMBINED.fullmatch(part)) or not (own := _summary(file)):
        return []
    root = file.parents[min(int(match[1] or 0), len(file.parents) - 1)]
    masks = (
        folder / name
        for folder in store.folders_below(root)
        for name, entry in listing_of(folder, store).entries.items()
        if entry.content == "segmentation"
    )
    series = own.origins[0].series
    others = ((mask, _summary(mask)) for mask in masks)
    return sorted({file, *(mask for mask, s in others if s and s.origins[0].series & series)})
