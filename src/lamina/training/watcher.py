"""What a caller may watch while a model trains."""

from lamina.training.plan import Plan


class Watcher:
    """Shows nothing. The command's own subclass prints the plan and draws the progress bar."""

    def planned(self, plan: Plan) -> None:
        """The plan is settled."""

    def advance(self, stage: str, share: float, status: str = "") -> None:
        """A `share` of `stage` is done."""
