"""The values that everything shares: geometry, scans, labels, findings, files and locks."""

__version__ = "0.2.0"
