"""The page's two modes: drawing a project's masks, and reviewing a cohort's."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from threading import Lock

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import LabelTable
from lamina.labelling import requests, structures
from lamina.labelling.cohort_store import CohortStore
from lamina.labelling.drawing import WHOLE, CaseState, Change, Drawing, SliceKey
from lamina.labelling.project_store import ProjectStore
from lamina.labelling.session import Outcome, Session
from lamina.labelling.store import Answer
from lamina.labelling.suggestions import Picker, count_overlap, is_untouched, stopping_signal
from lamina.labelling.tools import BoxTool
from lamina.labelling.training_process import (
    NoProposal,
    Proposal,
    Shortlist,
    TrainingEvent,
    TrainingProcess,
    write_renamed,
)
from lamina.measures import CaseMeasures, LayerCache, measure_case, related_cases, tabulate
from lamina.model.file import read_info
from lamina.viewer.retina import retina_block
from lamina.viewer.stack import Stack
from lamina.viewer.tables import case_panels

_FIRST_PROPOSALS = 200  # slices, whose first proposal is kept until they are finished
_MEASURED_CASES = 150
_RENAMED_MODEL = ".starting-model.safetensors"
_LEARNING_PAUSE_SECONDS = 3.0


class DrawingSession(Session):
    """Drawing from nothing, or on a data set's masks, while a model learns."""

    mode = "draw"
    store: ProjectStore
    training: TrainingProcess

    def __init__(self, store: ProjectStore, box: BoxTool, training: TrainingProcess) -> None:
        self.picker, self._given_model = Picker(store), training.setup.init
        self._first_proposals: OrderedDict[tuple[str, SliceKey], np.ndarray] = OrderedDict()
        super().__init__(store, box, training)
        self._rename_in_models()

    def status(self, request: requests.Status) -> Answer:
        return super().status(request) | {
            "match": stopping_signal(self.store.project.notes.matches.values()),
            "finished_slices": sum(map(self.store.finished_slices, self.store.names)),
        }

    def next(self) -> Answer:
        pick = self.picker.pick()
        self.training.tell(Shortlist(self.picker.shortlist()))
        return {"place": pick and pick.place.model_dump(), "reason": pick and pick.reason}

    def decide(self, verdict: requests.Verdict) -> Answer:
        if verdict.decision == "excluded":
            raise LaminaError(
                "Only a review excludes a case. Flag it, to leave it out of training."
            )
        return super().decide(verdict)

    def close(self) -> None:
        super().close()
        self.store.tidy()
        (self.store.folder / _RENAMED_MODEL).unlink(missing_ok=True)

    def _structures_changed(self) -> None:
        self.picker = Picker(self.store)
        self._rename_in_models()

    def _rename_in_models(self) -> None:
        """Give the models today's names. Each of their outputs stays the structure that it was."""
        project, setup = self.store.project, self.training.setup
        description = project.dataset.description

        def names(values: dict[int, int]) -> dict[int, str]:
            labels = description.labels
            return {own: labels.get(here, f"removed {here}") for own, here in values.items()}

        if setup.model.exists():
            own = read_info(setup.model).description.foreground
            write_renamed(setup.model, setup.model, names({value: value for value in own}))
        if self._given_model:
            values = project.notes.model_values
            matched = LabelTable.of(description).match(
                read_info(self._given_model).description.labels
            )
            new = {own: here for own, here in matched.items() if here not in values.values()}
            if (values := new | values) != project.notes.model_values:
                project.note(model_values=values)
            copy = self.store.folder / _RENAMED_MODEL
            is_renamed = write_renamed(self._given_model, copy, names(values))
            self.training.setup = replace(setup, init=copy if is_renamed else self._given_model)

    def _after_stroke(
        self,
        name: str,
        drawing: Drawing,
        state: CaseState,
        edit: requests.Edit,
        change: Change | None,
    ) -> CaseState:
        key = drawing.key(edit)
        is_open = drawing.voxels[key.region] == drawing.undrawn
        if is_untouched(drawing.picture(~is_open, edit.plane)):
            self._first_proposals.pop((name, key), None)
            if (seen := self.proposals.slice_as_seen(name, drawing, key)) is not None:
                self._first_proposals[name, key] = seen
            if len(self._first_proposals) > _FIRST_PROPOSALS:
                self._first_proposals.popitem(last=False)
        if state.decision == "accepted" and change and (change.after == drawing.undrawn).any():
            state = state.but(decision="")
        if edit.assisted and is_open.any():
            state = state.but(author="corrected")
        return structures.after_finishing(state, drawing, key) if edit.finish else state

    def _with_changed_mask(self, name: str, state: CaseState, action: requests.Action) -> CaseState:
        is_by_hand = not isinstance(action, requests.Undo | requests.Verdict)
        is_models = state.author in ("model", "accepted")
        return state.but(author="corrected") if is_by_hand and is_models else state

    def _slice_changed(self, name: str, drawing: Drawing, key: SliceKey) -> None:
        """Score the slice's first proposal against the finished slice, for the stopping signal."""
        project, place = self.store.project, drawing.place(name, key)
        assert place is not None
        title = f"{name}/{place.plane or 'own'}/{place.component}/{place.slice}"
        matches = dict(project.notes.matches)
        if not drawing.is_drawn(key):
            matches.pop(title, None)
        elif (first := self._first_proposals.get((name, key))) is not None:
            values = drawing.description.foreground
            matches[title] = count_overlap(first, drawing.voxels[key.region], values)
        if matches != project.notes.matches:
            project.note(matches=matches)

    def _accepted(
        self, name: str, drawing: Drawing, state: CaseState, verdict: requests.Verdict
    ) -> Outcome:
        """Finish every slice, with the proposal if that was shown, and else with background."""
        is_proposed = verdict.proposals and not drawing.is_finished
        proposal = self.proposals.as_seen(name, drawing) if is_proposed else None
        rest = drawing.description.background[0] if proposal is None else drawing.undrawn
        whole = drawing.over(proposal, rest)
        if proposal is not None and (whole == drawing.undrawn).any():
            raise LaminaError(
                "The model has not yet proposed every slice of this case. Wait a little, or clear "
                "Proposals to count all that is undrawn as background."
            )
        author = "accepted" if state.author == "model" else state.author
        if proposal is not None:
            author = "accepted" if drawing.is_blank else "corrected"
        state = state.but(author=author, undrawn=frozenset(), revisited=frozenset())
        return Change.between(WHOLE, drawing.voxels, whole), state

    def _teach(self) -> None:
        super()._teach()
        self.training.tell(Shortlist(self.picker.shortlist()))

    def _hear(self, event: TrainingEvent) -> None:
        super()._hear(event)
        if isinstance(event, Proposal):
            self.picker.consider(event)
            self.training.tell(Shortlist(self.picker.shortlist()))
        elif isinstance(event, NoProposal):
            self.picker.leave_out(event.case)


