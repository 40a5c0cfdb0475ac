"""A progress bar with the time left; plain lines when the output is not a terminal."""

from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

_LINE_SECONDS = 30


class Bar:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False)
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self.console,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self.stages: dict[str, tuple[TaskID, float, float]] = {}
        self.printed = monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.progress.stop()

    def advance(self, stage: str, share: float, status: str = "") -> None:
        now = monotonic()
        if stage not in self.stages:
            self.progress.start()
            self.stages[stage] = self.progress.add_task(stage, total=1, status=""), now, share
        task, since, base = self.stages[stage]
        if base < share < 1:
            minutes, seconds = divmod(round((now - since) * (1 - share) / (share - base)), 60)
            status = ", ".join(filter(None, (f"{minutes}:{seconds:02d} left", status)))
        self.progress.update(task, completed=share, status=status)
        if not self.console.is_terminal and now - self.printed > _LINE_SECONDS:
            self.console.print(f"{stage} {share:.0%}  {status}", soft_wrap=True)
            self.printed = now
