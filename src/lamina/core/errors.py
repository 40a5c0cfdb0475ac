"""What Lamina tells its users when something is wrong."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lamina.core.findings import Affects, Finding, Severity, is_collecting, record

# `warnings.catch_warnings` would mix the messages of threads that work on different cases.
_collected: ContextVar[list[str]] = ContextVar("collected")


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
    _collected.get([]).append(message)
    warnings.warn(message, LaminaWarning, stacklevel=2)


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Also add to `messages` whatever this thread passes to `warn`."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)
