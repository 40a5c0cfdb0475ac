"""Retinal layers and fluid: thickness maps, ETDRS sectors, and the tables made from them."""

from lamina.layers import boundaries, boundary_names, upright
from lamina.measures.retina.sectors import etdrs
from lamina.measures.retina.thickness import ThicknessMaps, thickness_maps

__all__ = ["ThicknessMaps", "boundaries", "boundary_names", "etdrs", "thickness_maps", "upright"]
