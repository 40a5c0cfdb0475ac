"""One picture of a file: where it lies, and what tells it from others in the same place."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from lamina.core.errors import LaminaError
from lamina.formats.dicom.headers import FrameHeader, Instance, instance_of
from lamina.formats.limits import MAX_FRAMES, check_shape

SAME_DIRECTION = 1e-3
# Each is (functional group, attribute), the most telling first.
_TIME = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("", "TriggerTime"),
    ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
    ("RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
    ("", "FrameReferenceTime"),
)
_CONTRAST = (
    ("MREchoSequence", "EffectiveEchoTime"),
    ("", "EchoTime"),
    ("", "EchoNumbers"),
    ("MRDiffusionSequence", "DiffusionBValue"),
)
_TYPE_GROUPS = ("MRImageFrameTypeSequence", "CTImageFrameTypeSequence", "PETFrameTypeSequence")
_GE_COMPONENT = 0x0043102F  # GE's private word for magnitude, phase, real or imaginary


class Reconstruction(NamedTuple):
    """How a picture was made. Two of these over one range of positions are two scans."""

    image_type: tuple[str, ...]
    component: tuple[str, ...]
    kernel: tuple[str, ...]
    energy_kev: float
    thickness_mm: float | None
    stack: tuple[str, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """Positions and directions are DICOM's: LPS millimetres."""

    file: Instance
    index: int
    position: np.ndarray | None
    directions: np.ndarray | None  # [across or down, x y z]
    spacing_mm: tuple[float, float] | None  # across, down
    stated_step_mm: float | None
    reconstruction: Reconstruction
    time: tuple[float, ...]
    contrast: tuple[float, ...]
    acquisition: float
    acquired_at: str
    fundus_ends: np.ndarray | None  # of a B-scan: [first or last column, x or y], in fundus pixels

    @property
    def placed(self) -> bool:
        """Whether it stacks by position. A B-scan's says nothing of which way is up in it."""
        return self.position is not None and self.file.modality != "OPT"

    @property
    def has_neighbours(self) -> bool:
        """Whether other files may hold more of its scan."""
        located = self.position is not None or self.fundus_ends is not None
        return self.placed or (located and self.file.frame_count == 1)

    @property
    def order(self) -> tuple[float, ...]:
        return (*self.time, *self.contrast, self.acquisition, self.file.number, self.index)

    @property
    def trigger_ms(self) -> float:
        """Since the R wave, or 0 if no tag says."""
        return self.time[2] or self.time[3]

    @property
    def when(self) -> tuple[str, str, str, int, str, float]:
        """Sorts by the time of acquisition, and where clocks agree or are absent, by number."""
        file = self.file
        number = (len(file.series_number), file.series_number)
        return (file.date, self.acquired_at, file.series_time, *number, self.acquisition)

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*np.asarray(self.directions))
        return normal / np.linalg.norm(normal)

    @property
    def lone_step_mm(self) -> float | None:
        """The step of a slice that has no neighbour to measure it by."""
        return self.stated_step_mm or self.reconstruction.thickness_mm

    def stacks_with(self, other: "Frame") -> bool:
        if self.directions is None or other.directions is None or self.file.size != other.file.size:
            return False
        spacings = zip(self.spacing_mm or (0, 0), other.spacing_mm or (0, 0), strict=True)
        return np.abs(self.directions - other.directions).max() < SAME_DIRECTION and all(
            abs(a - b) <= 1e-3 * a for a, b in spacings
        )


def grouped(frames: list[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups: dict[Hashable, list[Frame]] = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def frames_of(header: Dataset, path: Path) -> list[Frame]:
    file = instance_of(header, path)
    check_shape(path, file.size)
    if not 0 < file.frame_count <= MAX_FRAMES:
        raise LaminaError(
            f"{path} claims {file.frame_count:,} frames, and the limit is {MAX_FRAMES:,}."
        )
    return [_frame(header, file, index, path) for index in range(file.frame_count)]


def _frame(header: Dataset, file: Instance, index: int, path: Path) -> Frame:
    own = FrameHeader(header, index)
    position = own.numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    directions = own.numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    enhanced = "PerFrameFunctionalGroupsSequence" in header
    if position is None or directions is None or not (enhanced or file.frame_count == 1):
        position = directions = None
    elif np.abs((pair := directions.reshape(2, 3)) @ pair.T - np.eye(2)).max() <= 0.05:
        directions = pair / np.linalg.norm(pair, axis=1, keepdims=True)
    elif file.modality == "OPT" or file.secondary_capture:  # these often hold mere placeholders
        position = directions = None
    else:
        raise LaminaError(
            f"{path} has the orientation {directions.tolist()}, which is not two "
            "directions at right angles. Export the series again."
        )
    # PixelSpacing and ReferenceCoordinates give the row first.
    spacing = own.numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    ends = own.numbers("OphthalmicFrameLocationSequence", "ReferenceCoordinates", 4)
    acquisition = own.hint("FrameContentSequence", "FrameAcquisitionNumber")
    return Frame(
        file,
        index,
        position,
        directions,
        (spacing[1], spacing[0]) if spacing is not None and spacing.min() > 0 else None,
        abs(own.hint("PixelMeasuresSequence", "SpacingBetweenSlices")) or None,
        _reconstruction(header, own, enhanced),
        tuple(own.hint(*attribute) for attribute in _TIME),
        tuple(own.hint(*attribute) for attribute in _CONTRAST),
        acquisition or own.hint("", "AcquisitionNumber"),
        str(own.get("", "AcquisitionTime") or ""),
        None if ends is None else ends.reshape(2, 2)[:, ::-1],
    )


def _reconstruction(header: Dataset, own: FrameHeader, enhanced: bool) -> Reconstruction:
    types = (own.words(group, "FrameType") for group in _TYPE_GROUPS if enhanced)
    component = own.words("MRImageFrameTypeSequence", "ComplexImageComponent")
    if _GE_COMPONENT in header and str(header.get("Manufacturer")).startswith("GE"):
        component += (str(header[_GE_COMPONENT].value),)
    return Reconstruction(
        next((words for words in types if words), ()) or own.words("", "ImageType"),
        component,
        own.words("CTReconstructionSequence", "ConvolutionKernel"),
        own.hint("MultienergyCTCharacteristicsSequence", "MonoenergeticEnergyEquivalent"),
        round(abs(own.hint("PixelMeasuresSequence", "SliceThickness")), 3) or None,
        own.words("FrameContentSequence", "StackID"),
    )
