"""Trained models: their files, their preprocessing, and prediction."""

from lamina.model.batch import predict
from lamina.model.predictor import Model, Prediction, load_model

__all__ = ["Model", "Prediction", "load_model", "predict"]
