"""When a scan was taken, under which condition, and how much of the body it covers.

These decide whether two scans of a patient are repeats, parts of one stack, or different rows.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import numpy as np

from lamina.core.geometry import Geometry
from lamina.core.text import natural
from lamina.datasets.case import Case
from lamina.datasets.names import STUDY_CODE, visit_in
from lamina.scoring.statistics import grouped

_CONDITION = re.compile(
    r"(?<![a-z])(rest|stress|exercise|(?:pre|post|non)[ _-]?(?:contrast|gad)|arterial|portal"
    r"|venous|inspiration|expiration|supine|prone)(?![a-z])"
)

# Headings of the user's own columns that say under what condition a scan was taken.
_CONDITION_COLUMNS = re.compile(
    r"state|stage|protocol|sequence|contrast|time[ _]?point|position|posture|side|modality"
)
_PLACEHOLDER_DAYS = (-9999, -999, 9999, 99999, 999999)
_PLACEHOLDER_DATES = (date(1970, 1, 1), date(9999, 1, 1), date(9999, 12, 31))

# Where in a study a visit lies, by its name.
_SCREENING, _FIRST, _COUNTED, _LATER, _LAST = range(5)
_STAGES = {
    _SCREENING: r"screen(ing)?|scr|enroll?ment|run in",
    _FIRST: r"base ?(line)?|bl|bsl|pre ?\D*|before\D*|rest|initial|index|scan|test"
    r"|randomi[sz]ation",
    _LATER: r"follow ?up|fu|post ?\D*|after\D*|stress|re ?scan|re ?test|mid\D*|interim",
    _LAST: r"final|last|exit|eo[ts]|end( of \D+)?",
}
_KINDS = {"fu": r"follow ?up|fu", "eot": r"eot|end of (treatment|therapy)"}
_UNIT_DAYS = {
    "hours?|hrs?|h": 1 / 24,
    "days?|d": 1,
    "weeks?|wks?|w": 7,
    "months?|mths?|mos?|mon|m": 30.4375,
    "years?|yrs?|y": 365.25,
}
_NUMBER = r"-?\d{1,5}(?:\.\d+)?"
_NUMERALS = {
    word: str(number)
    for words in (
        "first second third fourth fifth sixth seventh eighth ninth tenth",
        "one two three four five six seven eight nine ten eleven twelve",
        "i ii iii iv v vi vii viii ix",
    )
    for number, word in enumerate(words.split(), 1)
}
_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%d%b%Y", "%b %d %Y", "%B %d %Y")
_MONTHS = ("%Y %m", "%b %Y", "%B %Y")


class Occasion(NamedTuple):
    """A visit's name, the day of the scan counted from any start, and a condition such as rest."""

    visit: str = ""
    day: float | None = None
    condition: str = ""

    @property
    def key(self) -> tuple[str, float | None, str]:
        """Equal for the scans of one visit and condition."""
        return self.visit.casefold(), self.day, self.condition.casefold()


class VisitOrder(NamedTuple):
    """`visits` from the first on. If the order is not `known`, they are as they were listed.

    `days` has the day of each visit for which a table, a header or the name gives one.
    """

    visits: list[tuple[str, float | None]]
    known: bool
    days: Mapping[tuple[str, float | None], float | None]


def occasions_of(cases: Sequence[Case]) -> dict[str, Occasion]:
    """By name, each case's visit, day and condition, as its table, header and name give them.

    A case with no day gets that of its visit's other cases, if they agree.
    """
    found = {}
    for own in grouped(cases, lambda case: case.patient).values():
        # Days from any start and dates cannot be mixed.
        counted = {
            c.name: c.visit_day for c in own if c.visit_day not in (None, *_PLACEHOLDER_DAYS)
        }
        dated = {c.name: float(c.date.toordinal()) for c in own if c.date and _is_real(c.date)}
        days = counted if len(counted) >= len(dated) else dated
        for same in grouped(own, lambda case: _visit_of(case).casefold()).values():
            known = {days[case.name] for case in same if case.name in days}
            visit, shared = _visit_of(same[0]), known.pop() if len(known) == 1 else None
            differing = _differing_columns(same)
            for case in same:
                condition = _condition_of(case, visit, differing)
                found[case.name] = Occasion(visit, days.get(case.name, shared), condition)
    return found


def _is_real(day: date) -> bool:
    return day.year > 1904 and day not in _PLACEHOLDER_DATES  # spreadsheets count from there


def _visit_of(case: Case) -> str:
    return case.visit or visit_in(case)


