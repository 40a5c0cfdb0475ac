"""The survey of one case: all that checks and training plans need, in a few hundred bytes."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from lamina.core.description import Description
from lamina.core.geometry import Plane
from lamina.core.labels import count_labels
from lamina.core.scan import LabelMap, Scan

FOREGROUND_SAMPLES = 50_000


@dataclass(frozen=True)
class Intensity:
    """One channel's values. `foreground_low` and `_high` are the 0.5 and 99.5 percentiles.

    Where a case has no foreground, the whole scan stands in for it.
    """

    mean: float
    std: float
    foreground_low: float
    foreground_high: float
    foreground_mean: float
    foreground_std: float


@dataclass(frozen=True)
class CaseSummary:
    """What `check` saw in one case, with its slices in the data set's plane where they can be."""

    name: str
    shape: tuple[int, ...]  # slices, rows, columns
    spacing_mm: tuple[float | None, ...]  # between, down, across
    channels: int
    frames: int
    rgb: bool
    label_voxels: dict[int, int]
    extent: tuple[int, int]  # rows and columns of the foreground's bounding box
    intensity: tuple[Intensity, ...]
    digest: str  # the same for the same values, whatever their format, type or storage order
    plane: Plane | None = None  # None if the scan states no orientation
    thick_sliced: bool = True  # whether it can be cut in that plane only
    labelled_slices: int = 0  # those that hold foreground, counted in every frame
    thickness: tuple[float, float] = (0.0, 0.0)  # of the foreground in those: down and across
    drawn_slices: float = 0.0  # the labelled slices, each counted by the share that is drawn
    axis_code: str | None = None  # the order in which the scan is stored, such as "RAS"

    def in_colour(self) -> "CaseSummary":
        """A grey picture as a model of colour pictures sees it: with three equal channels."""
        return replace(self, channels=3, rgb=True, intensity=self.intensity * 3)


def summarise(
    name: str, scan: Scan, mask: LabelMap | None, description: Description
) -> CaseSummary:
    """Survey a case slice by slice. A fourth axis is frames if the mask has it, else channels."""
    frames = mask.components if mask else 1
    channels = scan.components // frames
    shape = scan.geometry.slices_shape
    images = scan.slices.reshape(*shape, frames, channels)
    labels = mask.slices.reshape(*shape, frames) if mask else None
    counts = count_labels(mask.voxels) if mask else {}
    outside = [value for value in counts if value in (*description.background, description.ignore)]
    inside = sum(counts.values()) - sum(counts[value] for value in outside)
    # An odd stride does not fall on the same few columns of an image whose width is even.
    stride = (inside or images.size // channels) // FOREGROUND_SAMPLES | 1

    digest = hashlib.sha256(repr(images.shape).encode())
    sums = np.zeros((2, channels))
    rows, columns = np.zeros(shape[1], bool), np.zeros(shape[2], bool)
    samples, labelled, drawn = [], 0, 0.0
    for index, frame in np.ndindex(shape[0], frames):
        image = np.ascontiguousarray(images[index, :, :, frame].transpose(2, 0, 1), np.float32)
        digest.update(image.data)
        pixels = image.reshape(channels, -1)
        precise = pixels.astype(np.float64)
        sums += precise.sum(axis=1), np.einsum("cp,cp->c", precise, precise)
        if inside and labels is not None:
            foreground = np.ones(shape[1:], bool)
            for value in outside:
                foreground &= labels[index, :, :, frame] != value
            occupied = foreground.any(axis=1)
            if occupied.any():
                labelled += 1
                is_partial = description.ignore in counts
                drawn += (
                    np.mean(labels[index, ..., frame] != description.ignore) if is_partial else 1
                )
            rows |= occupied
            columns |= foreground.any(axis=0)
            pixels = pixels.compress(foreground.ravel(), axis=1)
        samples.append(pixels[:, ::stride].copy())

    means, squares = sums / (images.size // channels)
    stds = np.sqrt(np.maximum(squares - means**2, 0))
    sample = np.concatenate(samples, axis=1).astype(np.float64)
    table = [
        means,
        stds,
        *np.percentile(sample, [0.5, 99.5], axis=1),
        sample.mean(1),
        sample.std(1),
    ]
    height, width = _span(rows), _span(columns)
    area = inside / max(labelled, 1)
    return CaseSummary(
        name=name,
        shape=shape,
        spacing_mm=scan.geometry.slices_spacing_mm,
        channels=channels,
        frames=frames,
        rgb=scan.rgb,
        label_voxels=counts,
        extent=(height, width),
        intensity=tuple(Intensity(*values) for values in np.transpose(table).tolist()),
        digest=digest.hexdigest()[:32],
        plane=scan.geometry.plane,
        axis_code=scan.geometry.axis_code,
        thick_sliced=scan.geometry.thick_sliced,
        labelled_slices=labelled,
        drawn_slices=float(drawn),
        thickness=(area / max(width, 1), area / max(height, 1)),
    )


def _span(occupied: np.ndarray) -> int:
    return int(np.ptp(np.flatnonzero(occupied))) + 1 if occupied.any() else 0
