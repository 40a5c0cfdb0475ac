"""One sitting at the page: what each request does to the masks, the proposals and the training.

`Session` holds what drawing and reviewing share, and `modes` has what each adds.
"""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import count
from time import time
from typing import ClassVar, Literal

import numpy as np

from lamina.core.errors import LaminaError
from lamina.labelling import requests, tools
from lamina.labelling.drawing import WHOLE, CaseState, Change, ConflictError, Drawing, SliceKey
from lamina.labelling.store import Answer, Store, stamp_of
from lamina.labelling.suggestions import Proposals, stopping_signal
from lamina.labelling.training_process import (
    Focus,
    NoProposal,
    Pause,
    Proposal,
    TrainingCases,
    TrainingEvent,
    TrainingProcess,
    TrainingProgress,
)
from lamina.viewer.encoding import encode, encode_labels

_UNDO_STEPS, _UNDO_BYTES = 2000, 2**28
_PENDING_FILLS = 3  # cases
_BOX_PAUSE_SECONDS = 3.0

Outcome = tuple[Change | None, CaseState]


@dataclass(frozen=True)
class _Step:
    """What one action did, so that it can be undone. `voxels` is its packed `Change`, if any."""

    case: str
    scan: str
    voxels: bytes
    before: CaseState
    after: CaseState
    key: SliceKey | None


