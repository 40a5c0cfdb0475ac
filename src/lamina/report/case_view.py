"""One case as the page holds it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lamina.cohort.forms import ReviewForm
from lamina.datasets import Case
from lamina.datasets.case import Author, PredictionRecord
from lamina.report.text_tables import TextTable

MASK_TITLES: Mapping[Author, str] = {
    "model": "Prediction",
    "accepted": "Prediction",
    "corrected": "Correction",
    "person": "Mask",
}


@dataclass
class CaseView:
    """A `failure` leaves nothing to show, a problem leaves a part out, and a warning does not.

    `digest` identifies the name and the pictures; pages of Lamina 0.1 keep decisions under it.
    """

    id: int
    name: str
    patient: str
    files: list[str]
    mask_title: str
    score: float | None
    reasons: list[str]
    warnings: list[str]
    digest: str
    key: str = ""
    form: dict[str, Any] = field(default_factory=dict)
    saved_review: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    problems: list[str] = field(default_factory=list)
    scan_missing: bool = False
    dice: float | None = None
    stack: dict[str, Any] | None = None
    has_maps: bool = False
    tables: list[TextTable] = field(default_factory=list)
    curves: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, place: int, case: Case) -> Self:
        """What is known of a case before its files are read."""
        said = case.prediction if case.prediction and case.label else PredictionRecord()
        return cls(
            id=place,
            name=case.name,
            patient=case.patient,
            files=[path.name for path in (*case.images, case.label) if path],
            mask_title=MASK_TITLES[case.author],
            score=case.prediction.review_score if case.prediction else None,
            reasons=list(said.reasons),
            warnings=[said.message] if said.message else [],
            digest=_digest(case.name, case.file.name),
            problems=list(case.faults.values()),
        )

    def add_form(self, form: ReviewForm, folder: Path) -> None:
        """Give the case its row of review.csv, and the `key` under which a browser keeps that."""
        # Files that cannot be read tell no study from another, so their place must.
        place = str(folder.resolve()) if self.failure or self.scan_missing else ""
        self.key = _digest(self.name, form.digest, place)[:24]
        self.saved_review = {"decision": form.decision, "note": form.note}
        self.form = {
            "accepted_label": form.accepted_label,
            "correction": form.correction,
            "cells": list(form.cells.items()),
            # A row about the mask before its correction must outlast this review.
            "earlier_row": None if form.decision or form.note else form.saved,
        }
        self.files += [str(form.cells["image"])]

    def add_problem(self, message: str) -> None:
        if not any(message in told or told in message for told in self.problems):
            self.problems.append(message)

    def add_warning(self, message: str) -> None:
        if not any(message in told for told in (*self.warnings, *self.problems)):
            self.warnings.append(message)


def _digest(*facts: str) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
