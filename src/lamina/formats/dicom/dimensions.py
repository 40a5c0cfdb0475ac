"""The dimensions of a stack: which images lie in one place, and which belong to one volume.

Images in one place differ by contrast, which gives channels, or by phase or time, which gives
frames. No attribute can be trusted alone: a trigger time only jitters in perfusion, instance
numbers restart, and clocks stand still. So an attribute gives the order only if it tells the images
of every place apart, and runs alike in all places. If none does, the stack is refused. File names
never count.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any, Literal

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.dicom.images import DAY_S, Contrast, Image, Setup, Vector, dot, grouped

Places = list[list[Image]]  # [slice][frame or channel]
Ancillary = Literal["localizer", "screen capture", "stray image"]
_Key = Callable[[Image], Any]

SAME_PLACE_MM = 0.005
LONGEST_BEAT_MS = 3000
_SHORTEST_BEAT_S = 0.25
_PAUSE_S = 2  # between two breath-holds


class Stack:
    """Images in parallel planes that make one scan, known from their headers alone.

    Attributes:
        images: Its rows of the table, in no set order. The first gives the stack's plane.
        ancillary: What it is, if it is no scan.
        replaced: Each take of a slice that is left out, with the one that is read instead.
    """

    def __init__(
        self, images: list[Image], replaced: Sequence[tuple[list[Image], list[Image]]] = ()
    ) -> None:
        self.images, self.replaced = images, replaced
        self.ancillary: Ancillary | None = None

    @property
    def setup(self) -> Setup:
        return self.images[0].setup

    @property
    def placed(self) -> bool:
        return self.images[0].placed

    @cached_property
    def names(self) -> list[str]:
        """The names of its files."""
        return sorted({image.name for image in self.images})

    @cached_property
    def places(self) -> Places:
        """Its images by slice, in order along the normal."""
        return by_place(self.images, self.setup)

    @cached_property
    def takes(self) -> list[Places]:
        """For each slice, the breath-holds in which it was taken, from the first to the last."""
        return [_takes(place) for place in self.places]

    @cached_property
    def cycles(self) -> Places:
        """The takes that have the usual number of images, with any copies left out."""
        takes = [_distinct(take) for own in self.takes for take in own]
        counts = Counter(map(len, takes))
        usual = max(counts, key=lambda count: (counts[count], count))
        return [take for take in takes if len(take) == usual]

    @cached_property
    def gated(self) -> bool:
        """Whether its frames are phases of one heartbeat, and not points of a time series."""
        if not self.placed or len(self.places) == len(self.images) or len(self.cycles[0]) == 1:
            return False
        if len(by_contrast(self.cycles[0])) > 1:
            return False
        if _sorted(self.cycles, _cardiac) or _sweep(self.cycles):
            return True
        numbered = _sorted(self.cycles, _temporal)
        untriggered = not any(image.moment.trigger_ms for image in self.cycles[0])
        by_clock = numbered and _beats_apart(numbered)
        return bool(numbered and untriggered and not by_clock and self.setup.modality == "MR")

    @property
    def is_cine(self) -> bool:
        return self.setup.modality == "MR" and self.gated


def by_place(images: list[Image], plane: Setup) -> Places:
    """Images grouped by their depth along the normal of `plane`, in that order."""
    at: dict[Vector | None, list[Image]] = {}
    for image in images:
        at.setdefault(image.position, []).append(image)
    depths = sorted((dot(position, plane.normal), position) for position in at)
    # Positions drift a little from frame to frame, by rounding or by motion correction.
    for near_mm in (place_tolerance_mm(plane), SAME_PLACE_MM):
        clusters = [[depths[0]]]
        for before, own in pairwise(depths):
            if own[0] - before[0] > near_mm:
                clusters.append([])
            clusters[-1].append(own)
        if all(cluster[-1][0] - cluster[0][0] <= near_mm for cluster in clusters):
            break
    return [[image for _, position in cluster for image in at[position]] for cluster in clusters]


def place_tolerance_mm(plane: Setup) -> float:
    """How far apart two images of one slice may lie."""
    return max(SAME_PLACE_MM, min(0.03 * (plane.kind.thickness_mm or 1), 0.25))


def by_contrast(images: list[Image]) -> list[list[Image]]:
    """Images grouped by contrast, in the order of echoes and b-values. Rounding divides nothing."""
    groups = grouped(images, lambda image: image.setup.contrast)
    groups.sort(key=lambda group: group[0].setup.contrast)
    joined = groups[:1]
    for group in groups[1:]:
        if _close(joined[-1][0].setup.contrast, group[0].setup.contrast, 0.005):
            joined[-1] += group
        else:
            joined.append(group)
    return joined


def _close(first: Sequence[float], second: Sequence[float], share: float) -> bool:
    return all(abs(a - b) <= max(0.021, share * a) for a, b in zip(first, second, strict=True))


def in_order(places: Places, where: Path) -> Places:
    """The same images, such that the nth of every place makes one volume. Else it is refused."""
    try:
        return _in_order(places)
    except _Unproved as cause:
        raise LaminaError(f"{where} {cause}") from None


class _Unproved(Exception):
    """Why a stack has no order, as the rest of a sentence that begins with the stack's name."""


