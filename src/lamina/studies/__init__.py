"""Ablations: variants of a recipe, trained over seeds and folds."""
