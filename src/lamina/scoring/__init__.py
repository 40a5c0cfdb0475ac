"""Scores of predicted masks against true ones: overlap, surfaces, layers and comparisons."""

from lamina.scoring.comparison import compare
from lamina.scoring.comparison_results import Detection, Estimate, Method, MethodComparison
from lamina.scoring.evaluation import evaluate
from lamina.scoring.results import BoundaryError, Evaluation, Failure, Score

__all__ = [
    "BoundaryError",
    "Detection",
    "Estimate",
    "Evaluation",
    "Failure",
    "Method",
    "MethodComparison",
    "Score",
    "compare",
    "evaluate",
]
