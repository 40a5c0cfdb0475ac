# MOVED
from lamina.core.geometry import PLANES as PLANES
from lamina.core.geometry import AxisOrder as AxisOrder
from lamina.core.geometry import Plane as Plane
from lamina.core.geometry import Raster as Raster
from lamina.core.geometry import SliceSpacing as SliceSpacing
from lamina.core.geometry import StatedAxis as StatedAxis
