"""Which masks of a cohort are scored, and which are true. Other masks are taken as they come."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from lamina.cohort import CohortCase, open_predictions, open_reviewed
from lamina.core.text import some
from lamina.datasets.dataset import AnyMasks, Dataset
from lamina.datasets.gathering import as_dataset

_REJECTED = ("flagged", "excluded")


def as_reviewed(masks: AnyMasks) -> Dataset:
    """Masks in any form as a data set. Of a cohort's case, that is the mask that counts."""
    is_path = isinstance(masks, str | os.PathLike)
    return open_reviewed(masks if is_path else as_dataset(bare_masks(masks)))


def as_predictions(masks: AnyMasks) -> tuple[Dataset, list[str]]:
    """Masks to score, which of a cohort are the model's own; and notes that say so."""
    reviewed = as_reviewed(masks)
    cases = [case for case in reviewed.cases if isinstance(case, CohortCase)]
    if not cases or _are_corrections(reviewed, cases):
        return reviewed, []
    ruled = sum(case.corrected or case.decision in _REJECTED for case in cases)
    note = f"The scores of {reviewed.root} are of the model's own predictions"
    if ruled:
        note += (
            f", also where readers corrected, flagged or excluded them ({ruled} of {len(cases)})"
        )
    notes = [f"{note}."]
    if edited := [case.name for case in cases if case.corrected and case.label == case.predicted]:
        notes.append(f"Edited in place, and so no longer the model's own: {some(edited)}.")
    return open_predictions(reviewed), notes


def as_truth(masks: AnyMasks) -> Dataset:
    """True masks. Of a cohort, those that count, less the ones that a reader rejected."""
    truth = as_reviewed(masks)
    kept = (c for c in truth.cases if not (isinstance(c, CohortCase) and c.decision in _REJECTED))
    return replace(truth, cases=tuple(kept))


def bare_masks(masks: AnyMasks) -> AnyMasks:
    """`masks`, with its mask in place of each result of `Model.segment`."""
    if isinstance(masks, Mapping):
        return {name: bare_masks(one) for name, one in masks.items()}
    if isinstance(masks, list | tuple | Iterator) and not hasattr(masks, "review"):
        return [bare_masks(one) for one in masks]
    return masks.mask if hasattr(masks, "review") else masks


def _are_corrections(reviewed: Dataset, cases: list[CohortCase]) -> bool:
    """Whether the corrections' own folder or file was named, as to score a reader."""
    folder = os.path.realpath(reviewed.root)
    return all(
        case.label
        and case.label != case.predicted
        and folder == os.path.realpath(case.label.parent)
        for case in cases
    )
