"""Trained models: their files, their preprocessing, and the inference loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lamina.model.predictor import Model, Prediction, load_model

if TYPE_CHECKING:
    from lamina.prediction import predict

__all__ = ["Model", "Prediction", "load_model", "predict"]


def __getattr__(name: str) -> Any:
    if name == "predict":  # public here too, though `prediction` builds on this package
        from lamina.prediction import predict

        return predict
    if name in ("batch", "evidence", "hardware"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'lamina.model' has no attribute {name!r}")
