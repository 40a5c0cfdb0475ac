"""What a file's name says about its format."""

import re
from pathlib import Path

from lamina.scan import Scan

# The module that handles each ending. A longer ending comes before the one that it ends with.
FORMATS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".seg.nrrd": "slicer",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".png": "pictures",
    ".jpg": "pictures",
    ".jpeg": "pictures",
    ".bmp": "pictures",
    ".gif": "pictures",
    ".tif": "pictures",
    ".tiff": "pictures",
    ".npy.h5": "arrays",
    ".npy": "arrays",
    ".npz": "arrays",
    ".h5": "arrays",
    ".hdf5": "arrays",
    ".vol": "heidelberg",
    ".xml": "heidelberg",
    ".e2e": "heidelberg",
    ".dcm": "dicom",
    ".dicom": "dicom",
    ".ima": "dicom",
    ".zip": "dicom",
}


def ending(path: Path) -> str:
    """The known ending of a name, in lower case, or "" if it has none."""
    name = path.name.lower()
    return next((known for known in FORMATS if name.endswith(known)), "")


def case_name(path: str | Path) -> str:
    """A file's name less its known ending."""
    path = Path(path)
    name = path.name if path.name not in ("", "..") else path.resolve().name
    return name[: len(name) - len(ending(path))] or name


def safe_name(text: str) -> str:
    """Text from a header as part of a file name, on any system."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_-")[:48]


def mask_ending(scan: Scan) -> str:
    """The ending of the file that a user would expect a mask of `scan` in."""
    if scan.source is None:
        return ".nii.gz"
    match scan.source.format:
        case "nifti" if ending(scan.source.path) == ".nii":
            return ".nii"
        case "pictures":
            return ".png" if scan.geometry.shape[2] == 1 else ".tif"
        case "arrays":
            return ".npy"
        case "nrrd":
            return ".nrrd"
        case "metaimage":
            return ".mha"
    return ".nii.gz"
