"""In which order a patient's visits took place."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lamina.datasets.names import natural
from lamina.datasets.patients import STUDY_CODE

_FIRST = re.compile(r"base(line)?|bl|pre([ _-]?op)?|before|rest|initial|scan|test")
_LATER = re.compile(r"follow[ _-]?up|fu|post([ _-]?op)?|after|stress|rescan|retest|final")
_UNITS = {"days?|d": 1, "weeks?|wk?": 7, "months?|mo?": 30.4375, "years?|yr?": 365.25}
_DATE = re.compile(r"(?:19|20)\d\d[._/-]?[01]\d[._/-]?[0-3]\d(?: \d+)?")
_COUNTED = re.compile(r"(\D*)\d{1,4}")


class Order(NamedTuple):
    """`visits` from the first on. If it is not `known`, they are as they were listed."""

    visits: list[str]
    known: bool


def in_order(days: Mapping[str, float | None]) -> Order:
    """By each visit's day, if all have one, and then by what their names say."""
    ranks = {visit: _rank(visit) for visit in days}
    keys: dict[str, tuple[object, ...]] = {}
    if None not in days.values():
        keys = {visit: (days[visit], ranks[visit] or ()) for visit in days}
    elif len({rank and rank[1] for rank in ranks.values() if not rank or rank[0] == 1}) <= 1:
        keys = {visit: rank for visit, rank in ranks.items() if rank}
    if len(set(keys.values())) < len(days):
        return Order(list(days), known=len(days) == 1)
    return Order(sorted(days, key=lambda visit: (keys[visit], natural(visit))), known=True)


def _rank(visit: str) -> tuple[int, str, float] | None:
    """First, counted or later; what is counted, as only like compares with like; and the count."""
    name = STUDY_CODE.sub("", visit).strip().casefold()
    if _FIRST.fullmatch(name) or _LATER.fullmatch(name):
        return (0 if _FIRST.fullmatch(name) else 2), "", 0
    if _DATE.fullmatch(name):
        return 1, "date", float(re.sub(r"\D", "", name).ljust(14, "0"))
    for unit, days in _UNITS.items():
        if match := re.fullmatch(rf"(?:{unit})[ _-]?(\d{{1,5}})|(\d{{1,5}})[ _-]?(?:{unit})", name):
            return 1, "days", days * int(match[1] or match[2])
    if match := _COUNTED.fullmatch(name):
        return 1, match[1].strip(" _-"), int(name.removeprefix(match[1]))
    return None
