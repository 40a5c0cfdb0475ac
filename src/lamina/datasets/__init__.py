"""Data sets as users have them: their layouts, their splits, and the checks before training."""

from lamina.core.description import read_description, write_description
from lamina.datasets.case import Author, Case, PredictionRecord, Split
from lamina.datasets.checks.case_summary import CaseSummary, Intensity
from lamina.datasets.checks.result import CheckResult
from lamina.datasets.checks.survey import check
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.gathering import as_dataset
from lamina.datasets.inputs import open_inputs
from lamina.datasets.joining import open_together
from lamina.datasets.names import pairing_key
from lamina.datasets.opening import open_dataset, open_masks
from lamina.datasets.splits import assign_splits, parse_split

__all__ = [
    "Author",
    "Case",
    "CaseSummary",
    "CheckResult",
    "Dataset",
    "Intensity",
    "PredictionRecord",
    "Problem",
    "Split",
    "as_dataset",
    "assign_splits",
    "check",
    "open_dataset",
    "open_inputs",
    "open_masks",
    "open_together",
    "pairing_key",
    "parse_split",
    "read_description",
    "write_description",
]
