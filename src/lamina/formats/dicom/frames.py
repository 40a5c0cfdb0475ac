"""What a header says about each of its frames, whether it has one or many."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from lamina.errors import LaminaError
from lamina.formats.limits import MAX_FRAMES, check_shape

SAME_DIRECTION = 1e-3
# What tells apart frames at one position, most telling first: (functional group, attribute).
_ORDER = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("", "TriggerTime"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("", "EchoTime"),
    ("MRDiffusionSequence", "DiffusionBValue"),
    ("", "AcquisitionNumber"),
    ("", "InstanceNumber"),
)


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a file. Positions and directions are DICOM's: LPS millimetres."""

    path: Path
    header: Dataset
    index: int
    position: np.ndarray | None
    directions: np.ndarray | None  # [across or down, x y z]
    spacing_mm: tuple[float, float] | None  # across, down

    def get(self, group: str, name: str) -> Any:
        return attribute(self.header, self.index, group, name)

    def number(self, group: str, name: str) -> float | None:
        found = _numbers(self.get(group, name), 1)
        return None if found is None else float(found[0])

    @property
    def size(self) -> tuple[int, int]:
        return (int(self.header.Columns), int(self.header.Rows))

    @property
    def order(self) -> tuple[float, ...]:
        return (*(self.number(group, name) or 0 for group, name in _ORDER), self.index)

    @property
    def is_localizer(self) -> bool:
        return "LOCALIZER" in (self.header.get("ImageType") or ())

    def stacks_with(self, other: "Frame") -> bool:
        if self.directions is None or other.directions is None or self.size != other.size:
            return False
        spacings = zip(self.spacing_mm or (0, 0), other.spacing_mm or (0, 0), strict=True)
        return np.abs(self.directions - other.directions).max() < SAME_DIRECTION and all(
            abs(a - b) <= 1e-3 * a for a, b in spacings
        )


def attribute(header: Dataset, index: int, group: str, name: str) -> Any:
    """A frame's own value, else the one that all frames share, else a single-frame file's."""
    if group and "PerFrameFunctionalGroupsSequence" in header:
        own = header.PerFrameFunctionalGroupsSequence[index]
        if (items := own.get(group)) and name in items[0]:
            return items[0].get(name)
    for shared in header.get("SharedFunctionalGroupsSequence") or ():
        if group and (items := shared.get(group)) and name in items[0]:
            return items[0].get(name)
    return header.get(name)


def frames_of(header: Dataset, path: Path) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    check_shape(path, (header.Columns, header.Rows))
    if not 0 < count <= MAX_FRAMES:
        raise LaminaError(f"{path} claims {count:,} frames, and the limit is {MAX_FRAMES:,}.")
    # A B-scan's place in the patient says nothing of which way is up in the retina.
    placed = header.get("Modality") != "OPT" and (
        count == 1 or "PerFrameFunctionalGroupsSequence" in header
    )
    frames = []
    for index in range(count):
        spacing, position, directions = (
            _numbers(attribute(header, index, group, name), size)
            for group, name, size in (
                ("PixelMeasuresSequence", "PixelSpacing", 2),
                ("PlanePositionSequence", "ImagePositionPatient", 3),
                ("PlaneOrientationSequence", "ImageOrientationPatient", 6),
            )
        )
        if not placed or position is None or directions is None:
            position = directions = None
        else:
            directions = _unit_directions(directions.reshape(2, 3), path)
        # PixelSpacing gives the step between rows first.
        steps = (spacing[1], spacing[0]) if spacing is not None and spacing.min() > 0 else None
        frames.append(Frame(path, header, index, position, directions, steps))
    return frames


def _unit_directions(directions: np.ndarray, path: Path) -> np.ndarray:
    if np.abs(directions @ directions.T - np.eye(2)).max() > 0.05:
        raise LaminaError(
            f"{path} has the orientation {directions.ravel().tolist()}, which is not two "
            "directions at right angles. Export the series again."
        )
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _numbers(value: Any, size: int) -> np.ndarray | None:
    if value is None or value == "":
        return None
    numbers = np.array(value, np.float64).ravel()
    return numbers if numbers.size == size and np.isfinite(numbers).all() else None
