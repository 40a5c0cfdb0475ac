"""The colour in which each label is drawn."""

from collections.abc import Iterable
from colorsys import hsv_to_rgb

RGB = tuple[int, int, int]

# Bright enough for a grey scan. Neighbours, which are often adjacent tissues, differ in lightness
# as well as hue, so that they stay apart for colour-blind readers.
_FIRST: tuple[RGB, ...] = (
    (66, 165, 245),
    (255, 213, 79),
    (239, 83, 80),
    (77, 222, 190),
    (171, 113, 255),
    (255, 152, 48),
    (128, 222, 255),
    (240, 98, 180),
    (174, 224, 72),
    (98, 114, 240),
    (255, 190, 170),
    (46, 170, 96),
)
_COLOUR_LABELS = 2**24  # from here on, a label is a colour of the user's own mask
_GOLDEN_TURN = 0.381966


def label_colours(values: Iterable[int]) -> dict[int, RGB]:
    """A distinct colour for each value, by rank. Pass the labels to draw, without background."""
    colours: dict[int, RGB] = {}
    for rank, value in enumerate(sorted({int(value) for value in values})):
        if value >= _COLOUR_LABELS:
            colours[value] = (value >> 16 & 255, value >> 8 & 255, value & 255)
        elif rank < len(_FIRST):
            colours[value] = _FIRST[rank]
        else:
            red, green, blue = hsv_to_rgb(rank * _GOLDEN_TURN % 1, 0.85 - 0.2 * (rank % 3), 255)
            colours[value] = (round(red), round(green), round(blue))
    return colours
