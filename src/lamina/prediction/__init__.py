"""Many cases, through a model, into a cohort's folder."""

from lamina.prediction.batch import Predictions, predict, predict_series

__all__ = ["Predictions", "predict", "predict_series"]
