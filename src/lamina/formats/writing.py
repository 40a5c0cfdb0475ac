"""One way out for every format. A file appears whole, or not at all."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.core.errors import LaminaError
from lamina.core.files import atomic, atomic_folder
from lamina.core.scan import LabelMap
from lamina.formats.reading import as_mask, as_scan
from lamina.formats.stored import Stored
from lamina.formats.table import ENDINGS, MASK_ENDINGS, PER_LABEL, SCAN_ENDINGS, ending
from lamina.formats.values import integer_type


def write_mask(mask: Any, path: str | Path, like: Any = None) -> None:
    """Write a mask in the format that the ending names.

    Args:
        mask: The labels, in any form that `as_mask` takes. A predicted mask knows its scan.
        path: The file to write. ".dcm" is a DICOM SEG, and ".rtstruct.dcm" an RTSTRUCT.
        like: For any other mask, the scan whose grid and header it should have.

    Example:
        >>> scan, mask = lamina.read_scan("scan.nii.gz"), lamina.read_mask("mask.nii.gz")
        >>> lamina.formats.write_mask(mask, "for_slicer.seg.nrrd", like=scan)
    """
    _write(_stored(mask, like), Path(path), MASK_ENDINGS)


LabelMap.writer = write_mask


def write_per_label(mask: Any, folder: str | Path, like: Any = None) -> None:
    """Write a binary NIfTI file for each structure, named after it, as TotalSegmentator does.

    Args:
        mask: The labels, in any form that `as_mask` takes. A predicted mask knows its scan.
        folder: A new or empty folder.
        like: For any other mask, the scan whose grid and header it should have.

    Example:
        >>> mask = lamina.load_model("run").predict(lamina.read_scan("scan.nii.gz"))
        >>> lamina.formats.write_per_label(mask, "parts")
        >>> lamina.read_mask("parts/left_ventricle.nii.gz").names
        {1: 'left ventricle'}
    """
    with atomic_folder(Path(folder)) as scratch:
        PER_LABEL.write(_stored(mask, like), Path(folder), scratch)


def _stored(given: Any, like: Any) -> Stored:
    grid = like if like is None or isinstance(like, LabelMap) else as_scan(like)
    mask = as_mask(given, grid)
    if grid is not None:
        mask = replace(mask, source=grid.source)
    dtype = integer_type(int(mask.voxels.min()), int(mask.voxels.max()))
    return Stored(
        mask.voxels.astype(dtype, copy=False),
        mask.geometry,
        mask.source and mask.source.header,
        mask.laterality,
        names=mask.names,
        colours=mask.colours,
        overlaps=mask.overlaps,
        codes=mask.codes,
    )


def write_scan(scan: Any, path: str | Path) -> None:
    """Write intensities in the format that the ending names, in their own type.

    Args:
        scan: The intensities, in any form that `as_scan` takes.
        path: The file to write.

    Example:
        >>> lamina.formats.write_scan(lamina.read_scan("scan.nii.gz"), "copy.mha")
    """
    scan = as_scan(scan)
    voxels = scan.voxels.astype("float32") if scan.voxels.dtype == "float16" else scan.voxels
    header = scan.source and scan.source.header
    facts = scan.laterality, scan.modality, scan.rgb
    stored = Stored(voxels, scan.geometry, header, *facts, stated_axis=scan.stated_axis)
    _write(stored, Path(path), SCAN_ENDINGS)


def _write(stored: Stored, path: Path, endings: tuple[str, ...]) -> None:
    if ending(path) not in endings:
        raise LaminaError(f"{path} cannot be written. End its name with {', '.join(endings)}.")
    with atomic(path) as scratch:
        ENDINGS[ending(path)].write(stored, path, scratch)
