"""Finding a split of a data set again, as it was when a model was trained."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from lamina.core.errors import LaminaError, warn
from lamina.datasets import Dataset, Split, assign_splits, open_dataset, parse_split
from lamina.model.info import ModelInfo

PLAN_FILE = "plan.json"


class _PlannedSplits(BaseModel):
    """The part of a run's plan that prediction needs; the whole is training's."""

    cases: dict[str, Split]


def validation_digest(dataset: Dataset) -> str:
    """Identifies the validation cases, without giving their names away."""
    names = sorted(case.name for case in dataset.cases if case.split == "valid")
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def open_split(path: Path, split: str, infos: Sequence[ModelInfo], model: Path) -> Dataset:
    """The cases of `split`, for the first of `infos`, whose file is `model`."""
    origin, wanted = infos[0].provenance, parse_split(split)
    dataset = open_dataset(path, origin.get("benchmark"))
    if wanted != "test":
        stated = origin.get("fold") is None and any(c.split == "valid" for c in dataset.cases)
        opened = dataset
        dataset = assign_splits(dataset, 0, origin.get("fold"), folds=origin.get("folds"))
        if not stated and origin.get("split") not in (None, validation_digest(dataset)):
            # Lamina 0.1 dealt the cases whoever had made their masks.
            dataset = assign_splits(opened, 0, origin.get("fold"), by_author=False)
            if origin.get("split") != validation_digest(dataset):
                dataset = _as_planned(dataset, model)
    if wanted == "valid" and len({info.provenance.get("split") for info in infos} - {None}) > 1:
        warn(
            "These models validated on different cases, so some have trained on the first one's. "
            "A run with --folds has fair masks of every case in its folder out-of-fold."
        )
    return cases_of(dataset, wanted)


def cases_of(dataset: Dataset, wanted: Split) -> Dataset:
    """The cases in one split, each marked with it for the table of predictions."""
    cases = tuple(
        replace(case, from_split=wanted) for case in dataset.cases if case.split == wanted
    )
    if not cases:
        raise LaminaError(
            f"{dataset.root} has no {wanted} cases. Name another split, or leave `split=` out."
        )
    return replace(dataset, cases=cases)


def _as_planned(dataset: Dataset, model: Path) -> Dataset:
    """Patients have come or gone, so dealing them again would validate on trained ones."""
    try:
        splits = _PlannedSplits.model_validate_json(model.with_name(PLAN_FILE).read_bytes()).cases
    except (OSError, ValueError):
        raise LaminaError(
            f"{dataset.root} has other cases than {model} was trained with, so its split cannot be "
            "found again. Give the run folder as the model, or state the split in a cases.csv."
        ) from None
    warn(f"{dataset.root} has changed since training, so the split is taken from the run's plan.")
    return replace(
        dataset, cases=tuple(replace(c, split=splits.get(c.name)) for c in dataset.cases)
    )
