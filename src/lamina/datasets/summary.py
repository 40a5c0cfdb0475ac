"""An import path of Lamina 0.1.0, kept for programs and pickles that name it."""

from lamina.datasets.checks.case_summary import CaseSummary, Intensity

__all__ = ["CaseSummary", "Intensity"]