def _in_order(places: Places) -> Places:
    fewest, most = min(places, key=len), max(places, key=len)
    if len(fewest) != len(most):
        raise _Unproved(
            f"has {len(fewest)} images at some positions of a series, such as "
            f"{title(fewest[0], places)}, and {len(most)} that differ at others, such as "
            f"{title(most[0], places)} and {title(most[-1], places)}. Copy the missing images, or "
            "remove those that do not belong."
        )
    channels = [by_contrast(place) for place in places]
    for own in channels:
        if list(map(len, own)) != list(map(len, channels[0])) or not all(
            len(own) == 1 or _same_channel(a[0].setup.contrast, b[0].setup.contrast)
            for a, b in zip(own, channels[0], strict=True)
        ):
            raise _unlike("echoes or b-values", [channels[0][0], own[0]], places)
    parts = [_in_time_order(list(channel)) for channel in zip(*channels, strict=True)]
    ordered = [[image for part in own for image in part] for own in zip(*parts, strict=True)]
    if len(most) > 1 and not _same_values(ordered, _gradient):
        raise _unlike("directions of diffusion", ordered, places)
    return ordered


def _same_channel(first: Contrast, second: Contrast) -> bool:
    """Inversion times follow the heart rate, and flip angles the limit on power."""
    return _close(first[:3], second[:3], 0.05)


def _in_time_order(places: Places) -> Places:
    """Order images of one contrast by the most telling attribute that proves an order."""
    if len(places[0]) == 1:
        return places
    key: _Key
    for key, what in ((_temporal, "time points"), (_cardiac, "phases"), (_respiratory, "phases")):
        if ordered := _sorted(places, key):
            counted = key is _temporal and _counts_agree(ordered, key)
            if counted or _cycles_agree(ordered, key):
                return ordered
            raise _unlike(what, ordered, places)
    if ordered := _sweep(places):
        if _cycles_agree(ordered, _trigger):
            return ordered
        raise _unlike("cardiac phases", ordered, places)
    counted_orders = _counted(places)
    for key in (_elapsed, _long_trigger(places), _clock(places)):
        if ordered := _sorted(places, key):
            if _clocks_agree(ordered, key) or ordered in counted_orders:
                return ordered
            # A table that shuttles, or a clock that jitters, leaves the acquisitions' numbers.
            if (numbered := _sorted(places, _acquisition)) and _same_values(numbered, _acquisition):
                return numbered
            raise _unlike("times", ordered, places)
    if (numbered := _sorted(places, _acquisition)) and numbered not in counted_orders:
        values = _values(numbered, _acquisition)
        if 1.5 * len(np.unique(values)) <= values.size:  # they number volumes, not images
            raise _unlike("acquisitions", numbered, places)
    # A clock of whole seconds may not tell all images apart, but can still refute an order.
    clock = _clock(places)
    for ordered in counted_orders:
        clocks = [[clock(image) or 0 for image in place] for place in ordered]
        if all(own == sorted(own) for own in clocks):
            return ordered
    first, second = places[0][:2]
    located = len(places) == 1 and first.location != second.location
    raise _Unproved(
        f"has {len(places[0])} images at each position, such as {title(first, places)} and "
        f"{title(second, places)}, and no phase, time or number in their headers proves which make "
        "one volume. "
        + ("Their positions may be placeholders. " * located)
        + "Export the series again with its positions and acquisition times."
    )


def _counted(places: Places) -> list[Places]:
    """The orders that a counter proves, the most telling first."""
    varying = [n for n, own in enumerate(_indices(places[0])) if len(set(own)) > 1]

    def dimension(image: Image) -> Vector | None:
        indices = image.dimension_indices
        return tuple(indices[n] for n in varying if n < len(indices)) or None

    # One position for slices whose locations differ is an anonymiser's placeholder.
    if len(places) == 1 and np.ptp([image.location or 0 for image in places[0]]) > 0.5:
        return []
    # The order of a file's frames means nothing by itself, but a pattern across slices does.
    one_file = len({(image.folder, image.name) for place in places for image in place}) == 1
    proofs: list[tuple[_Key, Callable[[Places, _Key], bool]]] = [
        (_acquisition, _counts_agree),
        (dimension, _same_values),
        (lambda image: image.number, _counts_agree),
        (lambda image: image.index if one_file else None, _counts_agree),
        (lambda image: image.content_clock_s, _clocks_agree),
        (_gradient, _same_values),
        (_trigger, _same_values),
    ]
    orders = ((_sorted(places, key), key, proves) for key, proves in proofs)
    return [ordered for ordered, key, proves in orders if ordered and proves(ordered, key)]


