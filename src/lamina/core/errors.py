"""What Lamina tells its users: refusals, warnings, and findings.

A finding is what a check found about one case, on its way to that case's row of the table.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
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


# Context variables, so that threads which work on different cases keep their findings apart.
_collected: ContextVar[list[Finding]] = ContextVar("findings")
_warned: ContextVar[list[str]] = ContextVar("warnings")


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


@contextmanager
def quiet_notes() -> Iterator[None]:
    """Keep routine notes from being raised as warnings. Any outer collector still gets them."""
    with nullcontext() if is_collecting() else collect_findings():
        yield


class LaminaError(Exception):
    """A refusal. Its message names the file or setting, what was found, and the fix."""


class LaminaWarning(UserWarning):
    """Something that Lamina worked around, and that the user should know."""


def warn(
    message: str, code: str = "warning", severity: Severity = "warning", affects: Affects = "all"
) -> None:
    """Record a finding, and raise it as a `LaminaWarning`, which the command prints once.

    A routine note is raised only where nothing collects findings, so that it is not lost.
    """
    record(Finding(code, severity, message, affects))
    if severity == "note" and is_collecting():
        return
    _warned.get([]).append(message)
    warnings.warn(message, LaminaWarning, stacklevel=2)


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Also add to `messages` whatever this thread passes to `warn`."""
    token = _warned.set(messages)
    try:
        yield
    finally:
        _warned.reset(token)
