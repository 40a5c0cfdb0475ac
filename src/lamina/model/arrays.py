"""Operations on images and logits that are either NumPy arrays or torch tensors.

The inference loop is written once. It runs on tensors where the network does, so that a GPU also
resamples and decodes, and on arrays for onnxruntime, so that torch need not be loaded. Most of its
operations are spelt alike in both libraries, and go through `namespace`. The others are here.

Resampling is linear and keeps the edges of the field of view. torch's is the plain path, and a
test holds NumPy's equal to it.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array or a torch tensor
Device: TypeAlias = Any  # a torch device or its name, for tensors; None for NumPy arrays
Size = tuple[int, int]  # rows and columns
Box = tuple[slice, slice]  # of rows and columns

WHOLE: Box = (slice(None), slice(None))
_ANTIALIAS_ABOVE = 1.25  # times fewer rows or columns
_MOST_BOUNDARY = 0.3  # of the pixels; with more, it is quicker to resample them all


def namespace(array: Array) -> Any:
    """The module that `array` belongs to: numpy or torch."""
    return np if isinstance(array, np.ndarray) else import_module("torch")


def on_device(array: np.ndarray, device: Device) -> Array:
    return array if device is None else import_module("torch").from_numpy(array).to(device)


def like(values: Sequence[Any] | np.ndarray, other: Array, dtype: Any = None) -> Array:
    """`values` as the same kind of array as `other`, on its device."""
    array = np.asarray(values, dtype)
    return array if isinstance(other, np.ndarray) else on_device(array, other.device)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def zeros(shape: Sequence[int], other: Array) -> Array:
    """Zeros of the kind and type of `other`."""
    return namespace(other).zeros(tuple(shape), dtype=other.dtype, device=other.device)


def pad_to(images: Array, size: Sequence[int]) -> Array:
    """Add zeros at the ends of the last axes, until they are at least `size` long."""
    own = images.shape[-len(size) :]
    if all(have >= wanted for have, wanted in zip(own, size, strict=True)):
        return images
    padded = zeros((*images.shape[: -len(size)], *map(max, own, size)), images)
    padded[..., *map(slice, own)] = images
    return padded


def softmax(logits: Array) -> Array:
    """The probabilities of logits[batch, class, ...]."""
    if not isinstance(logits, np.ndarray):
        return logits.softmax(dim=1)
    powers = np.ascontiguousarray(logits)
    powers = powers - powers.max(axis=1, keepdims=True)
    np.exp(np.maximum(powers, -60, out=powers), out=powers)  # subnormal numbers are slow
    return np.divide(powers, powers.sum(axis=1, keepdims=True), out=powers)


def best_class(logits: Array) -> Array:
    """The argmax of logits[batch, class, ...], several times sooner than `argmax` finds it."""
    if not isinstance(logits, np.ndarray):
        return logits.max(dim=1).indices
    best = logits[:, 0].copy()
    classes = np.zeros(best.shape, np.uint8)
    for n in range(1, logits.shape[1]):
        np.maximum(classes, (logits[:, n] > best).view(np.uint8) * np.uint8(n), out=classes)
        np.maximum(best, logits[:, n], out=best)
    return classes


def running_max(values: Array) -> tuple[Array, Array]:
    """The largest value so far along the last axis, and the last place where it stands."""
    if not isinstance(values, np.ndarray):
        return values.cummax(dim=-1)
    largest = np.maximum.accumulate(values, axis=-1)
    places = (values == largest) * np.arange(values.shape[-1], dtype=np.int32)
    return largest, np.maximum.accumulate(places, axis=-1)


def take_along(values: Array, places: Array, axis: int) -> Array:
    if isinstance(values, np.ndarray):
        return np.take_along_axis(values, places, axis)
    return values.gather(axis, places)


def resize(maps: Array, size: Size, box: Box = WHOLE) -> Array:
    """Resample maps[batch, channel, row, column] to `size`, and return the part in `box`."""
    if maps.shape[2:] == size:
        return maps[..., *box]
    shrinks = _shrinks(maps, size)
    if isinstance(maps, np.ndarray):
        for axis, side, part in zip((2, 3), size, box, strict=True):
            maps = _resampled(maps, axis, side, part, shrinks)
        return maps
    if shrinks and maps.device.type == "mps":  # which has no antialiased resize
        return resize(maps.cpu(), size, box).to(maps.device)
    interpolate = namespace(maps).nn.functional.interpolate
    return interpolate(maps, size, mode="bilinear", antialias=shrinks)[..., *box]


def best_class_resized(logits: Array, size: Size, box: Box = WHOLE) -> Array:
    """`best_class(resize(logits, size, box))`.

    A weighted mean of four pixels whose best class is the same has that best class too. So on a
    CPU only the pixels on a boundary between classes are resampled, which are a few in a hundred.
    """
    plain = getattr(logits.device, "type", "cpu") != "cpu" or logits.shape[2:] == size
    if plain or _shrinks(logits, size) or logits.shape[1] > 255:
        return best_class(resize(logits, size, box))
    given, logits = logits, np.ascontiguousarray(to_numpy(logits))
    rows, down = (part[box[0]] for part in _taps(logits.shape[2], size[0], False))
    columns, across = (part[box[1]] for part in _taps(logits.shape[3], size[1], False))
    top, left = rows[0, 0], columns[0, 0]
    coarse = best_class(logits[:, :, top : rows[-1, 1] + 1, left : columns[-1, 1] + 1])
    differs = np.zeros(coarse.shape, bool)  # from the pixel to the right, below, or both
    differs[:, :, :-1] = coarse[:, :, :-1] != coarse[:, :, 1:]
    differs[:, :-1] |= differs[:, 1:] | (coarse[:, :-1] != coarse[:, 1:])
    if np.count_nonzero(differs) > _MOST_BOUNDARY * differs.size:
        return best_class(resize(given, size, box))
    coarse[differs] = 255
    classes = coarse.take(columns[:, 0] - left, axis=2).take(rows[:, 0] - top, axis=1)
    places = np.flatnonzero(classes == 255)
    lines, column = np.divmod(places, classes.shape[2])
    n, row = np.divmod(lines, classes.shape[1])
    table = logits.swapaxes(0, 1).reshape(logits.shape[1], -1)  # [class, pixel]
    above, below = (n * logits.shape[2] + rows.T.take(row, axis=1)) * logits.shape[3]
    down, across = down[:, 1].take(row), across[:, 1].take(column)
    take = partial(table.take, axis=1, mode="clip")
    before, after = (
        _blend(take(above + side), take(below + side), down)
        for side in columns.T.take(column, axis=1)
    )
    classes.ravel()[places] = best_class(_blend(before, after, across)[None])[0]
    return like(classes, given)


def resized_columns(
    logits: np.ndarray, size: Size, rows: slice, slices: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """`resize(logits, size)[slices, :, rows, columns]`, as [pair of indices, class, row]."""
    shrinks = _shrinks(logits, size)
    places, weights = (part[columns] for part in _taps(logits.shape[3], size[1], shrinks))
    mixed = sum(
        logits[slices, :, :, place] * weight[:, None, None]
        for place, weight in zip(places.T, weights.T, strict=True)
    )
    return _resampled(np.asarray(mixed), 2, size[0], rows, shrinks)


def slice_weights(old: int, new: int, chunk: slice) -> tuple[slice, np.ndarray]:
    """What makes `chunk` of a stack that is resampled from `old` slices to `new`.

    Returns the run of old slices that it needs, and their weights as [new slice, old slice].
    A new slice that is thicker than the old ones averages all that it covers.
    """
    step = old / new
    reach = max(1.0, step)
    centres = (np.arange(chunk.start, chunk.stop) + 0.5) * step - 0.5
    first = max(0, int(np.floor(centres[0] - reach)) + 1)
    stop = min(old, int(np.ceil(centres[-1] + reach)))
    weights = (1 - np.abs(np.arange(first, stop) - centres[:, None]) / reach).clip(0)
    return slice(first, stop), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def mix_slices(weights: np.ndarray, maps: Array) -> Array:
    """Apply `slice_weights` to maps[slice, ...]."""
    return namespace(maps).tensordot(like(weights, maps), maps, 1)


def _shrinks(maps: Array, size: Size) -> bool:
    return max(maps.shape[2] / size[0], maps.shape[3] / size[1]) > _ANTIALIAS_ABOVE


def _blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The weighted mean. Both arrays are overwritten."""
    first *= 1 - share
    second *= share
    first += second
    return first


