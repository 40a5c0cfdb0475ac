"""Scores of predicted masks against true ones: overlap, surfaces, layers and intervals."""

from lamina.scoring.evaluation import evaluate
from lamina.scoring.results import BoundaryError, Evaluation, Failure, Score

__all__ = ["BoundaryError", "Evaluation", "Failure", "Score", "evaluate"]
