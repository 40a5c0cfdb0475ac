"""From a data set to a model file."""

from lamina.training.patches import Patches
from lamina.training.result import Trained
from lamina.training.run import train

__all__ = ["Patches", "Trained", "train"]
