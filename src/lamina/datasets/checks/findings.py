"""One pass over a data set that surveys every case and lists every problem."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lamina.datasets.checks import between_cases, label_names
from lamina.datasets.checks.case_summary import CaseSummary, summarise
from lamina.datasets.checks.mask_values import check_values
from lamina.datasets.dataset import Case, Dataset, Problem, is_present, refuse
from lamina.description import Description
from lamina.errors import LaminaError, LaminaWarning
from lamina.formats.links import dangling_message, is_dangling
from lamina.labels import meaningful
from lamina.scan import Modality, Scan

AIR_HU = -900


@dataclass(frozen=True)
class Findings:
    """Fatal problems come first. `description` is complete enough to train from."""

    problems: tuple[Problem, ...]
    description: Description
    summaries: tuple[CaseSummary, ...]
    leaks: tuple[str, ...] = ()  # training cases that are copies of held-out ones

    def raise_if_fatal(self) -> None:
        refuse(self.problems)


def check(dataset: Dataset, splits: Collection[str | None] | None = None) -> Findings:
    """Read each case once, or only those in `splits`, holding one in memory at a time."""
    survey = _Survey(dataset)
    cases = [case for case in dataset.cases if splits is None or case.split in splits]
    for case in cases:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LaminaWarning)
            survey.read(case)
        survey.problems += [
            Problem(case.file, str(warning.message), fatal=False)
            for warning in caught
            if warning.category is LaminaWarning and survey.is_new(str(warning.message))
        ]
    whole = not any(problem.fatal for problem in survey.problems)
    surveyed = survey.surveyed
    description = label_names.completed(
        dataset.description, surveyed, survey.names, survey.modality
    )
    duplicates = between_cases.duplicates(surveyed)
    problems = [
        *dataset.problems,
        *between_cases.listing_problems(dataset),
        *survey.problems,
        *survey.mixed_modalities(),
        *map(between_cases.duplicate_problem, duplicates),
        *between_cases.odd_channels(surveyed),
        *between_cases.odd_spacing(surveyed),
        *label_names.name_conflicts(survey.names),
        *label_names.label_problems(dataset, description, surveyed, whole),
    ]
    return Findings(
        problems=tuple(sorted(dict.fromkeys(problems), key=lambda problem: not problem.fatal)),
        description=description,
        summaries=tuple(summary for _, summary in surveyed),
        leaks=tuple(between_cases.leaks(duplicates)),
    )


@dataclass
class _Survey:
    dataset: Dataset
    surveyed: list[tuple[Case, CaseSummary]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    names: label_names.SegmentNames = field(default_factory=dict)
    votes: Counter[Modality | None] = field(default_factory=Counter)
    stated: dict[Modality, Path] = field(default_factory=dict)
    said: set[str] = field(default_factory=set)

    def read(self, case: Case) -> None:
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
            summary = summarise(case.name, scan, mask, description)
            if mask and case.label:
                check_values(mask, summary.label_voxels, description)
                for segment in meaningful(mask.names).items():
                    if segment[0] in summary.label_voxels and not description.labels:
                        self.names.setdefault(segment, case.label)
        except LaminaError as error:
            self.problems.append(Problem(case.label or case.file, str(error)))
            return
        self.surveyed.append((case, summary))
        self.votes[scan.modality or guess_modality(scan)] += 1
        if scan.modality:
            self.stated.setdefault(scan.modality, case.file)

    def is_new(self, message: str) -> bool:
        new = message not in self.said
        self.said.add(message)
        return new

    @property
    def modality(self) -> Modality | None:
        return self.votes.most_common(1)[0][0] if self.votes else None

    def mixed_modalities(self) -> Iterator[Problem]:
        if len(self.stated) > 1:
            listed = " and ".join(f"{file} is {kind.upper()}" for kind, file in self.stated.items())
            message = f"{listed}. Train a model for each, or state one modality in dataset.toml."
            yield Problem(list(self.stated.values())[-1], message, fatal=False)


def guess_modality(scan: Scan) -> Modality | None:
    """Only CT shows in its values: air lies near −1000 and fills a good part of the scan."""
    sample = scan.voxels[::4, ::4, ::2]
    air = ((sample < AIR_HU) & (sample > -1100)).mean()
    return "ct" if scan.geometry.oriented and air > 0.02 and sample.max() > 0 else None
