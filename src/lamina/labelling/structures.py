"""The structures that are drawn: naming them, and listing them for the page."""

from itertools import count
from typing import Any

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import name_key
from lamina.core.palette import label_colour
from lamina.labelling.requests import Structures


def listed(description: Description) -> list[dict[str, Any]]:
    """Layers first, in their order. A value that is not `named` stands for several, or a part."""
    values = dict.fromkeys((*description.layers, *description.foreground))
    return [
        {
            "value": value,
            "name": description.name_of(value),
            "named": value in description.labels,
            "colour": label_colour(value),
            "layer": value in description.layers,
        }
        for value in values
        if value not in description.background
    ]


def renamed(description: Description, wanted: Structures, in_use: bool) -> Description:
    """`description` with these structures. Once masks are `in_use`, none may be left out."""
    names = [name_key(structure.name) for structure in wanted.structures]
    if twice := [s.name for s in wanted.structures if names.count(name_key(s.name)) > 1]:
        raise LaminaError(f"Two structures are called {twice[0]!r}. Give each a name of its own.")
    kept = [structure.value for structure in wanted.structures if structure.value is not None]
    own = description.labels.keys() & description.foreground
    if len(set(kept)) < len(kept) or not own.issuperset(kept):
        raise LaminaError("The structures were changed in another tab. Reload the page.")
    if in_use and (gone := own - set(kept)):
        name = description.labels.get(min(gone))
        raise LaminaError(f"Masks may hold {name!r}, so it cannot be removed. Rename it instead.")
    taken = {
        *kept,
        *description.overlaps,
        *description.parts,
        *description.background,
        description.ignore,
    }
    free = (value for value in count(1) if value not in taken)
    structures = {next(free) if s.value is None else s.value: s for s in wanted.structures}
    changes = {
        "modality": wanted.modality,
        "labels": {value: name for value, name in description.labels.items() if value not in own}
        | {value: structure.name for value, structure in structures.items()},
        "layers": [value for value, structure in structures.items() if structure.layer],
        "mirror_pairs": [pair for pair in description.mirror_pairs if set(pair) <= set(kept)],
    }
    return Description.parse(description.model_dump() | changes, "The structures")
