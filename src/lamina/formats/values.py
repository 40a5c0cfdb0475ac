"""From stored numbers to true intensities, and to labels."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.labels import count_labels
from lamina.core.scan import LabelMap
from lamina.formats.limits import MAX_LABELS

_FEW_LABELS = 32
_BLUR_FIX = "Export it again as PNG or NIfTI, and resize masks only with nearest neighbours."
SCAN_VALUES = 64
SCAN_SHARE = 0.9  # of the voxels outside the commonest value
THIN_SHARE = 0.25  # of a value's voxels that lie in a solid 2 × 2 block


def planes(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Views that cover an array in memory order, so that work on it needs no full-size copy."""
    ordered = voxels.transpose(np.argsort(np.abs(voxels.strides))[::-1])
    while ordered.ndim > 1 and len(ordered) == 1:
        ordered = ordered[0]
    step = max(1, 2**20 * len(ordered) // ordered.size)
    return (ordered[start : start + step] for start in range(0, len(ordered), step))


def integer_type(low: float, high: float) -> np.dtype:
    """The smallest type that holds a range, among those that every format and viewer takes."""
    for kind in (np.uint8, np.int16, np.uint16, np.int32):
        if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
            return np.dtype(kind)
    return np.dtype(np.int64)


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """slope × stored + intercept: as integers if it is whole, else as float32."""
    if (slope, intercept) == (1, 0):
        return stored
    dtype = np.dtype(np.float32)
    if stored.dtype.kind in "iu" and slope.is_integer() and intercept.is_integer():
        ends = [slope * float(end) + intercept for end in (stored.min(), stored.max())]
        if max(map(abs, ends)) < 2**31:
            dtype = np.promote_types(integer_type(min(ends), max(ends)), np.int16)
    in_place = dtype == stored.dtype and stored.flags.writeable
    true = stored if in_place else np.empty_like(stored, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        for index in np.ndindex(stored.shape[2:]):
            plane = (slice(None), slice(None), *index)
            true[plane] = stored[plane] * np.float64(slope) + intercept
    return true


def as_intensities(voxels: np.ndarray, path: Path) -> np.ndarray:
    """Real, finite numbers, in the stored type."""
    voxels = _real(voxels, path)
    if voxels.dtype.kind != "f" or (np.isfinite(voxels.min()) and np.isfinite(voxels.max())):
        return voxels
    count, low, high = 0, np.inf, -np.inf
    for plane in planes(voxels):
        finite = np.isfinite(plane)
        count += plane.size - int(np.count_nonzero(finite))
        low = min(low, plane.min(where=finite, initial=np.inf))
        high = max(high, plane.max(where=finite, initial=-np.inf))
    if count == voxels.size:
        raise LaminaError(f"{path} holds only NaN or infinite values. Export it again.")
    warn(
        f"{path} has {count:,} NaN or infinite voxels, now filled with the ends of its range.",
        "nan_filled",
    )
    filled = voxels if voxels.flags.writeable else voxels.copy(order="K")
    for plane in planes(filled):
        np.nan_to_num(plane, copy=False, nan=low, neginf=low, posinf=high)
    return filled


def label_values(voxels: np.ndarray) -> list[int]:
    """The distinct values, in order. The count stops soon after it passes the limit."""
    found: set[int] = set()
    for plane in planes(voxels):
        flat = plane.ravel(order="K")
        found.update(np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist(), [flat[0].item()])
        if len(found) > MAX_LABELS + 1:
            break
    return sorted(found)


def as_labels(voxels: np.ndarray, path: Path, step: float = 0.0) -> np.ndarray:
    """Whole numbers in the smallest type, from values that a scale factor rounded to `step`."""
    voxels = _real(voxels, path)
    low, high = voxels.min().item(), voxels.max().item()
    if not -(2**31) <= low <= high < 2**31:
        raise LaminaError(
            f"{path} holds values from {low} to {high}; labels are 32-bit whole numbers. "
            "Check that it is a mask."
        )
    if voxels.dtype.kind == "f":
        # With steps of 1 or more, a value could have been either of two labels.
        tolerance = 1e-3 + (step / 2 if step < 1 else 0)
        voxels = voxels if voxels.flags.writeable else voxels.copy(order="K")
        for plane in planes(voxels):
            whole = np.rint(plane)
            if (off := np.abs(plane - whole) > tolerance).any():
                raise LaminaError(
                    f"{path} holds fractions such as {plane[off][0]:.4g}, so it is not a mask, "
                    f"or was blurred by resizing. {_BLUR_FIX}"
                )
            plane[...] = whole
    return voxels.astype(integer_type(round(low), round(high)), copy=False)


def check_crisp(slices: np.ndarray, path: Path, *, picture: bool, named: bool) -> None:
    """Refuse a mask with too many values, or whose values were made by resizing or by JPEG."""
    if int(slices.max()) - int(slices.min()) <= _FEW_LABELS and not picture:
        return
    values = label_values(slices)
    if len(set(values) - {0}) > MAX_LABELS:
        raise LaminaError(
            f"{path} holds more than {MAX_LABELS} different values, the limit for labels. It is "
            f"not a mask, or was blurred by resizing or by JPEG. {_BLUR_FIX}"
        )
    jpeg = path.suffix.lower() in (".jpg", ".jpeg")
    if jpeg or (values[-1] - values[0] > _FEW_LABELS and not named):
        sample = slices[:: max(1, len(slices) // 8)]
        if _is_blurred(sample if sample.ndim == 3 else sample[..., 0], picture, jpeg):
            raise LaminaError(
                f"{path} holds {len(values)} different values, most of them only along edges: "
                f"it was blurred by {'JPEG' if jpeg else 'resizing or by JPEG'}. {_BLUR_FIX}"
            )


def _is_blurred(slices: np.ndarray, picture: bool, jpeg: bool) -> bool:
    """Whether many values fill no area and lie between their neighbours, as after blurring."""
    centre = slices[:, 1:-1, 1:-1]
    up, down = slices[:, :-2, 1:-1], slices[:, 2:, 1:-1]
    left, right = slices[:, 1:-1, :-2], slices[:, 1:-1, 2:]
    values, counts = np.unique(centre, return_counts=True)
    inner = centre[(centre == down) & (centre == right) & (centre == slices[:, 2:, 2:])]
    inner_counts = np.bincount(np.searchsorted(values, inner), minlength=len(values))
    thin = inner_counts < 0.2 * counts
    if thin.sum() < max(3, len(values) / 2):
        return False
    if jpeg:
        return True
    if counts[thin].sum() > centre.size / 2:
        return False
    ramp = np.zeros(centre.shape, bool)
    for before, after in ((up, down), (left, right)):
        ramp |= (np.minimum(before, after) < centre) & (centre < np.maximum(before, after))
    # JPEG scatters values closely about each true one, the highest included.
    ringing = picture and (
        len(values) > _FEW_LABELS or (thin.sum() > 6 and np.ptp(values[-3:]) < 4)
    )
    return bool(ringing or ramp[np.isin(centre, values[thin])].mean() > 0.8)


def _real(voxels: np.ndarray, path: Path) -> np.ndarray:
    if voxels.dtype.kind == "b":
        return voxels.astype(np.uint8)
    if voxels.dtype.kind not in "iuf":
        raise LaminaError(f"{path} holds {voxels.dtype} values. Save it as real numbers.")
    if voxels.dtype.kind == "f" and voxels.dtype.itemsize not in (4, 8):
        return voxels.astype(np.float32)
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


def refuse_scan(mask: LabelMap, counts: Mapping[int, int]) -> None:
    """Refuse a scan that was given as a mask: it has many values, and nearly all lie in specks."""
    if len(counts) < SCAN_VALUES or mask.names:
        return
    thin = sum(counts[value] for value in thin_values(mask, counts))
    if thin > (sum(counts.values()) - max(counts.values())) * SCAN_SHARE:
        raise LaminaError(
            f"{mask.title} looks like a scan and not a mask: its {len(counts)} values lie in "
            "specks. Give masks here; `lamina predict` makes them from scans."
        )


def thin_values(mask: LabelMap, counts: Mapping[int, int]) -> set[int]:
    """The values that lie mostly in rims and specks, and not in solid areas."""
    slices = mask.slices
    if min(slices.shape[1:3]) < 2:
        return set()
    solid = dict.fromkeys(counts, 0)
    for plane in slices:
        corner = plane[:-1, :-1]
        block = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
        if block.any():
            for value, count in count_labels(corner[block]).items():
                solid[value] += count
    return {value for value, count in counts.items() if solid[value] < THIN_SHARE * count}