def _indices(place: list[Image]) -> list[Vector]:
    return list(zip(*(image.dimension_indices for image in place), strict=False))


def _temporal(image: Image) -> float | None:
    return image.moment.temporal


def _cardiac(image: Image) -> float | None:
    return image.moment.cardiac


def _respiratory(image: Image) -> float | None:
    return image.moment.respiratory


def _trigger(image: Image) -> float | None:
    return image.moment.trigger_ms


def _elapsed(image: Image) -> float | None:
    return image.moment.elapsed_s


def _acquisition(image: Image) -> float | None:
    return image.acquisition


def _gradient(image: Image) -> Vector:
    return image.gradient


def _long_trigger(places: Places) -> _Key:
    """Trigger times in seconds, if they count from the start of the series and not of a beat."""
    long = any((image.moment.trigger_ms or 0) > LONGEST_BEAT_MS for image in places[0])
    return lambda image: (image.moment.trigger_ms or 0) / 1000 if long else None


def _clock(places: Places) -> _Key:
    """The time of acquisition in seconds, which runs on at midnight even if the date does not."""
    timed = [image for place in places for image in place if image.clock_s is not None]
    dated = len(days := {image.day for image in timed}) > 1 and 0 not in days
    clocks = [image.clock_s or 0 for image in timed]
    wraps = not dated and max(clocks, default=0) - min(clocks, default=0) > DAY_S / 2
    first_day = min(days, default=0)

    def seconds(image: Image) -> float | None:
        if image.clock_s is None:
            return None
        day = image.day - first_day if dated else wraps and image.clock_s < DAY_S / 2
        return image.clock_s + DAY_S * day

    return seconds


def _sorted(places: Places, key: _Key) -> Places | None:
    """Each place in the order of `key`, or None unless that tells its images apart."""
    for place in places:
        values = set(map(key, place))
        if None in values or len(values) < len(place):
            return None
    return [sorted(place, key=key) for place in places]


def _values(places: Places, key: _Key) -> np.ndarray:
    return np.array([list(map(key, place)) for place in places], float)


def _same_values(places: Places, key: _Key) -> bool:
    return len({tuple(map(key, place)) for place in places}) == 1


