"""Choosing the structures of a mask by their names."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.core.structures import as_described, label_named, names_labels


def description_of(structures: Sequence[str | Sequence[str]]) -> Description:
    """The labels 1, 2 and so on, for names or lists of spellings."""
    listed = [structures] if isinstance(structures, str) else structures
    spellings = {n: [own] if isinstance(own, str) else own for n, own in enumerate(listed, 1)}
    if not spellings or not all(spellings.values()):
        raise LaminaError('structures lists no name. Give at least one, as in ["liver"].')
    labels = {label: names[0] for label, names in spellings.items()}
    values = {"labels": labels, "spellings": spellings, "unlisted": "skip"}
    return Description.parse(values, "structures")


def wanted_by(description: Description) -> Callable[[str], bool] | None:
    """Whether a structure is worth reading, by its name. None if they all are."""
    if not names_labels(description) or description.unlisted == "refuse":
        return None
    return lambda name: label_named(name, description) is not None


def chosen(mask: LabelMap, description: Description) -> LabelMap:
    """`mask` with just the description's structures, each of which it must name."""
    found = {label_named(name, description) for name in mask.names.values()}
    for label in sorted(description.labels.keys() - found):
        names = [*mask.names.values(), *(mask.source.left_out if mask.source else ())]
        raise LaminaError(
            f"{mask.title} has no structure {description.labels[label]!r}. "
            + (f"Choose among {', '.join(map(repr, names))}." if names else "It names none.")
        )
    return as_described(
        replace(mask, source=mask.source and replace(mask.source, numbered_as_drawn=True)),
        description,
        (),
    )
