"""Reading what a plan needs from the training masks, beyond what `check` has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from lamina.core.errors import LaminaError
from lamina.datasets import Case, CaseSummary, CheckResult, Dataset
from lamina.model.flattening import Band
from lamina.model.preprocessing import Preprocessing
from lamina.training.planning.survey import Survey, depth_of

_VOTING_MASKS = 5
_FLATTENED_CASES = 16
_OFTEN = 0.1


@dataclass(frozen=True)
class Examined:
    survey: Survey
    values: tuple[int, ...]
    colours: dict[int, tuple[int, int, int]]
    largest: tuple[float, float]
    lesions: tuple[int, ...]


def examine(dataset: Dataset, findings: CheckResult) -> Examined:
    description = findings.description
    dataset = replace(dataset, description=description)
    cases = {case.name: case for case in dataset.cases if case.split == "train"}
    summaries = [summary for summary in findings.summaries if summary.name in cases]
    if not any(set(s.label_voxels) & set(description.foreground) for s in summaries):
        raise LaminaError(
            f"{dataset.root} has no training case with a labelled structure. Add one."
        )
    fullest = sorted(summaries, key=lambda summary: -len(summary.label_voxels))[:_VOTING_MASKS]
    sampled = [cases[summary.name] for summary in fullest]
    masks = (dataset.read_mask(case).cut_in(findings.plane) for case in sampled)
    depth = depth_of(masks, description.layers) if description.layers else "down"
    rows, columns = np.max([summary.shape[1:] for summary in summaries], axis=0).tolist()
    survey = Survey.of(summaries, description, findings.plane, depth)
    if description.layers and survey.is_steep:
        sample = summaries[:: ceil(len(summaries) / _FLATTENED_CASES)]
        survey = survey.with_flattening(dataset.read(cases[summary.name]) for summary in sample)
    return Examined(
        survey=survey.with_masks(_upright_labels(dataset, case, survey) for case in sampled),
        values=(*dict.fromkeys(description.background), *description.foreground),
        colours=dict(dataset.read_mask(cases[fullest[0].name]).colours),
        largest=(columns, rows) if depth in ("right", "left") else (rows, columns),
        lesions=_often_absent(dataset, summaries),
    )


def _often_absent(dataset: Dataset, summaries: Sequence[CaseSummary]) -> tuple[int, ...]:
    """The labels that many masks lack, though they were looked for."""
    undrawn = {label for labels in undrawn_sets(dataset) for label in labels}
    return tuple(
        label
        for label in dataset.description.foreground
        if label not in undrawn
        and np.mean([label not in summary.label_voxels for summary in summaries]) > _OFTEN
    )


def _upright_labels(dataset: Dataset, case: Case, survey: Survey) -> np.ndarray:
    """A mask's first frame as the network will see it, but at its own resolution."""
    view = Preprocessing(plane=survey.plane, depth=survey.depth)
    if not survey.band:
        return view.slices_of(dataset.read_mask(case))[..., 0]
    pictures, labels = (view.slices_of(each)[..., 0] for each in dataset.read(case))
    band = Band.around_tissue(pictures, round(survey.band))
    return band.flatten(labels, survey.description.background[0])


def undrawn_sets(dataset: Dataset) -> tuple[tuple[int, ...], ...]:
    examples = {case.undrawn: case for case in dataset.cases if case.split == "train"}
    found = {tuple(dataset.read_mask(case).undrawn) for case in examples.values() if case.undrawn}
    return tuple(sorted(found))
