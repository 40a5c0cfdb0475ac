"""The page that Lamina serves for drawing masks and for reviewing a cohort."""

from lamina.labelling.server import Labelling, label, review

__all__ = ["Labelling", "label", "review"]
