"""DICOM: series of slices, multi-frame images, and segmentations."""

from pathlib import Path

from lamina.errors import LaminaError
from lamina.formats.dicom import pixels, seg_reader, series
from lamina.formats.dicom.seg_writer import write
from lamina.formats.dicom.store import Store
from lamina.formats.stored import Stored

__all__ = ["find_series", "read", "write"]


def read(path: Path, *, mask: bool) -> Stored:
    """Read the series of the file at `path`, which may lie in a zip."""
    with Store(path) as store:
        header = store.read(path, pixels=False)
        if "SegmentSequence" not in header:
            return pixels.read_series(series.series_of(path, header, store), store)
        if not mask:
            raise LaminaError(f"{path} is a DICOM segmentation. Name the scan that it belongs to.")
        return seg_reader.read(store.read(path, pixels=True), path)


def find_series(path: Path) -> list[tuple[str, Path]]:
    """A name and one file for each series directly in a folder, or anywhere in a zip."""
    with Store(path) as store:
        folders = store.zip_folders() if store.zipped else [path]
        return [found for folder in folders for found in series.find_series(folder, store)]
