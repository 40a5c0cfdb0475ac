"""Following a run: the interface, and the progress that `train` shows in Python."""

import sys
from time import monotonic

from lamina.training.plan import Plan

_REDRAW_SECONDS, _LOG_SECONDS = 0.5, 30
_BAR_CELLS = 20


class Watcher:
    """The listener that a run tells its plan and its progress. This base class shows nothing."""

    def planned(self, plan: Plan) -> None:
        """The plan is settled."""

    def advance(self, stage: str, share: float, status: str = "") -> None:
        """A `share` of `stage` is done."""

    def close(self) -> None:
        """The run has ended, or has been stopped."""


class TextProgress(Watcher):
    """Prints the plan and a bar for each stage, on stderr.

    A terminal and a notebook redraw the bar in place. A log file gets a line now and then.
    """

    def __init__(self) -> None:
        self.redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.stage, self.printed, self.width = "", 0.0, 0

    def planned(self, plan: Plan) -> None:
        self.close()
        sys.stderr.writelines(f"{name:<14}{value}\n" for name, value in plan.describe())

    def advance(self, stage: str, share: float, status: str = "") -> None:
        if stage != self.stage:
            self.close()
        elif share < 1 and monotonic() - self.printed < (
            _REDRAW_SECONDS if self.redraws else _LOG_SECONDS
        ):
            return
        bar = ("#" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS, "-")
        line = f"{stage:<13} [{bar}] {share:4.0%}  {status}".rstrip()
        sys.stderr.write(f"\r{line:<{self.width}}" if self.redraws else f"{line}\n")
        sys.stderr.flush()
        self.stage, self.printed, self.width = stage, monotonic(), len(line)

    def close(self) -> None:
        if self.redraws and self.stage:
            sys.stderr.write("\n")
        self.stage, self.width = "", 0
