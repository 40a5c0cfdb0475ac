"""One pass over a data set that surveys every case and lists every problem."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from lamina.core.axes import Plane
from lamina.core.description import Description
from lamina.datasets.checks import between_cases, label_names, partial_masks, planes
from lamina.datasets.checks.case_reader import CaseReader
from lamina.datasets.checks.case_reader import guess_modality as guess_modality
from lamina.datasets.checks.case_summary import CaseSummary
from lamina.datasets.checks.shared_overlaps import under_one_table
from lamina.datasets.dataset import Dataset, Problem, refuse


@dataclass(frozen=True)
class CheckResult:
    """Fatal problems come first. `description` is complete enough to train from."""

    problems: tuple[Problem, ...]
    description: Description
    summaries: tuple[CaseSummary, ...]
    # Training cases and unlabelled scans that are copies of held-out ones.
    leaks: tuple[str, ...] = ()
    plane: Plane | None = None  # in which the summaries' volumes are cut

    def raise_if_fatal(self) -> None:
        refuse(self.problems)


def check(
    dataset: Dataset,
    splits: Collection[str | None] | None = None,
    plane: Plane | None = None,
    *,
    unlabelled: bool = False,
) -> CheckResult:
    """Survey each case and list every problem, holding one case in memory at a time.

    Args:
        dataset: What `open_dataset` gave.
        splits: If given, only the cases in these splits are read.
        plane: The plane to cut volumes in. By default, that of most scans.
        unlabelled: Whether to read the scans of `dataset.unlabelled` too, whatever `splits` says.

    Example:
        >>> findings = lamina.datasets.check(lamina.datasets.open_dataset("data"))
        >>> findings.raise_if_fatal()
        >>> len(findings.summaries)
        20
    """
    reader = CaseReader(dataset, plane)
    added = {case.name for case in dataset.unlabelled if unlabelled}
    for case in dataset.cases:
        if splits is None or case.split in splits or case.name in added:
            reader.read(case)
    conflicts = list(label_names.name_conflicts(reader.names))
    listed = sum(bool(case.label) for case, _ in reader.surveyed) == len(reader.structures.held)
    if conflicts and listed and (labels := reader.structures.as_labels()):
        # Nobody chose the numbers of these masks, so their names alone can number them.
        named = dataset.description.model_copy(update={"labels": labels})
        return check(replace(dataset, description=named), splits, plane, unlabelled=unlabelled)
    reader.cut_in(plane or planes.usual_plane(reader.surveyed))
    whole = not any(problem.fatal for problem in reader.problems)
    surveyed, mixed_colours = between_cases.with_grey_in_colour(reader.surveyed)
    description, surveyed = under_one_table(dataset.description, surveyed, reader.overlaps)
    description = label_names.completed(description, surveyed, reader.names, reader.modality)
    if codes := reader.structures.codes_for(description):
        description = description.model_copy(update={"codes": codes})
    duplicates = between_cases.duplicates(surveyed)
    problems = [
        *dataset.problems,
        *between_cases.listing_problems(dataset),
        *reader.problems,
        *reader.mixed_modalities(),
        *reader.orders_taken(),
        *mixed_colours,
        *planes.other_planes(surveyed, reader.normals, reader.plane),
        *between_cases.constant_scans(surveyed),
        *map(between_cases.duplicate_problem, duplicates),
        *between_cases.odd_channels(surveyed),
        *between_cases.odd_spacing(surveyed),
        *conflicts,
        *reader.structures.problems(dataset.root, description),
        *label_names.label_problems(dataset, description, surveyed, whole),
        *reader.signs.problems(),
        *partial_masks.missing_organs(surveyed, description),
        *partial_masks.drawn_after_all(surveyed),
    ]
    return CheckResult(
        problems=tuple(sorted(dict.fromkeys(problems), key=lambda problem: not problem.fatal)),
        description=description,
        summaries=tuple(summary for _, summary in surveyed),
        leaks=tuple(between_cases.leaks(duplicates)),
        plane=reader.plane,
    )
