"""A DICOM measurement report (TID 1500) with the volume of each segment of a SEG."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina import formats
from lamina.core import __version__
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import atomic
from lamina.core.scan import LabelMap
from lamina.datasets import Case
from lamina.formats.anatomy import ANATOMY, SIDES
from lamina.measures.cardiac import Part
from lamina.measures.cases import CaseMeasures, measure_case
from lamina.measures.rows import Region
from lamina.measures.tables import tabulate

if TYPE_CHECKING:
    from lamina.formats.dicom.headers import Header

_Function = dict[tuple[int, int | None], list[Any]]  # by label and frame

_DEVICE_UID = "2.25.306065434444393865698739215853876045725"  # Lamina, as the observer
_ANATOMY_CODES = (ANATOMY[1], "123037004", "T-D000A", "T-D0005")  # in SCT, and in the retired SRT


def write_structured_report(
    mask: LabelMap, seg_path: str | Path, out_path: str | Path, case: Case | None = None
) -> None:
    """Report the SEG at `seg_path`, which holds `mask`, with a group for each segment and frame.

    A cine whose labels name a ventricle also gets its ejection fractions and mass.
    The voxels are read back from the SEG, so the report describes the file that it refers to.

    Args:
        mask: Gives the whole grid, which a SEG without its empty frames cannot.
        seg_path: The DICOM SEG that `mask` was saved to.
        out_path: The report to write.
        case: Its case in a cohort, if a reader may have chosen end-diastole and end-systole.

    Example:
        >>> import pydicom.examples
        >>> pydicom.examples.ct.save_as("ct.dcm")
        >>> scan = lamina.read_scan("ct.dcm")
        >>> bone = lamina.LabelMap((scan.voxels > 300).astype("uint8"), scan.geometry, scan.source)
        >>> bone.save("bone.dcm")
        >>> lamina.measures.write_structured_report(bone, "bone.dcm", "bone.sr.dcm")
        >>> pydicom.dcmread("bone.sr.dcm").Modality
        'SR'
    """
    import highdicom as hd
    import pydicom
    from pydicom.sr.codedict import codes

    from lamina.formats.dicom.derived import REQUIRED
    from lamina.formats.dicom.store import Store

    stored = formats.read_mask(seg_path, like=mask)
    seg = pydicom.dcmread(seg_path, stop_before_pixels=True, force=True)
    for keyword in REQUIRED:  # an anonymised SEG may lack them
        seg.setdefault(keyword, "")
    header = Store(Path(seg_path)).header(Path(seg_path))
    measured = measure_case(case or Case("cine", (), None), stored, Description(), quick=True)
    rows, function = list(measured.regions), _cardiac_function(measured)
    try:
        device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_DEVICE_UID, name="Lamina")
        content = hd.sr.MeasurementReport(
            observation_context=hd.sr.ObservationContext(
                observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
            ),
            procedure_reported=codes.SCT.ImagingProcedure,
            imaging_measurements=list(_groups(header, rows, function)),
            title=codes.DCM.ImagingMeasurementReport,
        )
        report = hd.sr.EnhancedSR(
            evidence=[seg, *_source_images(header)],
            content=content,
            series_instance_uid=hd.UID(),
            series_number=int(seg.get("SeriesNumber") or 0) + 1,
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="Lamina",
            software_versions=__version__,
            series_description="Lamina measurements, for research only",
            is_complete=True,
        )
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise LaminaError(
            f"{seg_path} lacks what a DICOM report must refer to ({error}). Export it again, with "
            "its study and its source series."
        ) from error
    report.SpecificCharacterSet = "ISO_IR 192"
    with atomic(Path(out_path)) as scratch:
        report.save_as(scratch, enforce_file_format=True)


def _cardiac_function(measured: CaseMeasures) -> _Function:
    """Each ventricle's ejection fraction, and the mass, at the end-diastolic frame of a cine."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    ejection = codes.SCT.CardiacEjectionFraction, hd.sr.CodedConcept("%", "UCUM", "percent")
    mass = codes.LN.LeftVentricleMass, hd.sr.CodedConcept("g", "UCUM", "gram")
    left, right = codes.SCT.LeftVentricle, codes.SCT.RightVentricle
    function: _Function = {}
    for heart in tabulate([measured], withhold=False).heart:
        quantities: dict[Part, tuple[Any, float | None, Any]] = {
            "lv": (ejection, heart.lv_ejection_fraction_percent, left),
            "rv": (ejection, heart.rv_ejection_fraction_percent, right),
            "myocardium": (mass, heart.myocardial_mass_g, left),
        }
        for part, ((name, unit), value, site) in quantities.items():
            if value is not None:
                function[measured.frames[0].parts[part].labels[0], heart.ed_frame] = [
                    hd.sr.Measurement(name, value, unit, finding_sites=[hd.sr.FindingSite(site)])
                ]
    return function


