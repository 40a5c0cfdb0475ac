"""From a scan to network input. Training and prediction both go through `Preprocessing.prepare`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lamina.core.errors import LaminaError
from lamina.core.geometry import PLANES, Geometry, Plane
from lamina.core.scan import LabelMap, Scan
from lamina.core.settings import Settings
from lamina.model.arrays import (
    WHOLE,
    Array,
    Box,
    Device,
    like,
    mix_slices,
    on_device,
    resize,
    slice_weights,
)

MAX_SIDE = 8192  # of a slice after resampling
LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_STATISTICS_VOXELS = 500_000
_CACHED_PIXELS = 2**17  # NumPy is fastest on so few at a time, which stay in the CPU's cache
# A heart's short axis is about 55° from each of the three planes, and is foreign to none.
_OTHER_PLANE_DEGREES = 70
_TISSUE_BLOCKS = 128  # along each side, for finding the retina
_TISSUE_SMOOTHING = 0.02  # of the width

Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=16, le=MAX_SIDE)]
Depth = Literal["down", "up", "right", "left"]


class Window(Settings):
    """An intensity window: x becomes (x clipped to [low, high] − centre) / width."""

    low: float
    high: float
    centre: float
    width: Positive


class Preprocessing(Settings):
    """How slices are turned, resampled and normalised. Pairs are (down, across), once upright.

    A slice is resized to `size` if that is set, else resampled to `spacing_mm`, or by `scale` if
    either spacing is unknown. `depth` is the way in which layers follow each other in the scans.
    Volumes are cut in `plane`. Thick slices, and any scan if it is None, keep their own plane.
    With `band`, the retina is flattened, and the network sees that many rows around it.
    For a volume network, slices are resampled to `between_mm` apart, or else by `scale_between`.
    """

    channels: int = Field(default=1, ge=1, le=64)
    rgb: bool = False
    plane: Plane | None = None
    depth: Depth = "down"
    size: Side | None = None
    spacing_mm: tuple[Positive, Positive] | None = None
    scale: tuple[Positive, Positive] = (1.0, 1.0)
    between_mm: Positive | None = None
    scale_between: Positive = 1.0
    band: Side | None = None
    normalisation: Literal["z-score", "window", "range"] = "z-score"
    windows: tuple[Window, ...] = ()

    @model_validator(mode="after")
    def _window_per_channel(self) -> Self:
        if self.normalisation == "window" and len(self.windows) != self.channels:
            raise ValueError("window normalisation needs one window for each channel")
        return self

    def upright(self, slices: np.ndarray) -> np.ndarray:
        """A view of [slice, row, column, ...] in which depth runs down the rows."""
        if self.depth in ("right", "left"):
            slices = slices.swapaxes(1, 2)
        return slices[:, ::-1] if self.depth in ("up", "left") else slices

    def as_stored(self, slices: np.ndarray) -> np.ndarray:
        """Undo `upright`."""
        slices = slices[:, ::-1] if self.depth in ("up", "left") else slices
        return slices.swapaxes(1, 2) if self.depth in ("right", "left") else slices

    def is_foreign_plane(self, geometry: Geometry) -> bool:
        """Whether these are thick slices, acquired in another plane than the model's."""
        if self.plane is None or not geometry.oriented or not geometry.thick_sliced:
            return False
        normal = np.cross(*np.delete(geometry.affine[:3, :3].T, geometry.slice_axis, axis=0))
        cosine = abs(normal[PLANES.index(self.plane)]) / np.linalg.norm(normal)
        return bool(cosine < np.cos(np.radians(_OTHER_PLANE_DEGREES)))

    def native_spacing_mm(self, scan: Scan) -> tuple[float, float] | None:
        _, down, across = scan.geometry.cut_in(self.plane).slices_spacing_mm
        if down is None or across is None:
            return None
        return (across, down) if self.depth in ("right", "left") else (down, across)

    def frames(self, scan: Scan) -> int:
        """How many volumes the scan holds, given what this model takes as channels."""
        if scan.components == self.channels or (scan.rgb and self.channels == 1):
            return 1
        if scan.channel_count == 1 and (self.channels == 1 or self.rgb):
            return scan.frame_count
        raise LaminaError(
            f"{scan.title} has {scan.components} channel(s), and the model takes {self.channels}. "
            "Give the model's channels on a fourth axis, or as a data set with a file for each."
        )

    def slices_of(self, image: Scan | LabelMap) -> np.ndarray:
        """A scan or its mask, cut and turned: a view [slice, row, column, frame or channel]."""
        return self.upright(image.cut_in(self.plane).slices_4d)

    def prepare(self, scan: Scan) -> Iterator["Stack"]:
        """One stack of slices for each frame of the scan. Grey stands for each of three colours."""
        slices = self.slices_of(scan)
        if scan.rgb and self.channels == 1:
            slices = slices[..., :3] @ LUMINANCE[:, None]
        size = self._working_size(scan, slices.shape[1], slices.shape[2])
        frames, between = self.frames(scan), self._scale_between(scan, len(slices))
        for frame in range(frames):
            volume = slices[..., frame : frame + 1] if frames > 1 else slices
            volume = np.broadcast_to(volume, (*volume.shape[:3], self.channels))
            stack = Stack(volume, size, self._windows_for(volume), scale_between=between)
            yield stack.flattened(self.band) if self.band else stack

    def restore(self, frames: Sequence[np.ndarray], geometry: Geometry) -> np.ndarray:
        """Undo `slices_of`: each frame's map [slice, row, column] as voxels[i, j, k]."""
        slices = frames[0] if len(frames) == 1 else np.moveaxis(np.stack(frames), 0, 3)
        return geometry.cut_in(self.plane).from_slices(self.as_stored(slices))

    def _working_size(self, scan: Scan, rows: int, columns: int) -> tuple[int, int]:
        if self.size:
            return self.size, self.size
        native = self.native_spacing_mm(scan)
        scale = np.divide(native, self.spacing_mm) if native and self.spacing_mm else self.scale
        height, width = max(1, round(rows * scale[0])), max(1, round(columns * scale[1]))
        if max(height, width) > MAX_SIDE:
            raise LaminaError(
                f"{scan.title} ({scan.geometry}) would be {width} × {height} pixels at the model's "
                f"resolution; the limit is {MAX_SIDE} a side. Check its spacing and the model."
            )
        return height, width

    def _scale_between(self, scan: Scan, slices: int) -> float:
        native = scan.geometry.cut_in(self.plane).slices_spacing_mm[0]
        scale = native / self.between_mm if native and self.between_mm else self.scale_between
        if slices * scale > max(slices, MAX_SIDE):
            raise LaminaError(
                f"{scan.title} ({scan.geometry}) would be {slices * scale:.0f} slices at the "
                f"model's resolution; the limit is {MAX_SIDE}. Check its spacing and the model."
            )
        return scale

    def _windows_for(self, volume: np.ndarray) -> tuple[Window, ...]:
        if self.normalisation == "window":
            return self.windows
        stride = int(np.ceil(np.sqrt(volume[..., 0].size / _STATISTICS_VOXELS)))
        windows = []
        for channel in np.moveaxis(volume, 3, 0):
            if self.normalisation == "range":
                low, high = float(channel.min()), float(channel.max())
                centre, width = low, high - low
            else:
                values, counts = _distribution(channel[:, ::stride, ::stride])
                low, high = _percentiles(values, counts, (0.1, 99.9))
                if low == high:  # nearly all one value: the few others are the picture
                    low, high = float(channel.min()), float(channel.max())
                values = values.clip(low, high)
                centre = np.average(values, weights=counts)
                width = np.sqrt(np.average((values - centre) ** 2, weights=counts))
            windows.append(Window(low=low, high=high, centre=centre, width=width or 1.0))
        return tuple(windows)


