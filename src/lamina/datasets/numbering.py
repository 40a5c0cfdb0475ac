"""One value for each named structure, across masks that are compared or measured together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lamina.core.description import Description
from lamina.core.labels import check_moves, is_numbered_as_drawn, meaningful, moved, name_key
from lamina.core.scan import LabelMap
from lamina.core.structures import as_described, label_named, regions_among, with_structures
from lamina.datasets.text import some
from lamina.formats.colours import label_text


@dataclass(eq=False)
class LabelTable:
    """The name of each value. It grows as masks are read, so no file is opened just for its names.

    `notes` say what was renumbered, and which names found no namesake.
    """

    names: dict[int, str]
    taken: set[int]
    notes: dict[str, None] = field(default_factory=dict)
    described: Description = field(default_factory=Description)  # for its other spellings

    @classmethod
    def of(cls, description: Description) -> "LabelTable":
        ignored = [] if description.ignore is None else [description.ignore]
        taken = {*description.labels, *description.foreground, *description.background, *ignored}
        return cls(meaningful(description.labels), taken, described=description)

    def moves(self, names: Mapping[int, str], origin: object, *, as_drawn: bool) -> dict[int, int]:
        """The table's value for each value in `names`.

        An unknown name may be another spelling of the name that has its value, but only if its
        values were chosen (not `as_drawn`) and every known name already has the table's value.
        """
        known = {name_key(name): value for value, name in self.names.items()}
        for name in names.values():
            if (label := label_named(name, self.described)) in self.described.spellings:
                known.setdefault(name_key(name), label)
        moves = {
            value: value if self._calls(value, name) else known[name_key(name)]
            for value, name in names.items()
            if name_key(name) in known
        }
        trusted = not as_drawn and all(old == new for old, new in moves.items())
        for value, name in names.items():
            if value in moves:
                continue
            if value in self.names and (trusted or value == 0):
                moves[value] = value
                if value:
                    self._note(
                        f"{origin} calls label {label_text(value)} {name!r}; it was taken for "
                        f"{self.names[value]!r}. If these are two structures, renumber one."
                    )
                continue
            free = value not in self.names
            moves[value] = value if free else max(*self.taken, *self.names, *names) + 1
            if not free:
                self._note(f"{name!r} in {origin} has no namesake in the masks read before it.")
            self.names[moves[value]] = name
        if changed := [names[old] for old, new in moves.items() if old != new]:
            listed = some(sorted(changed))
            self._note(f"The masks give different values to {listed}. They were matched by name.")
        return moves

    def _calls(self, value: int, name: str) -> bool:
        return name_key(self.names.get(value, "")) == name_key(name)

    def _note(self, note: str) -> None:
        self.notes[note] = None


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
            known = {name_key(name): value for value, name in self.table.names.items()}
            for label, name in self.own.region_labels.items():
                moves[label] = known.get(name_key(name), label)
        elif self.closed and as_drawn:
            mask, moves = as_described(mask, description, ()), {}
        else:
            regions = regions_among(mask.names, description)
            names = {v: name for v, name in meaningful(mask.names).items() if v not in regions}
            moves = self.table.moves(names, mask.title, as_drawn=as_drawn)
            self.table.taken.update(mask.names)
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
    names = {name_key(name) for name in first.structures.values()}
    hidden = {*own.get("background", ()), first.ignore, *first.overlaps}
    if added := {
        name: parts
        for name, parts in second.regions.items()
        if name_key(name) not in names and hidden.isdisjoint(parts)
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
