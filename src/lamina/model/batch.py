"""An import path of Lamina 0.1.0, kept for programs and pickles that name it."""

from lamina.prediction import Predictions, predict

__all__ = ["Predictions", "predict"]
