"""From frames to their true values, one file in memory at a time."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from lamina.core.errors import LaminaError
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.headers import FrameHeader, has_palette
from lamina.formats.dicom.store import Store
from lamina.formats.streams import refusing
from lamina.formats.values import rescale

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_NEEDS_ITK = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_DECODED = (
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    uid.RLELossless,
)
_Decoded = tuple[Path, Dataset, Iterable[np.ndarray]]


def pictures_of(
    frames: list[Frame], folder: Path, store: Store
) -> Iterator[tuple[Frame, np.ndarray, Dataset]]:
    """Each frame with its values[row, column] and its file's header, in no set order."""
    wanted: dict[Path, dict[int, Frame]] = {}
    for frame in frames:
        wanted.setdefault(folder / frame.file.name, {})[frame.index] = frame
    for path, header, pictures in _decode(list(wanted), store):
        with refusing(path):
            for index, picture in enumerate(pictures):
                if index in wanted[path]:
                    yield wanted[path].pop(index), _true_values(picture, header, index), header
        if wanted[path]:
            raise LaminaError(f"{path} lacks some of its frames. Copy or export it again.")
        _drop_pixels(header)


def _true_values(picture: np.ndarray, header: Dataset, index: int) -> np.ndarray:
    """MONOCHROME1 asks only for an inverted display, so it changes no value."""
    if has_palette(header):
        return apply_color_lut(picture, header)[..., :3]
    if header.get("ModalityLUTSequence"):
        return apply_modality_lut(picture, header)
    own = FrameHeader(header, index)
    slope = own.number("PixelValueTransformationSequence", "RescaleSlope")
    intercept = own.number("PixelValueTransformationSequence", "RescaleIntercept")
    return rescale(picture, slope or 1.0, intercept or 0.0)


def _decode(paths: list[Path], store: Store) -> Iterator[_Decoded]:
    for number, path in enumerate(paths):
        dataset = _with_pixels(path, store)
        with refusing(path):
            pictures = _decode_with_pydicom(dataset, path)
        if pictures is None:
            yield from _decode_with_itk(paths[number:], store)
            return
        yield path, dataset, pictures


def _decode_with_pydicom(dataset: Dataset, path: Path) -> Iterable[np.ndarray] | None:
    """None for the compressed pixels that its plug-ins cannot decode, which ITK often can."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _DECODED:
        raise LaminaError(
            f"{path} is encoded as {syntax.name}, which Lamina cannot decode. "
            "Export it uncompressed."
        )
    if syntax in _NEEDS_ITK:
        return None
    # Without `indices`, pydicom 3.0 fails to correct the sign of JPEG 2000 values.
    pictures = iter_pixels(dataset, indices=range(int(dataset.get("NumberOfFrames") or 1)))
    if not syntax.is_compressed or syntax == uid.RLELossless:
        return pictures
    try:
        return list(pictures)
    except RuntimeError:
        return None


def _with_pixels(path: Path, store: Store) -> Dataset:
    dataset = store.read(path, pixels=True)
    if not any(name in dataset for name in _PIXELS):
        raise LaminaError(f"{path} is cut short: it has no pixels. Copy or export it again.")
    return dataset


def _drop_pixels(dataset: Dataset) -> None:
    for name in _PIXELS:
        dataset.pop(name, None)


def _decode_with_itk(paths: list[Path], store: Store) -> Iterator[_Decoded]:
    """ITK's decoder can abort on damaged data, so it runs in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="lamina-") as folder:
        headers = []
        for number, path in enumerate(paths):
            with refusing(path):
                headers.append(dataset := _with_pixels(path, store))
                _bare(dataset).save_as(Path(folder, f"{number}.dcm"), enforce_file_format=True)
                _drop_pixels(dataset)
        worker = Path(__file__).with_name("itk_worker.py")
        command = [sys.executable, "-P", str(worker), folder, str(len(paths))]
        subprocess.run(command, capture_output=True, check=False)
        for number, (path, header) in enumerate(zip(paths, headers, strict=True)):
            if not (result := Path(folder, f"{number}.npy")).exists():
                raise LaminaError(
                    f"{path} has pixels that neither pydicom nor ITK can decode as "
                    f"{header.file_meta.TransferSyntaxUID.name}. They are probably damaged. "
                    "Copy it again, or export it uncompressed."
                )
            yield path, header, np.load(result)


def _bare(dataset: Dataset) -> Dataset:
    """The pixels alone: no patient reaches the disk, and ITK finds nothing to rescale or invert."""
    bare = Dataset()
    for name in (
        *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
        *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
    ):
        if name in dataset:
            bare[name] = dataset[name]
    grey = dataset.SamplesPerPixel == 1
    bare.PhotometricInterpretation = "MONOCHROME2" if grey else dataset.PhotometricInterpretation
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = uid.generate_uid()
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    return bare
