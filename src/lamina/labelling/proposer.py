"""Proposing masks a slab at a time, so that the slice on the screen never waits for a long scan."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from math import ceil, prod
from random import Random

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import LabelTable
from lamina.core.scan import Scan
from lamina.datasets import Case, Dataset
from lamina.formats.values import integer_type
from lamina.labelling.drawing import SliceKey, with_frames
from lamina.labelling.store import stamp_of
from lamina.labelling.training_process import Focus, NoProposal, Proposal, Shortlist, TrainingEvent
from lamina.model.info import ModelInfo
from lamina.model.postprocessing import keep_largest
from lamina.model.predictor import Model

SLAB_VOXELS = 2**22
_LEAST_SLICES = 4
_OPEN_SCANS = 2
_SCOUTED = 6  # cases of the shortlist, by each model

Slab = tuple[int, int, int]  # the frame, and the start and stop along the stored slice axis


class Proposer:
    """Segments slabs with the latest model, and sends each to the server.

    A structure that is one component keeps the component that the reader drew on. Only in a case
    with no drawing does it keep the largest, and only while the drawn cases bear that rule out.
    """

    def __init__(self, send: Callable[[TrainingEvent], None]) -> None:
        self.send, self.steps, self._random = send, 0, Random(0)
        self.model: Model | None = None
        self._single_components: tuple[int, ...] = ()
        self._is_largest: dict[tuple[str, int], bool] = {}  # the drawn one, by case and structure
        self._scans: OrderedDict[str, Scan] = OrderedDict()
        self._last_mask: tuple[object, np.ndarray] | None = None
        self._unreadable: set[str] = set()
        self._scouted: set[str] = set()
        self._focus = ""
        self._proposed: dict[Slab, int] = {}  # of the case in focus, after how many steps

    @property
    def misled(self) -> set[int]:
        """The structures whose largest component, in some case, is not the one that was drawn."""
        return {value for (_, value), is_largest in self._is_largest.items() if not is_largest}

    def use(self, model: Model, steps: int) -> None:
        self._single_components = model.info.decoding.largest_only
        members = (replace(m, info=m.info.decoded(largest_only=())) for m in model.members)
        self.model, self.steps, self._scouted = replace(model, members=tuple(members)), steps, set()

    def propose_shown(self, dataset: Dataset, focus: Focus | None) -> bool:
        """Propose the slice on the screen, unless this model has. Returns whether it did."""
        slabs = self._outdated(dataset, focus)
        if not (focus and slabs):
            return False
        scan, key = self._scans[focus.case.name], focus.key
        across = scan.geometry.slice_axis == key.axis
        shown = [
            (frame, start, stop)
            for frame, start, stop in slabs
            if frame == key.frame and (not across or start <= key.position < stop)
        ]
        # Other frames and slabs can wait for a round, once they have any proposal at all.
        whole = sum(slab[0] == 0 for slab in self._slabs(scan)) == 1
        playing = key.frame > 0 and any(self.steps == n for n in self._proposed.values())
        if not (across or whole) or playing:
            shown = [slab for slab in shown if slab not in self._proposed]
        return bool(shown) and self._propose(dataset, focus.case, shown[0])

    def propose_rest(self, dataset: Dataset, focus: Focus | None) -> bool:
        """Propose the stalest other part of the open case."""
        slabs = self._outdated(dataset, focus)
        if not (focus and slabs):
            return False
        slab = min(slabs, key=lambda s: (s[0] != focus.key.frame, self._proposed.get(s, -1)))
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

    def check_largest(self, dataset: Dataset) -> None:
        """Try the largest-component rule on a drawn case: one where it failed, or else any."""
        names = {case.name for case in dataset.cases}
        self._is_largest = {key: own for key, own in self._is_largest.items() if key[0] in names}
        if not (self._single_components and dataset.cases):
            return
        failed = {name for (name, _), is_largest in self._is_largest.items() if not is_largest}
        case = self._random.choice([c for c in dataset.cases if c.name in failed] or dataset.cases)
        if (scan := self._scan(dataset, case)) and (
            drawn := self._drawn(dataset, case)
        ) is not None:
            inside = np.isin(drawn, self._single_components)
            slab = max(self._slabs(scan), key=lambda own: _in_slab(inside, scan, own).sum())
            self._propose(dataset, case, slab)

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

    def _drawn(self, dataset: Dataset, case: Case) -> np.ndarray | None:
        """The reader's mask [i, j, k, frame], if the case is one that is learned from."""
        with suppress(StopIteration, LaminaError):
            case = next(own for own in dataset.cases if own.name == case.name)
            key = case.name, stamp_of(case.label)
            if self._last_mask is None or self._last_mask[0] != key:
                scan = self._scans[case.name].cut_in(None)
                self._last_mask = key, with_frames(dataset.read_mask(case, scan).voxels)
            return self._last_mask[1]
        return None

    def _refuse(self, case: Case, error: LaminaError) -> None:
        self._unreadable.add(case.name)
        self.send(NoProposal(case.name, str(error)))

    def _slabs(self, scan: Scan) -> list[Slab]:
        assert self.model is not None
        slices = scan.geometry.slices_shape[0]
        count = min(ceil(prod(scan.geometry.shape) / SLAB_VOXELS), slices // _LEAST_SLICES) or 1
        edges = [slices * n // count for n in range(count + 1)]
        frames = range(self.model.info.preprocessing.frames(scan))
        return [(frame, *span) for frame in frames for span in pairwise(edges)]

    def _propose(self, dataset: Dataset, case: Case, slab: Slab) -> bool:
        assert self.model is not None
        scan, info, (frame, start, stop) = self._scans[case.name], self.model.info, slab
        grid, frames, box = scan.geometry, info.preprocessing.frames(scan), _box(scan, slab)
        if case.name == self._focus:
            self._proposed[slab] = self.steps
        try:
            part = _part(scan.frame(frame) if frames > 1 else scan, box)
            found = self.model.segment(part, review=False, uncertainty=True)
        except LaminaError as error:
            self._refuse(case, error)
            return True
        assert found.uncertainty is not None
        values = _values_here(info, dataset.description)
        labels = _renumbered(found.mask.voxels, values)
        for value in self._single_components:
            self._keep_one_component(dataset, case, slab, labels, value, values[value])
        across = tuple(n for n in range(3) if n != grid.slice_axis)
        unsure = found.uncertainty.voxels.sum(axis=across) / 100
        inside = np.isin(found.mask.voxels, info.description.foreground).sum(axis=across)
        usual = inside.sum() / max(np.count_nonzero(inside), 1)
        keys = (SliceKey(grid.slice_axis, frame, n) for n in range(start, stop))
        doubt = dict(zip(keys, (unsure / (usual + unsure + 1)).tolist(), strict=True))
        self.send(Proposal(case.name, (*grid.shape, frames), frame, box, labels, doubt))
        return True

    def _keep_one_component(
        self, dataset: Dataset, case: Case, slab: Slab, labels: np.ndarray, own: int, value: int
    ) -> None:
        """Clean one structure in `labels`. It is `own` to the model, and `value` in the project."""
        scan, drawn = self._scans[case.name], self._drawn(dataset, case)
        background = dataset.description.background[0]
        seeds = None if drawn is None else _in_slab(drawn, scan, slab) == value
        if value == background:
            return
        if seeds is not None and seeds.any():
            largest = labels.copy()
            keep_largest(largest, [value], background)
            self._is_largest[case.name, own] = bool((largest[seeds] == value).any())
            if (labels[seeds] == value).any():
                keep_largest(labels, [value], background, seeds)
        elif labels.shape == scan.geometry.shape and own not in self.misled:
            keep_largest(labels, [value], background)  # not in a slab, which may cut it in two


def _box(scan: Scan, slab: Slab) -> tuple[slice, ...]:
    return tuple(
        slice(*slab[1:]) if n == scan.geometry.slice_axis else slice(None) for n in range(3)
    )


def _in_slab(mask: np.ndarray, scan: Scan, slab: Slab) -> np.ndarray:
    return mask[..., min(slab[0], mask.shape[3] - 1)][_box(scan, slab)]


def _part(scan: Scan, box: tuple[slice, ...]) -> Scan:
    """A box of a scan. Where it lies in the patient is of no account to a model."""
    voxels, grid = scan.voxels[box], scan.geometry
    offsets = grid.slice_offsets_mm and grid.slice_offsets_mm[box[2]]
    grid = replace(grid, shape=voxels.shape[:3], slice_offsets_mm=offsets)
    return replace(scan, voxels=voxels, geometry=grid)


def _values_here(info: ModelInfo, description: Description) -> dict[int, int]:
    """The project's value for each of a model's. A structure that it lacks becomes background."""
    learned, background = info.description, description.background[0]
    named = LabelTable.of(description).match(learned.labels)
    kept = set(learned.background) & set(description.background)
    kept |= (learned.parts - learned.labels.keys()) & (
        description.parts - description.labels.keys()
    )
    moves = {v: named.get(v, v if v in kept else background) for v in info.values}
    shared = {parts: value for value, parts in description.overlaps.items()}
    for value, parts in learned.overlaps.items():  # or else one of the labels that it joins
        held = tuple(sorted({moves.get(label, 0) for label in parts} - {*description.background}))
        moves[value] = shared.get(held, held[-1] if held else background)
    return moves


def _renumbered(labels: np.ndarray, moves: dict[int, int]) -> np.ndarray:
    result = np.empty(labels.shape, integer_type(min(moves.values()), max(moves.values())))
    for old, new in moves.items():
        result[labels == old] = new
    return result
