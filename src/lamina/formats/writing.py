"""One way out for every format. A file appears whole, or not at all."""

from dataclasses import replace
from pathlib import Path

from lamina.errors import LaminaError
from lamina.files import atomic
from lamina.formats.placing import place
from lamina.formats.stored import Stored
from lamina.formats.table import ENDINGS, MASK_ENDINGS, SCAN_ENDINGS, ending
from lamina.formats.values import integer_type
from lamina.scan import LabelMap, Scan


def write_mask(mask: LabelMap, path: str | Path, like: Scan | None = None) -> None:
    """Write a mask in the format that the ending names; ".dcm" is a DICOM SEG.

    Args:
        mask: The labels. A predicted mask knows its scan.
        path: The file to write.
        like: For any other mask, the scan whose grid and header it should have.

    Example:
        >>> scan, mask = lamina.read_scan("scan.nii.gz"), lamina.read_mask("mask.nii.gz")
        >>> lamina.formats.write_mask(mask, "for_slicer.seg.nrrd", like=scan)
    """
    if like is not None:
        mask = replace(place(mask, like), source=like.source)
    dtype = integer_type(int(mask.voxels.min()), int(mask.voxels.max()))
    stored = Stored(
        mask.voxels.astype(dtype, copy=False),
        mask.geometry,
        mask.source and mask.source.header,
        mask.laterality,
        names=mask.names,
        colours=mask.colours,
        overlaps=mask.overlaps,
    )
    _write(stored, Path(path), MASK_ENDINGS)


def write_scan(scan: Scan, path: str | Path) -> None:
    """Write intensities in the format that the ending names, in their own type.

    Args:
        scan: The intensities.
        path: The file to write.

    Example:
        >>> lamina.formats.write_scan(lamina.read_scan("scan.nii.gz"), "copy.mha")
    """
    voxels = scan.voxels.astype("float32") if scan.voxels.dtype == "float16" else scan.voxels
    header = scan.source and scan.source.header
    facts = scan.laterality, scan.modality, scan.rgb
    stored = Stored(voxels, scan.geometry, header, *facts, stated_axis=scan.stated_axis)
    _write(stored, Path(path), SCAN_ENDINGS)


def _write(stored: Stored, path: Path, endings: tuple[str, ...]) -> None:
    if ending(path) not in endings:
        raise LaminaError(f"{path} cannot be written. End its name with {', '.join(endings)}.")
    with atomic(path) as scratch:
        ENDINGS[ending(path)].module.write(stored, path, scratch)
