"""Many cases to an output folder."""

from lamina.prediction.batch import Predictions, predict

__all__ = ["Predictions", "predict"]