def _resampled(maps: np.ndarray, axis: int, side: int, part: slice, antialias: bool) -> np.ndarray:
    """The `part` of one axis, once that is resampled to `side` pixels."""
    if maps.shape[axis] == side:
        return maps[(slice(None),) * axis + (part,)]
    places, weights = (taps[part] for taps in _taps(maps.shape[axis], side, antialias))
    shape = (-1,) + (1,) * (maps.ndim - axis - 1)
    total = maps.take(places[:, 0], axis, mode="clip")  # the mode that checks no bounds
    total *= weights[:, 0].reshape(shape)
    for place, weight in zip(places.T[1:], weights.T[1:], strict=True):
        term = maps.take(place, axis, mode="clip")
        term *= weight.reshape(shape)
        total += term
    return total


@lru_cache(maxsize=64)
def _taps(old: int, new: int, antialias: bool) -> tuple[np.ndarray, np.ndarray]:
    """The old pixels that each new one is a mean of, and their weights, as [new pixel, tap]."""
    step = old / new
    reach = max(1.0, step) if antialias else 1.0
    centres = ((np.arange(new) + 0.5) * step - 0.5)[:, None]
    places = np.floor(centres - reach).astype(np.intp) + 1 + np.arange(int(np.ceil(2 * reach)))
    weights = (1 - np.abs(places - centres) / reach).clip(0) * ((places >= 0) & (places < old))
    weights /= weights.sum(axis=1, keepdims=True)
    return places.clip(0, old - 1), weights.astype(np.float32)
