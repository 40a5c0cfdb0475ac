"""Proposing masks a slab at a time, so that the slice on the screen never waits for a long scan."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from math import ceil, prod
from random import Random

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import name_key
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset
from lamina.datasets.pairing import Failure
from lamina.formats.values import integer_type
from lamina.labelling.messages import Focus, News, Proposal, Shortlist
from lamina.model.info import ModelInfo
from lamina.model.predictor import Model

SLAB_VOXELS = 2**22
_LEAST_SLICES = 4
_OPEN_SCANS = 2
_SCOUTED = 6  # cases of the shortlist, by each model

Slab = tuple[int, int, int]  # the frame, and the start and stop along the stored slice axis


class Proposer:
    def __init__(self, send: Callable[[News], None]) -> None:
        self.send, self.steps, self._random = send, 0, Random(0)
        self.model: Model | None = None
        self._scans: OrderedDict[str, Scan] = OrderedDict()
        self._unreadable: set[str] = set()
        self._scouted: set[str] = set()
        self._focus = ""
        self._proposed: dict[Slab, int] = {}  # of the case in focus, after how many steps

    def use(self, model: Model, steps: int) -> None:
        self.model, self.steps, self._scouted = model, steps, set()

    def propose_shown(self, dataset: Dataset, focus: Focus | None) -> bool:
        """Propose the slice on the screen, unless this model has. Returns whether it did."""
        slabs = self._outdated(dataset, focus)
        if not (focus and slabs):
            return False
        across = self._scans[focus.case.name].geometry.slice_axis == focus.axis
        shown = [
            slab
            for slab in slabs
            if slab[0] == focus.frame and (not across or slab[1] <= focus.index < slab[2])
        ]
        # Other frames and slabs can wait for a round, once they have any proposal at all.
        whole = sum(slab[0] == 0 for slab in self._slabs(self._scans[focus.case.name])) == 1
        playing = focus.frame > 0 and any(self.steps == n for n in self._proposed.values())
        if not (across or whole) or playing:
            shown = [slab for slab in shown if slab not in self._proposed]
        return bool(shown) and self._propose(dataset, focus.case, shown[0])

    def propose_rest(self, dataset: Dataset, focus: Focus | None) -> bool:
        """Propose the stalest other part of the open case."""
        slabs = self._outdated(dataset, focus)
        if not (focus and slabs):
            return False
        slab = min(slabs, key=lambda s: (s[0] != focus.frame, self._proposed.get(s, -1)))
        return self._propose(dataset, focus.case, slab)

    def scout(self, dataset: Dataset, shortlist: Shortlist | None) -> bool:
        """Propose a part of the next case on the shortlist, for the picker to weigh."""
        done = self._scouted | self._unreadable
        cases = [case for case in shortlist.cases if case.name not in done] if shortlist else []
        if not (self.model and cases) or len(self._scouted) >= _SCOUTED:
            return False
        self._scouted.add(cases[0].name)
        if scan := self._scan(dataset, cases[0]):
            self._propose(dataset, cases[0], self._random.choice(self._slabs(scan)))
        return True

    def _outdated(self, dataset: Dataset, focus: Focus | None) -> list[Slab]:
        if not (self.model and focus and (scan := self._scan(dataset, focus.case))):
            return []
        if focus.case.name != self._focus:
            self._focus, self._proposed, self._scouted = focus.case.name, {}, set()
        return [slab for slab in self._slabs(scan) if self._proposed.get(slab) != self.steps]

    def _scan(self, dataset: Dataset, case: Case) -> Scan | None:
        assert self.model is not None
        view = self.model.info.preprocessing
        if case.name in self._unreadable:
            return None
        try:
            scan = self._scans.pop(case.name, None) or dataset.read_scan(case)
            view.frames(scan)
        except LaminaError as error:
            self._refuse(case, error)
            return None
        self._scans[case.name] = scan.cut_in(view.plane)
        if len(self._scans) > _OPEN_SCANS:
            del self._scans[next(name for name in self._scans if name != self._focus)]
        return self._scans[case.name]

    def _refuse(self, case: Case, error: LaminaError) -> None:
        self._unreadable.add(case.name)
        self.send(Failure(case.name, str(error)))

    def _slabs(self, scan: Scan) -> list[Slab]:
        assert self.model is not None
        slices = scan.geometry.slices_shape[0]
        count = min(ceil(prod(scan.geometry.shape) / SLAB_VOXELS), slices // _LEAST_SLICES) or 1
        edges = [slices * n // count for n in range(count + 1)]
        frames = range(self.model.info.preprocessing.frames(scan))
        return [(frame, *span) for frame in frames for span in pairwise(edges)]

    def _propose(self, dataset: Dataset, case: Case, slab: Slab) -> bool:
        assert self.model is not None
        scan, model, (frame, start, stop) = self._scans[case.name], self.model, slab
        grid, frames = scan.geometry, model.info.preprocessing.frames(scan)
        if case.name == self._focus:
            self._proposed[slab] = self.steps
        box = tuple(slice(start, stop) if n == grid.slice_axis else slice(None) for n in range(3))
        if stop - start < grid.slices_shape[0]:  # a piece may join the rest in another slab
            members = (replace(m, info=m.info.decoded(largest_only=())) for m in model.members)
            model = replace(model, members=tuple(members))
        try:
            part = _part(scan.frame(frame) if frames > 1 else scan, box)
            found = model.segment(part, review=False, uncertainty=True)
        except LaminaError as error:
            self._refuse(case, error)
            return True
        assert found.uncertainty is not None
        labels = _renumbered(found.mask.voxels, model.info, dataset.description)
        unsure = found.uncertainty.slices.sum(axis=(1, 2)) / 100
        inside = np.isin(found.mask.slices, model.info.description.foreground).sum(axis=(1, 2))
        usual = inside.sum() / max(np.count_nonzero(inside), 1)
        first = grid.slices_shape[0] - stop if grid.slicing.flips[0] else start
        doubt = dict(enumerate((unsure / (usual + unsure + 1)).tolist(), first))
        shape = (*grid.shape, frames)
        self.send(Proposal(case.name, shape, frame, box, labels, grid.plane, doubt, self.steps))
        return True


def _part(scan: Scan, box: tuple[slice, ...]) -> Scan:
    """Where the part lies in the patient is of no account to a model."""
    voxels, grid = scan.voxels[box], scan.geometry
    offsets = grid.slice_offsets_mm and grid.slice_offsets_mm[box[2]]
    grid = replace(grid, shape=voxels.shape[:3], slice_offsets_mm=offsets)
    return replace(scan, voxels=voxels, geometry=grid)


def _renumbered(labels: np.ndarray, info: ModelInfo, description: Description) -> np.ndarray:
    """A model's structures under the project's values: by name, and else by value.

    Where the names show that the two number differently, a value proves nothing.
    """
    own = {name_key(name): value for value, name in description.labels.items()}
    learned = info.description.labels.items()
    named = {value: own[name_key(name)] for value, name in learned if name_key(name) in own}
    if any(old != new for old, new in named.items()):
        kept = set(info.description.background) & set(description.background)
    else:
        kept = {*description.foreground, *description.background}
    moves = {v: named.get(v, v if v in kept else description.background[0]) for v in info.values}
    shared = {parts: value for value, parts in description.overlaps.items()}
    for value, parts in info.description.overlaps.items():  # or else one of the labels it joins
        held = tuple(sorted({moves.get(label, 0) for label in parts} - {*description.background}))
        moves[value] = shared.get(held, held[-1] if held else description.background[0])
    result = np.empty(labels.shape, integer_type(min(moves.values()), max(moves.values())))
    for old, new in moves.items():
        result[labels == old] = new
    return result
