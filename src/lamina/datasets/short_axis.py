"""Picking the short-axis cine from the series of a cardiac MR study."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamina.formats import Found
from lamina.formats.exam import Outline

_FEWEST_SLICES = 3
_LONG_AXIS_LPS = np.array([0.64, -0.62, -0.45])  # from base to apex: left, forwards and down
_MOST_TILT_DEGREES = 45
_SHORT_AXIS = re.compile(r"(?<![a-z])(sax?|kax?|short[ _-]?ax(is)?)(?![a-z])", re.IGNORECASE)
_OTHER_VIEW = re.compile(
    r"(?<![a-z])(lax|[hv]la|[lr]vot|long[ _-]?ax(is)?|[234][ _-]?(ch?v?|chambers?))(?![a-z])",
    re.IGNORECASE,
)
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
    most = max((outline.slices for outline in candidates if _rank(outline) == best), default=0)
    kept, left_out = [], {}
    for scan, outline in study:
        why = _objection(outline)
        if not why and _rank(outline) != best:
            why = "derived" if "DERIVED" in outline.image_type else "another view"
        if not why and outline.slices <= most / 2:
            why = "part of a stack"
        if why:
            left_out[scan] = why
        else:
            kept.append(scan)
    return Choice(kept, left_out)


def _objection(outline: Outline) -> str:
    name = outline.description
    phase = {"P", "PHASE", "VELOCITY"} & set(outline.image_type[2:])
    if not outline.cine or phase or _OTHER_KIND.search(name):
        return "no cine" if not outline.cine else "another kind of sequence"
    if _OTHER_VIEW.search(name) and not _SHORT_AXIS.search(name):
        return "another view"
    return "a cine of one or two slices" if outline.slices < _FEWEST_SLICES else ""


def _rank(outline: Outline) -> tuple[bool, bool, bool]:
    """A name comes first: it is all that tells a heart on the right from a long-axis view."""
    named = bool(_SHORT_AXIS.search(outline.description))
    along = abs(_LONG_AXIS_LPS @ np.array(outline.normal))
    lies_so = bool(along >= np.cos(np.radians(_MOST_TILT_DEGREES)))
    return named or lies_so, "DERIVED" not in outline.image_type, lies_so
