"""The volume, area and intensity of each label, and of each of its connected pieces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamina.core.description import Description
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label, values_of
from lamina.core.scan import LabelMap, Scan
from lamina.measures.rows import ChannelIntensity, Lesion, Region
from lamina.scoring.masks import borders_on, label_name, numbered_frames, widened
from lamina.scoring.overlap import Box, count_overlap, label_boxes

_FEW_POINTS = 300  # up to here, trying every pair is quicker than finding their hull
_PARTLY_DRAWN = "Part of the mask is unlabelled, so labels that may go on there have no volume."


class SliceSizes(NamedTuple):
    """The area of each label in each slice of a stack, by (frame, label), and where slices lie."""

    areas_mm2: Mapping[tuple[int | None, int | None], np.ndarray]
    centres_mm: np.ndarray  # RAS positions
    depths_mm: np.ndarray  # area × depth is volume, also under a tilted gantry


class Regions(NamedTuple):
    """What `regions` finds. There are no `slices` unless the whole spacing is known."""

    rows: list[Region]
    channels: list[ChannelIntensity]
    slices: SliceSizes | None


def widths_mm(geometry: Geometry, axis: int) -> np.ndarray | None:
    """The length of each voxel along an axis. An uneven slice reaches halfway to its neighbours."""
    if not geometry.known[axis]:
        return None
    if axis == 2 and geometry.slice_offsets_mm is not None and geometry.shape[2] > 1:
        return np.abs(np.gradient(geometry.slice_offsets_mm))
    return np.full(geometry.shape[axis], geometry.steps[axis])


def pixel_area_mm2(geometry: Geometry) -> float | None:
    """The area of one pixel of a slice."""
    _, down, across = geometry.slicing.axes
    if not (geometry.known[down] and geometry.known[across]):
        return None
    return float(np.linalg.norm(np.cross(geometry.affine[:3, down], geometry.affine[:3, across])))


def voxel_volumes_ml(geometry: Geometry) -> np.ndarray | None:
    """The volume of one voxel in each slice. The determinant allows for a tilted gantry."""
    widths = widths_mm(geometry, geometry.slice_axis)
    if widths is None or not all(geometry.known):
        return None
    mean_ml = abs(np.linalg.det(geometry.affine[:3, :3])) / 1000
    return mean_ml * widths / geometry.steps[geometry.slice_axis]


def regions(
    mask: LabelMap,
    description: Description,
    scan: Scan | None = None,
    *,
    case: str = "",
    patient: str = "",
    fills_stack: Callable[[str], bool] = lambda name: False,
) -> Regions:
    """A row for each frame and each label that is named or present. `scan` is on the same grid.

    `fills_stack` says by name which structures a whole stack is planned to end at. To reach its
    first or last slice does not make these `cut_off`.
    """
    geometry = mask.geometry
    volumes_ml, area_mm2 = voxel_volumes_ml(geometry), pixel_area_mm2(geometry)
    in_plane = tuple(axis for axis in range(3) if axis != geometry.slice_axis)
    within = _drawn_part(mask.voxels) if 0 in description.background else None
    found = [
        (frame, voxels, label_boxes(_value_boxes(voxels, within), mask.overlaps))
        for frame, voxels in numbered_frames(mask)
    ]
    labels = {*description.labels, *mask.names, *(value for *_, boxes in found for value in boxes)}
    labels -= {*description.background, description.ignore}
    note = ""
    if area_mm2 is None:
        note = "The spacing is unknown, so sizes are in pixels."
    elif volumes_ml is None:
        note = "The distance between slices is unknown, so there are areas but no volumes."

    rows, channels = [], []
    areas: dict[tuple[int | None, int | None], np.ndarray] = {}
    slice_count = geometry.shape[geometry.slice_axis]
    for frame, voxels, boxes in found:
        for label in sorted(labels):
            box = boxes.get(label, (slice(0, 0),) * 3)
            inside = has_label(voxels[box], label, mask.overlaps)
            counts = section_sizes(inside)[geometry.slice_axis]
            areas[frame, label] = np.zeros(slice_count)
            areas[frame, label][box[geometry.slice_axis]] = counts * (area_mm2 or 0)
            largest, name = int(counts.max(initial=0)), label_name(label, description, mask)
            sides = in_plane if fills_stack(name) else (0, 1, 2)
            row = Region(
                case=case,
                patient=patient,
                frame=frame,
                label=label,
                name=name,
                voxels=int(counts.sum()),
                volume_ml=None
                if volumes_ml is None
                else float(counts @ volumes_ml[box[geometry.slice_axis]]),
                area_px=largest,
                area_mm2=None if area_mm2 is None else largest * area_mm2,
                cut_off=label in boxes and _touches_edge(box, geometry.shape, sides),
                note=note,
            )
            ignore = description.ignore
            own = values_of(label, mask.overlaps)
            if label in mask.undrawn or (ignore in boxes and not largest):
                row = _partly_drawn(row, keeps_area=False)
            elif ignore in boxes and borders_on(voxels, box, own, ignore):
                near = voxels[widened(box)]
                mixed = np.isin(near, own).any(in_plane) & (near == ignore).any(in_plane)
                row = _partly_drawn(row, keeps_area=not mixed.any())
            if scan is not None and largest:
                values = (scan.frame(frame - 1) if frame else scan).voxels[box]
                spread = [
                    _spread(channel) for channel in values[inside].reshape(counts.sum(), -1).T
                ]
                if len(spread) == 1:
                    mean, std, low, high = spread[0]
                    row = replace(
                        row,
                        intensity_mean=mean,
                        intensity_std=std,
                        intensity_min=low,
                        intensity_max=high,
                    )
                else:
                    channels += [
                        ChannelIntensity(case, label, row.name, channel, *numbers)
                        for channel, numbers in enumerate(spread, 1)
                    ]
            rows.append(row)
    if volumes_ml is None or area_mm2 is None:
        return Regions(rows, channels, None)
    middles = np.tile((np.array(geometry.shape) - 1) / 2, (slice_count, 1))
    middles[:, geometry.slice_axis] = np.arange(slice_count)
    slices = SliceSizes(areas, geometry.positions(middles), 1000 * volumes_ml / area_mm2)
    return Regions(rows, channels, slices)


def _partly_drawn(row: Region, *, keeps_area: bool) -> Region:
    """An area still holds where whole slices were drawn."""
    return replace(
        row,
        partly_drawn=True,
        volume_ml=None,
        area_mm2=row.area_mm2 if keeps_area else None,
        note=f"{row.note} {_PARTLY_DRAWN}".strip(),
    )


def section_sizes(inside: np.ndarray) -> list[np.ndarray]:
    """For each axis of a boolean volume, how many voxels are set in each section across it."""
    slow, middle, fast = np.argsort([-abs(stride) for stride in inside.strides], kind="stable")
    sizes = {axis: np.zeros(inside.shape[axis], np.int64) for axis in (slow, middle, fast)}
    total = np.zeros((inside.shape[middle], inside.shape[fast]), np.int32)
    # Plane by plane in the order of memory, which is many times quicker than NumPy's own sums.
    for index, plane in enumerate(inside.transpose(slow, middle, fast)):
        if count := np.count_nonzero(plane):
            sizes[slow][index] = count
            total += plane
    sizes[middle], sizes[fast] = total.sum(axis=1), total.sum(axis=0)
    return [sizes[axis] for axis in sorted(sizes)]


def _drawn_part(voxels: np.ndarray) -> Box:
    """A box along i and j outside which every voxel is 0. To search only that is far quicker."""
    drawn = np.asarray(voxels.any(axis=tuple(range(2, voxels.ndim))))
    ends = (np.flatnonzero(drawn.any(axis=1 - axis)).tolist() or [0] for axis in range(2))
    return (*(slice(own[0], own[-1] + 1) for own in ends), slice(0, voxels.shape[2]))


def _value_boxes(voxels: np.ndarray, within: Box | None = None) -> dict[int, Box]:
    """A box around each value of voxels[i, j, k], or of their part `within` a box."""
    part = voxels[within] if within else voxels
    if abs(part.strides[0]) < abs(part.strides[2]) or part.shape[2] < part.shape[0] // 4:
        part = np.ascontiguousarray(part.T)
        boxes = {value: box[::-1] for value, box in count_overlap(part, part).boxes.items()}
    else:
        boxes = count_overlap(part, part).boxes
    return {value: _moved(box, within) for value, box in boxes.items()} if within else boxes


def _moved(box: Box, outer: Box) -> Box:
    """A box within `outer`, as a box of the whole grid."""
    sides = zip(outer, box, strict=True)
    return tuple(slice(far.start + own.start, far.start + own.stop) for far, own in sides)


def _touches_edge(box: Box, shape: tuple[int, ...], axes: tuple[int, ...] = (0, 1, 2)) -> bool:
    return any(shape[n] > 1 and (box[n].start == 0 or box[n].stop == shape[n]) for n in axes)


def _spread(values: np.ndarray) -> tuple[float, float, float, float]:
    mean, std = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    return float(mean), float(std), float(values.min()), float(values.max())


def lesions(
    mask: LabelMap, rows: Sequence[Region], is_one_organ: Callable[[str], bool]
) -> Iterator[Lesion]:
    """The connected pieces of the label of each of `rows`, in the mask's first frame.

    An organ, by its name, gives none if it is in one piece.
    """
    if not any(row.voxels for row in rows):
        return
    from scipy import ndimage

    geometry, voxels = mask.geometry, mask.frame(0).voxels
    boxes = label_boxes(_value_boxes(voxels), mask.overlaps)
    volumes_ml, axis = voxel_volumes_ml(geometry), geometry.slice_axis
    for row in rows:
        if row.label is None or row.label not in boxes:
            continue
        box = boxes[row.label]
        whole = has_label(voxels[box], row.label, mask.overlaps)
        pieces, count = ndimage.label(whole, np.ones((3, 3, 3)))
        if count == 1 and is_one_organ(row.name):
            continue
        found = []
        for number, own in enumerate(ndimage.find_objects(pieces), 1):
            place = _moved(own, box)
            inside, corner = pieces[own] == number, np.array([side.start for side in place])
            counts = section_sizes(inside)
            size = int(counts[0].sum())
            centre = corner + [along @ np.arange(len(along)) / size for along in counts]
            i, j, k = centre.tolist()
            right = front = up = None
            if geometry.oriented and all(geometry.known):
                right, front, up = geometry.positions(centre[None])[0].tolist()
            volume_ml = (
                None if volumes_ml is None else float(counts[axis] @ volumes_ml[place[axis]])
            )
            longest_mm, in_slice_mm = _diameters_mm(inside, corner, geometry)
            found.append(
                Lesion(
                    row.case, row.patient, row.label, row.name, 0, size, volume_ml, longest_mm,
                    in_slice_mm, i, j, k, right, front, up, _touches_edge(place, geometry.shape),
                )
            )  # fmt: skip
        found.sort(key=lambda lesion: -(lesion.volume_ml or lesion.voxels or 0))
        yield from (replace(lesion, lesion=number) for number, lesion in enumerate(found, 1))


def _diameters_mm(
    inside: np.ndarray, corner: np.ndarray, geometry: Geometry
) -> tuple[float | None, float | None]:
    """The longest diameter of a piece in any direction, and within one slice."""
    if pixel_area_mm2(geometry) is None:
        return None, None
    axis = geometry.slice_axis
    in_plane = [n for n in range(3) if n != axis]
    faces = np.concatenate([_outer_faces(inside, n) for n in in_plane])
    faces = faces[np.argsort(faces[:, axis], kind="stable")]
    slices = np.split(faces, np.flatnonzero(np.diff(faces[:, axis])) + 1)
    within = max(_span_mm(own + corner, in_plane, geometry) for own in slices)
    if geometry.shape[axis] == 1:
        return within, within
    if not geometry.known[axis]:
        return None, within
    faces = np.concatenate([faces, _outer_faces(inside, axis)])
    return _span_mm(faces + corner, [0, 1, 2], geometry), within


def _outer_faces(inside: np.ndarray, axis: int) -> np.ndarray:
    """The middles of the first and the last face of each line along `axis`, as indices[n, 3]."""
    lines = np.moveaxis(inside, axis, 2)
    held = lines.any(axis=2)
    rows, chosen = np.argwhere(held), lines[held]
    ends = chosen.argmax(axis=1) - 0.5, lines.shape[2] - 0.5 - chosen[:, ::-1].argmax(axis=1)
    return np.concatenate([np.insert(rows.astype(float), axis, end, axis=1) for end in ends])


def _span_mm(indices: np.ndarray, axes: list[int], geometry: Geometry) -> float:
    """The greatest distance between points, which spread along `axes`."""
    if len(indices) > _FEW_POINTS:
        from scipy.spatial import ConvexHull

        indices = indices[ConvexHull(indices[:, axes]).vertices]
    points = geometry.positions(indices)
    points -= points[0]
    squares = (points**2).sum(axis=1)
    return float(np.sqrt((squares[:, None] + squares - 2 * points @ points.T).max()))
