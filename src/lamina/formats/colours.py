# MOVED
from lamina.core.palette import Colour as Colour
from lamina.core.palette import label_text as label_text
from lamina.core.palette import to_rgb as to_rgb
