"""The survey of a training set: the few facts that its plan rests on.

Most come from the summaries that `check` makes. A few masks are also read, to learn how coarse a
resolution their structures survive.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Self

import numpy as np
import torch
from torch.nn import functional

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.geometry import Plane
from lamina.core.layers import upright
from lamina.core.overlaps import Overlaps, has_label
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import Case, CaseSummary, CheckResult, Dataset
from lamina.model.preprocessing import Band, Depth, Preprocessing, Window, centre_line

Scale = tuple[float, float, float]  # between slices, down, across

LEAST_MEAN_DICE, LEAST_LABEL_DICE = 0.95, 0.9
_STEP = 1.15
_SLICES, _MARGIN = 12, 8
_STEEP = 3  # layers that wander over this many times their own thickness
_FLATTENED_SLICES = 4
_USUAL_ASPECT = 4  # of stacks that neither state it nor show it
_HELD, _BAND_MARGIN = 0.995, 1.1  # the band holds this share of the foreground, and some more
_SAMPLED_MASKS, _FLATTENED_CASES = 5, 16
_OFF_CENTRE = 0.1  # of half a slice's width
_OFTEN_ABSENT = 0.1  # a structure that more of the masks lack is taken for a lesion


@dataclass(frozen=True)
class Outline:
    """A sample of one label in one mask: inside[slice, row, column], around its fullest slice."""

    label: int
    inside: np.ndarray


@dataclass(frozen=True)
class Survey:
    """What the planner knows of the training cases.

    Pairs are (down, across) once the slices are upright, in pixels of the median spacing.

    Attributes:
        slices: How many all training cases have together.
        shape, wide_shape: The median size of a slice, and the 90th percentile.
        largest_shape: The largest, in a scan's own pixels.
        extent: The size of the box around the foreground, as its 75th percentile.
        thickness: The median number of foreground pixels in a column.
        windows: For each channel, the range of intensities around the foreground's.
        band: The rows that hold the foreground once it is flattened, if flattening works.
        labelled_slices: The slices that have any foreground.
        drawn_slices: The same, each counted by the share of it that is drawn.
        stack_slices, extent_slices: The slices of a median scan, and of its foreground.
        aspect: The distance between slices, in pixels.
        outlines: Samples of the structures, to try resolutions on.
        one_sided: Whether some structure keeps to the left or the right in every sampled mask.
        values: The label of each class, background first.
        lesions: The structures that many patients lack.
        axis_code: The order in which all the scans are stored, such as "RAS", if they share one.
    """

    description: Description
    plane: Plane | None
    depth: Depth
    channels: int
    rgb: bool
    slices: int
    spacing_mm: tuple[float, float] | None
    shape: tuple[float, float]
    wide_shape: tuple[float, float]
    extent: tuple[float, float]
    thickness: float
    windows: tuple[Window, ...]
    band: float | None = None
    labelled_slices: int = 1
    drawn_slices: float = 1
    stack_slices: float = 1
    extent_slices: float = 1
    between_mm: float | None = None
    aspect: float = 1
    outlines: tuple[Outline, ...] = ()
    one_sided: bool = False
    largest_shape: tuple[float, float] = (1, 1)
    values: tuple[int, ...] = ()
    colours: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    lesions: tuple[int, ...] = ()
    axis_code: str | None = None

    @property
    def is_steep(self) -> bool:
        return self.extent[0] > _STEEP * self.thickness

    def with_masks(self, masks: Iterable[np.ndarray]) -> Self:
        """Add what a few masks, each as upright labels[slice, row, column], tell of their shapes.

        Strokes are not shapes, so a mask whose drawn slices are mostly undrawn gives no outline.
        """
        description, aspects, spans = self.description, [], []
        outlines: list[Outline] = []
        sides = defaultdict(set)
        for labels in masks:
            for label in description.foreground:
                if (counts := np.count_nonzero(labels == label, axis=(0, 1))).any():
                    centre = np.average(np.linspace(-1, 1, len(counts)), weights=counts)
                    sides[label].add(np.sign(centre) * (abs(centre) > _OFF_CENTRE))
            held = np.flatnonzero(np.isin(labels, description.foreground).any(axis=(1, 2)))
            if len(held):
                spans.append((np.ptp(held) + 1) / len(labels))
                # NumPy would compare each voxel with None as a Python object.
                complete = description.ignore is None
                drawn = np.ones_like(labels, bool) if complete else labels != description.ignore
                if drawn[held].mean() > 0.5:
                    whole = labels[drawn.any(axis=(1, 2))]
                    outlines += outlines_of(
                        whole, [*description.structures], description.memberships
                    )
                if not self.between_mm and len(labels) > 1:
                    aspects.append(apparent_thickness(labels, drawn))
        if self.between_mm and self.spacing_mm:
            aspect = self.between_mm / float(np.mean(self.spacing_mm))
        else:
            aspect = float(np.median([*filter(None, aspects)] or _USUAL_ASPECT))
        extent = self.stack_slices * float(np.mean(spans or 1))
        one_sided = any(own in ({-1}, {1}) for own in sides.values())
        return replace(
            self, outlines=tuple(outlines), aspect=aspect, extent_slices=extent, one_sided=one_sided
        )

    def fine_enough(self, down: float, across: float) -> tuple[float, float]:
        """This scale for slices, or the first finer one that the masks survive."""
        return fine_enough(self.outlines, (1.0, down, across))[1:]

    def with_flattening(self, cases: Iterable[tuple[Scan, LabelMap]]) -> Self:
        """Flatten these cases on trial. Layers that the brightness does not follow get no band."""
        view, reaches = Preprocessing(plane=self.plane, depth=self.depth), []
        for scan, mask in cases:
            pictures, labels = view.slices_of(scan)[..., 0], view.slices_of(mask)[..., 0]
            spacing = view.native_spacing_mm(scan)
            zoom = spacing[0] / self.spacing_mm[0] if spacing and self.spacing_mm else 1
            for index in range(0, len(pictures), ceil(len(pictures) / _FLATTENED_SLICES)):
                rows, columns = np.nonzero(np.isin(labels[index], self.description.foreground))
                reaches.append(zoom * np.abs(rows - centre_line(pictures[index])[columns]))
        reach = np.concatenate(reaches)
        band = 2 * _BAND_MARGIN * float(np.quantile(reach, _HELD)) if reach.size else np.inf
        return replace(self, band=band) if band < self.extent[0] else self

    @classmethod
    def of(
        cls,
        cases: Sequence[CaseSummary],
        description: Description,
        plane: Plane | None,
        depth: Depth,
    ) -> Self:
        turn = slice(None, None, -1 if depth in ("right", "left") else 1)
        spacings = np.array([case.spacing_mm[1:] for case in cases], dtype=float)[:, turn]
        known = np.isfinite(spacings).all(axis=1)
        median = np.median(spacings[known], axis=0) if known.any() else None
        zoom = 1.0 if median is None else np.where(known[:, None], spacings / median, 1.0)
        shapes = np.array([case.shape[1:] for case in cases])[:, turn] * zoom
        extents = np.array([case.extent for case in cases])[:, turn] * zoom
        thicknesses = (np.array([case.thickness for case in cases])[:, turn] * zoom)[:, 0]
        thickness = np.median(thicknesses[thicknesses > 0]) if thicknesses.any() else 1.0
        extents = extents[extents.all(axis=1)] if extents.any() else shapes
        gaps = np.array([case.spacing_mm[0] for case in cases], dtype=float)
        between = float(np.nanmedian(gaps)) if np.isfinite(gaps).any() else None
        depths = np.array([case.shape[0] for case in cases]) * np.nan_to_num(
            gaps / (between or 1), nan=1
        )
        return cls(
            stack_slices=float(np.median(depths)),
            between_mm=between,
            labelled_slices=sum(case.labelled_slices for case in cases),
            drawn_slices=sum(case.drawn_slices for case in cases),
            description=description,
            plane=plane,
            depth=depth,
            channels=cases[0].channels,
            rgb=cases[0].rgb,
            slices=sum(case.shape[0] * case.frames for case in cases),
            spacing_mm=None if median is None else _pair(median),
            shape=_pair(np.median(shapes, axis=0)),
            wide_shape=_pair(np.quantile(shapes, 0.9, axis=0)),
            extent=_pair(np.quantile(extents, 0.75, axis=0)),
            thickness=float(thickness),
            windows=tuple(_window(cases, channel) for channel in range(cases[0].channels)),
        )


def survey_of(dataset: Dataset, findings: CheckResult) -> Survey:
    """Survey the training cases of a data set that `check` has passed."""
    description = findings.description
    dataset = replace(dataset, description=description)
    cases = {case.name: case for case in dataset.cases if case.split == "train"}
    summaries = [summary for summary in findings.summaries if summary.name in cases]
    if not any(set(s.label_voxels) & set(description.foreground) for s in summaries):
        raise LaminaError(
            f"{dataset.root} has no training case with a labelled structure. Add one."
        )
    fullest = sorted(summaries, key=lambda summary: -len(summary.label_voxels))[:_SAMPLED_MASKS]
    sampled = [cases[summary.name] for summary in fullest]
    masks = (dataset.read_mask(case).cut_in(findings.plane) for case in sampled)
    depth = depth_of(masks, description.layers) if description.layers else "down"
    rows, columns = np.max([summary.shape[1:] for summary in summaries], axis=0).tolist()
    codes = {summary.axis_code for summary in summaries}
    survey = Survey.of(summaries, description, findings.plane, depth)
    if description.layers and survey.is_steep:
        sample = summaries[:: ceil(len(summaries) / _FLATTENED_CASES)]
        survey = survey.with_flattening(dataset.read(cases[summary.name]) for summary in sample)
    return replace(
        survey.with_masks(_upright_labels(dataset, case, survey) for case in sampled),
        values=(*dict.fromkeys(description.background), *description.foreground),
        colours=dict(dataset.read_mask(cases[fullest[0].name]).colours),
        largest_shape=(columns, rows) if depth in ("right", "left") else (rows, columns),
        lesions=_often_absent(dataset, summaries),
        axis_code=codes.pop() if len(codes) == 1 else None,
    )


def _often_absent(dataset: Dataset, summaries: Sequence[CaseSummary]) -> tuple[int, ...]:
    """The labels that many masks lack, other than those that were left undrawn on purpose."""
    undrawn = {label for labels in undrawn_sets(dataset) for label in labels}
    return tuple(
        label
        for label in dataset.description.foreground
        if label not in undrawn
        and np.mean([label not in summary.label_voxels for summary in summaries]) > _OFTEN_ABSENT
    )


def _upright_labels(dataset: Dataset, case: Case, survey: Survey) -> np.ndarray:
    """A mask's first frame as the network will see it, but at its own resolution."""
    view = Preprocessing(plane=survey.plane, depth=survey.depth)
    if not survey.band:
        return view.slices_of(dataset.read_mask(case))[..., 0]
    pictures, labels = (view.slices_of(each)[..., 0] for each in dataset.read(case))
    band = Band.around_tissue(pictures, round(survey.band))
    return band.flatten(labels, survey.description.background[0])


