"""A DICOM measurement report (TID 1500) with the volume of each segment of a SEG."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina import __version__, formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import atomic
from lamina.core.scan import LabelMap
from lamina.datasets import Case
from lamina.measures.cardiac import Part
from lamina.measures.cases import CaseMeasures, measure_case
from lamina.measures.rows import Region
from lamina.measures.tables import tabulate

if TYPE_CHECKING:
    from pydicom import Dataset

_Findings = dict[tuple[int, int | None], list[Any]]  # by label and frame

_DEVICE_UID = "2.25.306065434444393865698739215853876045725"  # Lamina, as the observer
# A report must have these, even if empty; an anonymised SEG may not.
_COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)


def write_structured_report(mask: LabelMap, seg_path: str | Path, out_path: str | Path) -> None:
    """Report the SEG at `seg_path`, which holds `mask`, with a group for each segment and frame.

    A cine whose labels name a ventricle also gets its ejection fractions and mass.
    The voxels are read back from the SEG, so the report describes the file that it refers to.

    Args:
        mask: Gives the whole grid, which a SEG without its empty frames cannot.
        seg_path: The DICOM SEG that `mask` was saved to.
        out_path: The report to write.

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

    stored = formats.read_mask(seg_path, like=mask)
    seg = pydicom.dcmread(seg_path, stop_before_pixels=True, force=True)
    for keyword in _COPIED:
        seg.setdefault(keyword, "")
    measured = measure_case(Case("cine", (), None), stored, Description(), quick=True)
    rows, function = list(measured.regions), _cardiac_function(measured)
    try:
        device = hd.sr.DeviceObserverIdentifyingAttributes(uid=_DEVICE_UID, name="Lamina")
        content = hd.sr.MeasurementReport(
            observation_context=hd.sr.ObservationContext(
                observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
            ),
            procedure_reported=codes.SCT.ImagingProcedure,
            imaging_measurements=list(_groups(seg, rows, function)),
            title=codes.DCM.ImagingMeasurementReport,
        )
        report = hd.sr.EnhancedSR(
            evidence=[seg],
            content=content,
            series_instance_uid=hd.UID(),
            series_number=int(seg.get("SeriesNumber") or 0) + 1,
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="Lamina",
            software_versions=__version__,
            series_description="Lamina measurements, for research only",
            specific_character_set="ISO_IR 192",
            is_complete=True,
        )
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise LaminaError(
            f"{seg_path} lacks what a DICOM report must refer to ({error}). Export it again, with "
            "its study and its source series."
        ) from error
    with atomic(Path(out_path)) as scratch:
        report.save_as(scratch, enforce_file_format=True)


def _cardiac_function(measured: CaseMeasures) -> _Findings:
    """Each ventricle's ejection fraction, and the mass, at the end-diastolic frame of a cine."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    ejection = codes.SCT.CardiacEjectionFraction, hd.sr.CodedConcept("%", "UCUM", "percent")
    mass = codes.LN.LeftVentricleMass, hd.sr.CodedConcept("g", "UCUM", "gram")
    left, right = codes.SCT.LeftVentricle, codes.SCT.RightVentricle
    findings: _Findings = {}
    for heart in tabulate([measured], withhold=False).heart:
        quantities: dict[Part, tuple[Any, float | None, Any]] = {
            "lv": (ejection, heart.lv_ejection_fraction_percent, left),
            "rv": (ejection, heart.rv_ejection_fraction_percent, right),
            "myocardium": (mass, heart.myocardial_mass_g, left),
        }
        for part, ((name, unit), value, site) in quantities.items():
            if value is not None:
                findings[measured.frames[0].parts[part].labels[0], heart.ed_frame] = [
                    hd.sr.Measurement(name, value, unit, finding_sites=[hd.sr.FindingSite(site)])
                ]
    return findings


def _groups(seg: "Dataset", rows: list[Region], function: _Findings) -> Iterator[Any]:
    import highdicom as hd
    from pydicom.sr.codedict import codes

    from lamina.formats.dicom.seg_note import SegNote

    segments = [item for item in seg.SegmentSequence if item.SegmentNumber]
    note = SegNote.of(seg)
    values = [int(item.SegmentNumber) for item in segments]
    if note and [label for label, _ in note.segments] == [item.SegmentLabel for item in segments]:
        values = [value for _, value in note.segments]
    series = hd.sr.SourceSeriesForSegmentation(seg.ReferencedSeriesSequence[0].SeriesInstanceUID)
    cubic_centimetre = hd.sr.CodedConcept("cm3", "UCUM", "cubic centimeter")
    for value, segment in zip(values, segments, strict=True):
        tracking = hd.sr.TrackingIdentifier(
            segment.get("TrackingUID") or hd.UID(),
            segment.get("TrackingID") or segment.get("SegmentLabel") or str(value),
        )
        kind = hd.sr.CodedConcept.from_dataset(segment.SegmentedPropertyTypeCodeSequence[0])
        own = [row for row in rows if row.label == value]
        # The one segment of an empty SEG has no row.
        for frame, volume_ml, area_mm2 in [(r.frame, r.volume_ml, r.area_mm2) for r in own] or [
            (None, 0.0, 0.0)
        ]:
            size = (
                hd.sr.Measurement(codes.SCT.Area, area_mm2 or 0.0, codes.UCUM.SquareMillimeter)
                if volume_ml is None
                else hd.sr.Measurement(codes.SCT.Volume, volume_ml, cubic_centimetre)
            )
            yield hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                tracking_identifier=tracking,
                referenced_segment=hd.sr.ReferencedSegment(
                    seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, source_series=series
                ),
                finding_type=kind,
                time_point_context=hd.sr.TimePointContext(f"frame {frame}") if frame else None,
                measurements=[size, *function.get((value, frame), ())],
            )