class ReviewSession(Session):
    """Judging and correcting a cohort's masks. A mask changes only where the reader changes it."""

    mode = "review"
    store: CohortStore

    def __init__(self, store: CohortStore, box: BoxTool, training: TrainingProcess | None) -> None:
        super().__init__(store, box, training)
        self._measured: OrderedDict[str, tuple[object, CaseMeasures]] = OrderedDict()
        self._was_listed = False
        self._measuring, self._layer_cache = Lock(), LayerCache()
        if training:
            store.pause_seconds = _LEARNING_PAUSE_SECONDS

    def overview(self) -> Answer:
        store = self.store
        if self._was_listed:
            store.reload()
        self._was_listed = True
        self._rows_changed(store.changed_elsewhere())
        is_second = store.cohort.second_reading
        reading = {
            "reader": store.reader,
            "second_reading": is_second,
            "structures_fixed": is_second,
        }
        return super().overview() | reading

    def status(self, request: requests.Status) -> Answer:
        self.store.wait_for_predict()
        self._rows_changed(self.store.changed_elsewhere())
        return super().status(request)

    def open(self, request: requests.Place) -> Answer:
        answer, name = super().open(request), self.store.name_of(request.case)
        own = self.store.case(name).file.resolve()
        series = [
            {"id": n, "name": title, "chosen": image.resolve() == own}
            for n, (title, image) in enumerate(self._series(name))
        ]
        frames = self._frames(name) if answer["stack"]["is_cine"] else None
        return answer | {
            "frames": frames and dict(zip(("ed", "es"), frames, strict=True)),
            "series": series,
        }

    def next(self) -> Answer:
        """The worst case that no reader has settled."""
        cases = map(self.store.case, self.store.names)
        waiting = (case for case in cases if not (case.decision or case.corrected))
        if case := next(waiting, None):
            return {"place": {"case": case.name}, "reason": ""}
        return {"place": None, "reason": "Every case has been read."}

    def numbers(self, request: requests.CaseRequest) -> Answer:
        """The case's numbers as they now are, also those that the table withholds."""
        store, name = self.store, self.store.name_of(request.case)
        own = self._measure(name)
        related = []
        for other in related_cases(store.cohort.cases, store.case(name)):
            with suppress(LaminaError):  # its own page says why
                if other.label and other.decision != "excluded":
                    related.append(self._measure(other.name))
        measured = tabulate([own, *related], withhold=False)
        measured = replace(measured, heart=tuple(h for h in measured.heart if name in h.cases))
        status = next(row for row in measured.cases if row.case == name)
        cycles = ((h.ed_frame, h.es_frame) for h in measured.heart if h.ed_frame and h.es_frame)
        frames = store.case(name).frames or next(cycles, None)
        return {
            "panel": case_panels(measured, store.dataset.description).get(name),
            "frames": frames and {"ed": frames[0] - 1, "es": frames[1] - 1},
            "findings": [asdict(one) for one in (*status.findings, *status.routine_events)],
        }

    def maps(self, request: requests.CaseRequest) -> Answer:
        """The thickness maps of a retina."""
        name = self.store.name_of(request.case)
        drawing, case = self.store.drawing(name), self.store.case(name)
        if not drawing.description.layers:
            raise LaminaError(f"{name} has no layers, so it has no thickness maps.")
        mask = drawing.mask(drawing.voxels.copy("F"))
        eye = case.eye or drawing.scan.laterality
        return retina_block(case, Stack(drawing.scan, mask, drawing.description, eye=eye))

    def choose(self, choice: requests.Choice) -> Answer:
        if choice.series is not None:
            return self._choose_series(choice, choice.series)
        if (choice.ed is None) != (choice.es is None):
            raise LaminaError("Lamina found no cardiac cycle in this mask. Correct it first.")
        frames = None if choice.ed is None else (choice.ed, choice.es)
        return self._change(choice, lambda name, drawing, state: (None, state.but(frames=frames)))

    def undo(self, request: requests.Undo) -> Answer:
        return self._settled(super().undo(request))

    def restore(self, request: requests.Restore) -> Answer:
        return self._settled(super().restore(request))

    def reader(self, request: requests.Reader) -> Answer:
        self.store.reader = request.name
        return {}

    def save_due(self) -> None:
        super().save_due()
        self._rows_changed(self.store.check_some_scans())

    def _structures_changed(self) -> None:
        self._measured.clear()

    def _settled(self, answer: Answer) -> Answer:
        """Write a mask that may be the prediction again, since it is then no longer corrected."""
        store, name = self.store, answer["case"]["name"]
        if not store.state(name).edited:
            store.save(name)
        return answer | {"case": store.listed(name)}

    def _measure(self, name: str) -> CaseMeasures:
        """One case's measurements. They are kept until its mask or its frames change."""
        store, cohort = self.store, self.store.cohort
        with store.lock:
            drawing = store.drawing(name) if store.opened(name) else None
            mask_key, case = drawing.revision if drawing else cohort.stamp(name), store.case(name)
            key, known = (mask_key, case.frames), self._measured.get(name)
            if known and known[0] == key:
                return replace(known[1], case=case)
            mask = drawing.mask(drawing.voxels.copy("F")) if drawing else cohort.read_mask(name)
        if drawing:
            mask = store.dataset.described(mask, case)
        is_unsettled = case.edited_frames and case.predicted and not case.frames
        predicted = cohort.read_prediction(name) if is_unsettled and mask.frame_count > 1 else None
        with self._measuring:
            measured = measure_case(
                case,
                mask,
                cohort.description,
                predicted=predicted,
                eye=drawing.scan.laterality if drawing else None,
                quick=True,
                layer_cache=self._layer_cache,
            )
            self._measured[name] = key, measured
            if len(self._measured) > _MEASURED_CASES:
                self._measured.popitem(last=False)
        return measured

    def _choose_series(self, choice: requests.Choice, number: int) -> Answer:
        from lamina.prediction import predict_series

        store, name = self.store, self.store.name_of(choice.case)
        store.refresh(name)
        with store.saving, store.lock:
            if not (choice.id and store.has_applied(name, choice.id)):
                series = self._series(name)
                if number >= len(series):
                    raise LaminaError(f"{name} has no such series. Reload the page.")
                store.save_all()
                network = self.training.setup.network if self.training else None
                predict_series(store.folder, name, series[number][1], store.reader, network=network)
                store.cohort.reload()
        return self._act(choice, lambda state: (None, state)) | {"open": name}

    def _series(self, name: str) -> list[tuple[str, Path]]:
        """A second reader may not change a case's scan, since that would change the table."""
        cohort = self.store.cohort
        return [] if cohort.second_reading else list(cohort.series(name))

    def _frames(self, name: str) -> tuple[int, int] | None:
        """End-diastole and end-systole as the reader chose them, or else as the mask has them."""
        if chosen := self.store.state(name).frames:
            return chosen
        try:
            frames = self.numbers(requests.CaseRequest(case=name))["frames"]
        except LaminaError:  # which the page shows in place of the numbers
            return None
        return frames and (frames["ed"], frames["es"])

    def _with_changed_mask(self, name: str, state: CaseState, action: requests.Action) -> CaseState:
        """The first edit fixes the two frames, lest an unseen frame take the place of either."""
        is_cine = self.store.drawing(name).voxels.shape[3] > 1
        if is_cine and not isinstance(action, requests.Undo):
            return state.but(frames=state.frames or self._frames(name))
        return state

    def _focus(self, name: str, key: SliceKey) -> None:
        # A model that began from nothing would only propose worse masks than the cohort has.
        if self.training and self.training.setup.init:
            super()._focus(name, key)
