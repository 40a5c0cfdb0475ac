"""MERIT and its CASCADE decoder."""
