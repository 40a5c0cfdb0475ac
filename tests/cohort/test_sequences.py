"""Whatever happens to an output folder, its table stays true and no person's work is lost."""

import itertools
import random
import shutil
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from lamina import LaminaError
from lamina.datasets import open_dataset, open_masks
from tests.prediction.project import MODELS, Killed, Project, killed_after, noise, save, voxels_of

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.mark.parametrize("second", ["retrained", "spleen"])
def test_a_kill_at_any_write_of_a_second_model_leaves_a_true_table(project, second):
    (project.scans / "c.nii.gz").unlink()
    project.predict(uncertainty=True)
    project.fill("a", eye="OS")
    for writes in itertools.count():
        copy = Project(shutil.copytree(project.root, project.root.with_name(str(writes))))
        try:
            with killed_after(writes):
                copy.predict(second)
            break
        except Killed:
            copy.assert_true()
        # Either model can go on from there.
        assert not copy.predict((second, "liver")[writes % 2]).failures
        copy.assert_true()
        assert [(row["status"], row["eye"]) for row in copy.rows().values()] == [
            ("ok", "OS"),
            ("ok", ""),
        ]
        assert not list(copy.out.rglob(".partial-*"))
    assert writes > 12


@dataclass
class Lab:
    """Does things to a project, and remembers what people made and saw."""

    project: Project
    random: random.Random
    work: dict = field(default_factory=dict)  # the content of files that people saved
    cells: dict = field(default_factory=dict)
    changed: set = field(default_factory=set)  # scans that have changed since their mask
    accepted: dict = field(default_factory=dict)  # the scan and mask that were seen

    def predict(self, writes=10**6):
        names = self.random.choice(["abc", "abc", "ab", "c"])
        inputs = [self.project.scans / f"{name}.nii.gz" for name in names]
        model = self.random.choice(list(MODELS))
        with suppress(LaminaError, Killed), killed_after(writes):
            result = self.project.predict(model, inputs, uncertainty=self.random.random() < 0.2)
            self.changed -= set(names)
            table = self.project.rows()
            for row in result.rows:
                # Only a person's mask stands in a model's way.
                assert row["status"] == "ok" or f"{row['case']}.nii.gz" in self.work
                assert row["status"] != "ok" or table[row["case"]]["model"] == row["model"]

    def kill(self):
        self.predict(self.random.randrange(24))
        for name in sorted(self.changed):
            scan, mask = (f / f"{name}.nii.gz" for f in (self.project.scans, self.project.out))
            fresh = (voxels_of(scan) > level for level, _ in MODELS.values())
            if mask.exists() and any((voxels_of(mask) == voxels).all() for voxels in fresh):
                self.changed.remove(name)

    def edit(self):
        if masks := sorted(self.project.out.glob("[abc].nii.gz")):
            name = self.random.choice(masks).name
            self.work[name] = self.project.draw(name, self.random.randrange(100, 10**6))

    def annotate(self):
        if (self.project.out / "cases.csv").exists():
            name = self.random.choice(list(self.project.rows()))
            self.cells[name] = self.random.choice(["left", "right"])
            self.project.fill(name, eye=self.cells[name])

    def review(self):
        if listed := self._listed():
            name, decision = self.random.choice(listed), self.random.choice(["accepted", "flagged"])
            if decision == "accepted":
                self.accepted[name] = self._seen(name)
            else:
                file = f"corrected/{name}.nii.gz"
                self.work[file] = self.project.draw(file, self.random.randrange(100, 10**6))
            self.work["review.csv"] = self.project.review(**{name: decision}).read_bytes()

    def mislay_review(self):
        """Take review.csv away while predicting, as when it still lies among the downloads."""
        if "review.csv" in self.work:
            (self.project.out / "review.csv").unlink()
            self.predict()
            (self.project.out / "review.csv").write_bytes(self.work["review.csv"])

    def change_input(self):
        name = self.random.choice("abc")
        save(self.project.scans / f"{name}.nii.gz", noise(self.random.randrange(100, 10**6)))
        self.changed.add(name)

    def move(self):
        root = self.project.root
        self.project.root = shutil.copytree(root, root.with_name(f"{root.name}+"))
        shutil.rmtree(root)

    def check(self):
        project = self.project
        drawn = {name for name in "abc" if f"{name}.nii.gz" in self.work}
        project.assert_true(drawn, self.changed)
        assert {name: (project.out / name).read_bytes() for name in self.work} == self.work
        assert {name: project.rows()[name]["eye"] for name in self.cells} == self.cells
        for case in open_masks(project.out).cases if self._listed() else ():
            if case.label:
                assert (case.author == "corrected") == (case.name in drawn)
                assert ("has changed" in case.prediction.message) == (case.name in self.changed)
        if "review.csv" in self.work:
            review = open_dataset(project.out / "review.csv", strict=False)
            accepted = [c for c in review.cases if c.prediction.decision == "accepted"]
            unseen = [c for c in accepted if c.label.exists() and self._is_unseen(c.name)]
            assert sum(problem.fatal for problem in review.problems) >= len(unseen)

    def _listed(self):
        rows = self.project.rows() if (self.project.out / "cases.csv").exists() else {}
        return [name for name, row in rows.items() if row["label"]]

    def _seen(self, name):
        return [(f / f"{name}.nii.gz").read_bytes() for f in (self.project.scans, self.project.out)]

    def _is_unseen(self, name):
        return self._seen(name) != self.accepted[name]


STEPS = {
    Lab.predict: 5,
    Lab.kill: 5,
    Lab.edit: 1,
    Lab.annotate: 1,
    Lab.review: 1,
    Lab.mislay_review: 2,
    Lab.change_input: 2,
    Lab.move: 1,
}


@pytest.mark.parametrize("seed", range(10))
def test_random_sequences_keep_the_table_true_and_lose_no_work(project, seed):
    lab = Lab(project, random.Random(seed))
    for step in lab.random.choices(list(STEPS), list(STEPS.values()), k=20):
        step(lab)
        lab.check()
