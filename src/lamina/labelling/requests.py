"""What the page may send. None of it is a path: cases and versions go by number."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from lamina.core.axes import Plane
from lamina.core.description import Label
from lamina.core.scan import Modality
from lamina.core.settings import Settings
from lamina.formats.limits import MAX_LABELS, MAX_VOXELS

Index = Annotated[int, Field(ge=0, lt=MAX_VOXELS)]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=100, pattern=r"^[^\x00-\x1f]+$")
]


class Place(Settings):
    """A slice as the page shows it. `plane` is None for the one that the scan was acquired in."""

    case: Index
    plane: Plane | None = None
    component: Index = 0
    slice: Index = 0


class Edit(Place):
    """Runs along the slice's rows, each as (first voxel, length, value before, value after)."""

    runs: list[tuple[Index, Index, Label, Label]]


class Verdict(Settings):
    """Accepting finishes every slice: with the proposal if `proposals` were shown, else empty."""

    case: Index
    decision: Literal["", "accepted", "flagged"] | None = None
    note: Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00-\x1f]*$")] | None = (
        None
    )
    proposals: bool = True


class Version(Settings):
    case: Index
    version: Index


class Structure(Settings):
    """`value` is None for a new one."""

    name: Name
    value: Label | None = None
    layer: bool = False


class Structures(Settings):
    structures: list[Structure] = Field(min_length=1, max_length=MAX_LABELS - 1)
    modality: Modality | None = None


class Watching(Settings):
    """`place` is the slice on the screen, if there is one."""

    place: Place | None = None
