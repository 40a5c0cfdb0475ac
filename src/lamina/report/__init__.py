"""Pictures and pages for people to look at."""

from lamina.report.page import write_report

__all__ = ["write_report"]
