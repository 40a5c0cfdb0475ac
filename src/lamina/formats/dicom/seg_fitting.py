"""Proof that a segmentation belongs to a scan, and the slice of that scan that each frame is on."""

from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from lamina.core.errors import LaminaError, warn
from lamina.core.scan import LabelMap, Scan
from lamina.formats.dicom import identity
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.headers import text, uid_text
from lamina.formats.dicom.places import SAME_PLACE_MM, positions_of
from lamina.formats.dicom.stacking import Series
from lamina.formats.stored import Stored

Picture = tuple[str, int]  # an instance's UID, and a frame of it counted from 0


@dataclass(frozen=True)
class Origin:
    """What a scan is, or what a SEG says it was drawn on. Each field may be empty."""

    series: frozenset[str]
    instances: frozenset[str]
    frame_of_reference: str
    patient: str

    def __str__(self) -> str:
        if self.series:
            return f"series {', '.join(sorted(self.series))}"
        return f"a series in frame of reference {self.frame_of_reference or '(not stated)'}"


@dataclass(frozen=True, eq=False)
class Drawn:
    """The `Source.header` of a SEG or RTSTRUCT: its origin, and any slices' frames and sources."""

    origin: Origin
    slices: dict[int, tuple[Frame, Picture | None]]


def origin_of_seg(seg: Dataset, pictures: list[Picture | None]) -> Origin:
    studies = [seg, *(seg.get("StudiesContainingOtherReferencedInstancesSequence") or ())]
    series = [item for study in studies for item in study.get("ReferencedSeriesSequence") or ()]
    listed = [i for item in series for i in item.get("ReferencedInstanceSequence") or ()]
    instances = {picture[0] for picture in pictures if picture}
    return Origin(
        frozenset(uid_text(item, "SeriesInstanceUID") for item in series) - {""},
        frozenset(instances | {uid_text(item, "ReferencedSOPInstanceUID") for item in listed})
        - {""},
        uid_text(seg, "FrameOfReferenceUID"),
        text(seg, "PatientID"),
    )


def fit(stored: Stored, like: Scan | LabelMap, path: Path) -> Stored:
    """Refuse a SEG of another scan. Lay one of this scan on the very slices that it refers to."""
    drawn, other = stored.header, like.source and like.source.header
    if not (isinstance(drawn, Drawn) and drawn.slices):  # contours are filled on the scan's grid
        return stored
    if isinstance(other, Drawn):
        _check(drawn.origin, other.origin, path, like, stored.geometry.oriented)
        common = () if stored.geometry.oriented else drawn.slices.keys() & other.slices.keys()
        if any(drawn.slices[k][1] != other.slices[k][1] for k in common):
            raise LaminaError(
                f"{path} and {like.title} have no positions, and lie on different images. "
                "Give their scan as well."
            )
    elif isinstance(other, Series):
        placed = other.frames[0][0].placed
        _check(drawn.origin, _origin_of_scan(other), path, like, placed)
        return _on_slices(stored, drawn, other, path) or stored
    return stored


def check_origin(origin: Origin, like: Scan | LabelMap, path: Path) -> None:
    """Refuse contours that were drawn on another scan."""
    other = like.source and like.source.header
    if isinstance(other, Drawn | Series):
        theirs = other.origin if isinstance(other, Drawn) else _origin_of_scan(other)
        # Contours have positions of their own, so within their series any images will do.
        if not origin.series & theirs.series:
            _check(origin, theirs, path, like, placed=True)


def _origin_of_scan(series: Series) -> Origin:
    """With malformed UIDs also as Lamina's own SEGs have them."""
    instances = {frame.file.uid for place in series.frames for frame in place} - {""}
    return Origin(
        frozenset({place[0].file.series.uid for place in series.frames} - {""}),
        frozenset(instances | {identity.valid_uid(own, "SOPInstanceUID") for own in instances}),
        uid_text(series.header, "FrameOfReferenceUID"),
        text(series.header, "PatientID"),
    )


