"""The values that everything shares: geometry, scans, labels, findings, files and locks."""
