"""The structures that are drawn. A structure's value is its identity, whatever it is called."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import name_key, same_name
from lamina.core.palette import label_colour
from lamina.labelling.drawing import CaseState, ConflictError, Drawing, SliceKey
from lamina.labelling.requests import Structures
from lamina.labelling.tools import has_any

_UNDRAWN = 255


def listed(description: Description, order: Sequence[int] = ()) -> list[dict[str, Any]]:
    """The structures for the page: in `order`, and then any others, layers first.

    A value that is not `named` stands for an overlap, or for a part of a region.
    """
    foreground = description.foreground
    return [
        {
            "value": value,
            "name": description.name_of(value),
            "named": value in description.labels,
            "colour": label_colour(value),
            "layer": value in description.layers,
        }
        for value in dict.fromkeys((*order, *description.layers, *foreground))
        if value in foreground
    ]


def undrawn_value(description: Description) -> int:
    """The data set's `ignore`, or else a value that no structure has."""
    if description.ignore is not None:
        return description.ignore
    return next(value for value in range(_UNDRAWN, -2, -1) if value not in description.reserved)


def revised(
    description: Description, wanted: Structures, removed: Mapping[int, str]
) -> tuple[Description, tuple[int, ...]]:
    """`description` with the wanted structures, and their values in the wanted order.

    A new structure gets a value that has never been used, unless it has the name of one that was
    `removed`: then it is that one again, and earlier versions of the masks bring it back.
    """
    _refuse_faults(description, wanted)
    own = description.labels.keys() & description.foreground
    taken = {*description.foreground, *description.background, description.ignore}
    earlier = {name_key(name): value for value, name in removed.items() if value not in taken}
    free = (value for value in count(1) if value not in taken and value not in removed)
    structures = {
        s.value if s.value is not None else earlier.get(name_key(s.name)) or next(free): s
        for s in wanted.structures
    }
    labels = {value: name for value, name in description.labels.items() if value not in own}
    labels |= {value: structure.name for value, structure in structures.items()}
    is_stated = "modality" in wanted.model_fields_set
    changes = {
        "modality": wanted.modality if is_stated else description.modality,
        "labels": labels,
        "layers": [value for value, structure in structures.items() if structure.layer],
        "mirror_pairs": [pair for pair in description.mirror_pairs if labels.keys() >= set(pair)],
        "spellings": {v: names for v, names in description.spellings.items() if v in labels},
    }
    new = Description.parse(description.model_dump() | changes, "The structures")
    return new, tuple(structures)


def _refuse_faults(description: Description, wanted: Structures) -> None:
    for n, structure in enumerate(wanted.structures):
        if any(same_name(structure.name, other.name) for other in wanted.structures[:n]):
            raise LaminaError(
                f"Two structures are called {structure.name!r}. Give each a name of its own."
            )
    kept = [structure.value for structure in wanted.structures if structure.value is not None]
    known = description.labels.keys() & description.foreground
    if sorted([*kept, *wanted.remove]) != sorted(known):
        raise ConflictError("The structures were changed in another tab. Reload the page.")
    shared = description.parts.union(*description.overlaps.values())
    for value in shared.intersection(wanted.remove):
        raise LaminaError(
            f"{description.name_of(value)!r} is part of a region or an overlap. Take it out of "
            "that in dataset.toml before you remove it."
        )


def after_finishing(state: CaseState, drawing: Drawing, key: SliceKey) -> CaseState:
    """The state once a slice is finished, which draws every late structure on it.

    A structure stops being undrawn when no background remains from before it was added.
    """
    revisited = state.revisited | {(value, key) for value in state.undrawn}
    undrawn = frozenset(
        value
        for value in state.undrawn
        if _has_other_background(drawing, {own for v, own in revisited if v == value})
    )
    still_needed = frozenset(pair for pair in revisited if pair[0] in undrawn)
    return state.but(undrawn=undrawn, revisited=still_needed)


def _has_other_background(drawing: Drawing, covered: set[SliceKey]) -> bool:
    """Whether any voxel of background lies outside the `covered` slices."""
    for frame in range(drawing.voxels.shape[3]):
        for key in drawing.keys(None, frame):
            if key in covered or drawing.is_blank_at(key):
                continue
            background = has_any(drawing.voxels[key.region], drawing.description.background)
            for other in covered:
                if other.frame == frame and other.axis != key.axis:
                    background[other._replace(frame=0).region] = False
            if background.any():
                return True
    return False
