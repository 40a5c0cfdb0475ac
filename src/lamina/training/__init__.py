"""From a data set to a model file."""

from lamina.training.run import Trained, train

__all__ = ["Trained", "train"]
