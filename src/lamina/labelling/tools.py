"""The tools that the server computes: pieces, smoothing, fill between slices, and boxes."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from threading import Lock, Thread
from typing import Any, Literal

import numpy as np
from scipy import ndimage

from lamina.core.errors import LaminaError
from lamina.labelling import requests
from lamina.labelling.drawing import (
    WHOLE,
    CaseState,
    Change,
    Drawing,
    Region,
    SliceKey,
    bounding_box,
    with_frames,
)
from lamina.outlining import sam
from lamina.outlining.interpolation import fill_between

_SMOOTHING_VOXELS = 1.5  # the Gaussian's standard deviation, along the finest axis
_SMOOTHING_MARGIN = 6
_TAPER_REACH = 1.5  # times the widest gap between a structure's own slices
_TOUCHING = np.ones((3, 3, 3), bool)  # voxels that share a corner are of one piece


def has_any(voxels: np.ndarray, values: Collection[int]) -> np.ndarray:
    """Where `voxels` have one of a few values. Unlike `np.isin`, it makes no wider copy."""
    found = np.zeros_like(voxels, bool)
    for value in values:
        found |= voxels == value
    return found


def piece(drawing: Drawing, request: requests.Piece) -> Change | None:
    """Remove the piece under a voxel, or every other piece of its structure in that frame."""
    key, voxels = drawing.key(request), drawing.voxels
    clicked = np.zeros_like(voxels[key.region], bool)
    picture = drawing.picture(clicked, request.plane)
    if request.row >= picture.shape[0] or request.column >= picture.shape[1]:
        raise LaminaError("That point is outside the slice.")
    picture[request.row, request.column] = True
    value = int(voxels[key.region][clicked][0])
    if value not in drawing.description.foreground:
        raise LaminaError("Click on a structure. A proposal must be finished or drawn first.")
    point = np.argwhere(clicked)[0] + [own.start or 0 for own in key.region]
    box = _box_of(drawing, _scope(key, request.within_slice), value)
    assert box is not None
    numbered, _ = ndimage.label(voxels[box][..., 0] == value, _TOUCHING)
    chosen = numbered == numbered[tuple(point[n] - box[n].start for n in range(3))]
    return erased(drawing, box, ((numbered > 0) & ~chosen if request.keep else chosen)[..., None])


def smoothed(drawing: Drawing, request: requests.Smoothing) -> Change | None:
    """Blur one structure and cut it at one half. Other structures are not painted over.

    Only drawn voxels count and change, and thick slices are smoothed one by one.
    """
    description, key, value = drawing.description, drawing.key(request), request.value
    scope = _scope(key, request.within_slice)
    if value not in description.foreground or not (box := _box_of(drawing, scope, value)):
        raise LaminaError("This structure is not drawn here, so there is nothing to smooth.")
    box = _grown(box, scope, drawing.voxels.shape)
    grid, before = drawing.scan.geometry, drawing.voxels[box]
    steps = np.array(grid.steps)
    # A B-scan's pixels are far wider than tall, and its boundaries are rough along their length.
    sigma = _SMOOTHING_VOXELS * (np.ones(3) if description.layers else steps.min() / steps)
    inside, counted = before == value, np.ones_like(before, bool)
    if request.within_slice or grid.thick_sliced:
        sigma[key.axis if request.within_slice else grid.slice_axis] = 0
    else:
        # An outline on an unfinished slice has an outside, but an untouched slice says nothing.
        across = tuple(n for n in range(4) if n != key.axis)
        counted = (before != drawing.undrawn) | inside.any(axis=across, keepdims=True)
    votes = np.where(counted, np.where(inside, np.float32(1), np.float32(-1)), np.float32(0))
    smooth = ndimage.gaussian_filter(votes, (*sigma, 0), mode="nearest") > 0
    if not (smooth & inside).any():
        raise LaminaError("This structure is so thin that smoothing would erase it.")
    yielding = [*description.background, drawing.undrawn]
    yielding += description.layers if value in description.layers else []
    after = _without(drawing, before, inside & ~smooth)
    after[smooth & counted & has_any(before, yielding)] = value
    return Change.between(box, before, after)


def without_structures(drawing: Drawing, values: Collection[int]) -> Change | None:
    """Erase structures from the whole mask. On unfinished slices their voxels become undrawn."""
    before = drawing.voxels
    gone = has_any(before, values)
    after, finished = _without(drawing, before, gone), np.zeros_like(gone)
    for axis in {cut.slice_axis for cut in drawing.cuts.values()}:
        finished |= np.expand_dims(drawing.finished(axis), [n for n in range(3) if n != axis])
    after[gone & ~finished] = drawing.undrawn
    return Change.between(WHOLE, before, after)


def erased(drawing: Drawing, box: Region, gone: np.ndarray) -> Change | None:
    """Erase the `gone` voxels of a box."""
    if drawing.description.layers:  # the layers that close the hole lie beyond the box
        depth = drawing.scan.geometry.slicing.axes[1]
        padding = [(0, 0)] * 4
        padding[depth] = (box[depth].start, drawing.voxels.shape[depth] - box[depth].stop)
        gone, box = np.pad(gone, padding), (*box[:depth], slice(None), *box[depth + 1 :])
    before = drawing.voxels[box]
    return Change.between(box, before, _without(drawing, before, gone))


def _without(drawing: Drawing, block: np.ndarray, gone: np.ndarray) -> np.ndarray:
    """A copy of `block` with background where voxels are `gone`.

    Among layers, each takes the nearest layer or background above or below it, so no hole remains.
    """
    description, after = drawing.description, block.copy("F")
    after[gone] = description.background[0]
    if not description.layers:
        return after
    depth = drawing.scan.geometry.slicing.axes[1]
    own, hole, result = (np.moveaxis(array, depth, -1) for array in (block, gone, after))
    touched = hole.any(axis=-1)
    columns, hole = own[touched], hole[touched]
    source = has_any(columns, (*description.layers, *description.background)) & ~hole
    rows, far = np.arange(columns.shape[1], dtype=np.int32), 4 * columns.shape[1]
    above = np.maximum.accumulate(np.where(source, rows, -far), axis=1)
    below = np.minimum.accumulate(np.where(source, rows, far)[:, ::-1], axis=1)[:, ::-1]
    nearest = np.where(rows - above <= below - rows, above, below)
    closed = np.take_along_axis(columns, nearest.clip(0, len(rows) - 1), axis=1)
    result[touched] = np.where(hole & (abs(nearest) < far), closed, result[touched])
    return after


def _scope(key: SliceKey, within_slice: bool) -> Region:
    return key.region if within_slice else (*WHOLE[:3], key.region[3])


def _box_of(drawing: Drawing, scope: Region, value: int) -> Region | None:
    box = bounding_box(drawing.voxels[scope] == value)
    return box and tuple(
        slice((outer.start or 0) + inner.start, (outer.start or 0) + inner.stop)
        for outer, inner in zip(scope, box, strict=True)
    )


def _grown(box: Region, scope: Region, shape: Sequence[int]) -> Region:
    limits = (own.indices(size) for own, size in zip(scope, shape, strict=True))
    return tuple(
        slice(max(own.start - _SMOOTHING_MARGIN, first), min(own.stop + _SMOOTHING_MARGIN, end))
        for own, (first, end, _) in zip(box, limits, strict=True)
    )


def filled(drawing: Drawing, state: CaseState, request: requests.Fill) -> Change:
    """Interpolate structures between the slices, or frames, on which the reader drew them.

    Between those, the chosen structures are replaced. Other structures stay, and so do strokes
    of background on unfinished slices.
    """
    description, shown, voxels = drawing.description, drawing.key(request), drawing.voxels
    values = set(request.values)
    if not values <= set(description.foreground):
        raise LaminaError("The structures were changed in another tab. Reload the page.")
    if values & set(description.layers):
        values |= set(description.layers)  # one boundary belongs to two layers
    if request.along == "frames":
        along, keys = 3, [shown._replace(frame=n) for n in range(voxels.shape[3])]
    else:
        along, keys = shown.axis, drawing.keys(request.plane, shown.frame)
    region = (*shown.region[:along], slice(None), *shown.region[along + 1 :])
    cut, after = drawing.grid(request.plane), voxels[region].copy("F")

    def stacked(block: np.ndarray) -> np.ndarray:
        """A view [slice or frame, row, column], with rows as the page shows them."""
        slices = cut.to_slices(block)
        return np.moveaxis(slices[0], 2, 0) if along == 3 else slices[..., 0]

    own, result = stacked(voxels[region]), stacked(after)
    channel = region[3] if voxels.shape[3] > 1 else slice(request.component, request.component + 1)
    images = stacked(with_frames(drawing.scan.voxels)[(*region[:3], channel)])

    # Structures that were drawn on the same slices are filled together, so that they share edges.
    groups = defaultdict(list)
    for value in sorted(values):
        if len(known := _known_slices(drawing, state, keys, own, value)) > 1:
            groups[known].append(value)
    if not groups:
        raise LaminaError(
            f"Draw the structure on at least two {request.along}, with others between them."
        )
    _, down, across = (drawing.scan.geometry.steps[axis] for axis in cut.slicing.axes)
    spacing, background = (down, across), description.background[0]
    for known, together in groups.items():
        first, labels = known[0], np.full_like(own[known[0] : known[-1] + 1], background)
        for n in known:
            np.copyto(labels[n - first], own[n], where=has_any(own[n], together))
        layers = [value for value in description.layers if value in together]
        places, pictures = [n - first for n in known], images[first : known[-1] + 1]
        labels = fill_between(labels, places, spacing, background, layers, pictures)
        for value in set(together) - set(layers):
            start, stop = _span(places, labels, value)
            for beyond in (labels[:start], labels[stop:]):
                beyond[beyond == value] = background
        for n in set(range(first, known[-1])) - set(known):
            is_finished = drawing.is_drawn(keys[n])
            yielding = [*values, *(description.background if is_finished else [drawing.undrawn])]
            inside = labels[n - first] != background
            result[n][has_any(result[n], together) & ~inside] = background
            np.copyto(result[n], labels[n - first], where=inside & has_any(own[n], yielding))
    if change := Change.between(region, voxels[region], after):
        return change
    raise LaminaError(f"There is nothing to fill between the {request.along} that you drew.")


def _span(known: list[int], slices: np.ndarray, value: int) -> tuple[int, int]:
    """The slices that a structure may be filled into, as a start and a stop.

    It tapers towards a known slice that lacks it, unless that is much further off than its own
    slices are from each other: an empty slice of the neck does not say where the liver ends.
    """
    holding = [n for n in known if (slices[n] == value).any()]
    reach = _TAPER_REACH * max(np.diff(holding), default=len(slices))
    before = max((n for n in known if holding[0] - reach <= n < holding[0]), default=holding[0])
    after = min((n for n in known if holding[-1] < n <= holding[-1] + reach), default=holding[-1])
    return before, after + 1


def _known_slices(
    drawing: Drawing, state: CaseState, keys: list[SliceKey], slices: np.ndarray, value: int
) -> tuple[int, ...]:
    """The slices on which the reader has said where a structure is, or that it is absent."""
    finished = {
        n for n, key in enumerate(keys) if drawing.is_drawn(key) and value not in state.missing(key)
    }
    edited = {n for n, key in enumerate(keys) if key in state.edited}
    if len(finished) == len(keys):  # a whole mask that is being corrected
        known = edited
    else:
        known = finished | {n for n in edited if (slices[n] == value).any()}
    return tuple(sorted(known)) if any((slices[n] == value).any() for n in known) else ()


class PendingFill:
    """A fill that the page shows until the reader keeps or discards it.

    Attributes:
        change: What keeping it would do.
        scan: The digest of the scan that it was made on.
        token: Tells it from other fills.
    """

    def __init__(self, change: Change, scan: str) -> None:
        self.change, self.scan, self.token = change, scan, secrets.token_hex(4)
        self._list_slices()

    @property
    def is_empty(self) -> bool:
        return not self._slices

    def changes(self, key: SliceKey) -> bool:
        return key in self._slices

    def block(self, drawing: Drawing, key: SliceKey) -> np.ndarray | None:
        """Its values on one slice, with `undrawn` where it changes nothing."""
        if not (self.changes(key) and (shared := self.change.overlap(key.region))):
            return None
        (own, there), now = shared, drawing.voxels[key.region]
        before, after = self.change.before[own], self.change.after[own]
        block = np.full_like(now, drawing.undrawn)
        np.copyto(block[there], after, where=(before != after) & (now[there] == before))
        return block if (block != drawing.undrawn).any() else None

    def drop(self, key: SliceKey) -> None:
        """Leave one slice out."""
        if self.changes(key) and (shared := self.change.overlap(key.region)):
            self.change.after[shared[0]] = self.change.before[shared[0]]
            self._list_slices()

    def _list_slices(self) -> None:
        changed, corner = self.change.changed, self.change.corner
        self._slices = {
            SliceKey(axis, corner[3] + frame, corner[axis] + n)
            for axis in range(3)
            for n, frame in np.argwhere(changed.any(tuple({0, 1, 2} - {axis}))).tolist()
        }


class BoxTool:
    """Outlines from boxes and clicks, by SAM 2.1. Nothing is loaded until the tool is chosen.

    `folder` holds the weights on a machine with no network.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._weights, self._lock = folder and sam.weights_folder(folder), Lock()
        self._state: Literal["absent", "downloading", "ready", "failed"]
        self._state, self._message = "ready" if self._weights else "absent", ""
        self._segmenter: sam.BoxSegmenter | None = None
        self._encoded: tuple[object, Any] = None, None

    @property
    def status(self) -> dict[str, object]:
        about = {"megabytes": sam.WEIGHTS_MB, "source": "huggingface.co"}
        return {"state": self._state, "message": self._message, **about}

    def prepare(self, download: bool) -> None:
        """Load the weights in the background. They are fetched only if `download` is true."""
        if self._state == "downloading" or self._segmenter:
            return
        self._weights = self._weights or sam.weights_folder()
        if self._weights or download:
            self._state, self._message = "ready" if self._weights else "downloading", ""
            Thread(target=self._load, daemon=True).start()

    def outline(self, drawing: Drawing, request: requests.Box) -> np.ndarray:
        """The outline as booleans [row, column]. More clicks in the same box reuse its encoding."""
        image, (top, left, bottom, right) = drawing.image(request), request.box
        rows, columns = image.shape[:2]
        outside = any(row >= rows or column >= columns for row, column, _ in request.clicks)
        if outside or not (top < bottom <= rows and left < right <= columns):
            raise LaminaError("The box and its clicks must lie within the slice.")
        if self._state == "absent":
            self.prepare(download=False)
        if self._state != "ready" or not self._load():
            raise LaminaError(self._message or "The box tool's weights are not downloaded yet.")
        _, down, across = drawing.grid(request.plane).slices_spacing_mm
        place = request.plane, request.component, request.slice
        key = drawing.scan_digest, place, request.box
        with self._lock:
            assert self._segmenter is not None
            if self._encoded[0] != key:
                spacing = (down, across) if down and across else None
                self._encoded = key, self._segmenter.encode(image, request.box, spacing)
            clicks = [sam.Click(*click) for click in request.clicks]
            return self._segmenter.segment(self._encoded[1], clicks)

    def _load(self) -> bool:
        with self._lock:
            try:
                self._weights = self._weights or sam.download_weights()
                self._segmenter = self._segmenter or sam.BoxSegmenter(self._weights)
                self._state = "ready"
            except (LaminaError, OSError) as error:
                self._state, self._message = "failed", str(error)
            return self._segmenter is not None
