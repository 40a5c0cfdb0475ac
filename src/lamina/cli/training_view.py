"""What the terminal shows of a training run."""

from lamina.cli.progress import Bar
from lamina.cli.terminal import say
from lamina.training import Trained
from lamina.training.plan import Plan
from lamina.training.watcher import Watcher


class TrainingView(Bar, Watcher):
    """Prints the plan, and draws a bar for each stage."""

    def planned(self, plan: Plan) -> None:
        for name, value in plan.describe():
            say(f"{name:<14}{value}")


def show_result(trained: Trained) -> None:
    for line in trained.summary():
        say(line)
