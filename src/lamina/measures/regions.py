"""Volume, area and intensity of each label."""

from dataclasses import replace

import numpy as np

from lamina.core.description import Description
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label, values_of
from lamina.core.scan import LabelMap, Scan
from lamina.measures.results import ChannelIntensity, Region
from lamina.scoring.masks import borders_on, label_name, numbered_frames, widened
from lamina.scoring.overlap import Box, count_overlap, label_boxes

_PARTLY_DRAWN = "Part of the mask is unlabelled, so labels that may go on there have no volume."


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
) -> tuple[list[Region], list[ChannelIntensity]]:
    """A row for each frame and each label that is named or present. `scan` is on the same grid."""
    geometry = mask.geometry
    volumes_ml, area_mm2 = voxel_volumes_ml(geometry), pixel_area_mm2(geometry)
    in_plane = tuple(axis for axis in range(3) if axis != geometry.slice_axis)
    found = [(frame, voxels, _boxes(voxels)) for frame, voxels in numbered_frames(mask)]
    found = [(frame, voxels, label_boxes(boxes, mask.overlaps)) for frame, voxels, boxes in found]
    labels = {*description.labels, *mask.names, *(value for *_, boxes in found for value in boxes)}
    labels -= {*description.background, description.ignore}
    note = ""
    if area_mm2 is None:
        note = "The spacing is unknown, so sizes are in pixels."
    elif volumes_ml is None:
        note = "The distance between slices is unknown, so there are areas but no volumes."

    rows, channels = [], []
    for frame, voxels, boxes in found:
        for label in sorted(labels):
            box = boxes.get(label, (slice(0, 0),) * 3)
            inside = has_label(voxels[box], label, mask.overlaps)
            counts = np.count_nonzero(inside, axis=in_plane)
            largest = int(counts.max(initial=0))
            row = Region(
                case=case,
                patient=patient,
                frame=frame,
                label=label,
                name=label_name(label, description, mask),
                voxels=int(counts.sum()),
                volume_ml=None
                if volumes_ml is None
                else float(counts @ volumes_ml[box[geometry.slice_axis]]),
                area_px=largest,
                area_mm2=None if area_mm2 is None else largest * area_mm2,
                cut_off=label in boxes and _touches_edge(box, geometry.shape),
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
                spread = [_spread(channel) for channel in values[inside].reshape(row.voxels, -1).T]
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
    return rows, channels


def _partly_drawn(row: Region, *, keeps_area: bool) -> Region:
    """An area still holds where whole slices were drawn."""
    return replace(
        row,
        partly_drawn=True,
        volume_ml=None,
        area_mm2=row.area_mm2 if keeps_area else None,
        note=f"{row.note} {_PARTLY_DRAWN}".strip(),
    )


def _boxes(voxels: np.ndarray) -> dict[int, Box]:
    if abs(voxels.strides[0]) < abs(voxels.strides[2]) or voxels.shape[2] == 1:
        return {value: box[::-1] for value, box in count_overlap(voxels.T, voxels.T).boxes.items()}
    return count_overlap(voxels, voxels).boxes


def _touches_edge(box: Box, shape: tuple[int, ...]) -> bool:
    sides = zip(box, shape, strict=True)
    return any(size > 1 and (side.start == 0 or side.stop == size) for side, size in sides)


def _spread(values: np.ndarray) -> tuple[float, float, float, float]:
    mean, std = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    return float(mean), float(std), float(values.min()), float(values.max())
