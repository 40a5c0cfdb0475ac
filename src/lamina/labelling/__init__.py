"""Drawing masks in the browser, while a model learns from them."""

from lamina.labelling.server import Labelling, label

__all__ = ["Labelling", "label"]
