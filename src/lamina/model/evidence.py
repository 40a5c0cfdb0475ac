"""An import path of Lamina 0.1.0, kept for programs and pickles that name it."""

from lamina.model.review.evidence import Evidence, Profile

__all__ = ["Evidence", "Profile"]
