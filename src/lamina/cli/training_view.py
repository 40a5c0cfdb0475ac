"""What the terminal shows of a training run."""

from lamina.cli.progress import Bar
from lamina.cli.terminal import say
from lamina.formats.colours import label_text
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
        say(f"Validation Dice {validation.dice:.4f} over {validation.cases} scans ({labels})")
    say(f"Model: {trained.model} ({trained.steps} steps, {trained.seconds / 60:.1f} minutes)")


class StudyView(Bar, Watcher):
    """One bar for each run."""

    title = ""

    def begin(self, title: str) -> Watcher:
        self.title = title
        return self

    def advance(self, stage: str, share: float, status: str = "") -> None:
        if stage == "Training":
            super().advance(self.title, share, status)
