"""An import path of Lamina 0.1.0, kept for programs and pickles that name it."""

from lamina.runtime.hardware import Hardware, Precision

__all__ = ["Hardware", "Precision"]
