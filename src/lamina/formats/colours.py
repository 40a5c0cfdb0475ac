"""Colours as label values: a grey is its level, and any other colour is 2**24 + 0xRRGGBB."""

import numpy as np

from lamina.core.palette import label_colour

FIRST_COLOUR = 2**24
Colour = tuple[int, int, int]


def is_colour(value: int) -> bool:
    return FIRST_COLOUR <= value < 2 * FIRST_COLOUR


def to_labels(rgb: np.ndarray) -> np.ndarray:
    """Label values for 8-bit rgb[..., 3]."""
    red, green, blue = (rgb[..., n].astype(np.int32) for n in range(3))
    grey = (red == green) & (green == blue)
    return np.where(grey, red, FIRST_COLOUR | red << 16 | green << 8 | blue)


def to_rgb(labels: np.ndarray) -> np.ndarray:
    """Undo `to_labels`."""
    values = labels.astype(np.int32)
    packed = np.where(values >= FIRST_COLOUR, values, values * 0x010101)
    return np.stack([(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=-1)


def label_text(value: int) -> str:
    """A label as users write it: "#ff0000" or "3"."""
    return f"#{value - FIRST_COLOUR:06x}" if is_colour(value) else str(value)


def display_colour(value: int) -> Colour:
    """The colour in which every page, picture and segmentation file shows a label."""
    return label_colour(value)
