"""What passes between the server and the process that trains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lamina.core.axes import Plane
from lamina.datasets import Case, Dataset
from lamina.datasets.pairing import Failure

State = Literal["off", "waiting", "starting", "learning", "settled", "failed"]


@dataclass(frozen=True)
class Setup:
    """`model` is the file to write, and `init` the user's model to start from."""

    model: Path
    cache: Path
    init: Path | None = None
    config: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = True
    device: str = "auto"


@dataclass(frozen=True)
class Lesson:
    """The cases to learn from. `stamps` change with their masks."""

    dataset: Dataset
    stamps: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Focus:
    """What is on the screen: the slice through voxel `index` of the stored `axis`."""

    case: Case
    frame: int
    axis: int
    index: int


@dataclass(frozen=True)
class Shortlist:
    """The cases in which the next slice to draw is looked for."""

    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Proposal:
    """The `labels` of one `box` of one `frame`, in a mask of `shape` [i, j, k, frame].

    `doubt` holds, for each slice in `plane`, about how much Dice its errors cost the case.
    """

    case: str
    shape: tuple[int, ...]
    frame: int
    box: tuple[slice, ...]
    labels: np.ndarray
    plane: Plane | None
    doubt: dict[int, float]
    steps: int


@dataclass(frozen=True)
class Progress:
    """`cpu_seconds` are those of the whole process so far."""

    state: State
    message: str = ""
    steps: int = 0
    cpu_seconds: float = 0.0


Order = Lesson | Focus | Shortlist
News = Proposal | Failure | Progress
