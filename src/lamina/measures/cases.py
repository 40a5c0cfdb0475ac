"""Measuring one case: all that can be said of one mask, before it meets the others of its visit."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, cast

import numpy as np

from lamina.cohort.decisions import CohortCase, Ruling
from lamina.core.description import Description
from lamina.core.errors import Finding, LaminaError, LaminaWarning, collect_findings
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Case, Eye
from lamina.datasets.dataset import Dataset
from lamina.measures import cardiac, checks, retinal
from lamina.measures.cardiac import Frames, HeartFrame
from lamina.measures.occasions import Coverage, Occasion
from lamina.measures.regions import SliceSizes, lesions, regions
from lamina.measures.retinal import LayerCache, ThicknessMaps
from lamina.measures.rows import (
    ChannelIntensity,
    Fluid,
    Lesion,
    Region,
    Sector,
    Thickness,
    without_folders,
)

NO_LAYERS = "No thickness: list the labels from top to bottom as layers in dataset.toml."

_RULINGS = ("accepted", "flagged", "excluded")
_TYPED_RULING = ("qc_status", "reader", "reader_note")  # the user's columns, outside a cohort


@dataclass(frozen=True)
class CaseMeasures:
    """One case's numbers, with none held back yet. `tabulate` makes tables of these.

    Attributes:
        case: The case, with what readers decided.
        regions: Each label in each frame.
        frames: The heart in each frame, if a label is named as a ventricle.
        chosen: End-diastole and end-systole, where a reader has settled them.
        checks: What the checks of the mask found.
        label_checks: The findings that concern only one label, by its value.
        failure: Why there is no mask, if there is none.
        parts: For a stack that was joined from several cases, their names.
    """

    case: CohortCase
    regions: Sequence[Region]
    channels: Sequence[ChannelIntensity] = ()
    lesions: Sequence[Lesion] = ()
    thickness: Sequence[Thickness] = ()
    etdrs: Sequence[Sector] = ()
    fluid: Sequence[Fluid] = ()
    frames: Sequence[HeartFrame] = ()
    chosen: Frames | None = None
    checks: tuple[Finding, ...] = ()
    label_checks: Mapping[int | None, Finding] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failure: str = ""
    eye: Eye | None = None
    geometry: Geometry | None = None
    coverage: Coverage | None = None
    slices: SliceSizes | None = None
    occasion: Occasion = field(default_factory=Occasion)
    parts: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The cases behind these numbers."""
        return self.parts or (self.case.name,)

    @property
    def first_frame(self) -> list[Region]:
        return [row for row in self.regions if row.frame in (None, 1)]


@contextmanager
def reading_again(quietly: bool = True) -> Iterator[list[Finding]]:
    """Collect findings, without repeating the warnings that the first reading of a scan gave."""
    with collect_findings() as found, warnings.catch_warnings():
        if quietly:
            warnings.simplefilter("ignore", LaminaWarning)
        yield found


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


def read_predicted(source: Dataset, case: CohortCase) -> LabelMap | None:
    """The model's own mask, if it is needed to tell which frames of a cine a reader meant."""
    if case.edited_frames and not case.frames and case.predicted not in (None, case.label):
        with suppress(LaminaError), reading_again():
            return source.read_mask(replace(case, label=case.predicted, mask_digest=""))
    return None


def measure_case(
    case: Case,
    mask: LabelMap,
    description: Description,
    scan: Scan | None = None,
    *,
    predicted: LabelMap | None = None,
    eye: Eye | None = None,
    centre: tuple[float, float] | None = None,
    maps: ThicknessMaps | None = None,
    quick: bool = False,
    thickness: bool = True,
    layer_cache: LayerCache | None = None,
) -> CaseMeasures:
    """Measure and check one mask that is in memory.

    Args:
        case: What is known of the scan and the patient, and any frames that a reader chose.
        mask: The mask that counts.
        description: The labels' names, and which of them are retinal layers.
        scan: On the mask's grid, for the intensity within each label.
        predicted: The model's own mask, if a reader edited a cine and chose no frames.
        eye: The eye, if the case and the mask do not say.
        centre: The centre of the ETDRS grid, if the case does not say.
        maps: The mask's thickness maps, if they are made already.
        quick: Leave out wall thickness and lesions, as for numbers that follow each edit.
        thickness: False leaves out the retina's layers and fluid too, which no check needs.
        layer_cache: Pass the same one after each edit, so that only changed B-scans are redone.
    """
    case = with_rulings(case if case.label else replace(case, label=case.file))
    rows, channels, slices = regions(
        mask,
        description,
        scan,
        case=case.name,
        patient=case.patient,
        fills_stack=lambda name: cardiac.part_named(name) is not None,
    )
    made_up = any(one and one.source and one.source.placeholder_pose for one in (mask, scan))
    posed = mask.geometry.oriented and not made_up

    chosen = _chosen_frames(case, rows, predicted)
    usable = checks.without_placeholders(case)
    frames = cardiac.heart_frames(usable, mask.geometry, rows, slices, chosen)
    if mask.geometry.slices_shape[0] > 1:
        frames = cardiac.with_shapes(frames, mask, wall=not quick, posed=posed)

    one = CaseMeasures(
        usable,
        rows,
        channels,
        frames=frames,
        chosen=chosen,
        checks=tuple(checks.mask_findings(mask, description, case, rows, frames)),
        label_checks=dict(checks.cut_off_organs(mask, case, rows)),
        notes=tuple(_notes(case, rows)),
        eye=retinal.measured_eye(case, mask, eye),
        geometry=mask.geometry,
        coverage=Coverage.of(mask.geometry, posed and all(mask.geometry.known)),
        slices=slices,
    )
    if not thickness:
        return one
    if description.layers and not {*description.layers} & {*mask.undrawn}:
        maps = maps or retinal.thickness_maps(mask, description, layer_cache)
        one = _with_layers(one, mask, maps, eye, centre)
    elif description.layers:
        one = replace(one, notes=("No thickness: a layer is undrawn.", *one.notes))
    elif description.modality == "oct":
        one = replace(one, notes=(NO_LAYERS, *one.notes))

    whole = [row for row in one.first_frame if not row.partly_drawn]
    if maps or description.modality == "oct":
        one = replace(one, fluid=retinal.fluid_rows(mask, maps, whole))
    elif not quick and mask.frame_count == 1:
        others = [row for row in whole if not cardiac.part_named(row.name)]
        one = replace(one, lesions=list(lesions(mask, others, checks.is_organ)))
    return one


