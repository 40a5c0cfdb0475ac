"""Shape-based interpolation between drawn slices, after Raya and Udupa, IEEE TMI 1990.

A structure's signed distance maps are blended, and the blend is cut at the level that gives the
right area. The area follows a smooth curve through all the drawn slices, so that an organ bulges
between them as a round body does. Given the images, the outline then moves a little towards the
intensities that the structure has on the drawn slices.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy import ndimage

_MARGIN = 8  # pixels around the drawn shapes, into which the filled ones may bulge
_SMOOTHING = 0.1  # of a shape's inner radius, halfway between two drawn slices
_ALIGNED_OVERLAP = 0.6  # shapes that share less of the smaller one are blended centre on centre
_CLOSED_GAP = 2  # pixels
_BAND = 0.4  # of a shape's inner radius: the strip around it that its inside is compared with
_PULL = 0.3  # of that strip, for each unit of log-likelihood ratio, halfway between drawn slices
_MOST_EVIDENCE, _BINS = 2, 32

Spacing = tuple[float, float]  # between rows, and between columns


def fill_between(
    labels: np.ndarray,
    known: Iterable[int],
    spacing: Spacing | None = None,
    background: int = 0,
    layers: Sequence[int] = (),
    images: np.ndarray | None = None,
) -> np.ndarray:
    """Give a copy of labels[slice, row, column], filled in between the `known` slices.

    Args:
        labels: The drawn slices, among others whose content is ignored.
        known: The indices of the drawn slices. A structure tapers towards one that lacks it.
        spacing: The distance between rows, and between columns, if they differ.
        background: The label of what is no structure.
        layers: Labels that follow each other down the rows, as a retina's do. They are too thin
            to overlap from slice to slice, so their boundaries are interpolated instead.
        images: The intensities, of the same shape as `labels`, for outlines to follow.
    """
    filled, places = np.array(labels), np.array(sorted({int(index) for index in known}), int)
    if len(places) < 2:
        return filled
    drawn = filled[places]
    pixel = np.divide(spacing, min(spacing)) if spacing else np.ones(2)
    structures = {
        label: _Structure(drawn == label, places, pixel, images)
        for label in np.unique(drawn)
        if label != background and label not in layers
    }
    for gap, (first, last) in enumerate(pairwise(places)):
        for index in range(first + 1, last):
            section = filled[index]
            section[:] = background
            if len(layers):
                share = (index - first) / (last - first)
                _paint_layers(section, drawn[gap : gap + 2], share, layers)
            # Where two structures claim a pixel, the one that it lies deeper in wins.
            depth, nearest = np.full(section.shape, -np.inf), section.copy()
            for label, structure in structures.items():
                own, box = structure.distances(gap, index), structure.box
                nearest[box][own > depth[box]] = label
                np.maximum(depth[box], own, out=depth[box])
            inside = depth >= 0
            if len(structures) > 1:
                inside |= _slivers(inside, depth, nearest)
            section[inside] = nearest[inside]
    return filled


class _Structure:
    """One label on the drawn slices. A ring's two walls are interpolated apart from each other,
    since a thin ring that contracts does not overlap itself."""

    def __init__(
        self, shapes: np.ndarray, places: np.ndarray, pixel: np.ndarray, images: np.ndarray | None
    ) -> None:
        rows, columns = (np.flatnonzero(shapes.any(axis=axes)) for axes in ((0, 2), (0, 1)))
        self.box = tuple(
            slice(max(0, on[0] - _MARGIN), on[-1] + 1 + _MARGIN) for on in (rows, columns)
        )
        self.images = None if images is None else images[:, *self.box]
        shapes = shapes[:, *self.box]
        solid = np.stack([ndimage.binary_fill_holes(shape) for shape in shapes])
        self.outer, self.holes = (_Solid(each, places, pixel) for each in (solid, solid & ~shapes))

    def distances(self, gap: int, index: int) -> np.ndarray:
        depth = np.minimum(self.outer.distances(gap, index), -self.holes.distances(gap, index))
        if self.images is None or not (depth > 0).any():
            return depth
        return depth + self._pull(self.images, gap, index, max(2.0, _BAND * depth.max()))

    def _pull(self, images: np.ndarray, gap: int, index: int, band: float) -> np.ndarray | float:
        """How far each pixel's intensity moves the edge: outwards if it is more often found
        inside the structure on the two drawn slices than around it."""
        outer, holes = self.outer, self.holes
        inside, outside = [], []
        for n in outer.maps.keys() & {gap, gap + 1}:
            depth = np.minimum(outer.maps[n], -holes.maps.get(n, -np.inf))
            image = np.nan_to_num(images[outer.places[n]].astype(np.float32))
            inside.append(image[depth > 0])
            outside.append(image[(-band < depth) & (depth < 0)])
        samples = np.concatenate(inside), np.concatenate(outside)
        low, high = np.percentile(np.concatenate(samples), (0.5, 99.5))
        if low == high or not samples[1].size:
            return 0.0

        def bins(values: np.ndarray) -> np.ndarray:
            return np.clip((values - low) / (high - low) * _BINS, 0, _BINS - 1).astype(int)

        within, beyond = (
            ndimage.gaussian_filter1d(np.bincount(bins(each), minlength=_BINS) / each.size, 1)
            for each in samples
        )
        evidence = np.log((within + 1e-3) / (beyond + 1e-3)).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
        seen = evidence[bins(np.nan_to_num(images[index].astype(np.float32)))]
        seen = ndimage.gaussian_filter(seen, max(1.0, 0.1 * band) / outer.pixel)
        return _PULL * band * _doubt(outer.share(gap, index)) * seen


class _Solid:
    """A shape with no holes, given on the slices at `places`."""

    def __init__(self, shapes: np.ndarray, places: np.ndarray, pixel: np.ndarray) -> None:
        from scipy.interpolate import Akima1DInterpolator, CubicSpline

        self.shapes, self.places, self.pixel = shapes, places, pixel
        self.areas = shapes.sum(axis=(1, 2))
        present = np.flatnonzero(self.areas).tolist()
        self.maps = {n: _signed_distances(shapes[n], pixel) for n in present}
        self.centres = {n: np.array(ndimage.center_of_mass(shapes[n])) for n in present}
        self.spline = CubicSpline(places, np.eye(len(places)), bc_type="natural")
        self.area = (
            Akima1DInterpolator(places, self.areas, method="makima")
            if len(places) > 2
            else CubicSpline(places, self.areas)
        )

    def distances(self, gap: int, index: int) -> np.ndarray:
        """Each pixel's depth in the shape, on slice `index`, which follows drawn slice `gap`."""
        ends = [n for n in (gap, gap + 1) if n in self.maps]
        area = round(max(float(self.area(index)), self.areas[gap : gap + 2].min() / 2))
        if not ends or area < 1:
            return np.full(self.shapes.shape[1:], -np.inf)
        share = self.share(gap, index)
        blend = self.maps[ends[0]] if len(ends) == 1 else self._blend(gap, index, share)
        sigma = _SMOOTHING * max(0, blend.max()) * _doubt(share)
        blend = ndimage.gaussian_filter(blend, sigma / self.pixel, mode="nearest")
        area = min(area, blend.size)
        return blend - np.partition(blend, -area, axis=None)[-area] + 1e-6

    def share(self, gap: int, index: int) -> float:
        """How far slice `index` lies across its gap, from 0 to 1."""
        return (index - self.places[gap]) / (self.places[gap + 1] - self.places[gap])

    def _blend(self, gap: int, index: int, share: float) -> np.ndarray:
        weights = {gap: 1 - share, gap + 1: share}
        centre = sum(weight * self.centres[n] for n, weight in weights.items())
        shared = np.count_nonzero(self.shapes[gap] & self.shapes[gap + 1])
        apart = 1 - shared / self.areas[gap : gap + 2].min()
        alignment = min(1.0, apart / (1 - _ALIGNED_OVERLAP)) ** 2
        # The next drawn slice on each side bends the path: half a straight line, half a spline.
        curved = self.spline(index)
        parts = [
            (weights.get(n, 0) + curved[n])
            / 2
            * ndimage.shift(
                self.maps[n], alignment * (centre - self.centres[n]), order=1, mode="nearest"
            )
            for n in range(gap - 1, gap + 3)
            if n in self.maps
        ]
        return sum(parts[1:], parts[0])