def _distribution(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The values in rising order. Small integers stand once each, with how often they occur."""
    if voxels.dtype.kind not in "iu" or voxels.itemsize > 2:
        return np.sort(voxels, axis=None).astype(np.float64), None
    shifted = voxels.astype(np.intp).ravel("K")
    shifted -= (least := shifted.min())
    counts = np.bincount(shifted)
    return np.arange(len(counts), dtype=np.float64) + least, counts


def _percentiles(values: np.ndarray, counts: np.ndarray | None, percents: Sequence[float]) -> Any:
    """Those of a `_distribution`, as `np.percentile` gives them."""
    places = np.divide(percents, 100) * ((len(values) if counts is None else counts.sum()) - 1)
    ranks = np.array([np.floor(places), np.ceil(places)], np.intp)
    below, above = values[ranks if counts is None else counts.cumsum().searchsorted(ranks, "right")]
    return below + (above - below) * (places % 1)


@dataclass(frozen=True)
class Band:
    """The part of each slice that holds a flattened retina.

    It is `rows` rows of each column, from the row `tops[slice, column]` down, in slices that are
    `height` rows high. Each A-scan moves by whole pixels, so nothing is resampled.
    """

    tops: np.ndarray
    rows: int
    height: int

    @classmethod
    def around_tissue(cls, slices: np.ndarray, rows: int) -> Self:
        """The band whose middle follows the bright tissue of slices[slice, row, column]."""
        centres = np.stack([centre_line(picture) for picture in slices])
        return cls(np.rint(centres - rows / 2).astype(int), rows, slices.shape[1])

    def flatten(self, slices: np.ndarray, outside: float) -> np.ndarray:
        """The band of [slice, row, column, ...]. Past the slices' edges it holds `outside`."""
        return _shifted(slices, self.tops, self.rows, outside)

    def restore(self, flat: np.ndarray, background: Sequence[int]) -> np.ndarray:
        """Undo `flatten`, for classes. The background at each end of a column runs on past it."""
        ends = flat[:, [0, -1]]
        ends[~np.isin(ends, background)] = background[0]
        padded = np.concatenate([ends[:, :1], flat, ends[:, 1:]], axis=1)
        return _shifted(padded, 1 - self.tops, self.height, None)

    def restore_values(self, flat: np.ndarray) -> np.ndarray:
        """Undo `flatten`, for any values. Those at each end of a column run on past it."""
        return _shifted(flat, -self.tops, self.height, None)


def _shifted(slices: np.ndarray, tops: np.ndarray, rows: int, outside: float | None) -> np.ndarray:
    """With no value for `outside`, the nearest row is repeated."""
    result = np.empty((len(slices), rows, *slices.shape[2:]), slices.dtype)
    columns = np.arange(slices.shape[2])
    for picture, top, shifted in zip(slices, tops, result, strict=True):
        wanted = top + np.arange(rows)[:, None]
        nearest = wanted.clip(0, len(picture) - 1)
        shifted[:] = picture[nearest, columns]
        if outside is not None:
            shifted[wanted != nearest] = outside
    return result


def centre_line(picture: np.ndarray) -> np.ndarray:
    """Each column's centre of brightness, smoothed. Dim columns follow their neighbours."""
    from scipy import ndimage

    height, width = picture.shape
    down, across = (max(1, side // _TISSUE_BLOCKS) for side in picture.shape)
    coarse = ndimage.uniform_filter(picture.astype(np.float32), (2 * down + 1, across))
    coarse = coarse[::down]
    signal = (coarse - np.median(coarse)).clip(0)
    peaks = signal.max(axis=0)
    weights = (signal - peaks / 3).clip(0) ** 2
    rows = np.arange(0, height, down)[:, None]
    centres = (weights * rows).sum(axis=0) / weights.sum(axis=0).clip(1e-12)
    trust = peaks**2
    if not trust.any():
        return np.full(width, height / 2)
    trust += 1e-6 * trust.max()
    smooth = [
        ndimage.gaussian_filter1d(values, _TISSUE_SMOOTHING * width, mode="nearest")
        for values in (trust * centres, trust)
    ]
    return smooth[0] / smooth[1]


@dataclass(frozen=True)
class Stack:
    """An upright volume[slice, row, column, channel], prepared a few slices at a time.

    If it was flattened, `volume` is only the `band` of each slice.
    """

    volume: np.ndarray
    size: tuple[int, int]
    windows: tuple[Window, ...]
    band: Band | None = None
    scale_between: float = 1.0

    def __len__(self) -> int:
        return len(self.volume)

    @property
    def depth(self) -> int:
        """How many slices the network sees."""
        return max(1, round(len(self) * self.scale_between))

    @property
    def fineness(self) -> float:
        """How many of the scan's own voxels make one of the network's."""
        return prod(self.volume.shape[:3]) / (self.depth * prod(self.size))

    def flattened(self, rows: int) -> Self:
        """The band around the tissue that is `rows` high at the network's resolution."""
        own_rows = round(rows * self.volume.shape[1] / self.size[0])
        band = Band.around_tissue(self.volume[..., 0], own_rows)
        volume = band.flatten(self.volume, np.median(self.volume[:, ::8, ::8]))
        return replace(self, volume=volume, size=(rows, self.size[1]), band=band)

    def part(self, chunk: slice) -> Self:
        """Only these slices."""
        band = self.band and replace(self.band, tops=self.band.tops[chunk])
        return replace(self, volume=self.volume[chunk], band=band)

    def flatten(self, classes: np.ndarray, outside: int) -> np.ndarray:
        """Classes of the scan's own slices, on the grid of `volume`."""
        return self.band.flatten(classes, outside) if self.band else classes

    def unflatten(self, classes: np.ndarray, background: Sequence[int]) -> np.ndarray:
        """Undo `flatten`. Beyond the band lies `background`."""
        return self.band.restore(classes, background) if self.band else classes

    def chunks(self, pixels: int) -> Iterator[slice]:
        """Runs of the network's slices that hold about `pixels`."""
        return chunks(self.depth, pixels // (self.size[0] * self.size[1]))

    def slab(self, chunk: slice, device: Device = "cpu", box: Box = WHOLE) -> Array:
        """Network input [slice, channel, row, column], for a run of the network's slices.

        It is a tensor on `device`, or a NumPy array if that is None, and covers only `box`.
        """
        if self.depth == len(self):
            return self.images(chunk, device, box)
        needed, weights = slice_weights(len(self), self.depth, chunk)
        return mix_slices(weights, self.images(needed, device, box))

    def images(self, chunk: slice, device: Device = "cpu", box: Box = WHOLE) -> Array:
        """The same for a run of the scan's own slices, which are resampled in their plane only."""
        numbers, most = range(len(self))[chunk], _CACHED_PIXELS // prod(self.volume.shape[1:])
        if device is None and len(numbers) > max(1, most):
            parts = (numbers[part] for part in chunks(len(numbers), most))
            return np.concatenate([self.images(slice(p.start, p.stop), None, box) for p in parts])
        raw = on_device(np.moveaxis(self.volume[chunk], 3, 1).astype(np.float32, order="C"), device)
        bounds = [[w.low, w.high, w.centre, w.width] for w in self.windows]
        low, high, centre, width = like(bounds, raw, np.float32).T[..., None, None]
        images = raw.clip(low, high)
        images -= centre
        images /= width
        return resize(images, self.size, box)


def chunks(slices: int, most: int) -> Iterator[slice]:
    """Runs of `most` slices, or of one if that is less, which together cover `slices`."""
    step = max(1, most)
    return (slice(first, min(first + step, slices)) for first in range(0, slices, step))
