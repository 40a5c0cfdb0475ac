"""The process that trains while the reader draws, as the server sees it, and their messages.

Nothing that the process does can hold up a drawing. This module loads no torch.
"""

import multiprocessing
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import RLock, Thread
from typing import Any, Literal

import numpy as np

from lamina.datasets import Case, Dataset
from lamina.labelling.drawing import SliceKey
from lamina.model.file import read_info, read_weights, write_model
from lamina.networks import NetworkChoice

# Named, and not imported, since only the new process should load torch.
_ENTRY_POINT = "lamina.labelling.online_training:work"

TrainingState = Literal["off", "waiting", "starting", "learning", "settled", "failed"]


@dataclass(frozen=True)
class TrainingSetup:
    """How to train. `model` is the file to write, and `init` the user's model to start from."""

    model: Path
    cache: Path
    init: Path | None = None
    config: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = True
    device: str = "auto"
    network: NetworkChoice | None = None


@dataclass(frozen=True)
class TrainingCases:
    """The cases to learn from. Each one's stamp changes with its mask."""

    dataset: Dataset
    stamps: dict[str, object]


@dataclass(frozen=True)
class Focus:
    """The slice that is on the screen."""

    case: Case
    key: SliceKey


@dataclass(frozen=True)
class Shortlist:
    """The cases in which the next slice to draw is looked for."""

    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Pause:
    """Leave the CPU to the box tool `until` this time, in seconds since 1970."""

    until: float


@dataclass(frozen=True)
class Proposal:
    """The model's `labels` for one `box` of one `frame`, in a mask of `shape` [i, j, k, frame].

    `doubt` holds, for each slice, about how much Dice its errors cost the case.
    """

    case: str
    shape: tuple[int, ...]
    frame: int
    box: tuple[slice, ...]
    labels: np.ndarray
    doubt: dict[SliceKey, float]


@dataclass(frozen=True)
class NoProposal:
    """Why the model cannot segment a case."""

    case: str
    message: str


@dataclass(frozen=True)
class TrainingProgress:
    """What the process is doing. `cpu_seconds` are its own so far."""

    state: TrainingState
    message: str = ""
    steps: int = 0
    cpu_seconds: float = 0.0


TrainingInput = TrainingCases | Focus | Shortlist | Pause
TrainingEvent = Proposal | NoProposal | TrainingProgress


class TrainingProcess:
    """Starts and stops the process. Of each kind of input, only the latest counts.

    `listen` is called, in a thread, with each event.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup, self.progress = setup, TrainingProgress("off")
        self.listen: Callable[[TrainingEvent], None] = lambda event: None
        self._process: BaseProcess | None = None
        self._inputs: dict[type, TrainingInput] = {}
        self._queue: SimpleQueue[type | None] = SimpleQueue()
        self._lock = RLock()

    def start(self) -> None:
        """Start it, or start it afresh. It goes on from the model that it last wrote."""
        with self._lock:
            self.stop()
            context = multiprocessing.get_context("spawn")
            own, other = context.Pipe()
            self.progress, self._queue = TrainingProgress("starting"), SimpleQueue()
            process = context.Process(target=_run, args=(other, self.setup), daemon=True)
            process.start()
            other.close()
            self._process = process
            for kind in list(self._inputs):
                self._queue.put(kind)
            Thread(target=self._send, args=(own, self._queue), daemon=True).start()
            Thread(target=self._receive, args=(own, process), daemon=True).start()

    def stop(self) -> bool:
        """Returns whether it had been started. No event comes once this has returned."""
        with self._lock:
            process, self._process = self._process, None
            self._queue.put(None)
            if process:
                process.kill()  # its model file is only ever replaced whole
                process.join()
            return process is not None

    def tell(self, message: TrainingInput) -> None:
        if self._inputs.get(type(message)) != message:
            self._inputs[type(message)] = message
            self._queue.put(type(message))

    def _send(self, pipe: Connection, queue: SimpleQueue[type | None]) -> None:
        with suppress(OSError):
            for kind in iter(queue.get, None):
                pipe.send(self._inputs[kind])

    def _receive(self, pipe: Connection, process: BaseProcess) -> None:
        with suppress(EOFError, OSError):
            while True:
                event = pipe.recv()
                with self._lock:
                    if self._process is not process:
                        return
                    if isinstance(event, TrainingProgress):
                        self.progress = event
                    self.listen(event)
        if self._process is process:
            message = "Its process ended, perhaps for lack of memory. The terminal may say more."
            self.progress = TrainingProgress("failed", message)


def _run(pipe: Connection, setup: TrainingSetup) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server stops it
    resolve_name(_ENTRY_POINT)(pipe, setup)


def write_renamed(model: Path, target: Path, names: Mapping[int, str]) -> bool:
    """Write `model` to `target` with new `names` for its labels. Returns whether any was new."""
    info = read_info(model)
    old = info.description
    labels = {value: names.get(value, name) for value, name in old.labels.items()}
    if labels == old.labels:
        return False
    description = old.model_copy(update={"labels": labels, "spellings": {}})
    write_model(target, info.model_copy(update={"description": description}), read_weights(model))
    return True
