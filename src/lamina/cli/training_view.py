"""What the terminal shows of a training run."""

from collections.abc import Iterator

from lamina.cli.progress import Bar
from lamina.cli.terminal import say
from lamina.formats.colours import label_text
from lamina.model.info import Validation
from lamina.training import Trained
from lamina.training.plan import Plan
from lamina.training.watcher import Watcher


class TrainingView(Bar, Watcher):
    def planned(self, plan: Plan) -> None:
        for name, value in plan.describe():
            say(f"{name:<14}{value}")


def show_result(trained: Trained) -> None:
    info = trained.info
    if info.validation:
        labels = ", ".join(
            f"{info.description.structures.get(value, label_text(value))} {dice:.3f}"
            for value, dice in info.validation.labels.items()
        )
        validation = info.validation
        kind = "Out-of-fold" if trained.folds else "Validation"
        say(f"{kind} Dice {validation.dice:.4f} over {validation.cases} scans ({labels})")
        for line in _remarks(validation):
            say(line)
    if offered := info.provenance.get("unlabelled_scans"):
        used = info.provenance["unlabelled_used"]
        say(f"Of {offered} unlabelled scan(s), {used} passed review and were learned from.")
    say(f"Model: {trained.model} ({trained.steps} steps, {trained.seconds / 60:.1f} minutes)")


def _remarks(validation: Validation) -> Iterator[str]:
    if validation.partial:
        yield (
            f"{validation.partial} of those masks are mostly undrawn, and count only where drawn. "
            "Dice over strokes shows that the structures are found, but not whether their borders "
            "are right or what is found elsewhere. Do not report it as the Dice of whole masks."
        )
    if kept := validation.kept:
        yield (
            f"On the same {validation.compared} scans, the starting model scores "
            f"{validation.starting:.4f} and the tuned one {validation.tuned:.4f}, so the {kept} "
            "weights are kept."
        )


class StudyView(Bar, Watcher):
    """One bar for each run."""

    title = ""

    def begin(self, title: str) -> Watcher:
        self.title = title
        return self

    def advance(self, stage: str, share: float, status: str = "") -> None:
        if stage == "Training":
            super().advance(self.title, share, status)
