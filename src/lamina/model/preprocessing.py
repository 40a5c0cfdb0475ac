"""From a scan to network input. Training and prediction both go through `Preprocessing.prepare`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from lamina.core.axes import PLANES, Plane
from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.core.settings import Settings
from lamina.model.flattening import Band
from lamina.model.resampling import mix_slices, resize, slice_weights

MAX_SIDE = 8192  # of a slice after resampling
LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_STATISTICS_VOXELS = 500_000
# A heart's short axis is about 55° from each of the three planes, and is foreign to none.
_OTHER_PLANE_DEGREES = 70

Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=16, le=MAX_SIDE)]
Depth = Literal["down", "up", "right", "left"]


class Window(Settings):
    """Intensities are clipped to [low, high], less `centre`, over `width`."""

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
        slices = frames[0] if len(frames) == 1 else np.stack(frames, axis=3)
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
                sample = np.ascontiguousarray(channel[:, ::stride, ::stride], dtype=np.float64)
                low, high = np.percentile(sample, [0.1, 99.9])
                if low == high:  # nearly all one value: the few others are the picture
                    low, high = float(channel.min()), float(channel.max())
                sample = sample.clip(low, high)
                centre, width = sample.mean(), sample.std()
            windows.append(Window(low=low, high=high, centre=centre, width=width or 1.0))
        return tuple(windows)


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

    def slab(self, chunk: slice, device: torch.device | None = None) -> Tensor:
        """Network input [slice, channel, row, column], for a run of the network's slices."""
        if self.depth == len(self):
            return self.images(chunk, device)
        needed, weights = slice_weights(len(self), self.depth, chunk)
        return mix_slices(weights, self.images(needed, device))

    def images(self, chunk: slice, device: torch.device | None = None) -> Tensor:
        """The same for a run of the scan's own slices, which are resampled in their plane only."""
        raw = np.moveaxis(self.volume[chunk], 3, 1).astype(np.float32, order="C")
        low, high, centre, width = torch.tensor(
            [[w.low, w.high, w.centre, w.width] for w in self.windows], device=device
        ).T[..., None, None]
        images = (torch.from_numpy(raw).to(device).clamp(low, high) - centre) / width
        return resize(images, self.size)


def chunks(slices: int, most: int) -> Iterator[slice]:
    """Runs of `most` slices, or of one if that is less, which together cover `slices`."""
    step = max(1, most)
    return (slice(first, min(first + step, slices)) for first in range(0, slices, step))