class Session(ABC):
    """The requests that drawing and reviewing share. Each is answered by the method of its name.

    Args:
        store: Where the masks are kept.
        box: The box tool.
        training: The process that learns from the masks, if there is one.
    """

    mode: ClassVar[Literal["draw", "review"]]

    def __init__(self, store: Store, box: tools.BoxTool, training: TrainingProcess | None) -> None:
        self.store, self.box_tool, self.training = store, box, training
        self.proposals = Proposals(store.undrawn)
        self._steps: OrderedDict[str, _Step] = OrderedDict()
        self._fills: OrderedDict[str, tools.PendingFill] = OrderedDict()
        self._unproposed: dict[str, str] = {}  # why the model cannot segment a case
        self._scans: dict[str, str] = {}  # the digest of each scan, as it was last opened
        self._revisions, self._revision = count(1), 0
        self._changed_rows: dict[str, int] = {}  # the revision at which each last changed
        self._taught_writes = 0
        if training:
            training.listen = self._hear
            self._teach()

    # Looking

    def overview(self) -> Answer:
        store, description = self.store, self.store.dataset.description
        return {
            "mode": self.mode,
            "identity": store.identity,
            "folder": str(store.folder),
            "structures": store.structures(),
            "modality": description.modality,
            "background": description.background,
            "undrawn": store.undrawn,
            "learning": self.training is not None,
            "revision": self._revision,
            "cases": [store.listed(name) for name in store.names],
        }

    def cases(self, request: requests.Since) -> Answer:
        revision, changed = self._revision, self._changed_rows.copy().items()
        known = set(self.store.names)
        names = (name for name, own in changed if own > request.since and name in known)
        return {"revision": revision, "cases": [self.store.listed(name) for name in names]}

    def open(self, request: requests.Place) -> Answer:
        store, name = self.store, self.store.name_of(request.case)
        row = store.listed(name)
        try:
            store.refresh(name)
            drawing = store.drawing(name)
        finally:
            if store.listed(name) != row:
                self._rows_changed([name])
        if self._scans.setdefault(name, drawing.scan_digest) != drawing.scan_digest:
            self._scans[name] = drawing.scan_digest
            self._restart_training()
        proposal = self.proposals.of(name, drawing) if self.mode == "draw" else None
        return {"stack": drawing.header(store.case(name), proposal), "scan": drawing.scan_digest}

    def slice(self, view: requests.View) -> Answer:
        name = self.store.name_of(view.case)
        drawing = self.store.drawing(name)
        key, image = drawing.key(view), drawing.image(view)
        if not view.preview:
            self._focus(name, key)
        with self.store.lock:  # so that the stamp is that of these voxels
            stamp, fill = self._stamp(name, drawing), self._fill_of(name, drawing)
            blocks = {
                "drawn": drawing.voxels[key.region].copy("F"),
                "proposal": self.proposals.show(name, drawing, key, not view.preview),
                "fill": fill.block(drawing, key) if fill else None,
            }
            missing = self.store.state(name).missing(key) if drawing.is_drawn(key) else []
        arrays = {"image": encode(np.moveaxis(image, 2, 0) if drawing.scan.rgb else image)}
        for kind, block in blocks.items():
            if block is not None:
                arrays[kind] = encode_labels(drawing.picture(block, view.plane))
        return {"stamp": stamp, "missing": missing, "arrays": arrays}

    def status(self, request: requests.Status) -> Answer:
        store = self.store
        progress = self.training.progress if self.training else TrainingProgress("off")
        answer: Answer = {
            "training": asdict(progress),
            "match": stopping_signal(()),
            "finished_slices": 0,
            "box": self.box_tool.status,
            "trouble": store.trouble,
        }
        if place := request.place:
            name = store.name_of(place.case)
            drawing, state = store.drawing(name), store.state(name)
            key, fill = drawing.key(place), self._fill_of(name, drawing)
            self._focus(name, key)
            keys = list(enumerate(drawing.keys(place.plane, key.frame)))
            answer |= {
                "stamp": self._stamp(name, drawing),
                "finished": [n for n, k in keys if drawing.is_drawn(k) and not state.missing(k)],
                "edited": [n for n, own in keys if own in state.edited],
                "filled": [n for n, own in keys if fill and fill.changes(own)],
                "missing": sorted(state.undrawn),
                "trouble": store.trouble or self._unproposed.get(name, ""),
            }
        return answer | {"structures": store.structures(), "revision": self._revision}

    @abstractmethod
    def next(self) -> Answer:
        """The `place` to open next, and the `reason`."""

    def versions(self, request: requests.CaseRequest) -> Answer:
        return {"versions": self.store.versions(self.store.name_of(request.case))}

    # Changing a mask

    def edit(self, edit: requests.Edit) -> Answer:
        def stroke(name: str, drawing: Drawing, state: CaseState) -> Outcome:
            key, change = drawing.key(edit), drawing.stroke(edit)
            if change is None and not edit.finish:
                return None, state
            state = self._after_stroke(name, drawing, state, edit, change)
            return change, state.but(edited=state.edited | {key})

        return self._change(edit, stroke)

    def piece(self, request: requests.Piece) -> Answer:
        return self._change(request, lambda _, drawing, s: (tools.piece(drawing, request), s))

    def smooth(self, request: requests.Smoothing) -> Answer:
        return self._change(request, lambda _, drawing, s: (tools.smoothed(drawing, request), s))

    def fill(self, request: requests.Fill) -> Answer:
        name = self.store.name_of(request.case)
        with self.store.lock:
            drawing = self.store.drawing(name)
            self._fills.pop(name, None)
            change = tools.filled(drawing, self.store.state(name), request)
            fill = self._fills[name] = tools.PendingFill(change, drawing.scan_digest)
            if len(self._fills) > _PENDING_FILLS:
                self._fills.popitem(last=False)
        key = drawing.key(request)
        keys = drawing.keys(request.plane, key.frame)
        if request.along == "frames":
            keys = [key._replace(frame=n) for n in range(drawing.voxels.shape[3])]
        return {"filled": [n for n, own in enumerate(keys) if fill.changes(own)]}

    def keep_fill(self, request: requests.KeepFill) -> Answer:
        def keep(name: str, drawing: Drawing, state: CaseState) -> Outcome:
            if not (fill := self._fill_of(name, drawing)):
                raise LaminaError("There is no fill to keep. Fill between the slices again.")
            if request.stamp and not request.stamp.endswith(f" {fill.token}"):
                raise ConflictError("The fill was made again in another tab. Look at it first.")
            return fill.change.rebased(drawing.voxels), state

        answer = self._change(request, keep, "Before a fill")
        self.drop_fill(request)
        name = self.store.name_of(request.case)
        return answer | {"stamp": self._stamp(name, self.store.drawing(name))}

    def drop_fill(self, request: requests.CaseRequest) -> Answer:
        self._fills.pop(self.store.name_of(request.case), None)
        return {}

    def restore(self, request: requests.Restore) -> Answer:
        def restored(name: str, drawing: Drawing, _: CaseState) -> Outcome:
            voxels, state = self.store.version(name, request.version)
            if voxels.shape != drawing.voxels.shape:
                raise LaminaError(f"Version {request.version} of {name} does not fit its scan.")
            return Change.between(WHOLE, drawing.voxels, voxels), state

        return self._change(request, restored, "Before a version was restored")

    def undo(self, request: requests.Undo) -> Answer:
        """Take back one action. Whatever has been done since, in any tab, stays."""
        name, step = self.store.name_of(request.case), self._steps.get(request.of)

        def undone(state: CaseState) -> Outcome:
            if step is None or step.case != name:
                raise LaminaError("That change is too old to undo. Restore an earlier version.")
            change = None
            if step.voxels:
                drawing = self.store.drawing(name)
                if drawing.scan_digest != step.scan:
                    raise ConflictError(f"The scan or the labels of {name} have changed since.")
                change = Change.unpack(step.voxels).inverse().rebased(drawing.voxels)
            return change, state.undone(step.before, step.after)

        return self._act(request, undone, key=step.key if step else None)

    def name(self, wanted: requests.Structures) -> Answer:
        """Add, rename, reorder and remove structures."""

        def change() -> None:
            self.store.set_structures(wanted)
            self._steps.clear()
            self._fills.clear()
            self._rows_changed(self.store.names)
            self._structures_changed()

        training = self.training
        has_model = training and (training.setup.init or training.setup.model.exists())
        if training and not has_model and training.progress.state in ("starting", "waiting"):
            change()  # it has learned nothing, and a new process would cost the reader time
            self._teach()
        else:
            self._restart_training(change)
        return {}

    def box(self, request: requests.Box) -> Answer:
        drawing = self.store.drawing(self.store.name_of(request.case))
        if self.training:
            self.training.tell(Pause(time() + _BOX_PAUSE_SECONDS))
        outline = self.box_tool.outline(drawing, request)
        return {"outline": encode_labels(outline.astype(np.uint8))}

    def box_weights(self, request: requests.BoxWeights) -> Answer:
        self.box_tool.prepare(request.download)
        return self.box_tool.status

    # Deciding

    def decide(self, verdict: requests.Verdict) -> Answer:
        def noted(state: CaseState) -> CaseState:
            state = state.but(**verdict.model_dump(include={"decision", "note"}, exclude_none=True))
            if verdict.decision == "excluded" and not state.note.strip():
                raise LaminaError("An exclusion needs a reason. Write one in the note.")
            return state

        def accepted(name: str, drawing: Drawing, state: CaseState) -> Outcome:
            if verdict.stamp and verdict.stamp.partition(" ")[0] != drawing.revision:
                raise ConflictError("The mask has changed since it was shown. Look at it again.")
            if self._fill_of(name, drawing):
                raise ConflictError("Keep or discard the fill first.")
            return self._accepted(name, drawing, noted(state), verdict)

        if verdict.decision == "accepted":
            return self._change(verdict, accepted, "Before it was accepted")
        return self._act(verdict, lambda state: (None, noted(state)))

    def note(self, request: requests.Note) -> Answer:
        """If another tab has changed the note meanwhile, both texts are kept."""

        def noted(state: CaseState) -> Outcome:
            is_seen = state.note == request.was or state.note in request.note
            note = request.note if is_seen else " / ".join(filter(None, (state.note, request.note)))
            return None, state.but(note=note)

        return self._act(request, noted)

    def train(self) -> Answer:
        if self.training is None:
            raise LaminaError("Nothing learns in a review. Use `lamina label` for that.")
        self.training.start()
        return {}

    # For the server

    def save_due(self) -> None:
        """Write the masks whose reader has paused, and have the model learn from them."""
        self.store.save_all(only_due=True)
        if self.store.writes != self._taught_writes:
            self._teach()

    def close(self) -> None:
        if self.training:
            self.training.stop()
        self.store.save_all()

    # How every change is made

    def _change(
        self,
        action: requests.Action,
        compute: Callable[[str, Drawing, CaseState], Outcome],
        milestone: str = "",
    ) -> Answer:
        """Apply an action on the mask. With a `milestone`, the mask so far becomes a version."""
        store, name = self.store, self.store.name_of(action.case)
        if milestone and not store.has_applied(name, action.id):
            store.refresh(name)
            store.checkpoint(name, milestone)
        return self._act(action, lambda state: compute(name, self._drawing(name, action), state))

    def _drawing(self, name: str, action: requests.Action) -> Drawing:
        drawing = self.store.drawing(name)
        if action.scan not in ("", drawing.scan_digest):
            raise ConflictError(f"The scan or the labels of {name} have changed. Reload the page.")
        return drawing

    def _act(
        self,
        action: requests.Action,
        compute: Callable[[CaseState], Outcome],
        key: SliceKey | None = None,
    ) -> Answer:
        """Apply an action once, however often it comes. It is on disk when this returns."""
        store, name, changed = self.store, self.store.name_of(action.case), 0
        store.before_change(name)
        with store.lock:
            if not (action.id and store.has_applied(name, action.id)):
                before = store.state(name)
                change, state = compute(before)
                if change:
                    state = self._with_changed_mask(name, state, action)
                    changed = int(np.count_nonzero(change.changed))
                store.commit(name, action.id, change, state)
                self._rows_changed([name])
                drawing = store.opened(name)
                if drawing and isinstance(action, requests.Edit):
                    key = drawing.key(action)
                    if fill := self._fill_of(name, drawing):
                        fill.drop(key)  # the stroke holds what the reader kept of it
                scan = drawing.scan_digest if drawing else ""
                packed = change.packed if change else b""
                self._remember(action.id, _Step(name, scan, packed, before, store.state(name), key))
                if drawing and key:
                    self._slice_changed(name, drawing, key)
            drawing = store.opened(name)
            stamp = self._stamp(name, drawing) if drawing else ""
            return {"case": store.listed(name), "stamp": stamp, "changed": changed}

    def _remember(self, action_id: str, step: _Step) -> None:
        steps = self._steps
        steps[action_id] = step
        size = sum(len(own.voxels) for own in steps.values())
        while len(steps) > _UNDO_STEPS or (size > _UNDO_BYTES and len(steps) > 1):
            size -= len(steps.popitem(last=False)[1].voxels)

    def _rows_changed(self, names: Iterable[str]) -> None:
        for name in names:
            self._changed_rows[name] = revision = next(self._revisions)
            self._revision = revision

    def _stamp(self, name: str, drawing: Drawing) -> str:
        """Changes with whatever the page shows of a mask: the voxels, the proposal, the fill."""
        fill = self._fill_of(name, drawing)
        return f"{drawing.revision} {self.proposals.stamp(name)} {fill.token if fill else ''}"

    def _fill_of(self, name: str, drawing: Drawing) -> tools.PendingFill | None:
        fill = self._fills.get(name)
        return fill if fill and fill.scan == drawing.scan_digest and not fill.is_empty else None

    # What drawing and reviewing do differently

    def _after_stroke(
        self,
        name: str,
        drawing: Drawing,
        state: CaseState,
        edit: requests.Edit,
        change: Change | None,
    ) -> CaseState:
        """The state once a stroke is made. `drawing` does not have the stroke yet."""
        return state

    @abstractmethod
    def _with_changed_mask(self, name: str, state: CaseState, action: requests.Action) -> CaseState:
        """The state to save with any change of the mask, which is about to be made."""

    @abstractmethod
    def _structures_changed(self) -> None:
        """Called once they have changed, while no model is learning."""

    def _slice_changed(self, name: str, drawing: Drawing, key: SliceKey) -> None:  # noqa: B027
        """Called after a stroke, and after it is undone."""

    def _accepted(
        self, name: str, drawing: Drawing, state: CaseState, verdict: requests.Verdict
    ) -> Outcome:
        return None, state

    # Training

    def _focus(self, name: str, key: SliceKey) -> None:
        if self.training:
            self.training.tell(Focus(self.store.case(name), key))

    def _teach(self) -> None:
        self._taught_writes = self.store.writes
        if self.training:
            cases = tuple(replace(case, split="train") for case in self.store.training_cases())
            stamps: dict[str, object] = {c.name: (stamp_of(c.label), c.undrawn) for c in cases}
            dataset = replace(self.store.dataset, cases=cases, problems=())
            self.training.tell(TrainingCases(dataset, stamps))

    def _restart_training(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Forget every proposal, since the scans or the structures are not what they were."""
        was_started = self.training and self.training.stop()
        try:
            meanwhile()
        finally:
            self.proposals.clear()
            self._unproposed.clear()
            self._teach()
            if self.training and was_started:
                self.training.start()

    def _hear(self, event: TrainingEvent) -> None:
        if isinstance(event, Proposal):
            self.proposals.add(event)
        elif isinstance(event, NoProposal):
            self._unproposed[event.case] = event.message