def undrawn_sets(dataset: Dataset) -> tuple[tuple[int, ...], ...]:
    """Each set of structures that some training mask leaves out on purpose."""
    examples = {case.undrawn: case for case in dataset.cases if case.split == "train"}
    found = {tuple(dataset.read_mask(case).undrawn) for case in examples.values() if case.undrawn}
    return tuple(sorted(found))


def depth_of(masks: Iterable[LabelMap], layers: Sequence[int]) -> Depth:
    """The direction in which `layers` follow each other in most of the masks."""
    votes: Counter[tuple[int, bool]] = Counter()
    for mask in masks:
        order = upright(mask.frame(0).slices, layers)
        votes[order.axes[1], order.flips[1]] += 1
    (axis, reverse), _ = votes.most_common(1)[0]
    if axis == 0:
        raise LaminaError(
            f"The layers of {mask.title} lie one in each slice, not across the slices' rows or "
            "columns. Save the scans as stacks of cross-sections, or leave `layers` out."
        )
    return ("up" if reverse else "down") if axis == 1 else ("left" if reverse else "right")


def _pair(values: np.ndarray) -> tuple[float, float]:
    return float(values[0]), float(values[1])


def _window(cases: Sequence[CaseSummary], channel: int) -> Window:
    """The foreground's range, with room on both sides for the tissue that borders it."""
    values = [case.intensity[channel] for case in cases]
    low = float(np.quantile([value.foreground_low for value in values], 0.25))
    high = float(np.quantile([value.foreground_high for value in values], 0.75))
    margin = 0.25 * (high - low) or 100.0
    low, high = low - margin, high + margin
    return Window(low=low, high=high, centre=(low + high) / 2, width=(high - low) / 4)