def _groups(seg: "Header", rows: list[Region], function: _Function) -> Iterator[Any]:
    """A measurement group (TID 1411) for each segment, and in a cine for each of its frames."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    from lamina.formats.dicom.seg import labels_by_segment, segments_in

    labels, drawn_frames = labels_by_segment(seg), {row.frame for row in rows if row.voxels}
    cubic_centimetre = hd.sr.CodedConcept("cm3", "UCUM", "cubic centimeter")
    for number, segment in segments_in(seg).items():
        tracking = hd.sr.TrackingIdentifier(
            segment.stored("TrackingUID") or hd.UID(),
            segment.text("TrackingID") or segment.text("SegmentLabel") or str(labels[number]),
        )
        own = [(r.frame, r.volume_ml, r.area_mm2) for r in rows if r.label == labels[number]]
        # The one segment of an empty SEG has no row, and a frame that is not drawn has no volume.
        drawn = [size for size in own if size[0] is None or size[0] in drawn_frames]
        for frame, volume_ml, area_mm2 in drawn or [(None, 0.0, 0.0)]:
            if volume_ml is not None:
                size = hd.sr.Measurement(codes.SCT.Volume, volume_ml, cubic_centimetre)
            elif area_mm2 is not None:
                size = hd.sr.Measurement(codes.SCT.Area, area_mm2, codes.UCUM.SquareMillimeter)
            else:
                raise ValueError("it states no pixel spacing")
            yield hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                tracking_identifier=tracking,
                referenced_segment=_referenced_segment(seg, number),
                finding_category=_concept(segment.item("SegmentedPropertyCategoryCodeSequence")),
                finding_type=_concept(segment.item("SegmentedPropertyTypeCodeSequence")),
                finding_sites=_sites(segment),
                time_point_context=hd.sr.TimePointContext(f"frame {frame}") if frame else None,
                measurements=[size, *function.get((labels[number], frame), ())],
            )


def _source_images(seg: "Header") -> list[Any]:
    """The identity of each image that a SEG lists, if they belong to several series."""
    from lamina.formats.dicom.derived import item

    series = seg.sequence("ReferencedSeriesSequence")
    return [
        item(
            StudyInstanceUID=seg.stored("StudyInstanceUID"),
            SeriesInstanceUID=own.stored("SeriesInstanceUID"),
            SOPClassUID=image.stored("ReferencedSOPClassUID"),
            SOPInstanceUID=image.stored("ReferencedSOPInstanceUID"),
        )
        for own in (series if len(series) > 1 else ())
        for image in own.sequence("ReferencedInstanceSequence")
    ]


def _referenced_segment(seg: "Header", number: int) -> Any:
    """The segment and its source: one series, or else the images of several."""
    import highdicom as hd

    uids = seg.stored("SOPClassUID"), seg.stored("SOPInstanceUID"), number
    if images := _source_images(seg):
        sources = [
            hd.sr.SourceImageForSegmentation(i.SOPClassUID, i.SOPInstanceUID) for i in images
        ]
        return hd.sr.ReferencedSegment(*uids, source_images=sources)
    series = seg.sequence("ReferencedSeriesSequence")[0].stored("SeriesInstanceUID")
    return hd.sr.ReferencedSegment(*uids, source_series=hd.sr.SourceSeriesForSegmentation(series))


def _concept(coded: "Header") -> Any:
    """A code without the modifiers that only a SEG may nest in it."""
    import highdicom as hd

    from lamina.formats.dicom.derived import code_in

    scheme, value, meaning = code_in(coded)
    return hd.sr.CodedConcept(value, scheme, meaning) if value else None


def _sites(segment: "Header") -> list[Any] | None:
    """Where a segment lies. TID 1419 gives its side as the laterality of that site."""
    import highdicom as hd

    from lamina.formats.dicom.seg import side_of

    site, side = _concept(segment.item("AnatomicRegionSequence")), side_of(segment)
    category = segment.item("SegmentedPropertyCategoryCodeSequence").stored("CodeValue")
    if site is None and category in _ANATOMY_CODES:
        site = _concept(segment.item("SegmentedPropertyTypeCodeSequence"))
    if site is None and side:
        site = hd.sr.CodedConcept("123037004", "SCT", "Body structure")
    laterality = side and hd.sr.CodedConcept(SIDES[side][1], "SCT", SIDES[side][2])
    return None if site is None else [hd.sr.FindingSite(site, laterality=laterality or None)]