def _check(own: Origin, other: Origin, path: Path, like: Scan | LabelMap, placed: bool) -> None:
    if own.instances & other.instances:
        return
    same_series = _agree(own.series, other.series, "SeriesInstanceUID")
    spaces = [{origin.frame_of_reference} - {""} for origin in (own, other)]
    same_space = _agree(spaces[0], spaces[1], "FrameOfReferenceUID")
    same_patient = own.patient == other.patient or not (own.patient and other.patient)
    if same_series is None and same_space is not False:
        return  # nothing speaks against it
    # Two SEGs of one scan may each list only the images that they have frames on.
    seg = isinstance(like.source and like.source.header, Drawn)
    if same_series and (not (own.instances and other.instances) or (seg and placed)):
        return
    found = f"{path} was drawn on {own}, and {like.title} {'on' if seg else 'is'} {other}"
    found += ", but they are other images of it" if same_series else ""
    if not (placed and same_patient and (same_space or same_series)):
        raise LaminaError(
            f"{found}. Pair the mask with its own scan. If the two were anonymised separately, "
            "convert one of them to NIfTI or NRRD and give that."
        )
    warn(f"{found}. They share a frame of reference, so the mask is placed by position.")


def _agree(first: Set[str], second: Set[str], name: str) -> bool | None:
    """Whether two sets of UIDs share one, or None if either is not stated."""
    if not first or not second:
        return None
    valid = {identity.valid_uid(uid, name) for uid in first}
    return any(identity.valid_uid(uid, name) in valid for uid in second)


def _on_slices(stored: Stored, drawn: Drawn, series: Series, path: Path) -> Stored | None:
    """On the scan's grid, if each frame is a picture of the scan; else it is left to geometry."""
    slices = [place[0] for place in series.frames]
    if stored.geometry.shape[:2] != series.geometry.shape[:2]:
        return None
    if slices[0].placed and stored.geometry.oriented:
        targets = _by_position(drawn, series)
    else:
        places = {(f.file.uid, f.index): k for k, own in enumerate(series.frames) for f in own}
        targets = [places.get(picture or ("", -1)) for _, picture in drawn.slices.values()]
        if len(slices) == len(targets) == 1:
            targets = [0]
        elif None in targets and not stored.geometry.oriented:
            raise LaminaError(
                f"{path} has no positions, and refers to images that its scan lacks. "
                "Pair it with the scan that it was drawn on."
            )
    if None in targets:
        return None
    shape = (*series.geometry.shape, *stored.voxels.shape[3:])
    voxels = np.zeros(shape, stored.voxels.dtype, order="F")
    voxels[:, :, np.array(targets)] = stored.voxels[:, :, list(drawn.slices)]
    return replace(stored, voxels=voxels, geometry=series.geometry)


def _by_position(drawn: Drawn, series: Series) -> list[int | None]:
    """Positions that were copied from the scan match its own, however they were rounded."""
    slices = [place[0] for place in series.frames]
    frames = [frame for frame, _ in drawn.slices.values()]
    if not frames[0].stacks_with(slices[0]):
        return [None]
    positions = positions_of(slices)
    gaps = [np.abs(positions - frame.position).max(axis=1) for frame in frames]
    nearest = [int(gap.argmin()) for gap in gaps]
    # A SEG on thicker slices skips slices of the scan that it is meant to fill. One that only
    # copied the thickness of overlapping slices does not.
    copied = frames[0].reconstruction.thickness_mm == slices[0].reconstruction.thickness_mm
    step_mm = frames[0].stated_step_mm if copied else frames[0].lone_step_mm
    thicker = (step_mm or 0) > 1.25 * series.geometry.steps[2]
    thicker &= step_mm != slices[0].stated_step_mm
    if thicker and 1 not in np.diff(sorted(nearest)):
        return [None]
    return [k if gap[k] <= SAME_PLACE_MM else None for k, gap in zip(nearest, gaps, strict=True)]
