"""Which slice to draw next: one that the model doubts, in a patient who has been drawn least."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock

import numpy as np

from lamina.core.errors import LaminaError
from lamina.datasets import Case
from lamina.labelling.messages import Proposal
from lamina.labelling.project import finished_slices
from lamina.labelling.requests import Place
from lamina.labelling.store import Store

_SHORTLIST = 12
_REMEMBERED = 8  # proposals; older ones are the opinion of a model that has since moved on
_MOST_TRIED = 50  # cases that are opened for one pick


@dataclass(frozen=True)
class Pick:
    place: Place
    reason: str


class Picker:
    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, Lock()
        names = [case.name for case in store.project.cases]
        self.numbers = {name: number for number, name in enumerate(names)}
        self._dealt = [hashlib.sha256(name.encode()).digest() for name in names]
        self._doubts: OrderedDict[str, Proposal] = OrderedDict()
        self._looked: Counter[str] = Counter()
        self._offered: set[Place] = set()
        self._passed: Counter[str] = Counter()  # patients whose slice was offered and left
        self._spent: set[str] = set()

    def consider(self, proposal: Proposal) -> None:
        with self._lock:
            self._looked[proposal.case] += 1
            self._doubts.pop(proposal.case, None)
            self._doubts[proposal.case] = proposal
            if len(self._doubts) > _REMEMBERED:
                self._doubts.popitem(last=False)

    def leave_out(self, name: str) -> None:
        self._spent.add(name)

    def shortlist(self) -> tuple[Case, ...]:
        """The cases that the model should look through next."""
        ranked, turns = self._ranked()
        ranked.sort(key=lambda case: (turns[case.patient], self._looked[case.name]))
        return tuple(ranked[:_SHORTLIST])

    def pick(self) -> Pick | None:
        """No slice is offered twice, so asking again passes over the last one."""
        for pick in self._picks():
            if pick.place not in self._offered:
                self._offered.add(pick.place)
                self._passed[self.store.case(pick.place.case).patient] += 1
                return pick
        return None

    def _ranked(self) -> tuple[list[Case], Counter[str]]:
        """The cases with work left, and how many turns each patient has had."""
        project = self.store.project
        finished: Counter[str] = Counter()
        for case in project.cases:
            finished[case.patient] += finished_slices(case)
        held = project.dataset.held_out_patients
        open_cases = [
            case
            for case in project.cases
            if case.patient not in held
            and case.name not in self._spent
            and not case.extra.get("decision")
            and (case.label is None or project.owns(case.label))
        ]
        turns = finished | self._passed
        open_cases.sort(
            key=lambda case: (turns[case.patient], self._dealt[self.numbers[case.name]])
        )
        return open_cases, turns

    def _picks(self) -> Iterator[Pick]:
        ranked, turns = self._ranked()
        fresh = {c.name for c in ranked if turns[c.patient] == turns[ranked[0].patient]}
        with self._lock:
            looked = [proposal for name, proposal in self._doubts.items() if name in fresh]
        doubts = [(doubt, p, index) for p in looked for index, doubt in p.doubt.items()]
        for _, proposal, index in sorted(doubts, key=lambda entry: -entry[0]):
            number = self.numbers[proposal.case]
            drawing = self.store.drawing(number)
            place = Place(case=number, plane=proposal.plane, component=proposal.frame, slice=index)
            if (drawing.at(drawing.voxels, place) == drawing.undrawn).any():
                reason = (
                    "Picked as the slice that the model doubts most, in a few scans of the "
                    "patients you have drawn least."
                )
                yield Pick(drawing.normal(place), reason)
        predicted = self.store.project.notes.predicted
        scores = {name: mask.score or 0 for name, mask in predicted.items()}
        ranked.sort(key=lambda case: (turns[case.patient], -scores.get(case.name, 0)))
        for case in ranked[:_MOST_TRIED]:
            reason = "Picked as a central slice of a patient you have drawn least."
            if mask := predicted.get(case.name):
                reason = " ".join(["Picked by its review score.", "; ".join(mask.reasons)])
            yield from (Pick(place, reason) for place in self._from_the_middle(case))

    def _from_the_middle(self, case: Case) -> Iterator[Place]:
        number = self.numbers[case.name]
        try:
            finished = self.store.drawing(number).finished()
        except LaminaError:  # which the page says when the case is opened
            finished = np.ones((1, 1), bool)
        if finished.all():
            self.leave_out(case.name)
        left = np.argwhere(~finished).tolist()
        for index, frame in sorted(left, key=lambda at: (at[1], abs(at[0] - len(finished) // 2))):
            yield Place(case=number, component=frame, slice=index)
