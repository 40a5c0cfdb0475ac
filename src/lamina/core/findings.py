"""Findings: what a check found about one case, on its way to that case's row of the table."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

# note:     a routine event, such as a localiser left out. It is counted, and never printed.
# warning:  something that the user should know. Numbers are written.
# withhold: a check failed. The numbers that it affects wait for a reader's ruling.
# invalid:  the numbers that it affects cannot be computed, whatever a reader rules.
Severity = Literal["note", "warning", "withhold", "invalid"]
SEVERITIES: tuple[Severity, ...] = ("note", "warning", "withhold", "invalid")

# all:      every number of the case.
# size:     lengths, areas, volumes and masses, but no ratio of them.
# function: whatever needs end-diastole and end-systole.
# indexed:  whatever is divided by body surface area.
Affects = Literal["all", "size", "function", "indexed"]


@dataclass(frozen=True)
class Finding:
    """One result of a check.

    Attributes:
        code: A stable name to filter by, such as `missing_slices`.
        severity: What it does to the case's numbers.
        message: A sentence for the reader, which names the cause.
        affects: Which numbers are held back, if the severity holds any back.
    """

    code: str
    severity: Severity
    message: str
    affects: Affects = "all"


# A context variable, so that threads which work on different cases keep their findings apart.
_collected: ContextVar[list[Finding]] = ContextVar("findings")


def record(finding: Finding) -> None:
    """Add `finding` to the innermost `collect_findings` of this thread, if there is one."""
    findings = _collected.get([])
    if finding not in findings:
        findings.append(finding)


def is_collecting() -> bool:
    """Whether this thread is inside a `collect_findings`."""
    return _collected.get(None) is not None


@contextmanager
def collect_findings() -> Iterator[list[Finding]]:
    """Give a list that receives each distinct finding that this thread records in the block."""
    findings: list[Finding] = []
    token = _collected.set(findings)
    try:
        yield findings
    finally:
        _collected.reset(token)
