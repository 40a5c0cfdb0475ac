"""What can be wrong with a data set."""

from lamina.datasets.checks.survey import CheckResult, check

__all__ = ["CheckResult", "check"]