def _differing_columns(cases: Sequence[Case]) -> list[str]:
    """The user's own columns that give the cases of one visit different conditions."""
    cells = grouped((item for case in cases for item in case.extra.items()), lambda item: item[0])
    values = {key: {cell.casefold() for _, cell in own if cell} for key, own in cells.items()}
    return [
        key
        for key, own in values.items()
        if len(own) > 1
        and (_CONDITION_COLUMNS.fullmatch(key) or any(map(_CONDITION.fullmatch, own)))
    ]


def _condition_of(case: Case, visit: str, columns: Sequence[str]) -> str:
    named = (word for word in _CONDITION.findall(case.name.casefold()) if word not in visit.lower())
    words = [case.condition] if case.condition else [*named]
    words += [case.extra.get(column, "") for column in columns]
    return " ".join(dict.fromkeys(filter(None, words)))


def in_order(visits: Sequence[tuple[str, float | None]]) -> VisitOrder:
    """One patient's (name, day) pairs in order: by day if all have one, else by their names."""
    names = {visit: _plain(visit[0]) for visit in visits}
    ranks = {visit: _rank(name) for visit, name in names.items()}
    days = {visit: visit[1] for visit in visits}
    if None in days.values():
        days = _days_named(names) or days
    keys: dict[tuple[str, float | None], tuple[object, ...]] = {}
    if None not in days.values():
        keys = {visit: (days[visit], ranks[visit] or ()) for visit in visits}
    elif all(ranks.values()) and _comparable([rank for rank in ranks.values() if rank]):
        keys = {visit: (rank, visit[1] or 0) for visit, rank in ranks.items()}
    if len(set(keys.values())) < len(visits):
        # Days that differ still tell the order of all but the visits that share one.
        if None not in days.values() and len(set(days.values())) > 1:
            order = sorted(visits, key=lambda visit: (days[visit], natural(visit[0])))
            return VisitOrder(order, list(days.values()).count(days[order[0]]) == 1, days)
        return VisitOrder(list(visits), len(visits) == 1, days)
    return VisitOrder(sorted(visits, key=keys.__getitem__), True, days)


_Rank = tuple[int, str, tuple[float, ...]]  # the stage; what is counted; and the counts


def _plain(visit: str) -> str:
    """In lower case, with spaces between words. A minus sign and a decimal point stay."""
    name = STUDY_CODE.sub("", visit).casefold().strip()
    name = re.sub(r"^ses(sion)?[ _-](?=\D)|(?<=\d)(st|nd|rd|th)\b", "", name)
    name = re.sub(r"[_/(),:]|(?<=\S)-|-(?!\d)|\.(?!\d(\D|$))|\.(?=\d\.)", " ", name)
    return " ".join(_NUMERALS.get(word, word) for word in name.split())


def _rank(name: str) -> _Rank | None:
    if month := _parsed(name, _MONTHS):
        return _COUNTED, "month of a year", (month.toordinal(),)
    if day := _parsed(re.sub(r"^(\d{8}) \d+$", r"\1", name), _YEAR_FIRST):
        return _COUNTED, "date", (day.toordinal(), *map(float, re.findall(r"^\d{8} (\d+)$", name)))
    if len(re.findall(r"\d+", name)) > 2:
        return None
    if not re.match(r"c(ycle)? ?\d", name):
        # "V2 month 6" is at month 6: a unit that stands before its number is tried first.
        for form in (r"(?<![a-z])(?:{}) ?({})", r"(?<![a-z\d])(?=({1}) ?(?:{0})\b)"):
            for unit, days in _UNIT_DAYS.items():
                if match := re.search(form.format(unit, _NUMBER), name):
                    before = bool(re.search(r"\b(pre|before)", name))
                    return _SCREENING if before else _COUNTED, "days", (days * float(match[1]),)
    if numbers := re.findall(_NUMBER, name):
        words = re.sub(rf"{_NUMBER}| ", "", name)
        words = re.sub(r"^(v|vis|visit)$", "", re.sub(r"^follow ?up$", "fu", words))
        is_later = re.fullmatch(_STAGES[_LATER], words)
        return _LATER if is_later else _COUNTED, words, tuple(map(float, numbers))
    name = re.sub(r" (visit|scan|exam|mri)$", "", name)
    kind = next((kind for kind, words in _KINDS.items() if re.fullmatch(words, name)), "")
    return next(((n, kind, ()) for n, words in _STAGES.items() if re.fullmatch(words, name)), None)


