"""Colours: the one in which each label is shown, and the colours of a mask as label values.

As a label, a grey is its level, and any other colour is 2**24 + 0xRRGGBB.
"""

from collections.abc import Iterable
from colorsys import hsv_to_rgb

import numpy as np

Colour = tuple[int, int, int]

# The first twelve are bright enough for a grey scan, and neighbours among them, which are often
# adjacent tissues, differ in lightness as well as hue, for colour-blind readers. The others were
# added one by one, each as far (CIE94) from the rest as a colour can be without being grey or dark.
_CHOSEN = bytes.fromhex(
    "42a5f5 ffd54f ef5350 4ddebe ab71ff ff9830 80deff f062b4 aee048 6272f0 ffbeaa 2eaa60"
    "969600 f0c3ff e1ffd2 006978 784b69 695a00 00693c 8700c3 3ca5b4 963c1e 1e5a96 b48769"
    "c3005a a5b487 2dff87 b496c3 ffa5c3 3c8700 3c8778 b47887 d20fc3 d26900 87ffff 00d22d"
    "0f87b4 ff87ff e1d2a5 f0ff00 7878a5 78875a b4c3f0 004bd2 a50078 ff1e78 a5e1a5 ff8787"
)
_GOLDEN_TURN = 0.381966

FIRST_COLOUR = 2**24


def label_colour(value: int) -> Colour:
    """The colour of a label, which depends on its value alone.

    Args:
        value: A label's value. One that was read from a colour picture keeps that colour.

    Example:
        >>> from lamina.core.palette import label_colour
        >>> label_colour(1)
        (66, 165, 245)
    """
    value = int(value)
    if is_colour(value):
        red, green, blue = value.to_bytes(4)[1:]
    elif 0 < 3 * value <= len(_CHOSEN):
        red, green, blue = _CHOSEN[3 * value - 3 : 3 * value]
    else:
        hue, saturation = value * _GOLDEN_TURN % 1, 0.85 - 0.2 * (value % 3)
        red, green, blue = map(round, hsv_to_rgb(hue, saturation, 255 - 60 * (value % 2)))
    return red, green, blue


def label_colours(values: Iterable[int]) -> dict[int, Colour]:
    """The colour of each value, in the order of the values."""
    return {value: label_colour(value) for value in sorted(map(int, values))}


def is_colour(value: int) -> bool:
    """Whether a label value stands for a colour of a picture."""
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
