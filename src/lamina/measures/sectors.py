"""A public import path of the types that `retina.etdrs` takes and returns."""

from lamina.datasets.case import Eye
from lamina.measures.retina.sectors import SectorMean

__all__ = ["Eye", "SectorMean"]
