"""One value for each combination of labels, across all the masks of a data set."""

from collections.abc import Mapping
from dataclasses import replace

from lamina.core.description import Description
from lamina.core.overlaps import Combinations, Overlaps
from lamina.datasets.case import Case
from lamina.datasets.checks.between_cases import Surveyed
from lamina.datasets.checks.case_summary import CaseSummary


def under_one_table(
    description: Description, surveyed: Surveyed, tables: Mapping[str, Overlaps]
) -> tuple[Description, list[tuple[Case, CaseSummary]]]:
    """The description with every overlap that occurs, and the summaries in its values.

    `tables` has each case's own overlaps, whose values are only free in that one mask.
    """
    regions = description.region_labels
    taken = {*description.foreground, *description.background, description.ignore, *regions}
    shared: list[dict[int, tuple[int, ...]]] = []
    for case, summary in surveyed:
        shared.append({})
        for value in summary.label_voxels:
            held = tables.get(case.name, {}).get(value, ())
            labels = tuple(label for label in held if label not in regions)
            taken.update(labels if len(labels) > 1 else [value])
            if len(labels) > 1:
                shared[-1][value] = labels
    table = Combinations(description.overlaps, taken)
    values = {key: table.value_of(key) for key in sorted({k for s in shared for k in s.values()})}
    renumbered = []
    for (case, summary), own in zip(surveyed, shared, strict=True):
        counts = {values[own[v]] if v in own else v: n for v, n in summary.label_voxels.items()}
        renumbered.append((case, replace(summary, label_voxels=counts)))
    update = {"overlaps": table.overlaps} if table.overlaps else {}
    return description.model_copy(update=update), renumbered
