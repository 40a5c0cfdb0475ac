"""What findings and readers' rulings do to a row: its status, and the numbers that it loses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from lamina.cohort.case import CohortCase, Status, least_settled
from lamina.core.errors import Affects, Finding
from lamina.measures.rows import Row, is_held, measured_columns

AnyRow = TypeVar("AnyRow", bound=Row)

_COVARIATES = ("visit", "condition", "sex", "age_years", "height_cm", "weight_kg", "heart_rate_bpm")


class Verdicts:
    """The status of each case, applied to the rows that are made from it.

    Args:
        cases: By name, each with all its findings.
        label_checks: By case and label, those of the findings that concern only that label.
        withhold: False keeps every number, for a reader who is about to rule on them.
    """

    def __init__(
        self,
        cases: Mapping[str, CohortCase],
        label_checks: Mapping[str, Mapping[int | None, Finding]],
        withhold: bool = True,
    ) -> None:
        self.cases, self._label_checks, self._withhold = cases, label_checks, withhold
        self._held = {name: case.held for name, case in cases.items()}
        self._cells: dict[tuple[str, ...], dict[str, Any]] = {}

    def status(self, names: Iterable[str]) -> Status:
        return least_settled(self.cases[name].qc_status for name in names)

    def held(self, names: Iterable[str], label: int | None = None) -> set[Affects]:
        """The kinds of number that a row of these cases, about this label, may not have."""
        held: set[Affects] = set()
        for name in names if self._withhold else ():
            checks, case = self._label_checks.get(name), self.cases[name]
            if checks:
                others = set(checks.values()) - {checks.get(label)}
                own = tuple(finding for finding in case.findings if finding not in others)
                held |= replace(case, findings=own).held
            else:
                held |= self._held[name]
        return held

    def apply(self, row: AnyRow, names: Sequence[str], *, of_a_cycle: bool = False) -> AnyRow:
        """The row with the status of the cases behind it, less the numbers that they hold back."""
        names = tuple(names)
        if names not in self._cells:
            self._cells[names] = self._shared_cells(names)
        held = self.held(names, getattr(row, "label", None))
        kind: type = type(row)
        columns = measured_columns(kind) if held else ()
        emptied: dict[str, Any] = {
            column: None for column in columns if is_held(column, held, of_a_cycle=of_a_cycle)
        }
        return replace(row, **self._cells[names], **emptied)

    def _shared_cells(self, names: Sequence[str]) -> dict[str, Any]:
        cases = [self.cases[name] for name in names]
        findings = (f for case in cases for f in case.findings if f.severity != "note")
        stated = [_covariates(case) for case in cases]
        columns = dict.fromkeys(column for own in stated for column in own)
        return {
            "qc_status": self.status(names),
            "findings": tuple(dict.fromkeys(findings)),
            "reader": _joined((case.reader for case in cases), "; "),
            "reader_note": _joined((case.note for case in cases), "; "),
            "covariates": {key: _merged([own.get(key) for own in stated]) for key in columns},
        }


def _covariates(case: CohortCase) -> dict[str, object]:
    known = {key: getattr(case, key) for key in _COVARIATES}
    known["date"] = case.date and case.date.isoformat()
    return {key: value for key, value in known.items() if value not in (None, "")} | dict(
        case.extra
    )


def _joined(texts: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(filter(None, texts)))


def _merged(values: Sequence[Any]) -> object:
    """One cell for several cases: the mean of numbers, and each different text."""
    numbers = [value for value in values if isinstance(value, int | float)]
    return fmean(numbers) if numbers else _joined(values, "|")