def _cycles_agree(places: Places, key: _Key) -> bool:
    """Whether all slices have the same phases, each at its own heart rate."""
    values = _values(places, key)
    steps = (values[:, -1:] - values[:, :1]) / (values.shape[1] - 1)
    phases, starts = (values - values[:, :1]) / steps, values[:, 0] / steps[:, 0]
    typical = np.sort(phases, axis=0)[(len(places) - 1) // 2]
    # A heart rate changes by less than a half, and a slice that lacks phases has longer steps.
    alike = key is _trigger or steps.max() <= 1.15 * steps.min()
    late = np.abs(starts - median_low(starts)).max()
    return bool(alike and np.abs(phases - typical).max() < 0.6 and late < 0.85)


def _overlapping(values: np.ndarray) -> list[np.ndarray]:
    """The slices that were taken in turn. One that was finished before the next is alone."""
    values = values[np.argsort(values[:, 0])]
    ends = np.maximum.accumulate(values[:, -1])
    return np.split(values, np.flatnonzero(values[1:, 0] > ends[:-1]) + 1)


def _counts_agree(places: Places, key: _Key) -> bool:
    """Whether numbers run alike in every slice, or once through each volume, either way."""
    values = _values(places, key)
    steps = np.diff(values)
    if (steps == steps[0]).all():
        groups = _overlapping(values)
        # Slices that are numbered one after another start at even strides, unless some lack an end.
        strides = np.diff([own[0, 0] for own in groups])
        even = not (strides % strides.min(initial=np.inf)).any()
        return even and all(np.ptp(own[:, 0]) < steps.min() for own in groups)
    along = np.diff(values, axis=0)
    in_turn = (values.max(axis=0)[:-1] < values.min(axis=0)[1:]).all()
    return bool(in_turn and len(places) > 2 and (np.abs(along.sum(axis=0)) == len(along)).all())


def _clocks_agree(places: Places, key: _Key) -> bool:
    """Whether slices that were taken in turn keep in step, so that none lacks a time point."""
    values = _values(places, key)
    rounding = 1.0 if (values == values.round()).all() and np.diff(values).min() > 1 else 0
    for own in _overlapping(values):
        offsets = own - np.sort(own, axis=0)[(len(own) - 1) // 2]
        delays = np.median(offsets, axis=1, keepdims=True)
        step = np.median(np.diff(own), axis=0).min()
        drift = np.abs(offsets - np.sort(offsets)[:, (own.shape[1] - 1) // 2, None]).max()
        if drift >= max(0.6 * step, 1.01 * rounding) or np.ptp(delays) >= 0.999 * step:
            return False
    return True


def _sweep(places: Places) -> Places | None:
    """The places in order of trigger time, if those times step through one heartbeat."""
    if not (ordered := _sorted(places, _trigger)):
        return None
    triggers = [[image.moment.trigger_ms or 0 for image in place] for place in ordered]
    if 2 * sum(map(_is_regular, triggers)) <= len(places):
        return None
    # One image in each beat, as in perfusion: the delays only jitter, and time runs otherwise.
    by_clock = _beats_apart(places)
    if by_clock and by_clock != ordered and median_low(t[-1] - t[0] for t in triggers) < 200:
        return None
    for timed, key in ((by_clock, _clock(places)), (_sorted(places, _acquisition), _acquisition)):
        if timed and timed != ordered and len(places) > 1:
            values = _values(timed, key)
            in_turn = (values.max(axis=0)[:-1] < values.min(axis=0)[1:]).all()
            ranks = {
                tuple(map(own.index, other)) for own, other in zip(ordered, timed, strict=True)
            }
            if in_turn and len(ranks) > 1:
                return None
    return ordered


def _is_regular(triggers: list[float]) -> bool:
    """Whether rising trigger times are phases, of which some may be missing."""
    gaps = sorted(later - earlier for earlier, later in pairwise(triggers))
    usual, span = gaps[3 * (len(gaps) - 1) // 4], triggers[-1] - triggers[0]
    even = gaps[0] >= max(0.3 * usual, 0.1 * span / len(gaps))
    return even and (usual >= 8 or span >= 100) and triggers[-1] <= LONGEST_BEAT_MS


def _beats_apart(places: Places) -> Places | None:
    """The places in order of time, if each of their images was taken in another heartbeat."""
    if any(place[0].clock_s == place[1].clock_s for place in places):
        return None
    clock = _clock(places)
    ordered = _sorted(places, clock)
    apart = ordered and np.diff(_values(ordered, clock)).min() >= _SHORTEST_BEAT_S
    return ordered if apart else None


def _distinct(images: list[Image]) -> list[Image]:
    """One of each set of images whose headers agree in all but their numbers."""
    return list(
        {(i.moment, i.setup.contrast, i.acquisition, i.clock_s): i for i in images}.values()
    )


def _takes(place: list[Image]) -> Places:
    """The images of one slice, parted where its cardiac cycle begins again."""
    runs = grouped(place, lambda image: (image.setup.series, image.acquisition))
    clocks = {image.clock_s for image in place}
    if len(runs) == 1 and (len(clocks) == 1 or None in clocks):
        return [place]
    if _are_takes(runs):
        return sorted(runs, key=lambda run: min(image.when for image in run))
    if None in clocks or _sweep([_distinct(place)]):
        return [place]
    clock = _clock([place])
    timed = sorted(place, key=clock)
    gaps = np.diff(list(map(clock, timed)))
    pauses = np.flatnonzero(gaps > max(_PAUSE_S, 3 * median_low(gaps))) + 1
    runs = [timed[start:stop] for start, stop in pairwise([0, *pauses, len(timed)])]
    return runs if _are_takes(runs) else [place]


def _are_takes(runs: Places) -> bool:
    """Whether each run starts the cycle anew. One may have been broken off."""
    if len(runs) == 1 or len(longest := _distinct(max(runs, key=len))) == 1:
        return False
    key: _Key = next((key for key in (_temporal, _cardiac) if _sorted([longest], key)), _trigger)
    if key is _trigger and not _sweep([longest]):
        return False
    if not all(_sorted([_distinct(run)], key) for run in runs):
        return False
    phases = sorted(map(key, longest))
    step = (phases[-1] - phases[0]) / (len(phases) - 1)
    starts = [min(map(key, run)) for run in runs]
    return max(starts) - min(starts) < 0.9 * step


def title(image: Image, places: Places) -> str:
    """What to call an image in a message about the stack that it is part of."""
    root = os.path.commonpath([image.folder, *(place[0].folder for place in places)])
    name = image.path.relative_to(root).as_posix()
    return f"frame {image.index + 1} of {name}" if image.frame_count > 1 else name


def _unlike(what: str, shown: Places, places: Places) -> _Unproved:
    return _Unproved(
        f"has slices, from {title(shown[0][0], places)} to {title(shown[-1][0], places)}, that do "
        f"not all have the same {what}, so a volume would mix them. Copy the missing images, or "
        "remove those that do not belong."
    )
