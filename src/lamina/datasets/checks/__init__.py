"""What can be wrong with a data set."""

from lamina.datasets.checks.findings import Findings, check

__all__ = ["Findings", "check"]
