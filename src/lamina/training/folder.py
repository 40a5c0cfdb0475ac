"""The run folder: its plan, checkpoint, model and curves."""

import io
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Literal

from torch import Tensor

from lamina.core.display import TWO_COLUMNS_INCHES, journal_figure, save_figure
from lamina.core.errors import LaminaError
from lamina.core.files import (
    PARTIAL_PREFIX,
    lock_folder,
    unless_held,
    write_bytes,
    write_csv,
    write_json,
)
from lamina.core.settings import Settings
from lamina.model.file import (
    parse_versioned,
    read_metadata,
    read_weights,
    write_tensors,
)
from lamina.model.locating import MODEL_NAME
from lamina.training.migrations import upgrade_checkpoint, upgrade_plan
from lamina.training.plan import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Point(Settings):
    """A point on the curves. `loss` is the mean since the last point."""

    step: int
    epoch: float
    seconds: float
    learning_rate: float
    loss: float | None
    dice: float | None = None


class Position(Settings):
    """How far a run has come. A checkpoint holds it, and in the end so does `summary.json`.

    Attributes:
        seconds: The time that the run has taken, without any pauses.
        overtime: The part of `seconds`, spent in preparation, that the budget does not count.
        progress: The share of the schedule that is done.
    """

    format_version: Literal[1] = 1
    step: int = 0
    seconds: float = 0.0
    overtime: float = 0.0
    progress: float = 0.0
    skipped_steps: int = 0
    best_dice: float | None = None
    history: tuple[Point, ...] = ()


@dataclass(frozen=True)
class RunFolder:
    """The files of one run."""

    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL_NAME

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def summary(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "summary.json"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out. A folder that holds something else is refused untouched."""
        used = self.path.is_file() or any(not f.name.startswith(".") for f in self.path.glob("*"))
        if used and not self.plan.exists():
            raise LaminaError(f"{self.path} is not an empty folder. Give `out=` a new one.")
        with lock_folder(self.path, "train"):
            yield

    def read_plan(self, resume: bool) -> Plan | None:
        """The plan to continue, or None if the folder is free for a new run."""
        file = self.plan
        if file.exists() and resume:
            stored = parse_versioned(file.read_text("utf-8", "replace"), file)
            return Plan.parse(upgrade_plan(stored), file)
        if file.exists():
            raise already_a_run(self.path)
        return None

    def write_plan(self, plan: Plan) -> None:
        write_json(self.plan, plan.model_dump(mode="json"))

    def read_checkpoint(self) -> tuple[Position, dict[str, Tensor]] | None:
        if not self.checkpoint.exists():
            return None
        position = Position.parse(read_metadata(self.checkpoint), self.checkpoint)
        return position, upgrade_checkpoint(read_weights(self.checkpoint))

    def write_checkpoint(self, position: Position, state: Mapping[str, Tensor]) -> None:
        write_tensors(self.checkpoint, state, position.model_dump_json())

    def write_curves(self, history: Sequence[Point], picture: bool) -> None:
        """Each file is written whole, so a resumed run shows every step once.

        One that another program holds open, as Excel does on Windows, is left for the next time.
        """
        with unless_held():
            rows = (point.model_dump() for point in history)
            write_csv(self.path / "curves.csv", list(Point.model_fields), rows)
        if find_spec("tensorboard"):
            with unless_held():
                file = self.path / "tensorboard" / "events.out.tfevents.0.lamina"
                write_bytes(file, _tensorboard_events(history))
        if picture:
            with unless_held():
                save_figure(plot_curves([history]), self.path / "curves.png")

    def finish(self, position: Position) -> None:
        write_json(self.summary, position.model_dump(mode="json"))
        self.tidy()

    def read_summary(self) -> Position:
        return Position.parse(json.loads(self.summary.read_bytes()), self.summary)

    def tidy(self) -> None:
        """Remove what a killed run left half written and, once finished, its working files."""
        for scratch in self.path.rglob(f"{PARTIAL_PREFIX}*"):
            scratch.unlink()
        if self.summary.exists():
            shutil.rmtree(self.cache, ignore_errors=True)
            self.checkpoint.unlink(missing_ok=True)


def already_a_run(path: Path) -> LaminaError:
    return LaminaError(
        f"{path} already holds a run. Continue it with `resume=True`, or give `out=` another "
        "folder."
    )


def plot_curves(histories: Sequence[Sequence[Point]]) -> "Figure":
    """The training loss and the validation Dice of one run, or of each fold."""
    with journal_figure(TWO_COLUMNS_INCHES, 2.6) as figure:
        left, right = figure.subplots(1, 2, sharex=True)
        for fold, history in enumerate(histories):
            for axes, name, style in ((left, "loss", "-"), (right, "dice", "o-")):
                points = [point for point in history if getattr(point, name) is not None]
                values = [getattr(point, name) for point in points]
                axes.plot([point.epoch for point in points], values, style, label=f"fold {fold}")
        left.set(xlabel="epoch", title="Training loss", yscale="log")
        right.set(xlabel="epoch", title="Validation Dice, at the network's resolution")
        if len(histories) > 1:
            left.legend()
    return figure


def _tensorboard_events(history: Sequence[Point]) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    stream = io.BytesIO()
    records = RecordWriter(stream)
    began = time() - (history[-1].seconds if history else 0)
    records.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
    for point in history:
        event = Event(wall_time=began + point.seconds, step=point.step)
        for name in ("loss", "learning_rate", "dice"):
            if (value := getattr(point, name)) is not None:
                event.summary.value.add(tag=name, simple_value=value)
        records.write(event.SerializeToString())
    return stream.getvalue()
