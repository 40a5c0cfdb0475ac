"""RT structure sets: contours in millimetres, filled on the slices of their scan."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.labels import meaningful
from lamina.core.scan import LabelMap, Scan
from lamina.formats import contours, grids
from lamina.formats.dicom.headers import text, uid_text
from lamina.formats.dicom.seg_fitting import Drawn, Origin, check_origin
from lamina.formats.dicom.seg_items import given_code
from lamina.formats.dicom.seg_note import SegNote
from lamina.formats.segments import Canvas, check_count
from lamina.formats.stored import LPS, Stored

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_OFF_SLICE = 0.25  # of a slice's step: further than rounding moves a contour
_Slices = dict[tuple[int, int], list[np.ndarray]]  # contours, by their slice's axis and index


def read(
    rt: Dataset, path: Path, like: Scan | LabelMap | None, wanted: Callable[[str], bool] | None
) -> Stored:
    """The `wanted` structures on the grid of `like`. A file of ours has a note of its own grid."""
    # pydicom gives what there is of a sequence that breaks off.
    raw = (element for element in rt.elements() if isinstance(element, RawDataElement))
    cut = any(len(element.value or b"") < element.length < 2**32 - 1 for element in raw)
    if cut or "ROIContourSequence" not in rt:
        raise LaminaError(f"{path} is cut short, or holds no contours. Copy or export it again.")
    rois = {int(item.ROINumber): item for item in rt.StructureSetROISequence}
    titles = {number: text(item, "ROIName").strip() or str(number) for number, item in rois.items()}
    drawn = {int(item.ReferencedROINumber): item for item in rt.get("ROIContourSequence") or ()}
    closed = {number: _closed_contours(drawn.get(number)) for number in rois}
    note, header = SegNote.of(rt), Drawn(origin_of(rt), {})
    geometry = _grid(path, like, note)
    if like is not None:
        check_origin(header.origin, like, path)
    if note and titles == {n: title for n, (title, _) in enumerate(note.segments, 1)}:
        labels = {n: value for n, (_, value) in enumerate(note.segments, 1)}
        names, colours, known = note.names, note.colours, note.overlaps
        chosen = meaningful({n: names.get(label, "") for n, label in labels.items()})
    else:  # points, open lines and structures that were never drawn hold no voxels
        labels = {n: n if min(rois) > 0 else n - min(rois) + 1 for n in rois if closed[n]}
        chosen = {n: titles[n] for n in labels}
        names, known = {labels[n]: titles[n] for n in labels}, {}
        colours = {labels[n]: rgb for n in labels if (rgb := _colour(drawn[n]))}
    left_out = {n: name for n, name in chosen.items() if wanted and not wanted(name)}
    labels = {n: label for n, label in labels.items() if n not in left_out}
    check_count(path, len(labels))

    canvas = Canvas(geometry.shape, set(labels.values()), path)
    planes: set[tuple[int, int]] = set()
    for number, label in labels.items():
        what = f"{titles[number]!r} in {path}"
        slices = _on_slices(closed[number], geometry, what, like)
        planes.update(slices)
        for (axis, index), own in slices.items():
            where = (slice(None),) * axis + (index,)
            canvas.paint(contours.filled(own, canvas.voxels[where].shape), label, where)
    if not note and len(planes) > 2 and not any((a, k + 1) in planes for a, k in planes):
        warn(
            f"{path} has no contours on neighbouring slices, and those between them stay empty. "
            'If they were never drawn, set drawn = "slices" in dataset.toml.'
        )
    voxels, overlaps = canvas.finished(known)
    codes = {
        names[labels[number]]: code
        for item in rt.get("RTROIObservationsSequence") or ()
        if labels.get(number := int(item.get("ReferencedROINumber") or -1)) in names
        and (code := given_code(item.get("RTROIIdentificationCodeSequence")))
    }
    names = {label: name for label, name in names.items() if label in labels.values()}
    stored = Stored(voxels, geometry, header, names=names, colours=colours, overlaps=overlaps)
    return replace(
        stored, codes=codes, left_out=tuple(left_out.values()), partial=True, format="rtstruct"
    )


def origin_of(rt: Dataset) -> Origin:
    frames = list(rt.get("ReferencedFrameOfReferenceSequence") or ())
    used = [uid_text(roi, "ReferencedFrameOfReferenceUID") for roi in rt.StructureSetROISequence]
    # Fused scans are listed too, each under its own frame of reference.
    frames = [item for item in frames if uid_text(item, "FrameOfReferenceUID") in used] or frames
    studies = [study for item in frames for study in item.get("RTReferencedStudySequence") or ()]
    series = [one for study in studies for one in study.get("RTReferencedSeriesSequence") or ()]
    images = [image for one in series for image in one.get("ContourImageSequence") or ()]
    spaces = [*used, *(uid_text(item, "FrameOfReferenceUID") for item in (*frames, rt))]
    return Origin(
        frozenset(uid_text(one, "SeriesInstanceUID") for one in series) - {""},
        frozenset(uid_text(image, "ReferencedSOPInstanceUID") for image in images) - {""},
        next(filter(None, spaces), ""),
        text(rt, "PatientID"),
    )


def _grid(path: Path, like: Scan | LabelMap | None, note: SegNote | None) -> Geometry:
    if like is None and note:
        return note.geometry
    if like is None:
        raise LaminaError(
            f"{path} is an RTSTRUCT, which has contours but no grid. Give its scan too: beside it "
            "in a data set, or as like=scan in Python."
        )
    if not like.geometry.oriented:
        raise LaminaError(
            f"{path} has contours in the patient's coordinates, and {like.title} states no "
            "position. Give the DICOM series that it was drawn on."
        )
    return like.geometry


def _closed_contours(roi: Dataset | None) -> list[bytes]:
    """As stored: pydicom would make an object of each number. A contour given twice counts once."""
    items = (roi.get("ContourSequence") if roi else None) or ()
    closed = (item for item in items if text(item, "ContourGeometricType") in _CLOSED)
    stored = (getattr(item.get_item("ContourData"), "value", None) for item in closed)
    return list(dict.fromkeys(filter(None, stored)))


def _colour(roi: Dataset) -> tuple[int, int, int] | None:
    parts = [min(max(int(part), 0), 255) for part in np.ravel(roi.get("ROIDisplayColor") or ())]
    return (parts[0], parts[1], parts[2]) if len(parts) == 3 else None


def _on_slices(
    stored: list[bytes], geometry: Geometry, what: str, like: Scan | LabelMap | None
) -> _Slices:
    """Each contour in the pixels of its slice. `what` names the structure in a message."""
    slices: _Slices = defaultdict(list)
    scan, beyond = f"{like.title if like else 'its scan'} ({geometry})", False
    depths: dict[tuple[int, int], float] = {}
    for data in stored:
        numbers = np.array(data.strip(b"\0 ").split(b"\\"), float)
        if numbers.size % 3 or not (np.abs(numbers) < 1e6).all():
            raise LaminaError(
                f"{what} has a contour that is not a list of points. Export it again."
            )
        points = grids.indices_of(numbers.reshape(-1, 3) @ LPS[:3, :3], geometry)
        # A dot or a line lies in several planes, of which the acquired one is meant.
        flat = (axis for axis in geometry.slicing.axes if np.ptp(points[:, axis]) <= _OFF_SLICE)
        axis = next(flat, geometry.slice_axis)
        depth = points[:, axis].mean()
        place, outline = (axis, round(depth)), np.delete(points, axis, axis=1)
        beyond |= bool(
            (np.abs(points - np.clip(points, 0, np.array(geometry.shape) - 1)) > 1).any()
        )
        if not 0 <= place[1] < geometry.shape[axis]:
            beyond = True
            continue
        other_plane = abs(depths.setdefault(place, depth) - depth) > _OFF_SLICE / 2
        if other_plane or np.abs(points[:, axis] - place[1]).max() > _OFF_SLICE:
            raise LaminaError(
                f"{what} has contours that lie between or across the slices of {scan}. Give the "
                "series that it was drawn on."
            )
        slices[place].append(outline)
    if beyond and isinstance(like, LabelMap):  # which may be cropped
        raise LaminaError(f"{what} reaches beyond {scan}. Give the scan that it was drawn on.")
    if beyond:
        warn(f"{what} reaches beyond {scan}, and is cut off there.")
    return slices
