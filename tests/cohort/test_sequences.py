"""Whatever is done to a cohort, and wherever it is killed, its table is a reference model's.

The reference knows no files. A scan is its seed, a prediction is a seed and a threshold, and each
step is a function from one `Expected` case to the next. A killed step may have happened or not, so
it gives several states, and the table must be that of one of them.
"""

import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest

import lamina
from lamina import open_cohort
from tests.prediction.project import MODELS, Killed, killed_after, noise, save, voxels_of

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
NAMES = "abc"
SHAPE = noise(0).shape


def packed(voxels):
    return np.asarray(voxels, np.uint8).tobytes()


def unpacked(mask):
    return np.frombuffer(mask, np.uint8).reshape(SHAPE).copy()


class Seen(NamedTuple):
    """A mask, and the seed of the scan that it is of."""

    scan: int
    mask: bytes | None


@dataclass(frozen=True)
class Expected:
    scan: int
    prediction: Seen | None
    correction: Seen | None = None
    rulings: tuple[tuple[str, Seen], ...] = ()
    note: str = ""

    @property
    def is_corrected(self):
        return bool(self.correction and self.correction.scan == self.scan)

    @property
    def is_stale(self):
        return bool(self.prediction and self.prediction.scan != self.scan)

    @property
    def mask(self):
        counting = self.correction if self.is_corrected else self.prediction
        return counting and counting.mask

    @property
    def status(self):
        ruling, seen = self.rulings[-1] if self.rulings else (None, Seen(-1, None))
        same_scan, same_mask = seen.scan == self.scan, seen.mask == self.mask
        if ruling == "excluded":
            return "excluded"
        if self.mask is None:
            return "failed"
        if ruling == "flagged" and same_scan and (same_mask or not self.is_corrected):
            return "flagged"
        if self.is_stale:
            return "withheld"
        if self.is_corrected:
            return "corrected"
        return "accepted" if ruling == "accepted" and same_scan and same_mask else "unreviewed"

    @property
    def row(self):
        has_numbers = self.status in ("unreviewed", "accepted", "corrected")
        return self.status, self.note, sum(self.mask) if has_numbers else None

    def predicted(self, model):
        level, _ = MODELS[model]
        return replace(self, prediction=Seen(self.scan, packed(noise(self.scan) > level)))

    def ruled(self, ruling, note):
        return replace(
            self, rulings=(*self.rulings, (ruling, Seen(self.scan, self.mask))), note=note
        )

    def corrected(self, mask):
        return replace(self, correction=Seen(self.scan, packed(mask)))


class NoCaseFits(Exception):
    """The step is skipped."""


