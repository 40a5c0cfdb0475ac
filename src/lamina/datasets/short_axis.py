"""Picking the short-axis cine from the series of a cardiac MR study."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamina.formats import Found
from lamina.formats.exam import Outline

_FEWEST_SLICES = 3
_PART, _FEW_SLICES = "part of a stack", "a cine of one or two slices"
_PARALLEL = 0.999  # the cosine between two normals
_LONG_AXIS_LPS = np.array([0.64, -0.62, -0.45])  # from base to apex: left, forwards and down
_MOST_TILT_DEGREES = 45
_OTHER_KIND = re.compile(
    r"perf|flow|venc|molli|scout|locali[sz]|survey|(?<![a-z])(tag|grid|(t[12])?map|lge|dense)",
    re.IGNORECASE,
)


class Choice(NamedTuple):
    """The cines to segment in one study, and each other series with what it is."""

    kept: list[Found]
    left_out: dict[Found, str]


def short_axis_cines(found: Sequence[Found]) -> list[Choice]:
    """A choice for each MR study that has a cine. Where none is short-axis, none is `kept`."""
    studies: dict[object, list[tuple[Found, Outline]]] = defaultdict(list)
    for scan in found:
        if scan.outline:
            studies[scan.outline.exam.key].append((scan, scan.outline))
    return [_choice(own) for own in studies.values() if any(outline.cine for _, outline in own)]


def _choice(study: list[tuple[Found, Outline]]) -> Choice:
    candidates = [outline for _, outline in study if not _objection(outline)]
    best = max(map(_rank, candidates), default=None)
    most: dict[str, int] = defaultdict(int)  # a short stack under stress is no part of one at rest
    for outline in (outline for outline in candidates if _rank(outline) == best):
        most[outline.condition] = max(most[outline.condition], outline.slices)
    kept, left_out = [], {}
    for scan, outline in study:
        why = _objection(outline)
        if not why and _rank(outline) != best:
            why = "derived" if "DERIVED" in outline.image_type else "another view"
        if not why and outline.slices <= most[outline.condition] / 2:
            why = _PART
        if why:
            left_out[scan] = why
        else:
            kept.append(scan)
    stacks = [outline for scan, outline in study if scan in kept]
    for scan, outline in study:
        is_short = left_out.get(scan) in (_PART, _FEW_SLICES)
        if is_short and any(_continues(stack, outline) for stack in stacks):
            kept.append(scan)
            del left_out[scan]
    return Choice(kept, left_out)


def _continues(stack: Outline, part: Outline) -> bool:
    """Whether a short cine takes up where a stack ends, so that the heart needs both."""
    if not (stack.span_mm and part.span_mm and stack.normal and part.normal):
        return False
    cosine = float(np.dot(stack.normal, part.normal))
    (low, high), (first, last) = (
        sorted(stack.span_mm),
        sorted(np.sign(cosine) * np.array(part.span_mm)),
    )
    step = (high - low) / (stack.slices - 1)
    beyond, gap = max(last - high, low - first), max(first - high, low - last)
    alike = abs(cosine) > _PARALLEL and (stack.condition, stack.view) == (part.condition, part.view)
    return bool(alike and beyond > step / 2 and gap < 1.6 * step)


def _objection(outline: Outline) -> str:
    name = outline.description
    phase = {"P", "PHASE", "VELOCITY"} & set(outline.image_type[2:])
    if not outline.cine or phase or _OTHER_KIND.search(name):
        return "no cine" if not outline.cine else "another kind of sequence"
    if outline.view == "long axis":
        return "another view"
    return _FEW_SLICES if outline.slices < _FEWEST_SLICES else ""


def _rank(outline: Outline) -> tuple[bool, bool, bool]:
    """How likely a cine is short-axis. Its name counts too, as some hearts lie on the right."""
    named = outline.view == "short axis"
    along = abs(_LONG_AXIS_LPS @ np.array(outline.normal))
    lies_so = bool(along >= np.cos(np.radians(_MOST_TILT_DEGREES)))
    return named or lies_so, "DERIVED" not in outline.image_type, lies_so
