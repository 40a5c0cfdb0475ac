"""Retinal layers and fluid: thickness maps, ETDRS sectors, and the tables made from them."""

from lamina.core.layers import boundaries, boundary_names, upright
from lamina.measures.retina.rows import WHOLE_COVERAGE
from lamina.measures.retina.rows import fluid_rows as fluid_rows
from lamina.measures.retina.rows import sector_rows as sector_rows
from lamina.measures.retina.rows import thickness_rows as thickness_rows
from lamina.measures.retina.sectors import etdrs
from lamina.measures.retina.thickness import ALL_LAYERS, ThicknessMaps, thickness_maps

__all__ = [
    "ALL_LAYERS",
    "WHOLE_COVERAGE",
    "ThicknessMaps",
    "boundaries",
    "boundary_names",
    "etdrs",
    "thickness_maps",
    "upright",
]