class Lab:
    """Does each step to a real project and to the states that each case may be in."""

    def __init__(self, project, seed):
        self.project, self.random, self.serial = project, random.Random(seed), 0
        project.predict()
        first = {name: Expected(n, None).predicted("bone") for n, name in enumerate(NAMES)}
        self.states = {name: {state} for name, state in first.items()}
        self.logged, self.sites, self.statuses, self.kills = [], {}, Counter(), 0

    def attempt(self, action, outcomes, writes=8):
        """`outcomes` gives, for each case that `action` concerns, its states on the way."""
        limit = self.random.randrange(writes) if self.random.random() < 0.3 else 10**6
        try:
            with killed_after(limit):
                action()
        except Killed:
            self.kills += 1
            for name, way in outcomes.items():
                self.states[name] |= {new for old in self.states[name] for new in way(old)}
        else:
            for name, way in outcomes.items():
                self.states[name] = {way(old)[-1] for old in self.states[name]}

    def pick(self, fits=lambda state: True):
        names = [name for name, states in self.states.items() if all(map(fits, states))]
        self.serial += 1
        if not names:
            raise NoCaseFits
        return self.random.choice(names)

    def pick_readable(self):
        return self.pick(lambda state: state.prediction and not state.is_stale)

    @property
    def cohort(self):
        return open_cohort(self.project.out)

    def predict(self):
        names = self.random.choice([NAMES, NAMES, "ab", "c"])
        inputs = [self.project.scans / f"{name}.nii.gz" for name in names]
        model, ending = self.random.choice(["bone", "retrained"]), self.random.random() < 0.2

        def action():
            result = self.project.predict(model, inputs, format="nrrd" if ending else "same")
            assert not result.failures

        def way(state):
            return replace(state, prediction=None), state.predicted(model)

        self.attempt(action, dict.fromkeys(names, way), writes=30)

    def change_scan(self):
        name = self.pick()
        seed = NAMES.index(name) + self.random.choice([0, 10, 20])  # it may change back
        save(self.project.scans / f"{name}.nii.gz", noise(seed))
        self.states[name] = {replace(state, scan=seed) for state in self.states[name]}

    def decide(self):
        name, note = self.pick_readable(), f"note {self.serial}"
        method = self.random.choice(["accept", "accept", "flag", "exclude"])
        ruling = {"accept": "accepted", "flag": "flagged", "exclude": "excluded"}[method]
        action = getattr(self.cohort, method)
        self.attempt(lambda: action(name, note), {name: lambda s: [s.ruled(ruling, note)]}, 2)

    def take_back(self):
        name = self.pick(lambda state: state.rulings)
        cohort = self.cohort
        way = {name: lambda state: [replace(state, rulings=state.rulings[:-1])]}
        self.attempt(lambda: cohort.take_back(name), way, 2)

    def correct(self):
        name, cohort = self.pick_readable(), self.cohort
        mask = (noise(1000 + self.serial) > 60).astype(np.uint8)
        save(file := self.project.root / "drawn.nii.gz", mask)

        def way(state):
            states = [state := state.corrected(mask)]
            while state.status == "excluded":
                states.append(state := replace(state, rulings=state.rulings[:-1]))
            return states

        self.attempt(lambda: cohort.correct(name, file), {name: way})

    def correct_in_another_program(self):
        name = self.pick_readable()
        mask = (noise(1000 + self.serial) > 40).astype(np.uint8)
        save(self.project.out / "corrected" / f"{name}.nii.gz", mask)
        self.states[name] = {state.corrected(mask) for state in self.states[name]}

    def stroke(self):
        """A stroke, and then the writing of the mask, which may be killed too."""
        name, cohort = self.pick_readable(), self.cohort
        where = np.unravel_index([self.serial % 90], SHAPE)
        value = 1 - cohort.read_mask(name).voxels[where]

        def way(state):
            mask = unpacked(state.mask)
            mask[where] = value
            return [state.corrected(mask)]

        self.attempt(lambda: cohort.edit(name, where, value), {name: way}, 2)
        self.attempt(cohort.save_edits, {})

    def discard(self):
        name = self.pick(lambda state: state.is_corrected and not state.is_stale)
        cohort = self.cohort
        way = {name: lambda state: [replace(state, correction=None)]}
        self.attempt(lambda: cohort.discard_correction(name), way, 4)

    def type_a_cell(self):
        name = self.pick()
        self.sites[name] = f"site {self.serial}"
        self.project.fill(name, site=self.sites[name])

    def move(self):
        root = self.project.root
        self.project.root = shutil.copytree(root, root.with_name(f"{root.name}+"))
        shutil.rmtree(root)

    def check(self):
        table = lamina.measure(self.project.out, intensity=False).rows
        cohort = self.cohort
        assert sorted(row.case for row in table) == list(NAMES)
        for row in table:
            case, cells = cohort[row.case], (row.qc_status, row.reader_note, row.voxels)
            assert cells in {state.row for state in self.states[row.case]}
            mask = None if row.voxels is None else packed(cohort.read_mask(row.case).voxels)
            self.states[row.case] = {
                state
                for state in self.states[row.case]
                if state.row == cells
                and mask in (None, state.mask)
                and bool(state.prediction) == bool(case.predicted)
            }
            assert self.states[row.case] and case.qc_status == row.qc_status
            assert row.covariates.get("site", "") == self.sites.get(row.case, "")
            self.statuses[row.qc_status] += 1
            # A correction that has lapsed is still there.
            if all(state.correction for state in self.states[row.case]):
                file = self.project.out / "corrected" / f"{row.case}.nii.gz"
                kept = {state.correction.mask for state in self.states[row.case]}
                assert packed(voxels_of(file)) in kept
        history = cohort.history()
        assert history[: len(self.logged)] == self.logged
        self.logged = history


STEPS = {
    Lab.predict: 6,
    Lab.change_scan: 2,
    Lab.decide: 5,
    Lab.take_back: 1,
    Lab.correct: 2,
    Lab.correct_in_another_program: 1,
    Lab.stroke: 2,
    Lab.discard: 1,
    Lab.type_a_cell: 1,
    Lab.move: 1,
}


def play(project, seed, steps):
    lab = Lab(project, seed)
    for step in lab.random.choices(list(STEPS), list(STEPS.values()), k=steps):
        with suppress(NoCaseFits):
            step(lab)
        lab.check()
    return lab


def test_a_long_sequence_meets_every_status_and_the_table_is_always_the_reference_s(project):
    lab = play(project, 0, 70)
    assert len(lab.statuses) == 7 and lab.kills >= 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_so_is_that_of_many_more(project, seed):
    play(project, seed, 50)
