"""From masks to numbers: volumes, cardiac function, retinal thickness, agreement with experts."""

from lamina.measures import agreement, retina
from lamina.measures.measuring import measure
from lamina.measures.results import (
    Agreement,
    ChannelIntensity,
    Fluid,
    HeartFunction,
    Measurements,
    Region,
    Sector,
    Thickness,
    Visit,
    WallSegment,
)
from lamina.measures.structured_report import write_structured_report

__all__ = [
    "Agreement",
    "ChannelIntensity",
    "Fluid",
    "HeartFunction",
    "Measurements",
    "Region",
    "Sector",
    "Thickness",
    "Visit",
    "WallSegment",
    "agreement",
    "measure",
    "retina",
    "write_structured_report",
]
