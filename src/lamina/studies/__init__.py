"""Ablations: variants of a recipe, trained over seeds and folds."""

from lamina.studies.results import StudyResults
from lamina.studies.runner import shipped_studies, study

__all__ = ["StudyResults", "shipped_studies", "study"]
