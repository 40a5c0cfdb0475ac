"""Measuring one case."""

from dataclasses import dataclass, replace
from pathlib import Path

from lamina.datasets import Case, Dataset
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.measures import retina
from lamina.measures.heart import Frame, heart_frames
from lamina.measures.maps import write_maps
from lamina.measures.regions import regions
from lamina.measures.results import Measurements
from lamina.measures.sectors import Eye
from lamina.measures.sources import stated_centre, stated_eye
from lamina.scan import LabelMap, Scan


@dataclass(frozen=True)
class Options:
    eye: Eye | None = None
    centre: tuple[float, float] | None = None
    maps: Path | None = None


@dataclass(frozen=True)
class Measured:
    """The tables of one case. Cardiac function needs several, so `frames` wait for the others."""

    tables: Measurements
    frames: tuple[Frame, ...]


def read_case(
    source: Dataset, case: Case, intensity: bool
) -> tuple[Scan | None, LabelMap, list[str]]:
    """The mask, with its scan if that is wanted and can be read; and if it cannot, the reason."""
    try:
        if intensity and case.images:
            return (*source.read(case), [])
        return None, source.read_mask(case), []
    except LaminaError as error:
        if not case.images:
            raise
        return None, source.read_mask(replace(case, images=())), [f"Without its scan: {error}"]


def measure_case(
    case: Case, mask: LabelMap, scan: Scan | None, description: Description, options: Options
) -> Measured:
    rows, channels = regions(mask, description, scan, case=case.name, patient=case.patient)
    first = tuple(row for row in rows if row.frame in (None, 1))
    tables = Measurements(
        rows=first, curves=tuple(row for row in rows if row.frame), channels=tuple(channels)
    )
    maps, notes = None, []
    if description.layers:
        maps = retina.thickness_maps(mask, description)
        eye = stated_eye(case) or mask.laterality or options.eye
        centre = stated_centre(case) or options.centre
        if options.eye and eye != options.eye:
            notes.append(f"Measured as a {eye} eye, as its own files say, not a {options.eye} one.")
        elif mask.laterality and eye != mask.laterality:
            notes.append(f"Measured as a {eye} eye, as cases.csv says; its header says otherwise.")
        sectors = retina.sector_rows(maps, case.name, case.patient, eye, centre)
        if sectors and not eye:
            notes.append(
                "The eye is unknown, so no sector is called nasal or temporal. Give --eye."
            )
        elif not sectors and len(maps.thickness_px[0]) > 1:
            notes.append("No ETDRS sectors: they need the spacing along all three axes.")
        thickness = retina.thickness_rows(maps, case.name, case.patient)
        tables = replace(tables, thickness=tuple(thickness), etdrs=tuple(sectors))
        if options.maps:
            write_maps(maps, options.maps, case.name, eye, centre)
    elif options.maps or description.modality == "oct":
        notes.append("No thickness: list the labels from top to bottom as layers in dataset.toml.")
    if maps or description.modality == "oct":
        tables = replace(tables, fluid=tuple(retina.fluid_rows(mask, maps, first)))

    frames = heart_frames(case, mask.geometry.slices_shape, rows)
    if frames and mask.geometry.slices_shape[0] == 1:
        frames = []
        notes.append("No cardiac function: it needs a stack of slices, and this is one slice.")
    notes += {row.note for row in first} - {""} if first else ["The mask holds only background."]
    return Measured(replace(tables, notes=tuple(notes)), tuple(frames))
