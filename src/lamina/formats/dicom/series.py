"""A series: the images of one scan as [slice][frame], on a grid, with what its checks found."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median, median_low
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry, StatedAxis
from lamina.formats.dicom.dimensions import (
    LONGEST_BEAT_MS,
    Places,
    Stack,
    by_contrast,
    in_order,
    title,
)
from lamina.formats.dicom.headers import Header
from lamina.formats.dicom.images import Image, Setup, dot, grouped
from lamina.formats.dicom.joining import is_joinable, series_numbers, usual_grid
from lamina.formats.dicom.pixels import values_of
from lamina.formats.dicom.stacking import (
    grid_through,
    in_pixels,
    pixel_axes,
    positions_of,
    sideways_pixels,
    unplaced_grid,
)
from lamina.formats.dicom.store import Store
from lamina.formats.exam import Outline
from lamina.formats.limits import check_shape
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing

ImageKey = tuple[str, int | None]  # an instance's UID, and any frame of it, counted from 0

_MODALITIES: dict[str, Any] = {"CT": "ct", "MR": "mr", "OPT": "oct"}
_SIDES: dict[str, Any] = {"L": "left", "R": "right"}
_SHORTEST_BEAT_MS = 100  # a mouse's. Scanners write 0 or 1 where they have no ECG.
_LEAST_COVERED = 0.7  # of a heartbeat. Prospective gating leaves out up to a fifth.


@dataclass(frozen=True, eq=False)
class Series:
    """The `Source.header` of a DICOM scan, from which masks find and name their images.

    Attributes:
        images: By slice, and then by frame or channel.
        plane: The matrix, orientation and spacing of the grid.
        positions: Of each slice of the grid, in LPS. None for pictures and B-scans.
        resampled: The slices that were moved onto that grid from one of their own.
        geometry: The grid.
        outline: What kind of series it is.
        phased: Whether its frames are phases of a cardiac or breathing cycle.
        header: That of one of its files, for the patient and the study.
    """

    images: Places
    plane: Setup
    positions: np.ndarray | None
    resampled: frozenset[int]
    geometry: Geometry
    outline: Outline
    phased: bool
    header: Header

    @property
    def frame_count(self) -> int:
        """The number of its phases or time points. Channels share a mask, and count as one."""
        return 1 if len(by_contrast(self.images[0])) > 1 else len(self.images[0])

    @cached_property
    def indices(self) -> dict[ImageKey, tuple[int, int]]:
        """The slice and the frame of each image whose UID is its own."""
        at = {image: (k, n) for k, own in enumerate(self.images) for n, image in enumerate(own)}
        namesakes = grouped((image for image in at if image.uid), lambda i: (i.uid, i.index))
        named = [own[0] for own in namesakes if len(own) == 1]
        whole: dict[ImageKey, tuple[int, int]]
        whole = {(image.uid, None): at[image] for image in named if image.frame_count == 1}
        return whole | {(image.uid, image.index): at[image] for image in named}


def read_series(stack: Stack, where: Path, store: Store) -> Stored:
    """Arrange a stack, check it, and read its pixels. `where` is what to call it in a message."""
    setup = stack.setup
    if "MOSAIC" in setup.kind.image_type:
        path = stack.images[0].path
        raise LaminaError(f"{path} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
    check_shape(where, (*setup.size, len(stack.images), 3 if setup.colour else 1))
    note_retakes(stack, where)
    places = _arranged(stack, where, store)
    slices = [place[0] for place in places]
    if stack.placed:
        plane, positions, resampled = _common_grid(places, stack.is_cine, where)
        geometry = grid_through(plane, positions, where)
        _check_slices(places, geometry, where)
    else:
        plane, positions, resampled = setup, None, frozenset()
        geometry = unplaced_grid(slices, where)
    count = len(places[0])
    if setup.colour and count > 1:
        raise LaminaError(f"{where} is in colour and has several phases. Export one phase.")
    if stack.gated:
        _check_phases(places, where)
    _check_spacing(plane, geometry, where)

    shape = (*geometry.shape, 3 if setup.colour else count)
    at = {image: (k, n) for k, place in enumerate(places) for n, image in enumerate(place)}
    voxels = np.empty(0)
    for image, values, header in values_of(list(at), store):  # noqa: B007
        k, n = at[image]
        with refusing(image.path):
            if k in resampled and positions is not None:
                values = _resampled(values, image, plane, positions[k])
            voxels = _holding(voxels, values.dtype, shape)
            voxels[:, :, k, slice(None) if setup.colour else n] = values.swapaxes(0, 1)
    rgb = setup.colour and not (voxels == voxels[..., :1]).all()
    phased = stack.gated or len({image.moment.respiratory for image in places[0]}) > 1
    series = Series(places, plane, positions, resampled, geometry, outline(stack), phased, header)
    return Stored(
        voxels if rgb or count > 1 else voxels[..., 0],
        geometry,
        series,
        _SIDES.get(setup.laterality),
        _MODALITIES.get(setup.modality, None if setup.modality in ("", "OT") else "other"),
        rgb,
        stated_axis=_fourth_axis(places[0]),
        slice_order_known=_slice_order_known(slices),
    )


def outline(stack: Stack) -> Outline:
    """What a stack's headers say of it, for choosing among series and for the table of results."""
    setups = grouped(stack.images, lambda image: image.setup)
    first = min((min(own, key=lambda i: i.when) for own in setups), key=lambda i: i.when).setup
    intervals = [ms for own in setups if (ms := _interval_ms(own[0].setup))]
    rates = [bpm for own in setups if (bpm := own[0].setup.heart_rate_bpm)]
    rates = rates or [round(60_000 / ms, 1) for ms in intervals]
    cycle = stack.cycles[len(stack.cycles) // 2] if stack.gated else []
    triggers = [ms for image in cycle if (ms := image.moment.trigger_ms) is not None]
    slices = len(stack.places) if stack.placed else len(stack.images)
    ends = (stack.places[0], stack.places[-1]) if stack.placed else ()
    depths = [dot(place[0].position, first.normal) for place in ends]
    return Outline(
        exam=first.exam,
        series=series_numbers(stack.images),
        description=first.description,
        image_type=first.kind.image_type,
        slices=slices,
        normal=first.normal if stack.placed else None,
        cine=stack.is_cine,
        joinable=is_joinable(stack),
        frames=len(cycle) or (median_low(map(len, stack.places)) if stack.placed else 1),
        modality=first.modality,
        body_part=first.body_part,
        interval_ms=median(intervals) if intervals else None,
        heart_rate_bpm=median(rates) if rates else None,
        trigger_ms=tuple(sorted(triggers)),
        span_mm=(min(depths), max(depths)) if depths else None,
    )


def note_retakes(stack: Stack, where: Path) -> None:
    """Say which take of each repeated slice is read, and why."""
    for old, new in stack.replaced:
        first, second = (
            f"series {take[0].setup.series_number} ({title(take[0], stack.places)})"
            for take in (old, new)
        )
        message = f"{where} holds a slice twice: {first} is left out, and {second} is read"
        if len(old) != len(new):
            warn(f"{message} (it has the usual {len(new)} frames).", "repeated_slice", "note")
        elif min(image.when for image in old) <= min(image.when for image in new):
            warn(f"{message} (the later).", "repeated_slice", "note")
        else:
            warn(f"{message}, as the later take lies off the stack's grid.", "retake_off_grid")


def _interval_ms(setup: Setup) -> float | None:
    ms = setup.interval_ms
    return ms if ms and _SHORTEST_BEAT_MS <= ms <= LONGEST_BEAT_MS else None


def _arranged(stack: Stack, where: Path, store: Store) -> Places:
    if not stack.placed:
        # A gated SPECT is one file, which numbers the slice and the phase of each frame.
        slots = grouped(stack.images, lambda image: image.location)
        gated = len({image.moment.cardiac for image in stack.images}) > 1 and len(slots) > 1
        if gated and stack.setup.modality == "NM":
            return in_order(sorted(slots, key=lambda slot: slot[0].location or 0), where)
        return [[image] for image in stack.images]
    for place in stack.places:
        check_whole_slice(place)
    places = _without_copies(stack.places, where, store)
    pages = stack.ancillary == "screen capture" and len(places) == 1  # which make no volume
    return places if pages else in_order(places, where)


def check_whole_slice(place: list[Image]) -> None:
    """Refuse images of one slice that lie side by side."""
    if len({image.position for image in place}) > 1:
        offsets = in_pixels(positions_of(place) - place[0].position, place[0].setup)
        if np.abs(offsets).max() > 0.5:
            raise LaminaError(f"{place[-1].path} has tiles side by side. Export whole slices.")


def _without_copies(places: Places, where: Path, store: Store) -> Places:
    """Each place less the images that repeat another's timing and pixels, as when sent twice."""
    places = [sorted(own, key=lambda i: (i.number or 0, i.index, i.name)) for own in places]
    regular = len(set(map(len, places))) == 1
    # In a time series with no timing, the blank slices are equal too. Then no slice is a copy.
    if regular and not _copies([places[len(places) // 2]], store):
        return places
    copies = _copies(places, store)
    kept = [[image for image in place if image not in copies] for place in places]
    if not copies or (regular and len(set(map(len, kept))) > 1):
        return places
    copy, original = next(iter(copies.items()))
    warn(
        f"{where} holds {len(copies)} image(s) twice, such as {original.name} and {copy.name}. "
        "Each is read once.",
        "duplicate_images",
        "note",
    )
    return kept


def _copies(places: Places, store: Store) -> dict[Image, Image]:
    """Each copy, with its original."""

    def timing(image: Image) -> tuple[object, ...]:
        return image.moment, image.setup.contrast, image.gradient, image.acquisition, image.clock_s

    alike = [group for place in places for group in grouped(place, timing) if len(group) > 1]
    digests = {
        image: hashlib.sha256(values.tobytes()).digest()
        for image, values, _ in values_of([i for group in alike for i in group], store)
    }
    equal = [same for group in alike for same in grouped(group, digests.__getitem__)]
    return {copy: same[0] for same in equal for copy in same[1:]}


def _common_grid(
    places: Places, cine: bool, where: Path
) -> tuple[Setup, np.ndarray, frozenset[int]]:
    """The grid's plane, its slices' positions, and the slices of a cine that do not lie on it."""
    slices = [place[0] for place in places]
    plane, positions = slices[0].setup, positions_of(slices)
    one_matrix = all(image.setup.stacks_with(plane) for image in slices)
    if not cine or (one_matrix and _is_straight(plane, positions)):
        return plane, positions, frozenset()
    on_grid = usual_grid([[image] for image in slices])
    plane, origin = on_grid[0].setup, np.array(on_grid[0].position)
    normal = np.array(plane.normal)
    moved = frozenset(k for k, image in enumerate(slices) if image not in on_grid)
    for k in moved:
        positions[k] = origin + normal * ((positions[k] - origin) @ normal)
    warn(
        f"{where} has {len(moved)} slice(s) with another matrix or field of view, such as "
        f"{title(slices[min(moved)], places)}. They are resampled onto the grid of the others.",
        "resampled_slices",
    )
    return plane, positions, moved


def _is_straight(plane: Setup, positions: np.ndarray) -> bool:
    return sideways_pixels(plane, positions) <= 0.5


def _resampled(values: np.ndarray, image: Image, plane: Setup, position: np.ndarray) -> np.ndarray:
    """An image's values[row, column] on the pixels of `plane`, by linear interpolation."""
    from scipy import ndimage

    steps = in_pixels(pixel_axes(plane).T, image.setup).T
    start = in_pixels(position - image.position, image.setup)
    moved = ndimage.affine_transform(
        values.T.astype(np.float32), steps, start, plane.size, order=1, mode="grid-constant"
    ).T
    return (np.rint(moved) if values.dtype.kind in "iu" else moved).astype(values.dtype)


def _holding(voxels: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The volume so far, in a type that also holds the next slice, whose slope may differ."""
    if not voxels.size:
        return np.zeros(shape, dtype.newbyteorder("="), order="F")
    wider = np.promote_types(voxels.dtype, dtype)
    return voxels.astype(np.float32 if wider.kind == "f" else wider, copy=False)


def _check_slices(places: Places, geometry: Geometry, where: Path) -> None:
    """A gap of one and a half steps is a missing slice, unless thicker slices fill it."""
    if geometry.slice_offsets_mm is None:
        return
    gaps = np.diff(geometry.slice_offsets_mm)
    thickness = np.array([place[0].setup.kind.thickness_mm or 0 for place in places])
    filled = (gaps <= 0.55 * (thickness[1:] + thickness[:-1])) & (np.ptp(thickness) > 0)
    usual = median_low(gaps)
    if len(places[0]) > 1 and gaps.min() < 0.25 * min(usual, thickness.max() or usual):
        first, second = (title(place[0], places) for place in places[gaps.argmin() :][:2])
        raise LaminaError(
            f"{where} holds a slice twice, in {first} and {second}, and nothing says which take "
            "is the later. Remove one."
        )
    missing = (gaps > 1.5 * usual) & ~filled
    at = int((gaps * missing if missing.any() else np.abs(gaps - usual)).argmax())
    first, second = (title(place[0], places) for place in places[at : at + 2])
    found = (
        f"{first} and {second} (slices {at + 1} and {at + 2}) are {gaps[at]:.4g} mm apart, and "
        f"the usual step is {usual:.4g} mm. Each keeps its true position."
    )
    if missing.any():
        warn(f"{where} has uneven slices, and lacks some: {found}", "missing_slices", "withhold")
    else:
        warn(f"{where} has uneven slices: {found}", "uneven_slices")


def _check_phases(places: Places, where: Path) -> None:
    """Find a cycle that lacks phases, in which the true end-diastole or end-systole may lie."""
    place = places[len(places) // 2]
    setup, count = place[0].setup, len(place)
    triggers = sorted(image.moment.trigger_ms or 0 for image in place)
    steps = [later - earlier for earlier, later in pairwise(triggers)]
    interval_ms = _interval_ms(setup)
    if interval_ms is None and 20 <= (setup.heart_rate_bpm or 0) <= 600:
        interval_ms = 60_000 / (setup.heart_rate_bpm or 1)
    covered_ms = triggers[-1] - triggers[0] + median_low(steps or [0])
    if setup.phase_count and count < setup.phase_count:
        found = f"has {count} of the {setup.phase_count} phases that its headers state"
    elif len(steps) > 1 and 0 < 2.5 * median_low(steps) < max(steps):
        start = triggers[steps.index(max(steps))]
        found = f"has no phase between {start:g} and {start + max(steps):g} ms after the R wave"
    elif interval_ms and 0 < covered_ms < _LEAST_COVERED * interval_ms:
        found = f"has phases for {covered_ms:.0f} ms of a heartbeat of {interval_ms:.0f} ms"
    else:
        return
    message = f"{where} {found}, so it may lack end-diastole or end-systole. Export all phases."
    warn(message, "missing_phases", "withhold", "function")


def _check_spacing(plane: Setup, geometry: Geometry, where: Path) -> None:
    """A converter that knows no spacing writes a secondary capture of 1 mm."""
    if plane.secondary_capture and plane.spacing_mm == (1, 1) and np.allclose(geometry.steps, 1):
        warn(
            f"{where} was made by a converter, and its spacing of 1 mm may be a placeholder.",
            "placeholder_spacing",
            "withhold",
            "size",
        )


def _fourth_axis(place: list[Image]) -> StatedAxis | None:
    """Echoes and b-values are channels, and phases or time points frames. None if nothing says."""
    if len(by_contrast(place)) > 1 or len({image.gradient for image in place}) > 1:
        return "channels"
    return "frames" if len({image.moment for image in place}) > 1 else None


def _slice_order_known(slices: list[Image]) -> bool:
    """Whether programs that sort by position, by number or by name all stack the slices alike."""
    numbers = [(image.number or 0, image.index) for image in slices]
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(64), image.name) for image in slices]
    backwards = len(set(names)) > 1 and names == sorted(names, reverse=True)
    one_series = len({image.setup.series for image in slices}) == 1
    return one_series and numbers == sorted(numbers) and not backwards
