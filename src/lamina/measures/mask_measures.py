"""Measuring one mask, and joining the tables of many."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

from lamina.core.axes import Raster
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import Case, Dataset
from lamina.datasets.case import Eye
from lamina.datasets.text import some
from lamina.measures.heart.function import heart_function
from lamina.measures.heart.moments import Moment, heart_moments, with_walls
from lamina.measures.regions import regions
from lamina.measures.results import TABLES, Measurements
from lamina.measures.retina.rows import fluid_rows
from lamina.measures.retina.tables import RetinaOptions, layer_tables, measured_eye
from lamina.measures.retina.thickness import ThicknessMaps, thickness_maps


@dataclass(frozen=True)
class CaseMeasures:
    """The tables of one case. Cardiac function needs several, so `moments` wait for the others."""

    tables: Measurements
    moments: tuple[Moment, ...]
    eye: Eye | None
    raster: Raster


def read_case(
    source: Dataset, case: Case, intensity: bool
) -> tuple[Scan | None, LabelMap, list[str]]:
    """The mask, with its scan if that is wanted and can be read; and if it cannot, the reason."""
    try:
        if intensity and case.images:
            return (*source.read(case), [])
        mask = source.read_mask(case)
        if source.description.layers and case.images and mask.geometry.oriented:
            mask = source.read(case)[1]  # the scan's header knows the eye and the raster
    except LaminaError as error:
        if not case.images:
            raise
        return None, source.read_mask(replace(case, images=())), [f"Without its scan: {error}"]
    return None, mask, []


def measure_case(
    case: Case,
    mask: LabelMap,
    scan: Scan | None,
    description: Description,
    options: RetinaOptions,
    maps: ThicknessMaps | None = None,
) -> CaseMeasures:
    """Everything that applies to the mask. Give its `maps` if they are already made."""
    rows, channels = regions(mask, description, scan, case=case.name, patient=case.patient)
    first = tuple(row for row in rows if row.frame in (None, 1))
    tables, notes = Measurements(), []
    if {*description.layers} & {*mask.undrawn}:
        notes.append("No thickness: a layer is undrawn.")
    elif description.layers:
        maps = maps or thickness_maps(mask, description)
        tables = layer_tables(case, mask, maps, options)
    elif options.maps or description.modality == "oct":
        notes.append("No thickness: list the labels from top to bottom as layers in dataset.toml.")
    if maps or description.modality == "oct":
        whole = [row for row in first if not row.partly_drawn]
        tables = replace(tables, fluid=tuple(fluid_rows(mask, maps, whole)))

    moments = heart_moments(case, mask.geometry, rows)
    if moments and mask.geometry.slices_shape[0] == 1:
        moments = []
        notes.append("No cardiac function: it needs a stack of slices, and this is one slice.")
    moments = with_walls(moments, mask, scan)
    notes += [
        case.faults[key] for key in ("height_cm", "weight_kg", "visit_day") if key in case.faults
    ]
    notes += sorted({row.note for row in first} - {""})
    if not any(row.voxels for row in rows):
        notes.append("The mask holds only background.")
    tables = replace(
        tables,
        rows=first,
        curves=tuple(row for row in rows if row.frame),
        channels=tuple(channels),
        notes=(*tables.notes, *notes),
    )
    eye = measured_eye(case, mask, options.eye)
    return CaseMeasures(tables, tuple(moments), eye, mask.geometry.raster)


def joined(measured: Mapping[str, CaseMeasures]) -> Measurements:
    """The tables of all cases, with cardiac function, and with each note once."""
    tables = {
        table: tuple(chain(*(getattr(one.tables, table) for one in measured.values())))
        for table in ("rows", *TABLES)
    }
    by_case = {name: one.tables.notes for name, one in measured.items()}
    hearts = list(heart_function([m for one in measured.values() for m in one.moments]))
    for heart, _, notes in hearts:
        for name in heart.cases:
            by_case[name] += tuple(notes)
    cases = defaultdict(list)
    for name, own in by_case.items():
        for note in own:
            cases[note].append(name)
    return replace(
        Measurements(**tables),  # type: ignore[arg-type]
        heart=tuple(heart for heart, _, _ in hearts),
        segments=tuple(segment for _, segments, _ in hearts for segment in segments),
        notes=tuple(f"{some(names, 3)}: {note}" for note, names in cases.items()),
        case_notes={name: own for name, own in by_case.items() if own},
    )
