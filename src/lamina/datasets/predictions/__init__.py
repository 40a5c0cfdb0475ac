"""The folder that `predict` fills: its masks, table, records, decisions and corrections."""

from lamina.datasets.predictions.forms import ReviewForm, review_forms
from lamina.datasets.predictions.reading import is_output, open_output, unread_corrections

__all__ = ["ReviewForm", "is_output", "open_output", "review_forms", "unread_corrections"]
