"""What Lamina tells its users when something is wrong."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# `warnings.catch_warnings` would mix the messages of threads that work on different cases.
_collected: ContextVar[list[str]] = ContextVar("collected")


class LaminaError(Exception):
    """A refusal. Its message names the file or setting, what was found, and the fix."""


class LaminaWarning(UserWarning):
    """Something that Lamina worked around, and that the user should know."""


def warn(message: str) -> None:
    """Raise a `LaminaWarning`. The command prints each distinct message once."""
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
