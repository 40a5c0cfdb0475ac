"""The requests that the page may send. None holds a path: a case goes by its name or number."""

import json
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, StrictStr, StringConstraints

from lamina.core.description import Label
from lamina.core.errors import LaminaError
from lamina.core.geometry import Plane
from lamina.core.scan import Modality
from lamina.core.settings import Settings
from lamina.formats.limits import MAX_LABELS, MAX_VOXELS

_MAX_FIELDS = 16
_MAX_CLICKS = 64

Index = Annotated[int, Field(ge=0, lt=MAX_VOXELS)]
Token = Annotated[str, StringConstraints(max_length=100)]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=100, pattern=r"^[^\x00-\x1f]+$")
]
NoteText = Annotated[str, StringConstraints(max_length=8000, pattern=r"^[^\x00-\x1f]*$")]
# Each list stops at its first fault, so that a long malformed request is refused quickly.
Labels = Annotated[list[Label], Field(max_length=MAX_LABELS, fail_fast=True)]
Decision = Literal["", "accepted", "flagged", "excluded"]


class Request(Settings):
    """The JSON body of a POST. This base has no fields."""

    @classmethod
    def from_json(cls, body: bytes) -> Self:
        try:
            values = json.loads(body, object_pairs_hook=_small_object)
        except (ValueError, RecursionError):
            raise LaminaError("The request is not JSON. Reload the page.") from None
        return cls.parse(values, "The request")


def _small_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(pairs) > _MAX_FIELDS:
        raise LaminaError("The request has too many fields. Reload the page.")
    return dict(pairs)


class CaseRequest(Request):
    """A request about one case."""

    case: Annotated[StrictStr, Field(max_length=255)] | Annotated[StrictInt, Field(ge=0)]


class Place(CaseRequest):
    """A slice as the page shows it. `plane` is None for the one that the scan was acquired in."""

    plane: Plane | None = None
    component: Index = 0
    slice: Index = 0


class View(Place):
    """A slice to show. A `preview` neither steers the model nor counts as seen."""

    preview: bool = False


class Action(CaseRequest):
    """A request that changes a case.

    It is applied once however often its `id` comes, and only to the scan with the digest `scan`.
    """

    id: Token = ""
    scan: Token = ""


class Edit(Action, Place):
    """A stroke, as runs along the slice's rows: (first voxel, length, value before, value after).

    `finish` says that the reader finished the slice, and `assisted` that a model's proposal was
    on the screen.
    """

    runs: list[tuple[Index, Index, Label, Label]] = Field(fail_fast=True)
    finish: bool = False
    assisted: bool = False


class Piece(Action, Place):
    """Remove the connected piece under a voxel, or `keep` it and remove the structure's others."""

    row: Index
    column: Index
    keep: bool = False
    within_slice: bool = False


class Smoothing(Action, Place):
    """Smooth the structure with this `value`."""

    value: Label
    within_slice: bool = False


class Fill(Place):
    """Propose these structures between the slices, or frames, on which the reader drew them."""

    values: Labels = Field(min_length=1)
    along: Literal["slices", "frames"] = "slices"


class KeepFill(Action):
    """Make the pending fill part of the mask, unless the `stamp` shows that another was seen."""

    stamp: Token | None = None


class Box(Place):
    """A box (top, left, bottom, right) to outline, and clicks (row, column, inside) to refine."""

    box: tuple[Index, Index, Index, Index]
    clicks: list[tuple[Index, Index, bool]] = Field([], max_length=_MAX_CLICKS, fail_fast=True)


class BoxWeights(Request):
    """Load the box tool's weights. `download` is the user's consent to fetch them."""

    download: bool = False


class Verdict(Action):
    """A decision on the mask with this `stamp`.

    In a drawing project, accepting finishes every slice: with the model's proposal if `proposals`
    were shown, and otherwise with background.
    """

    decision: Decision | None = None
    note: NoteText | None = None
    stamp: Token | None = None
    proposals: bool = True


class Note(Action):
    """A case's note, and the text that it `was` when the reader began to type."""

    note: NoteText
    was: str = ""


class Choice(Action):
    """End-diastole and end-systole, counted from 0, or another series of the study."""

    ed: Index | None = None
    es: Index | None = None
    series: Index | None = None


class Undo(Action):
    """Take back the action whose id is `of`."""

    of: Token


class Restore(Action):
    """Replace the mask with an earlier version."""

    version: Index


class Structure(Request):
    """One structure in the page's list. `value` is None for a new one."""

    name: Name
    value: Label | None = None
    layer: bool = False


class Structures(Request):
    """All the structures, in order, and the values of those to `remove` from every mask."""

    structures: list[Structure] = Field(min_length=1, max_length=MAX_LABELS - 1, fail_fast=True)
    modality: Modality | None = None
    remove: Labels = []


class Status(Request):
    """A poll for progress. `place` is the slice on the screen, if there is one."""

    place: Place | None = None


class Since(Request):
    """A poll for the cases that have changed since this revision of the list."""

    since: Index = 0


class Reader(Request):
    """The name under which decisions are logged."""

    name: Name
