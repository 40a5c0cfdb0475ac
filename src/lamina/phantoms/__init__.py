"""Synthetic scans that resemble short-axis cardiac MR, for the demo, the tutorial and the tests.

Nothing here comes from a person, and no score on it says anything about real scans.
"""

from lamina.phantoms.writing import write_phantoms

__all__ = ["write_phantoms"]
