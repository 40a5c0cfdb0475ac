"""One value for each named structure, across masks that are compared or measured together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lamina.core.description import Description
from lamina.core.labels import (
    LabelTable,
    check_moves,
    is_numbered_as_drawn,
    meaningful,
    moved,
)
from lamina.core.scan import LabelMap
from lamina.core.structures import as_described, regions_among, with_structures


@dataclass(frozen=True)
class Numbering:
    """How one data set's masks come under a `table` that it shares with others.

    `own` is its own description, and `moves` lead from those values to the table's. If it names no
    label, its masks' own names count; if `closed`, each must be one that the table has.
    """

    table: LabelTable
    own: Description
    moves: Mapping[int, int]
    closed: bool

    def apply(self, mask: LabelMap, description: Description, dropped: Collection[int]) -> LabelMap:
        as_drawn = is_numbered_as_drawn(mask)
        if names := meaningful(self.own.labels):
            mask, moves = as_described(mask, self.own, ()), dict(self.moves)
            # What is a region here may be a label that the others draw whole.
            regions = self.own.region_labels
            moves |= {label: label for label in regions} | self.table.match(regions, guess=False)
        elif self.closed and as_drawn:
            mask, moves = as_described(mask, description, ()), {}
        else:
            drawn = regions_among(mask.names, description)
            names = {v: name for v, name in meaningful(mask.names).items() if v not in drawn}
            moves = self.table.adopt(names, mask.title, as_drawn=as_drawn)
            self.table.reserved.update(mask.names)
        moves |= regions_among(mask.names, description)
        check_moves(mask, moves, {**mask.names, **names})
        background = description.background[0]
        mask = moved(moved(mask, moves), dict.fromkeys(dropped, background), background)
        spelt = {value: self.table.names.get(value, name) for value, name in mask.names.items()}
        return with_structures(replace(mask, names=spelt), description)


def combined(first: Description, second: Description) -> Description:
    """What `first` states, even where that is the default, with the rest taken from `second`.

    A label that `first` names is never hidden by the background or `ignore` of `second`.
    """
    own, lent = _stated(first), _stated(second)
    scored = {*first.foreground, *first.layers}
    if "background" in lent:
        kept = tuple(v for v in second.background if v not in scored and v != first.ignore)
        lent["background"] = kept or first.background
    if second.ignore in (*scored, *own.get("background", ())):
        del lent["ignore"]
    if first.labels:
        lent.pop("overlaps", None)
        lent.pop("spellings", None)
    lent.pop("unlisted", None)
    # The regions of both count, but for one that `first` has under its name, or hides a part of.
    names = LabelTable(first.structures)
    hidden = {*own.get("background", ()), first.ignore, *first.overlaps}
    if added := {
        name: parts
        for name, parts in second.regions.items()
        if names.find(name) is None and hidden.isdisjoint(parts)
    }:
        own["regions"] = first.regions | added
    lent.pop("regions", None)
    return Description.model_construct(**(lent | own))


def renumbered(description: Description, moves: Mapping[int, int]) -> Description:
    """`description` with every value that it mentions moved."""

    def move(item: Any) -> Any:
        if isinstance(item, dict):
            return {move(value): name for value, name in item.items()}
        return tuple(map(move, item)) if isinstance(item, tuple) else moves.get(item, item)

    stated = _stated(description)
    changed = {
        key: move(stated[key])
        for key in ("labels", "spellings", *Description.LABEL_KEYS)
        if key in stated
    }
    if description.regions:
        changed["regions"] = {name: move(parts) for name, parts in description.regions.items()}
    if description.overlaps:  # one whose value a label has taken is numbered anew in each mask
        kept = description.overlaps.keys() - moves.values()
        changed["overlaps"] = {v: tuple(sorted(move(description.overlaps[v]))) for v in kept}
    return Description.model_construct(**(stated | changed))


def _stated(description: Description) -> dict[str, Any]:
    values = description.model_dump(exclude_unset=True, exclude_none=True)
    return {key: value for key, value in values.items() if value != {}}
