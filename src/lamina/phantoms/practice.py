"""The tutorial's study: labelled phantoms to train on, and new ones to segment and review."""

from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError
from lamina.phantoms.writing import write_patient, write_phantoms

LABELLED_PATIENTS, NEW_PATIENTS = 24, 6
IMPLANTED_PATIENT = 4  # no training scan has such an artefact, so the review has work to do
SIZE = (96, 80, 6)


def write_practice_study(out: Path) -> None:
    """Write `data/`, `scans/`, and in `answers/` the masks that a reader would draw on those."""
    require_empty(out)
    write_phantoms(out / "data", LABELLED_PATIENTS, size=SIZE, margin_slices=1)
    for number in range(1, NEW_PATIENTS + 1):
        write_patient(
            f"patient{number}",
            out / "scans",
            out / "answers",
            np.random.default_rng([1, number]),
            SIZE,
            margin_slices=1,
            implant=number == IMPLANTED_PATIENT,
        )


def require_empty(out: Path) -> None:
    if out.is_file() or any(out.glob("*")):
        raise LaminaError(f"{out} is not an empty folder. Remove it, or give --out another.")
