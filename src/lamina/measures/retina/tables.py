"""Everything that is measured in one OCT case, and the eye that it is measured as."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lamina.core.scan import LabelMap
from lamina.datasets import Case
from lamina.datasets.case import Eye
from lamina.measures.results import Measurements
from lamina.measures.retina.map_files import write_maps
from lamina.measures.retina.rows import sector_rows, thickness_rows
from lamina.measures.retina.thickness import ThicknessMaps


@dataclass(frozen=True)
class RetinaOptions:
    """The eye and the ETDRS centre of cases that do not say, and a folder for thickness maps."""

    eye: Eye | None = None
    centre: tuple[float, float] | None = None
    maps: Path | None = None


def measured_eye(case: Case, mask: LabelMap, default: Eye | None = None) -> Eye | None:
    """The eye in the case's table, or else in the header of the mask or of the scan it lies on."""
    return case.eye or mask.laterality or default


def layer_tables(
    case: Case, mask: LabelMap, maps: ThicknessMaps, options: RetinaOptions
) -> Measurements:
    """The thickness of each layer, overall and by sector."""
    case.require("eye", "centre")
    eye, centre = measured_eye(case, mask, options.eye), case.centre or options.centre
    sectors = sector_rows(maps, case.name, case.patient, eye, centre)

    def notes() -> Iterator[str]:
        if options.eye and eye != options.eye:
            yield f"Measured as a {eye} eye, as its own files say, not a {options.eye} one."
        elif mask.laterality and eye != mask.laterality:
            yield f"Measured as a {eye} eye, as its table says; its header says otherwise."
        if sectors and not eye:
            yield "The eye is unknown, so no sector is called nasal or temporal. Give --eye."
        elif not sectors and len(maps.thickness_px[0]) > 1:
            yield "No ETDRS sectors: they need the spacing along all three axes."

    if options.maps:
        depth = mask.geometry.shape[maps.order.axes[1]]
        write_maps(maps, options.maps, case.name, eye, centre, depth)
    thickness = thickness_rows(maps, case.name, case.patient, eye)
    return Measurements(thickness=tuple(thickness), etdrs=tuple(sectors), notes=tuple(notes()))