def outlines_of(
    labels: np.ndarray, foreground: Sequence[int], overlaps: Overlaps | None = None
) -> Iterator[Outline]:
    """A sample of each structure in labels[slice, row, column], with the parts that overlap."""
    for label in foreground:
        inside = has_label(labels, label, overlaps or {})
        areas = np.count_nonzero(inside, axis=(1, 2))
        if areas.any():
            first = max(0, int(areas.argmax()) - _SLICES // 2)
            inside = inside[first : first + _SLICES]
            rows, columns = (np.flatnonzero(inside.any(axis=other)) for other in ((0, 2), (0, 1)))
            box = (slice(max(0, on[0] - _MARGIN), on[-1] + _MARGIN) for on in (rows, columns))
            yield Outline(label, inside[:, *box].copy())


def surviving_dice(outlines: Sequence[Outline], scale: Scale) -> dict[int, float]:
    """Each label's Dice with itself, after it is shrunk as for training and enlarged again."""
    scores = defaultdict(list)
    for outline in outlines:
        shape = outline.inside.shape
        small = [max(1, round(side * min(1, by))) for side, by in zip(shape, scale, strict=True)]
        true = torch.from_numpy(outline.inside)
        shrunk = functional.interpolate(true[None, None].float(), small, mode="nearest-exact")
        back = functional.interpolate(shrunk, shape, mode="trilinear")[0, 0] > 0.5
        scores[outline.label].append(float(2 * (back & true).sum() / (back.sum() + true.sum())))
    return {label: float(np.mean(each)) for label, each in scores.items()}


def fine_enough(outlines: Sequence[Outline], scale: Scale, dice: float = LEAST_MEAN_DICE) -> Scale:
    """`scale`, or the first finer one through which the masks keep this mean Dice."""
    while outlines and min(scale) < 1:
        scores = list(surviving_dice(outlines, scale).values())
        if np.mean(scores) >= dice and min(scores) >= LEAST_LABEL_DICE:
            break
        between, down, across = (max(by, min(1.0, by * _STEP)) for by in scale)
        scale = between, down, across
    return scale


def apparent_thickness(labels: np.ndarray, drawn: np.ndarray) -> float | None:
    """The distance between slices in pixels, judged from labels[slice, row, column] where `drawn`.

    Anatomy is about as often crossed in one direction as in another, so a label changes from one
    slice to the next as many times more often as the slices are further apart than the pixels.
    """
    rates = []
    for axis in range(3):
        lined, known = np.moveaxis(labels, axis, 0), np.moveaxis(drawn, axis, 0)
        both = known[1:] & known[:-1]
        changes = np.count_nonzero((lined[1:] != lined[:-1]) & both)
        rates.append(changes / max(1, int(np.count_nonzero(both))))
    return float(2 * rates[0] / (rates[1] + rates[2])) if all(rates) else None
