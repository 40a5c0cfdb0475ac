"""From images to their true values, with one file in memory at a time.

Plain pixels come straight from the file. pydicom decodes the rest, and ITK what pydicom cannot.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.dicom.headers import (
    DEFLATED,
    EXPLICIT,
    IMPLICIT,
    PIXELS,
    Header,
    parse,
)
from lamina.formats.dicom.images import Image, grouped, has_palette
from lamina.formats.dicom.store import Store
from lamina.formats.streams import refusing
from lamina.formats.values import rescale

if TYPE_CHECKING:
    from pydicom import Dataset

# Decodes FOLDER/0.dcm, 1.dcm and so on to .npy files, and stops at the first that fails.
_ITK_SCRIPT = """
import pathlib, sys, numpy, SimpleITK
folder = pathlib.Path(sys.argv[1])
for number in range(int(sys.argv[2])):
    image = SimpleITK.ReadImage(str(folder / f"{number}.dcm"), imageIO="GDCMImageIO")
    numpy.save(folder / "partial.npy", SimpleITK.GetArrayViewFromImage(image))
    (folder / "partial.npy").rename(folder / f"{number}.npy")
"""
_Decoded = tuple[Path, Header, Iterable[np.ndarray]]


def values_of(images: list[Image], store: Store) -> Iterator[tuple[Image, np.ndarray, Header]]:
    """Each image with its values[row, column] and its file's header, in no set order."""
    files = grouped(images, lambda image: (image.folder, image.name))
    decoded = decode([own[0].path for own in files], store)
    for own, (path, header, pictures) in zip(files, decoded, strict=True):
        wanted = {image.index: image for image in own}
        with refusing(path):
            tables = has_palette(header) or "ModalityLUTSequence" in header
            dataset = _dataset(store.content(path)) if tables else None
            for index, (frame, picture) in enumerate(zip(header.frames(), pictures, strict=False)):
                if index in wanted:
                    yield wanted.pop(index), _true_values(picture, frame, dataset), header
        if wanted:
            raise LaminaError(f"{path} lacks some of its frames. Copy or export it again.")


def _true_values(picture: np.ndarray, frame: Header, tables: "Dataset | None") -> np.ndarray:
    """MONOCHROME1 asks only for an inverted display, so it changes no value."""
    if tables is not None:
        from pydicom.pixels import apply_color_lut, apply_modality_lut

        if has_palette(frame):
            return apply_color_lut(picture, tables)[..., :3]
        return apply_modality_lut(picture, tables)
    slope, intercept = (
        frame.numbers(name) or (0,) for name in ("RescaleSlope", "RescaleIntercept")
    )
    if not np.isfinite(slope[0] + intercept[0]):
        return picture
    return rescale(picture, float(slope[0] or 1), float(intercept[0]))


def decode(paths: list[Path], store: Store) -> Iterator[_Decoded]:
    """Each file with its header, and the stored values of its frames."""
    for number, path in enumerate(paths):
        with refusing(path):
            header = parse(BytesIO(content := store.content(path)), stop_at=())
            stored = {name: header.pop(name) for name in PIXELS if name in header}
            if not stored:
                raise LaminaError(f"{path} is cut short: it lacks pixels. Copy or export it again.")
            pictures = _plain(header, stored.get("PixelData"), path) or _with_pydicom(content, path)
        if pictures is None:
            yield from _with_itk(paths[number:], store)
            return
        yield path, header, pictures


