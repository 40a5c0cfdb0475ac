"""A mask in the terms of a description: its labels by name, its overlaps and its regions."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lamina.description import FIRST_REGION, Description
from lamina.errors import LaminaError
from lamina.labels import (
    check_moves,
    count_labels,
    is_numbered_as_drawn,
    meaningful,
    moved,
    name_key,
    present_labels,
)
from lamina.overlaps import labels_in, recombined
from lamina.scan import LabelMap


def as_described(mask: LabelMap, description: Description, dropped: Collection[int]) -> LabelMap:
    """`mask` with the description's names, and with its named segments under those names' values.

    Slicer and DICOM number segments in the order they were drawn, so only the name is reliable.
    """
    background = description.background[0]
    if not is_numbered_as_drawn(mask) and (description.labels or description.regions):
        mask = _less_regions(mask, description)
    moves = dict.fromkeys(dropped, background) | _moves_by_name(mask, description)
    return with_structures(moved(mask, moves, background), description)


def with_structures(mask: LabelMap, description: Description) -> LabelMap:
    """`mask`, whose labels are the description's, with its names, overlaps and regions too."""
    regions = description.region_labels
    if not (mask.overlaps or description.overlaps or regions):
        return replace(mask, names={**mask.names, **description.labels})
    drawn = regions_among(mask.names, description)
    names = {label: name for label, name in mask.names.items() if label not in drawn}
    # A value that the mask itself explains means what the mask says.
    own = {*names, *labels_in(mask.overlaps, mask.overlaps)}
    known = {value: labels for value, labels in description.overlaps.items() if value not in own}
    table = {v: labels for v, labels in known.items() if v not in mask.names} | dict(mask.overlaps)
    labels = {}
    for value in count_labels(mask.voxels):
        held = labels_in([value], table)
        labels[value] = [label for label in held if label not in drawn] or [
            _part(mask, value, {drawn[label] for label in held}, names, description)
        ]
    for label in regions.keys() & {label for held in labels.values() for label in held}:
        raise LaminaError(
            f"{mask.title} has the label {label}, under which the region {regions[label]!r} is "
            "scored. Name that label under [labels] in dataset.toml."
        )
    taken = {*names, *description.foreground, *description.background, description.ignore, *regions}
    voxels, overlaps = recombined(mask.voxels, labels, known, taken)
    overlaps |= {part: (part,) for part in description.parts}
    return replace(
        mask,
        voxels=voxels,
        names=names | description.labels | regions,
        colours={drawn.get(label, label): colour for label, colour in mask.colours.items()},
        overlaps={value: description.with_regions(held) for value, held in overlaps.items()},
    )


def regions_among(names: Mapping[int, str], description: Description) -> dict[int, int]:
    """The description's label for each of `names` that is one of its regions."""
    regions = {name_key(name): label for label, name in description.region_labels.items()}
    return {own: regions[name_key(n)] for own, n in names.items() if name_key(n) in regions}


def _part(
    mask: LabelMap, value: int, regions: set[int], drawn: Collection[int], description: Description
) -> int:
    """The label of voxels that a file gives only `regions`, as a liver outside its tumour.

    It is the part of them all that lies in the fewest others, and has no segment of its own. If
    every part has one, these voxels were erased from it, and so are background.
    """
    inside = {part: set(description.with_regions([part])) - {part} for part in description.parts}
    fits = {p: len(own) for p, own in inside.items() if own >= regions and p not in drawn}
    best = sorted(part for part, count in fits.items() if count == min(fits.values()))
    if len(best) > 1 and description.labels.keys() & best:
        raise LaminaError(
            f"{mask.title} has voxels in the region {description.region_labels[min(regions)]!r} "
            f"that could have any of the labels {best}. Draw those labels as segments."
        )
    return value if value in best else best[0] if best else description.background[0]


def _less_regions(mask: LabelMap, description: Description) -> LabelMap:
    """Without the regions of Lamina's note in the file, since the description has the last word."""
    listed = {label for labels in mask.overlaps.values() for label in labels}
    noted = {label for label in listed if label >= FIRST_REGION and label not in description.labels}
    left = {v: tuple(n for n in held if n not in noted) for v, held in mask.overlaps.items()}
    return replace(
        mask,
        names={label: name for label, name in mask.names.items() if label not in noted},
        overlaps={value: held for value, held in left.items() if held not in ((), (value,))},
    )


def _moves_by_name(mask: LabelMap, description: Description) -> dict[int, int]:
    own, described = meaningful(mask.names), meaningful(description.labels)
    if not (own and described and is_numbered_as_drawn(mask)):
        return {}
    values = {name_key(name): value for value, name in description.labels.items()}
    present = present_labels(mask)
    moves = regions_among(own, description)
    for value, name in own.items():
        if name_key(name) == name_key(description.labels.get(value, "")):
            moves[value] = value
        elif name_key(name) in values:
            moves[value] = values[name_key(name)]
        elif value in present and value != 0 and value not in moves:
            raise LaminaError(
                f"{mask.title} holds the segment {name!r}, which dataset.toml does not name. "
                "Add it under [labels], or rename the segment."
            )
    check_moves(mask, moves, own)
    return moves
