"""What can be wrong with the values in one mask."""

from collections.abc import Mapping

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.core.overlaps import labels_in
from lamina.core.scan import LabelMap
from lamina.datasets.description_file import as_toml
from lamina.datasets.text import some

BLURRED_VALUES = 4  # fewer thin labels than this may well be vessels or membranes
SCAN_VALUES = 64
SCAN_SHARE = 0.9  # of the voxels outside the commonest value
THIN_SHARE = 0.25  # of a value's voxels that lie in a solid 2 × 2 block


def check_values(mask: LabelMap, counts: Mapping[int, int], description: Description) -> None:
    """Refuse a mask that was blurred, or that holds a value which the description lacks."""
    known = {*description.labels, *description.background, description.ignore}
    known |= {*description.region_labels}
    unnamed = [label for label in labels_in(counts, mask.overlaps) if label not in known]
    refuse_scan(mask, counts)
    if len(unnamed) >= BLURRED_VALUES:
        thin = _thin_values(mask, counts).intersection(unnamed)
        if len(thin) >= max(BLURRED_VALUES, len(unnamed) / 2):
            raise LaminaError(
                f"{mask.title} looks blurred by resizing or by JPEG compression: {len(thin)} of "
                f"its {len(counts)} values lie only in thin rims and specks. Export it again as "
                "PNG, resizing with nearest neighbours only. If those are true labels, name them "
                "under [labels] in dataset.toml."
            )
    if unnamed and description.labels:
        values, them = ("values", "them") if len(unnamed) > 1 else ("value", "it")
        rest = max(counts, key=counts.__getitem__)
        hint = f" If {as_toml(rest)} marks unlabelled voxels, put ignore = {as_toml(rest)} there."
        raise LaminaError(
            f"{mask.title} holds the {values} {some(map(as_toml, unnamed))}, which the data set "
            f"does not name. Add {them} under [labels] in dataset.toml, or correct the mask."
            + hint
            * (rest in unnamed)
        )


def refuse_scan(mask: LabelMap, counts: Mapping[int, int]) -> None:
    """A scan has many values, and few of its voxels lie among their like. A blurred mask's do."""
    if len(counts) < SCAN_VALUES or mask.names:
        return
    thin = sum(counts[value] for value in _thin_values(mask, counts))
    if thin > (sum(counts.values()) - max(counts.values())) * SCAN_SHARE:
        raise LaminaError(
            f"{mask.title} looks like a scan and not a mask: its {len(counts)} values lie in "
            "specks. Give masks here; `lamina predict` makes them from scans."
        )


def _thin_values(mask: LabelMap, counts: Mapping[int, int]) -> set[int]:
    slices = mask.slices
    if min(slices.shape[1:3]) < 2:
        return set()
    solid = dict.fromkeys(counts, 0)
    for plane in slices:
        corner = plane[:-1, :-1]
        block = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
        if block.any():
            for value, count in count_labels(corner[block]).items():
                solid[value] += count
    return {value for value, count in counts.items() if solid[value] < THIN_SHARE * count}