def _plain(header: Header, stored: object, path: Path) -> Iterable[np.ndarray] | None:
    """Uncompressed grey whole numbers in the usual byte order, or None for any other pixels."""
    bits, used = header.number("BitsAllocated"), header.number("BitsStored")
    if (
        header.stored("TransferSyntaxUID") not in ("", IMPLICIT, EXPLICIT, DEFLATED)
        or not isinstance(stored, memoryview)
        or header.number("SamplesPerPixel") != 1
        or bits not in (1, 8, 16, 32)
        or not used
    ):
        return None
    shape = header.frame_count, int(header.number("Rows") or 0), int(header.number("Columns") or 0)
    count, bits = shape[0] * shape[1] * shape[2], int(bits)
    if len(stored) * 8 < count * bits:
        raise LaminaError(f"{path} is cut short: it lacks pixels. Copy or export it again.")
    if bits == 1:
        return _unpacked(np.frombuffer(stored, np.uint8), *shape)
    signed = header.number("PixelRepresentation") == 1
    pictures = np.frombuffer(stored, f"<{'i' if signed else 'u'}{bits // 8}", count).reshape(shape)
    # The bits above those that are stored may hold an overlay, or lack the sign.
    unused = max(bits - int(used), 0)
    return (picture << unused >> unused if unused else picture for picture in pictures)


def _unpacked(packed: np.ndarray, count: int, rows: int, columns: int) -> Iterator[np.ndarray]:
    """Frames follow each other bit by bit. Some programs wrongly start each on a new byte."""
    size = stride = rows * columns
    padded_bytes = -(-size // 8) * count
    if packed.size >= padded_bytes and packed.size > -(-size * count // 16) * 2:
        stride = 8 * padded_bytes // count
    for start in range(0, stride * count, stride):
        bits = np.unpackbits(packed[start // 8 : (start + size) // 8 + 1], bitorder="little")
        yield bits[start % 8 :][:size].reshape(rows, columns)


def _dataset(content: bytes) -> "Dataset":
    import pydicom

    dataset = pydicom.dcmread(BytesIO(content), force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", IMPLICIT)
    return dataset


def _with_pydicom(content: bytes, path: Path) -> Iterable[np.ndarray] | None:
    """None for the compressed pixels that its plug-ins cannot decode, which ITK often can."""
    dataset = _dataset(content)
    from pydicom import pixels, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (
        *uid.UncompressedTransferSyntaxes,
        *uid.JPEGTransferSyntaxes,
        *uid.JPEGLSTransferSyntaxes,
        *uid.JPEG2000TransferSyntaxes,
        uid.RLELossless,
    ):
        raise LaminaError(
            f"{path} is encoded as {syntax.name}, which Lamina cannot decode. "
            "Export it uncompressed."
        )
    if not any(name in dataset for name in PIXELS):
        raise LaminaError(f"{path} is cut short: it lacks pixels. Copy or export it again.")
    if syntax in (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1):
        return None
    # Without `indices`, pydicom 3.0 fails to correct the sign of JPEG 2000 values.
    pictures = pixels.iter_pixels(dataset, indices=range(int(dataset.get("NumberOfFrames") or 1)))
    if not syntax.is_compressed or syntax == uid.RLELossless:
        return pictures
    try:
        return list(pictures)
    except RuntimeError:
        return None


def _with_itk(paths: list[Path], store: Store) -> Iterator[_Decoded]:
    """ITK's decoder can abort on damaged data, so it runs in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="lamina-") as folder:
        for number, path in enumerate(paths):
            with refusing(path):
                bare = _bare(_dataset(store.content(path)), path)
                bare.save_as(Path(folder, f"{number}.dcm"), enforce_file_format=True)
        command = [sys.executable, "-P", "-c", _ITK_SCRIPT, folder, str(len(paths))]
        subprocess.run(command, capture_output=True, check=False)
        for number, path in enumerate(paths):
            if not (result := Path(folder, f"{number}.npy")).exists():
                syntax = _dataset(store.content(path)).file_meta.TransferSyntaxUID
                raise LaminaError(
                    f"{path} has pixels that neither pydicom nor ITK can decode as {syntax.name}. "
                    "They are probably damaged. Copy it again, or export it uncompressed."
                )
            yield path, store.header(path), np.load(result)


def _bare(dataset: "Dataset", path: Path) -> "Dataset":
    """The pixels alone: no patient reaches the disk, and ITK finds nothing to rescale or invert."""
    from pydicom import Dataset, uid

    if "PixelData" not in dataset:
        raise LaminaError(f"{path} is cut short: it lacks pixels. Copy or export it again.")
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
