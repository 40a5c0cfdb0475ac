"""The folder that `predict` fills: its masks, findings, decisions and corrections.

No other package knows how that folder is laid out. This one needs no torch.
"""

from lamina.cohort.cohort import Cohort
from lamina.cohort.corrections import Version
from lamina.cohort.decisions import (
    STATUSES,
    CohortCase,
    Decision,
    Status,
    held_by,
    least_settled,
    rulings,
    status_of,
)
from lamina.cohort.opening import (
    is_cohort,
    open_cohort,
    open_for_training,
    open_predictions,
    open_reviewed,
)
from lamina.cohort.records import voxel_digest
from lamina.cohort.state import store_checks

__all__ = [
    "STATUSES",
    "Cohort",
    "CohortCase",
    "Decision",
    "Status",
    "Version",
    "held_by",
    "is_cohort",
    "least_settled",
    "open_cohort",
    "open_for_training",
    "open_predictions",
    "open_reviewed",
    "rulings",
    "status_of",
    "store_checks",
    "voxel_digest",
]
