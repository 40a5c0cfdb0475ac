"""Which moments make one cardiac cycle, and which of them are its two ends."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamina.measures.heart.moments import Moment, Part
from lamina.scoring.statistics import grouped

_STATE_PHASES = "End their names in _ED and _ES, or give cases.csv a phase column."
_COUNTER = re.compile(r"(?<![a-z])(scan|study|series|time(point)?|tp|[tvmy])[ _-]?\d+", re.I)


class Cycle(NamedTuple):
    study: str
    patient: str
    moments: Sequence[Moment]


class NoCycleError(Exception):
    """The moments have no end-diastole and end-systole. The message is the row's note."""


def cycles(moments: Sequence[Moment]) -> Iterator[Cycle]:
    """The moments of each study, patient and visit, each under a name of its own."""
    studies = grouped(moments, lambda moment: (moment.study, moment.patient))
    uses = Counter(study for study, _ in studies)
    for (study, patient), own in studies.items():
        visits = grouped(own, lambda moment: moment.visit)
        for visit, chosen in visits.items():
            words = [patient if uses[study] > 1 else "", study, visit if len(visits) > 1 else ""]
            yield Cycle(" ".join(filter(None, words)), patient, chosen)


def is_assumed(moments: Sequence[Moment]) -> bool:
    """Whether these are two masks of which nothing says that they are phases of one cycle."""
    return len(moments) == 2 and all(m.phase is None and m.number is None for m in moments)


def ends(moments: Sequence[Moment], lead: Part) -> tuple[Moment, Moment]:
    """End-diastole and end-systole: as stated, or else where `lead` is largest and smallest."""
    _check_one_cycle(moments, lead)
    stated = {moment.phase: moment for moment in moments}
    ed, es = stated.get("ed"), stated.get("es")
    for moment, phase in ((ed, "end-diastole"), (es, "end-systole")):
        if moment and not moment.size(lead):
            raise NoCycleError(f"There is no {lead.upper()} at {phase}, in {moment.case}.")
    if ed and es:
        return ed, es
    free = [m for m in moments if m.phase is None and (m.number is not None or is_assumed(moments))]
    needed = 2 - bool(ed) - bool(es)
    if len(free) < needed:
        if sum(moment.phase != "other" for moment in moments) < 2:
            raise NoCycleError("Both end-diastole and end-systole of one visit are needed.")
        raise NoCycleError(f"Which masks make one cycle is unknown. {_STATE_PHASES}")
    sized = sorted((m for m in free if m.size(lead)), key=lambda moment: moment.size(lead))
    if len(sized) < needed:
        raise NoCycleError(
            f"There is no {lead.upper()} in {len(free) - len(sized)} of {len(moments)} frames. "
            "Both end-diastole and end-systole are needed."
        )
    ed, es = ed or sized[-1], es or sized[0]
    if ed.size(lead) <= es.size(lead):
        raise NoCycleError(f"The {lead.upper()} does not contract, so these frames are no cycle.")
    return ed, es


def _check_one_cycle(moments: Sequence[Moment], lead: Part) -> None:
    phases = Counter(moment.phase for moment in moments)
    numbers = Counter(moment.number for moment in moments if moment.number is not None)
    for count, what in (
        (phases["ed"], "end-diastole"),
        (phases["es"], "end-systole"),
        (max(numbers.values(), default=0), "the same frame"),
    ):
        if count > 1:
            raise NoCycleError(
                f"{count} masks are {what}, so they are not one cycle. If they are of different "
                "visits, give cases.csv a visit column."
            )
    first = moments[0]
    if len({all(moment.geometry.known) for moment in moments}) > 1 or any(
        moment.geometry.order_onto(first.geometry) is None
        for moment in moments
        if moment.geometry is not first.geometry
    ):
        raise NoCycleError("The frames are on different grids, so they are not one cycle.")
    if is_assumed(moments):
        counters = ({found[0] for found in _COUNTER.finditer(m.case)} for m in moments)
        if set.symmetric_difference(*counters):
            raise NoCycleError(f"The two masks may be of two examinations. {_STATE_PHASES}")
