"""A mask in the terms of a description: its labels by name, its overlaps and its regions."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from lamina.core.description import FIRST_REGION, Description
from lamina.core.errors import LaminaError
from lamina.core.labels import (
    LabelTable,
    check_moves,
    count_labels,
    is_numbered_as_drawn,
    meaningful,
    moved,
    name_key,
    present_labels,
)
from lamina.core.overlaps import labels_in, recombined
from lamina.core.scan import Code, LabelMap


def as_described(mask: LabelMap, description: Description, dropped: Collection[int]) -> LabelMap:
    """`mask` with the description's names, and with its named segments under those names' values.

    Slicer and DICOM number segments in the order they were drawn, so only the name is reliable.
    """
    background = description.background[0]
    if not is_numbered_as_drawn(mask) and (description.labels or description.regions):
        mask = _less_regions(mask, description)
    moves, skipped = _by_name(mask, description)
    if skipped:
        mask = _without(mask, skipped, background)
    check_moves(mask, moves, mask.names)
    moves = dict.fromkeys(dropped, background) | moves
    return with_structures(moved(mask, moves, background), description)


def names_labels(description: Description) -> bool:
    """Whether segments can be told by the names in the description."""
    return bool(meaningful(description.labels) or description.spellings)


def label_named(name: str, description: Description) -> int | None:
    """The label or region that `name` means."""
    return structure_table(description).find(name)


def structure_table(description: Description) -> LabelTable:
    """The table of a description's labels and regions."""
    return LabelTable(description.labels | description.region_labels, description.spellings)


def with_structures(mask: LabelMap, description: Description) -> LabelMap:
    """`mask`, whose labels are the description's, with its names, overlaps and regions too."""
    regions = description.region_labels
    if description.codes or mask.codes:
        mask = replace(mask, codes=codes_of(description, mask.codes))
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


def codes_of(description: Description, own: Mapping[str, Code]) -> dict[str, Code]:
    """A mask's `own` codes, and the description's in their place, under its spelling of each."""
    labelled = ((name, label_named(name, description), code) for name, code in own.items())
    stated = ((n, label_named(n, description), code) for n, code in description.codes.items())
    names = description.structures
    return {
        name if label is None else names.get(label, name): code
        for name, label, code in (*labelled, *stated)
    }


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


def _without(mask: LabelMap, skipped: Mapping[int, str], background: int) -> LabelMap:
    source = mask.source and replace(
        mask.source, left_out=(*mask.source.left_out, *skipped.values())
    )
    names = {label: name for label, name in mask.names.items() if label not in skipped}
    colours = {label: colour for label, colour in mask.colours.items() if label not in skipped}
    codes = {name: code for name, code in mask.codes.items() if name not in skipped.values()}
    mask = replace(mask, source=source, names=names, colours=colours, codes=codes)
    return moved(mask, dict.fromkeys(skipped, background), background)


def _less_regions(mask: LabelMap, description: Description) -> LabelMap:
    """Drop the regions that the file's note lists, since the description's replace them."""
    listed = {label for labels in mask.overlaps.values() for label in labels}
    noted = {label for label in listed if label >= FIRST_REGION and label not in description.labels}
    left = {v: tuple(n for n in held if n not in noted) for v, held in mask.overlaps.items()}
    return replace(
        mask,
        names={label: name for label, name in mask.names.items() if label not in noted},
        overlaps={value: held for value, held in left.items() if held not in ((), (value,))},
    )


def _by_name(mask: LabelMap, description: Description) -> tuple[dict[int, int], dict[int, str]]:
    """The description's label for each named segment, and the names of those to leave out."""
    if not (is_numbered_as_drawn(mask) and names_labels(description)):
        return {}, {}
    skips, telling = description.unlisted == "skip", meaningful(mask.names)
    present = present_labels(mask) if mask.names else []
    moves, skipped = regions_among(telling, description), {}
    matches = structure_table(description).match(mask.names, guess=False)
    for value, name in mask.names.items():
        label = matches.get(value)
        if label is not None and (value in telling or skips or label in description.spellings):
            moves.setdefault(value, label)
        elif value in moves or value == 0:
            continue
        elif skips:
            skipped[value] = name
        elif value in telling and value in present:
            raise LaminaError(
                f"{mask.title} holds the segment {name!r}, which dataset.toml does not name. "
                'Add it under [labels], rename the segment, or set unlisted = "skip".'
            )
    return moves, skipped
