"""The review score, and the evidence that it rests on."""

from lamina.model.review.reviewer import Norm, Review, Reviewer

__all__ = ["Norm", "Review", "Reviewer"]
