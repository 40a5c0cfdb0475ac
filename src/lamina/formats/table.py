"""The table of formats. Each has a module, which loads on first use.

To add a format, write a module with `read(path, *, mask) -> Stored`, and add a row to `FORMATS`.
For `predict` to write it too, add `write`, and set the row's `writes` and `mask_ending`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from lamina.core.scan import Scan, Source
from lamina.formats.stored import Stored

RTSTRUCT = ".rtstruct.dcm"  # the ending under which a mask is written as one; any is read


@dataclass(frozen=True)
class Format:
    """What the rest of Lamina may know of a format.

    Its module has `read`, and `write` if the format `writes` any ending.

    Attributes:
        name: What `Source.format` holds.
        module_name: The module of `lamina.formats` that handles it.
        endings: The endings that are read, in lower case.
        writes: The endings that are written.
        mask_ending: The ending that users expect of a mask of one of its scans.
        takes_scans: Whether intensities can be written, as well as masks.
        mask_only: Whether a file with one of its endings is always a mask.
        partial: Whether a mask may cover only part of its scan, and so needs the scan's grid.
        numbered_as_drawn: Whether segments are numbered as drawn, so that only names count.
        bare: Whether a scan states neither spacing nor orientation.
        picture: Whether a mask may have passed through a photo editor or JPEG.
        array: Whether nothing in a file says which axis is which.
        volume: Whether it is a volume file, which nibabel loads as [i, j, k] and ITK as [k, j, i].
        self_contained: Whether a scan is one file. If not, the module's `files` lists them.
        names_its_scan: Whether a mask says what it was drawn on.
        suffix: What ends the names of its functions, if its module serves two formats.
        hints: Which of `like`, `wanted` and `labels` its `read` takes.
    """

    name: str
    module_name: str
    endings: tuple[str, ...]
    writes: tuple[str, ...] = ()
    mask_ending: Callable[[Scan, Source], str] = lambda *_: ".nii.gz"
    takes_scans: bool = True
    mask_only: bool = False
    partial: bool = False
    numbered_as_drawn: bool = False
    bare: bool = False
    picture: bool = False
    array: bool = False
    volume: bool = False
    self_contained: bool = True
    names_its_scan: bool = False
    suffix: str = ""
    hints: tuple[str, ...] = ()

    @property
    def module(self) -> ModuleType:
        return import_module(f"lamina.formats.{self.module_name}")

    def read(self, path: Any, *, mask: bool, **asked: Any) -> Stored:
        """The content of a file, as a mask or as a scan."""
        return getattr(self.module, f"read{self.suffix}")(path, mask=mask, **asked)

    def write(self, stored: Stored, path: Path, scratch: Path) -> None:
        """Write into `scratch` what is to become `path`."""
        getattr(self.module, f"write{self.suffix}")(stored, path, scratch)

    def files(self, path: Any) -> list[Path]:
        """The files on disk that reading `path` reads."""
        if self.self_contained:
            return [path]
        return list(getattr(self.module, f"files{self.suffix}")(path))


def _nifti_ending(_: Scan, source: Source) -> str:
    return ".nii" if ending(source.path) == ".nii" else ".nii.gz"


def _picture_ending(scan: Scan, _: Source) -> str:
    return ".png" if scan.geometry.shape[2] == 1 else ".tif"


# fmt: off
NIFTI = Format(
    "nifti", "nifti", (".nii.gz", ".nii"), (".nii.gz", ".nii"), _nifti_ending, volume=True
)
SLICER = Format(
    "slicer", "nrrd", (".seg.nrrd",), (".seg.nrrd",), suffix="_segmentation",
    takes_scans=False, mask_only=True, partial=True, numbered_as_drawn=True, volume=True,
)
NRRD = Format(
    "nrrd", "nrrd", (".nrrd", ".nhdr"), (".nrrd",), lambda *_: ".nrrd",
    partial=True, numbered_as_drawn=True, volume=True, self_contained=False,
)
METAIMAGE = Format(
    "metaimage", "metaimage", (".mha", ".mhd"), (".mha",), lambda *_: ".mha",
    volume=True, self_contained=False,
)
GIPL = Format("gipl", "metaimage", (".gipl",), volume=True, suffix="_gipl")
PICTURES = Format(
    "pictures", "pictures", (".png", ".jpg", ".jpeg", ".bmp", ".gif"), (".png",), _picture_ending,
    bare=True, picture=True, hints=("labels",),
)
TIFF = Format(
    "pictures", "tiff", (".tif", ".tiff"), (".tif", ".tiff"), _picture_ending,
    picture=True, self_contained=False, hints=("like", "labels"),
)
PICTURE_STACK = Format(
    "pictures", "pictures", (), picture=True, self_contained=False, suffix="_stack",
    hints=("labels",),
)
ARRAYS = Format(
    "arrays", "arrays", (".npy.h5", ".npy", ".npz", ".h5", ".hdf5"), (".npy",), lambda *_: ".npy",
    bare=True, array=True,
)
HEIDELBERG = Format("heidelberg", "heidelberg", (".vol", ".xml", ".e2e"), self_contained=False)
DICOM = Format(
    "dicom", "dicom", (RTSTRUCT, ".dcm", ".dicom", ".ima", ".zip"), (".dcm", RTSTRUCT),
    takes_scans=False, partial=True, numbered_as_drawn=True,
    self_contained=False, names_its_scan=True, hints=("like", "wanted"),
)
PER_LABEL = Format(
    "per-label", "per_label", (),
    takes_scans=False, mask_only=True, numbered_as_drawn=True, self_contained=False,
)
# fmt: on
NAMED_LISTS = ("rtstruct", PER_LABEL.name)  # they list many structures, of which few are wanted

# A longer ending comes before the one that it ends with.
FORMATS = (NIFTI, SLICER, NRRD, METAIMAGE, GIPL, PICTURES, TIFF, ARRAYS, HEIDELBERG, DICOM)
ENDINGS = {ending: row for row in FORMATS for ending in row.endings}
_ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, ENDINGS))})\Z")
MASK_ENDINGS = tuple(ending for row in FORMATS for ending in row.writes)
SCAN_ENDINGS = tuple(ending for ending in MASK_ENDINGS if ENDINGS[ending].takes_scans)


def ending(path: Path | str) -> str:
    """The known ending of a name, in lower case, or "" if it has none."""
    found = _ENDING.search((path if isinstance(path, str) else path.name).lower())
    return found[0] if found else ""


def format_of(path: str | Path) -> Format | None:
    """The format that a file's name states. DICOM files often state none.

    Args:
        path: The file, which need not exist.

    Example:
        >>> lamina.formats.format_of("liver.seg.nrrd").partial
        True
    """
    return ENDINGS.get(ending(Path(path)))


def format_behind(source: Source | None) -> Format:
    """The format that a scan or mask was read from. One made in memory counts as NIfTI."""
    return next((row for row in FORMATS if source and row.name == source.format), NIFTI)


def mask_ending(scan: Scan) -> str:
    """The ending of the file that a user would expect a mask of `scan` in.

    Args:
        scan: The scan that the mask is of.

    Example:
        >>> lamina.formats.mask_ending(lamina.read_scan("scan.nii.gz"))
        '.nii.gz'
    """
    return format_behind(scan.source).mask_ending(scan, scan.source) if scan.source else ".nii.gz"
