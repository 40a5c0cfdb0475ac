"""One pass over a data set that surveys every case and lists every problem.

To add a check, write a function that yields `Problem`s, and list it in `check`.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError, LaminaWarning, collect_findings
from lamina.core.geometry import Plane
from lamina.core.labels import meaningful
from lamina.core.overlaps import Overlaps, labels_in
from lamina.core.scan import LabelMap, Modality, Scan
from lamina.core.text import some
from lamina.datasets.case import Case
from lamina.datasets.checks import between_cases
from lamina.datasets.checks.between_cases import other_planes, slice_normal, usual_plane
from lamina.datasets.checks.case_summary import CaseSummary, summarise
from lamina.datasets.checks.labels import (
    Palettes,
    SegmentNames,
    StructureNames,
    completed,
    label_problems,
    name_conflicts,
    under_one_table,
)
from lamina.datasets.checks.masks import PartialSigns, check_values, drawn_after_all, missing_organs
from lamina.datasets.checks.result import CheckResult
from lamina.datasets.dataset import Dataset, Problem, is_present
from lamina.datasets.partial_labels import undrawn_frames, with_ignore
from lamina.formats.filenames import dangling_message, is_dangling

AIR_HU = -900

_NOTES_SHOWN = 5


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
            if reader.skips_frames:  # an empty frame is unlabelled, which needs a value
                partial = replace(dataset, description=with_ignore(dataset.description))
                return check(partial, splits, plane, unlabelled=unlabelled)
    conflicts = list(name_conflicts(reader.names))
    listed = sum(bool(case.label) for case, _ in reader.surveyed) == len(reader.structures.held)
    if conflicts and listed and (labels := reader.structures.as_labels()):
        # Nobody chose the numbers of these masks, so their names alone can number them.
        named = dataset.description.model_copy(update={"labels": labels})
        return check(replace(dataset, description=named), splits, plane, unlabelled=unlabelled)
    reader.cut_in(plane or usual_plane(reader.surveyed))
    whole = not any(problem.fatal for problem in reader.problems)
    surveyed, mixed_colours = between_cases.with_grey_in_colour(reader.surveyed)
    description, surveyed = under_one_table(dataset.description, surveyed, reader.overlaps)
    description = completed(description, surveyed, reader.names, reader.modality)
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
        *other_planes(surveyed, reader.normals, reader.plane),
        *between_cases.constant_scans(surveyed),
        *map(between_cases.duplicate_problem, duplicates),
        *between_cases.odd_channels(surveyed),
        *between_cases.odd_spacing(surveyed),
        *conflicts,
        *reader.palettes.problems(),
        *reader.structures.problems(dataset.root, description),
        *label_problems(dataset, description, surveyed, whole),
        *reader.signs.problems(),
        *missing_organs(surveyed, description),
        *drawn_after_all(surveyed),
    ]
    return CheckResult(
        dataset=dataset,
        problems=tuple(sorted(dict.fromkeys(problems), key=lambda problem: not problem.fatal)),
        description=description,
        summaries=tuple(summary for _, summary in surveyed),
        leaks=tuple(between_cases.leaks(duplicates)),
        plane=reader.plane,
        notes=tuple(reader.notes)[:_NOTES_SHOWN],
    )


@dataclass
class CaseReader:
    """Reads one case at a time, and keeps what the checks between cases need of each."""

    dataset: Dataset
    plane: Plane | None
    surveyed: list[tuple[Case, CaseSummary]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    names: SegmentNames = field(default_factory=dict)
    votes: Counter[Modality | None] = field(default_factory=Counter)
    stated: dict[Modality, Path] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    palettes: Palettes = field(default_factory=Palettes)
    skips_frames: bool = False
    said: set[str] = field(default_factory=set)
    normals: dict[str, np.ndarray] = field(default_factory=dict)
    orders: dict[str, list[Path]] = field(default_factory=dict)
    overlaps: dict[str, Overlaps] = field(default_factory=dict)
    signs: PartialSigns = field(default_factory=PartialSigns)
    structures: StructureNames = field(default_factory=StructureNames)

    def read(self, case: Case) -> None:
        with warnings.catch_warnings(record=True) as caught, collect_findings() as findings:
            warnings.simplefilter("always", LaminaWarning)
            self._read(case)
        self.notes |= dict.fromkeys(one.message for one in findings if one.severity == "note")
        for message in (str(w.message) for w in caught if w.category is LaminaWarning):
            if message not in self.said:
                self.said.add(message)
                self.problems.append(Problem(case.file, message, fatal=False))

    def _read(self, case: Case) -> None:
        description = self.dataset.description
        files = [*case.images, *filter(None, [case.label])]
        if missing := [file for file in files if not is_present(file)]:
            for file in missing:
                awaited = case.author == "corrected" and file == case.label
                fix = "Save the corrected mask there" if awaited else "Correct the path"
                message = f"{file} does not exist. {fix}, or remove its case."
                message = dangling_message(file) if is_dangling(file) else message
                self.problems.append(Problem(file, message))
            return
        try:
            scan = self.dataset.read_scan(case)
        except LaminaError as error:
            self.problems.append(Problem(case.file, str(error)))
            return
        try:
            mask = self.dataset.read_mask(case, scan) if case.label else None
            summary = self._summarise(case, scan, mask)
            if mask and case.label:
                check_values(mask, summary.label_voxels, description)
                self.signs.look_at(case, scan, mask, summary.label_voxels, description)
                if mask.source and mask.source.order_taken:
                    self.orders.setdefault(mask.source.order_taken, []).append(case.label)
                if description.ignore is None:
                    self.skips_frames |= bool(undrawn_frames(mask, case, description).any())
                self.overlaps[case.name] = mask.overlaps
                present = {*labels_in(summary.label_voxels, mask.overlaps)}
                present -= description.region_labels.keys()
                self.structures.look_at(case, mask, present)
                self.palettes.look_at(case.label, mask, present)
                for segment in meaningful(mask.names).items():
                    if segment[0] in present and not description.labels:
                        self.names.setdefault(segment, case.label)
        except LaminaError as error:
            self.problems.append(Problem(case.label or case.file, str(error)))
            return
        self.surveyed.append((case, summary))
        self.votes[scan.modality or guess_modality(scan)] += 1
        if scan.modality:
            self.stated.setdefault(scan.modality, case.file)

    def cut_in(self, plane: Plane | None) -> None:
        """Survey again the few volumes that were cut in another plane."""
        self.plane = plane
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LaminaWarning)  # the first reading has listed them
            for index, (case, summary) in enumerate(self.surveyed):
                if not summary.thick_sliced and summary.plane != plane:
                    scan = self.dataset.read_scan(case)
                    mask = self.dataset.read_mask(case, scan) if case.label else None
                    self.surveyed[index] = case, self._summarise(case, scan, mask)

    def _summarise(self, case: Case, scan: Scan, mask: LabelMap | None) -> CaseSummary:
        scan, mask = scan.cut_in(self.plane), mask and mask.cut_in(self.plane)
        self.normals[case.name] = slice_normal(scan.geometry)
        return summarise(case.name, scan, mask, self.dataset.description)

    def orders_taken(self) -> Iterator[Problem]:
        for order, masks in self.orders.items():
            message = (
                f"{some(masks)}: no orientation is stated, so Lamina took {order}. Look at the "
                "contact sheet. If a mask is mirrored, save it as NIfTI with its scan's header."
            )
            yield Problem(masks[0], message, fatal=False)

    @property
    def modality(self) -> Modality | None:
        return self.votes.most_common(1)[0][0] if self.votes else None

    def mixed_modalities(self) -> Iterator[Problem]:
        if len(self.stated) > 1:
            listed = " and ".join(f"{file} is {kind.upper()}" for kind, file in self.stated.items())
            message = f"{listed}. Train a model for each, or state one modality in dataset.toml."
            yield Problem(list(self.stated.values())[-1], message, fatal=False)


def guess_modality(scan: Scan) -> Modality | None:
    """`ct` if air near −1000 fills a good part of the scan. No other modality can be told."""
    sample = scan.voxels[::4, ::4, ::2]
    air = ((sample < AIR_HU) & (sample > -1100)).mean()
    return "ct" if scan.geometry.oriented and air > 0.02 and sample.max() > 0 else None
