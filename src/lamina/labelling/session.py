"""One sitting: what each request of the page does to the masks, the proposals and the trainer."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.datasets import Author, Case
from lamina.datasets.pairing import Failure
from lamina.labelling import requests, stopping, structures
from lamina.labelling.drawing import Drawing, with_frames
from lamina.labelling.messages import Focus, Lesson, News, Proposal, Setup, Shortlist
from lamina.labelling.picker import Picker
from lamina.labelling.project import finished_slices, with_cells
from lamina.labelling.proposals import Proposals
from lamina.labelling.requests import Place
from lamina.labelling.store import Store, stamp_of
from lamina.labelling.trainer import Trainer

Answer = dict[str, Any]
_KEPT_PREDICTION = (
    "These proposals are the folder's predictions. To have them improve as you correct, start "
    "`lamina label` with --model and the model that made them."
)


class Session:
    def __init__(self, store: Store, setup: Setup) -> None:
        self.store, self.project, self.picker = store, store.project, Picker(store)
        self.proposals = Proposals(self.project.description.ignore or 0)
        self.trainer = Trainer(setup, self._hear)
        self._first_seen: dict[Place, np.ndarray] = {}  # proposals, before any stroke on them
        self._unproposed: dict[str, str] = {}
        self._revision = 0  # counts the changes to the list of cases
        self._teach()

    def overview(self) -> Answer:
        description = self.project.description
        return {
            "identity": self.project.notes.identity,
            "folder": str(self.project.folder),
            "structures": structures.listed(description),
            "modality": description.modality,
            "background": description.background,
            "undrawn": description.ignore,
            "revision": self._revision,
            "cases": [self._listed(case) for case in self.project.cases],
        }

    def open(self, place: Place) -> Answer:
        case, drawing = self.store.case(place.case), self._drawing(place.case)
        plane = place.plane if place.plane in drawing.planes else None
        proposal = self.proposals.of(case.name, drawing)
        names = [(own, own or drawing.scan.geometry.plane) for own in drawing.planes]
        return {
            "stack": drawing.header(case, self.project.description, plane, proposal),
            "plane": plane,
            "planes": [{"plane": own, "name": name} for own, name in names],
        }

    def slice(self, place: Place) -> Answer:
        stamp, drawing = self._stamp(place.case), self._drawing(place.case)
        self._focus(place, drawing)
        proposal = self.proposals.show(self.store.case(place.case).name, drawing, place)
        return {"stamp": stamp, "arrays": drawing.encoded(place, proposal)}

    def status(self, watching: requests.Watching) -> Answer:
        cases = self.project.cases
        answer = {
            "training": asdict(self.trainer.progress),
            "match": stopping.signal(self.project.notes.matches.values()),
            "finished_slices": sum(map(finished_slices, cases)),
            "structures": structures.listed(self.project.description),
            "revision": self._revision,
        }
        if place := watching.place:
            stamp, drawing = self._stamp(place.case), self._drawing(place.case)
            self._focus(place, drawing)
            own = drawing.normal(place)
            finished = np.flatnonzero(drawing.finished(own.plane)[:, own.component]).tolist()
            trouble = self._unproposed.get(cases[place.case].name, "")
            if not (trouble or self._is_outdone(cases[place.case])):
                trouble = _KEPT_PREDICTION
            answer |= {"stamp": stamp, "finished": finished, "trouble": trouble}
        return answer

    def edit(self, edit: requests.Edit) -> Answer:
        with self.store.lock:
            case, old = self.store.case(edit.case), self._drawing(edit.case)
            new, place = old.edited(edit, self.project.description), old.normal(edit)
            before, after = (d.at(d.voxels, place) != d.undrawn for d in (old, new))
            if stopping.is_untouched(before):
                self._first_seen.pop(place, None)
                if (seen := self.proposals.slice_as_seen(case.name, old, place)) is not None:
                    self._first_seen[place] = seen
            assisted = bool(self.proposals.stamp(case.name)) and not before.all()
            author: Author = "corrected" if assisted or case.author != "person" else "person"
            self.store.save(edit.case, new, author, milestone=before.all() != after.all())
            self._score(case, place, new.at(new.voxels, place) if after.all() else None)
            return self._changed(edit.case, case)

    def decide(self, verdict: requests.Verdict) -> Answer:
        with self.store.lock:
            case = self.store.case(verdict.case)
            if verdict.decision == "accepted":
                self._accept(verdict.case, verdict.proposals)
            cells = verdict.model_dump(include={"decision", "note"}, exclude_none=True)
            self.project.update(verdict.case, with_cells(self.store.case(verdict.case), cells))
            return self._changed(verdict.case, case)

    def next(self) -> Answer:
        pick = self.picker.pick()
        self._shortlist()
        return {"place": pick and pick.place.model_dump(), "reason": pick and pick.reason}

    def versions(self, place: Place) -> Answer:
        listed = [asdict(kept) for kept in self.store.versions(place.case).listed()]
        return {"versions": [{k: v for k, v in kept.items() if k != "file"} for kept in listed]}

    def restore(self, version: requests.Version) -> Answer:
        with self.store.lock:
            case = self.store.case(version.case)
            self.store.restore(version.case, version.version)
            return self._changed(version.case, case)

    def name(self, wanted: requests.Structures) -> Answer:
        with self.store.lock:
            project = self.project
            in_use = any(case.label for case in project.cases) or bool(project.notes.predicted)
            project.describe(structures.renamed(project.description, wanted, in_use))
            self._teach()
        return {}

    def train(self) -> Answer:
        self.trainer.start()
        return {}

    def _accept(self, number: int, with_proposals: bool) -> None:
        case, drawing = self.store.case(number), self._drawing(number)
        proposal = self.proposals.as_seen(case.name, drawing) if with_proposals else None
        if (
            proposal is not None
            and (drawing.over(proposal, drawing.undrawn) == drawing.undrawn).any()
        ):
            raise LaminaError(
                "The model has not yet proposed every slice of this case. Wait a little, or clear "
                "Proposals to count all that is undrawn as background."
            )
        whole = replace(
            drawing, voxels=drawing.over(proposal, self.project.description.background[0])
        )
        author = case.author if proposal is None else "corrected" if case.label else "accepted"
        self.store.save(number, whole, author, milestone=True)

    def _score(self, case: Case, place: Place, finished: np.ndarray | None) -> None:
        key = f"{case.name}/{place.plane or 'own'}/{place.component}/{place.slice}"
        matches = dict(self.project.notes.matches)
        if finished is None:
            matches.pop(key, None)
        elif place in self._first_seen:
            values = self.project.description.foreground
            matches[key] = dict(stopping.count_match(self._first_seen[place], finished, values))
        if matches != self.project.notes.matches:
            self.project.note(matches=matches)

    def _changed(self, number: int, before: Case) -> Answer:
        case = self.store.case(number)
        self._revision += self._listed(case) != self._listed(before)
        self._teach()
        return {"case": self._listed(case)}

    def _listed(self, case: Case) -> Answer:
        return {
            "name": case.name,
            "patient": case.patient,
            "held_out": case.split in ("valid", "test"),
            "has_mask": case.label is not None,
            "finished_slices": finished_slices(case),
            **{column: case.extra.get(column, "") for column in ("decision", "note")},
        }

    def _drawing(self, number: int) -> Drawing:
        """The case, with its predicted mask as the first proposal."""
        case, drawing = self.store.case(number), self.store.drawing(number)
        predicted = self.project.notes.predicted.get(case.name)
        if predicted and not self.proposals.stamp(case.name) and case.name not in self._unproposed:
            try:
                earlier = replace(case, label=self.project.path(predicted.mask))
                mask = self.project.dataset.read_mask(earlier, drawing.scan)
                self.proposals.begin_with(case.name, with_frames(mask.voxels))
            except LaminaError as error:
                self._unproposed[case.name] = str(error)
        return drawing

    def _stamp(self, number: int) -> str:
        case = self.store.case(number)
        return f"{self.proposals.stamp(case.name)} {stamp_of(case.label)}"

    def _focus(self, place: Place, drawing: Drawing) -> None:
        place = drawing.normal(place)
        grid = drawing.scan.geometry.cut_in(place.plane)
        index = grid.slices_shape[0] - 1 - place.slice if grid.slicing.flips[0] else place.slice
        case = self.store.case(place.case)
        if self._is_outdone(case):
            self.trainer.tell(Focus(case, place.component, grid.slice_axis, index))

    def _is_outdone(self, case: Case) -> bool:
        """A model that began from nothing is no match for the one that predicted the case."""
        return case.name not in self.project.notes.predicted or bool(self.trainer.setup.init)

    def _teach(self) -> None:
        cases, held = self.project.cases, self.project.dataset.held_out_patients
        taught = [c for c in cases if c.label and not c.flagged and c.patient not in held]
        training = tuple(replace(case, split="train") for case in taught)
        dataset = replace(self.project.dataset, cases=training, problems=())
        self.trainer.tell(Lesson(dataset, {case.name: stamp_of(case.label) for case in taught}))
        self._shortlist()

    def _shortlist(self) -> None:
        self.trainer.tell(Shortlist(tuple(filter(self._is_outdone, self.picker.shortlist()))))

    def _hear(self, news: News) -> None:
        if isinstance(news, Proposal):
            self.proposals.add(news)
            self.picker.consider(news)
            self._shortlist()
        elif isinstance(news, Failure):
            self._unproposed[news.case] = news.message
            self.picker.leave_out(news.case)
