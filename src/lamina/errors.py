"""What Lamina tells its users when something is wrong."""

import warnings


class LaminaError(Exception):
    """A refusal. Its message names the file or setting, what was found, and the fix."""


class LaminaWarning(UserWarning):
    """Something that Lamina worked around, and that the user should know."""


def warn(message: str) -> None:
    """Raise a `LaminaWarning`. The command prints each distinct message once."""
    warnings.warn(message, LaminaWarning, stacklevel=2)
