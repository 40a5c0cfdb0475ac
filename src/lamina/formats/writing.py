"""One way out for every format. A file appears whole, or not at all."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from lamina.errors import LaminaError
from lamina.files import atomic
from lamina.formats.endings import FORMATS, ending
from lamina.formats.stored import Stored
from lamina.formats.values import integer_type
from lamina.scan import LabelMap, Scan

_SCAN_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha", ".png", ".tif", ".tiff", ".npy")
_MASK_ENDINGS = (*_SCAN_ENDINGS, ".seg.nrrd", ".dcm")


def write_mask(mask: LabelMap, path: str | Path, like: Scan | None = None) -> None:
    """Write a mask in the format that the ending names; ".dcm" is a DICOM SEG.

    A predicted mask knows its scan. For any other, `like` gives the grid and header to match.
    """
    if like is not None:
        mask = replace(mask.on_grid_of(like), source=like.source)
    dtype = integer_type(int(mask.voxels.min()), int(mask.voxels.max()))
    stored = Stored(
        mask.voxels.astype(dtype, copy=False),
        mask.geometry,
        mask.source and mask.source.header,
        mask.laterality,
        names=mask.names,
        colours=mask.colours,
    )
    _write(stored, Path(path), _MASK_ENDINGS)


def write_scan(scan: Scan, path: str | Path) -> None:
    """Write intensities in the format that the ending names, in their own type."""
    voxels = scan.voxels.astype("float32") if scan.voxels.dtype == "float16" else scan.voxels
    header = scan.source and scan.source.header
    stored = Stored(voxels, scan.geometry, header, scan.laterality, scan.modality, scan.rgb)
    _write(stored, Path(path), _SCAN_ENDINGS)


def _write(stored: Stored, path: Path, endings: tuple[str, ...]) -> None:
    if ending(path) not in endings:
        raise LaminaError(f"{path} cannot be written. End its name with {', '.join(endings)}.")
    with atomic(path) as scratch:
        import_module(f"lamina.formats.{FORMATS[ending(path)]}").write(stored, path, scratch)
