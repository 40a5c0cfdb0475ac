"""What can be wrong with one mask: its values, and signs that it is only partly drawn."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from lamina.core.description import Description, as_toml
from lamina.core.errors import LaminaError
from lamina.core.overlaps import labels_in
from lamina.core.palette import label_text
from lamina.core.scan import LabelMap, Scan
from lamina.core.text import some
from lamina.datasets import partial_labels
from lamina.datasets.case import Case
from lamina.datasets.checks.between_cases import Surveyed
from lamina.datasets.dataset import Problem
from lamina.formats.values import refuse_scan, thin_values

BLURRED_VALUES = 4  # fewer thin labels than this may well be vessels or membranes

SAME_STRUCTURE = 0.3  # of the smaller of two slices, that lies over the other
CUT_OFF = 0.5  # of the largest slice: a structure that ends by itself has tapered more
WIDE_SLICES = 4  # a structure that is this many slices wide does not fit in one
STROKED_SHARE = 0.4  # of the masks; fewer are taken for odd cases of a thin structure
MISSING_SHARE = 1 / 3

# Most patients may lack these.
_FINDINGS = re.compile(
    r"tumou?r|lesion|cancer|oma\b|metasta|nodul|mass|cyst|fluid|o?edema|necro|enhanc|infarct|scar"
    r"|ha?emorrh|bleed|thromb|plaque|calci|effusion|polyp|stone|implant|stent|\b[gc]tv",
    re.IGNORECASE,
)

STROKE_WIDTH_PX = 6  # or a fiftieth of the picture, if that is more
STROKE_LENGTH = 12  # times its width; a hippocampus reaches 8, and ACDC's scribbles start at 40
CONTRAST = 0.5  # of a structure with what lies beside it, in deviations of that difference
EDGE = 1.15  # the gradient along a structure's outline, over that a little farther out

_SLICES = 5


def check_values(mask: LabelMap, counts: Mapping[int, int], description: Description) -> None:
    """Refuse a mask that was blurred, or that holds a value which the description lacks."""
    known = {*description.labels, *description.background, description.ignore}
    known |= {*description.region_labels}
    unnamed = [label for label in labels_in(counts, mask.overlaps) if label not in known]
    refuse_scan(mask, counts)
    if len(unnamed) >= BLURRED_VALUES:
        thin = thin_values(mask, counts).intersection(unnamed)
        if len(thin) >= max(BLURRED_VALUES, len(unnamed) / 2):
            raise LaminaError(
                f"{mask.title} looks blurred by resizing or by JPEG compression: {len(thin)} of "
                f"its {len(counts)} values lie only in thin rims and specks. Export it again as "
                "PNG, resizing with nearest neighbours only. If those are true labels, name them "
                "under [labels] in dataset.toml."
            )
    if unnamed and description.labels:
        values, them = ("values", "them") if len(unnamed) > 1 else ("value", "it")
        rest = max(counts, key=counts.__getitem__)
        hint = f" If {as_toml(rest)} marks unlabelled voxels, put ignore = {as_toml(rest)} there."
        raise LaminaError(
            f"{mask.title} holds the {values} {some(map(as_toml, unnamed))}, which the data set "
            f"does not name. Add {them} under [labels] in dataset.toml, or correct the mask."
            + hint
            * (rest in unnamed)
        )


@dataclass
class PartialSigns:
    """The masks that skip slices, and those of strokes, with the value that fills the rest."""

    skipping: list[Path] = field(default_factory=list)
    stroked: dict[Path, int] = field(default_factory=dict)
    examined: int = 0

    def look_at(
        self,
        case: Case,
        scan: Scan,
        mask: LabelMap,
        counts: Mapping[int, int],
        description: Description,
    ) -> None:
        if case.author != "person" or partial_labels.is_stated_complete(case, description):
            return
        file, rest = case.label or case.file, max(counts, key=counts.__getitem__)
        if description.ignore in counts:
            if case.drawn == "all":
                return
            rest = partial_labels.blank_value(description)
        self.examined += 1
        values = [value for value in counts if value not in (rest, description.ignore)]
        if not description.layers and are_strokes(scan, mask, values):
            self.stroked[file] = rest
        elif case.drawn == "all" and skips_slices(mask, description):
            self.skipping.append(file)

    def problems(self) -> Iterator[Problem]:
        if self.skipping:
            message = (
                f"{some(self.skipping, 3)}: only some slices seem to be drawn, and the others "
                'count as background. If they are unlabelled, put drawn = "slices" in '
                "dataset.toml, or in a drawn column of cases.csv. If the masks are complete, put "
                'drawn = "all".'
            )
            yield Problem(self.skipping[0], message, fatal=False)
        # Where the background is itself a stroke, one mask is proof enough.
        if any(self.stroked.values()) or len(self.stroked) > STROKED_SHARE * self.examined:
            file, rest = max(self.stroked.items(), key=lambda item: item[1] != 0)
            background = " with background = [the value of the strokes outside the structures]"
            message = (
                f"{some(self.stroked, 3)}: the labels are thin strokes that follow no edge in the "
                f"scan, and all else counts as drawn. If they are scribbles, put ignore = "
                f"{as_toml(rest)} in dataset.toml{background * (rest == 0)}. If the masks are "
                'complete, put drawn = "all".'
            )
            yield Problem(file, message, fatal=False)


def skips_slices(mask: LabelMap, description: Description) -> bool:
    """Whether a structure goes on beyond empty slices, or is too wide for its only slice."""
    if min(mask.geometry.shape) < 3:
        return False
    marked = mask.voxels != partial_labels.blank_value(description)
    axis = partial_labels.drawn_axis(mask, marked)
    all_areas = partial_labels.slice_areas(marked, axis)
    lone = partial_labels.abruptness(all_areas) >= partial_labels.LONE_SLICES
    frame = all_areas.sum(axis=0).argmax()
    slices = np.moveaxis(marked[..., frame] if marked.ndim == 4 else marked, axis, 0)
    areas, steps = all_areas[:, frame], mask.geometry.steps
    drawn = np.flatnonzero(areas)
    if len(drawn) == 1:
        width = np.sqrt(areas.max() * np.prod(steps) / steps[axis])
        return bool(width > WIDE_SLICES * steps[axis])
    for before, after in pairwise(drawn):
        smaller = min(areas[before], areas[after])
        abrupt = after > before + 1 and (lone or smaller > CUT_OFF * areas.max())
        if abrupt and (slices[before] & slices[after]).sum() > SAME_STRUCTURE * smaller:
            return True
    return False


def missing_organs(surveyed: Surveyed, description: Description) -> Iterator[Problem]:
    """Labels that many volumes lack. A table with an `undrawn` column has answered for its rows."""
    foreground = set(description.foreground)
    volumes = [
        (case, labels_in(summary.label_voxels, description.overlaps))
        for case, summary in surveyed
        if summary.shape[0] > 1 and case.author == "person" and "undrawn" not in case.bookkeeping
        if foreground & set(summary.label_voxels) and description.ignore not in summary.label_voxels
    ]
    lacking = {
        value: cases
        for value in sorted(foreground & description.labels.keys())
        for cases in [[case for case, held in volumes if value not in held]]
        if max(1, MISSING_SHARE * len(volumes)) < len(cases) < len(volumes)
        if not _FINDINGS.search(description.labels[value])
    }
    if lacking:
        first = next(iter(lacking.values()))[0]
        listed = some(f"{description.labels[v]} ({len(cases)})" for v, cases in lacking.items())
        example = "|".join(label_text(v) for v, cases in lacking.items() if first in cases)
        message = (
            f"Many of the {len(volumes)} masks lack a label, which counts as background there: "
            f"{listed}. If nobody drew it, list it in an undrawn column of cases.csv, such as "
            f"{example} for {first.label}. If it is truly absent, leave that column empty."
        )
        yield Problem(first.label or first.file, message, fatal=False)


def drawn_after_all(surveyed: Surveyed) -> Iterator[Problem]:
    """Masks that hold a label which their row lists as undrawn."""
    if masks := [c.label for c, s in surveyed if c.label and {*c.undrawn} & {*s.label_voxels}]:
        message = (
            f"{some(masks, 3)}: a label that cases.csv lists as undrawn is drawn there, but is "
            "neither scored nor measured. If it is finished, take it out of undrawn."
        )
        yield Problem(masks[0], message, fatal=False)


def are_strokes(scan: Scan, mask: LabelMap, values: Collection[int]) -> bool:
    """Whether all of `values` are long and thin, and at least half are invisible in the scan."""
    step = max(1, mask.geometry.slices_shape[0] // 32) | 1
    labels, images = mask.slices_4d[::step], scan.slices_4d[::step]
    areas = np.isin(labels, list(values)).sum(axis=(1, 2))
    fullest = np.argsort(areas, axis=None)[-_SLICES:]
    index, frame = np.unravel_index(fullest, areas.shape)
    labels = labels[index, :, :, frame]
    regions = [region for value in values if (region := labels == value).any()]
    widest = max(STROKE_WIDTH_PX, min(labels.shape[1:]) / 50)
    widths = [_width(region) for region in regions]
    if not regions or max(widths) > widest:
        return False
    length = sum(r.sum() / width for r, width in zip(regions, widths, strict=True))
    if length < STROKE_LENGTH * max(widths) * sum(r.any(axis=(1, 2)).sum() for r in regions):
        return False
    channels = images[index, :, :, frame][..., None] if mask.components > 1 else images[index]
    hidden = sum(
        not any(_shows(region, channel) for channel in np.moveaxis(channels, 3, 0))
        for region in regions
    )
    return 2 * hidden >= len(regions)


def _width(region: np.ndarray) -> float:
    """Twice the area over the outline, which is the width of a long band."""
    outline = sum(np.count_nonzero(np.diff(region, axis=axis)) for axis in (1, 2))
    return 2 * np.count_nonzero(region) / max(outline, 1)


def _shows(region: np.ndarray, image: np.ndarray) -> bool:
    """Whether the region differs from its surroundings, or has an edge along its outline."""
    from scipy import ndimage

    def grown(by: int) -> np.ndarray:
        return ndimage.maximum_filter(region, (1, 2 * by + 1, 2 * by + 1))

    image = image.astype(np.float32)
    rim = grown(1)
    beside = grown(3) & ~rim
    window = (1, 9, 9)
    weights = ndimage.uniform_filter(beside.astype(np.float32), window)
    near = region & (weights > 0.01)
    if not near.any():
        return True
    difference = image[near] - ndimage.uniform_filter(image * beside, window)[near] / weights[near]
    if abs(difference.mean()) > CONTRAST * difference.std() + 1e-4 * np.abs(image[near]).mean():
        return True
    gradient = ndimage.gaussian_gradient_magnitude(image, 1, axes=(1, 2))
    return bool(gradient[rim & ~region].mean() > EDGE * gradient[beside].mean())
