"""Trained models: their files, their preprocessing, and the inference loop."""

from lamina.model.predictor import Model, Prediction, load_model

__all__ = ["Model", "Prediction", "load_model"]
