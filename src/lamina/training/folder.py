"""The run folder: its plan, checkpoint, model and curves."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import Tensor

from lamina.core.errors import LaminaError
from lamina.core.files import PARTIAL_PREFIX, write_json
from lamina.core.locking import lock_folder
from lamina.core.settings import Settings
from lamina.model.file import (
    MODEL_NAME,
    parse_versioned,
    read_metadata,
    read_weights,
    write_tensors,
)
from lamina.training.plan import Plan


class Point(Settings):
    """A point on the curves. `loss` is the mean since the last point."""

    step: int
    epoch: float
    seconds: float
    learning_rate: float
    loss: float | None
    dice: float | None = None


class Position(Settings):
    """How far a run has come. `progress` is the share of its schedule."""

    format_version: Literal[1] = 1
    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    skipped_steps: int = 0
    best_dice: float | None = None
    history: tuple[Point, ...] = ()


@dataclass(frozen=True)
class RunFolder:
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
            raise LaminaError(f"{self.path} is not an empty folder. Give --out a new one.")
        with lock_folder(self.path, "train"):
            yield

    def read_plan(self, resume: bool) -> Plan | None:
        """The plan to continue, or None if the folder is free for a new run."""
        file = self.plan
        if file.exists() and resume:
            return Plan.parse(parse_versioned(file.read_text("utf-8", "replace"), file), file)
        if file.exists():
            raise LaminaError(
                f"{self.path} already holds a run. Continue it with --resume, or give --out "
                "another folder."
            )
        return None

    def write_plan(self, plan: Plan) -> None:
        write_json(self.plan, plan.model_dump(mode="json"))

    def read_checkpoint(self) -> tuple[Position, dict[str, Tensor]] | None:
        if not self.checkpoint.exists():
            return None
        position = Position.parse(read_metadata(self.checkpoint), self.checkpoint)
        return position, read_weights(self.checkpoint)

    def write_checkpoint(self, position: Position, state: Mapping[str, Tensor]) -> None:
        write_tensors(self.checkpoint, state, position.model_dump_json())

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