def _comparable(ranks: Sequence[_Rank]) -> bool:
    """Whether only like is counted with like: visit 3 is neither before nor after week 2."""
    counted = {kind for stage, kind, _ in ranks if stage == _COUNTED}
    later = {kind for stage, kind, _ in ranks if stage == _LATER}
    before_zero = any(stage == _COUNTED and counts[0] < 0 for stage, _, counts in ranks)
    has_first = any(stage == _FIRST for stage, _, _ in ranks)
    # "post" may lie on either side of month 3, and a follow-up on either side of a treatment's end.
    is_open = (counted and later - {"fu"}) or {"fu", "eot"} <= {kind for _, kind, _ in ranks}
    return len(counted) <= 1 and len(later) <= 1 and not (before_zero and has_first) and not is_open


def _days_named(
    names: Mapping[tuple[str, float | None], str],
) -> dict[tuple[str, float | None], float | None] | None:
    """The days, if every name is a date or a number of days. 03/04/2024 must be unambiguous."""
    counted = [re.fullmatch(r"(?:day|d) ?(-?\d+)", name) for name in names.values()]
    if all(counted):
        return {
            visit: float(match[1]) for visit, match in zip(names, counted, strict=True) if match
        }
    readings = set()
    for form in ("%d %m %Y", "%m %d %Y"):
        dates = [_parsed(name, (*_YEAR_FIRST, form)) for name in names.values()]
        if all(dates):
            readings.add(tuple(float(day.toordinal()) for day in dates if day))
    return dict(zip(names, readings.pop(), strict=True)) if len(readings) == 1 else None


def _parsed(name: str, forms: Sequence[str]) -> date | None:
    if re.search(r"(19|20)\d\d", name) and (len(name) == 8 or not name.isdigit()):
        for form in forms:
            with suppress(ValueError):
                return datetime.strptime(name, form).date()
    return None


_REPEATED_SHARE = 0.75


class Coverage(NamedTuple):
    """The block of space that a scan covers. `normal` runs across its slices."""

    centre_mm: np.ndarray
    normal: np.ndarray
    size_mm: np.ndarray  # across the slices, then within them
    step_mm: float
    placed: bool  # whether the header says where it lies
    parallel: bool  # False for radial and circular B-scans

    @classmethod
    def of(cls, geometry: Geometry, placed: bool) -> "Coverage":
        axis, last = geometry.slice_axis, np.array(geometry.shape) - 1
        size = [geometry.shape[n] * geometry.steps[n] for n in geometry.slicing.axes]
        centre = geometry.positions(np.array([0 * last, last])).mean(axis=0)
        normal = geometry.affine[:3, axis] / geometry.steps[axis]
        if min(geometry.shape) == 1 and not placed:
            # B-scans and other pictures are samples of one place, unless their true widths differ.
            size = [1, 1, size[2] if geometry.slices_spacing_mm.across else 1]
        parallel = geometry.raster is not None
        return cls(centre, normal, np.array(size), geometry.steps[axis], placed, parallel)

    def shared_with(self, other: "Coverage") -> float:
        """How much the two have in common, from 0 to 1, as a share of the larger."""
        if not (self.placed and other.placed):
            sizes = np.array([self.size_mm, other.size_mm])
            return float((sizes.min(axis=0) / sizes.max(axis=0)).min())
        depths = self.size_mm[0], other.size_mm[0]
        shared = min(-self.gap_to(other), *depths) / max(depths)
        return max(float(shared), 0) if self.is_in_line_with(other) else 0

    def gap_to(self, other: "Coverage") -> float:
        """The millimetres between two stacks that are in line. An overlap is negative."""
        apart = abs((other.centre_mm - self.centre_mm) @ self.normal)
        return float(apart - (self.size_mm[0] + other.size_mm[0]) / 2)

    def is_in_line_with(self, other: "Coverage") -> bool:
        """Whether the slices are parallel to within 15°, and one stack lies over the other."""
        move = other.centre_mm - self.centre_mm
        aside = np.linalg.norm(move - (move @ self.normal) * self.normal)
        return bool(abs(self.normal @ other.normal) > 0.966 and aside < self.size_mm[1:].min() / 3)

    def is_repeated_by(self, other: "Coverage") -> bool:
        """Whether the two cover the same place, in the same pattern."""
        return self.parallel == other.parallel and self.shared_with(other) >= _REPEATED_SHARE

    def is_continued_by(self, other: "Coverage") -> bool:
        """Whether each of two stacks in line has slices that the other lacks, and many of them."""
        beyond = min(self.size_mm[0], other.size_mm[0]) + self.gap_to(other)
        return (
            self.is_in_line_with(other)
            and beyond > min(self.step_mm, other.step_mm) / 2
            and not self.is_repeated_by(other)
        )