def _doubt(share: float) -> float:
    """0 on a drawn slice, and 1 halfway between two."""
    return np.sqrt(4 * share * (1 - share))


def _signed_distances(shape: np.ndarray, pixel: np.ndarray) -> np.ndarray:
    """Positive inside. A shape that fills its whole slice has its edge just beyond it."""
    if shape.all():
        return ndimage.distance_transform_edt(np.pad(shape, 1), pixel)[1:-1, 1:-1]
    inside, outside = (ndimage.distance_transform_edt(each, pixel) for each in (shape, ~shape))
    return np.where(shape, inside - 0.5, 0.5 - outside).astype(np.float32)


def _slivers(inside: np.ndarray, depth: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The gaps that open between neighbouring structures when each is interpolated alone."""
    square = np.ones((_CLOSED_GAP + 1,) * 2, bool)
    contested = ndimage.maximum_filter(nearest, 3) != ndimage.minimum_filter(nearest, 3)
    return ndimage.binary_closing(inside, square) & contested & (depth > -_CLOSED_GAP)


def _paint_layers(
    section: np.ndarray, pair: np.ndarray, share: float, layers: Sequence[int]
) -> None:
    """Paint the layers whose boundaries lie `share` of the way between two drawn slices' own."""
    rows = np.arange(len(section))[:, None]
    layered = np.isin(pair, layers)
    bottom = np.where(layered, rows + 1, 0).max(axis=1)  # slice, column
    # A column that has no layers on one slice follows the nearer slice alone.
    shares = np.where(bottom.all(axis=0), share, float(share > 0.5))
    end = (1 - shares) * bottom[0] + shares * bottom[1]
    for number, label in enumerate(layers):
        top = np.where(np.isin(pair, layers[number:]), rows, bottom[:, None]).min(axis=1)
        start = (1 - shares) * top[0] + shares * top[1]
        section[(rows >= start.round()) & (rows < end.round())] = label