def failed_case(case: Case, description: Description, message: str) -> CaseMeasures:
    """The empty rows of a case that has no mask, or one that cannot be read."""
    case = checks.without_placeholders(with_rulings(case))
    findings = case.findings
    if not any(finding.code == "failed" or finding.message == message for finding in findings):
        findings = (*findings, Finding("failed", "invalid", message))
    message = without_folders(message, case)
    findings = tuple(replace(f, message=without_folders(f.message, case)) for f in findings)
    case = replace(case, label=None, corrected=False, findings=findings)
    names: Mapping[Any, str] = description.structures or {None: ""}
    rows = [
        Region(case.name, case.patient, None, label, name, None, None, None, None, None)
        for label, name in names.items()
    ]
    layers = {label: description.name_of(label) for label in description.layers}
    eye = case.eye or "unknown"
    thickness = [
        Thickness(case.name, case.patient, label, name, None, None, None, eye=eye)
        for label, name in (*layers.items(), (None, retinal.ALL_LAYERS))
        if layers
    ]
    frames = [cardiac.stated_frame(case)] if cardiac.names_a_ventricle(names.values()) else []
    return CaseMeasures(
        case, rows, thickness=thickness, frames=frames, failure=message, eye=case.eye
    )


def with_rulings(case: Case) -> CohortCase:
    """The case with what readers decided. Outside a cohort, its own table may state that."""
    if isinstance(case, CohortCase):
        return case
    given = {part.name: getattr(case, part.name) for part in fields(Case) if part.init}
    status, reader, note = (case.extra.get(column, "") for column in _TYPED_RULING)
    status = status.casefold() or ("flagged" if case.flagged else case.author)
    given["extra"] = {key: cell for key, cell in case.extra.items() if key not in _TYPED_RULING}
    return CohortCase(
        **given,
        decision=cast(Ruling, status) if status in _RULINGS else None,
        corrected=status == "corrected",
        finished=case.bookkeeping.get("decision", "").casefold() == "accepted",
        reader=reader,
        note=note or case.bookkeeping.get("note", ""),
        review_score=case.prediction.review_score if case.prediction else None,
    )


def _chosen_frames(
    case: CohortCase, rows: Sequence[Region], predicted: LabelMap | None
) -> Frames | None:
    count, edited = max((row.frame or 1 for row in rows), default=1), case.edited_frames
    if case.frames and max(case.frames) <= count:
        return case.frames
    labels = {
        part: {r.label or 0 for r in rows if cardiac.part_named(r.name) == part}
        for part in ("lv", "rv")
    }
    lead = labels["lv"] or labels["rv"]
    if count == 1 or not lead or not edited or max(edited) > count:
        return None
    now = [0.0] * count
    for row in (row for row in rows if row.label in lead):
        now[(row.frame or 1) - 1] += row.voxels or 0
    if predicted is not None and predicted.frame_count == count:
        before = [
            float(sum(np.count_nonzero(has_label(f.voxels, n, f.overlaps)) for n in lead))
            for f in predicted.frames()
        ]
        return cardiac.frames_worked_on(before, now, edited)
    if len(edited) == 2 < count:  # the prediction itself was edited, so its curve is lost
        es, ed = sorted(edited, key=lambda frame: now[frame - 1])
        if now[es - 1] < np.median(now) and now[ed - 1] > 1.05 * now[es - 1] > 0:
            return ed, es
    return None


def _notes(case: Case, rows: Sequence[Region]) -> Iterator[str]:
    yield from (case.faults[key] for key in ("visit_day", "date") if key in case.unread)
    yield from sorted({row.note for row in rows if row.frame in (None, 1)} - {""})
    if not any(row.voxels for row in rows):
        yield "The mask holds only background."


def _with_layers(
    one: CaseMeasures,
    mask: LabelMap,
    maps: ThicknessMaps,
    given_eye: Eye | None,
    centre: tuple[float, float] | None,
) -> CaseMeasures:
    case, eye, notes = one.case, one.eye, []
    case.require("eye", "centre")
    sectors = retinal.sector_rows(maps, case.name, case.patient, eye, case.centre or centre)
    if given_eye and eye != given_eye:
        notes.append(f"Measured as a {eye} eye, as its own files say, not a {given_eye} one.")
    elif mask.laterality and eye != mask.laterality:
        notes.append(f"Measured as a {eye} eye, as its table says; its header says otherwise.")
    if sectors and not eye:
        notes.append("The eye is unknown, so no sector is called nasal or temporal. Give `eye=`.")
    elif not maps.parallel:
        notes.append("No map or ETDRS sectors: the B-scans are radial or circular.")
    elif not sectors and len(maps.thickness_px[0]) > 1:
        notes.append("No ETDRS sectors: they need the spacing along all three axes.")
    thickness = retinal.thickness_rows(maps, case.name, case.patient, eye)
    return replace(one, thickness=thickness, etdrs=sectors, notes=(*notes, *one.notes))
