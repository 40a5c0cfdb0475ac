"""Pictures and pages for people to look at. `write_report` loads on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lamina.report.page import write_report

__all__ = ["write_report"]


def __getattr__(name: str) -> Any:
    if name == "write_report":
        from lamina.report.page import write_report

        return write_report
    raise AttributeError(f"module 'lamina.report' has no attribute {name!r}")
