"""From the frames of a series to true values, one file in memory at a time."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from lamina.errors import LaminaError
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.stacking import stack
from lamina.formats.dicom.store import Store
from lamina.formats.limits import check_shape
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.values import rescale

_MODALITIES: dict[str, Any] = {"CT": "ct", "MR": "mr", "OPT": "oct"}
_SIDES: dict[str, Any] = {"L": "left", "R": "right"}
_NEEDS_ITK = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)


def read_series(frames: list[Frame], store: Store) -> Stored:
    first = frames[0]
    if "MOSAIC" in (first.header.get("ImageType") or ()):
        raise LaminaError(f"{first.path} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
    series = stack(frames)
    times = len(series.frames[0])
    rgb = first.header.get("SamplesPerPixel") == 3 or _has_palette(first.header)
    if rgb and times > 1:
        raise LaminaError(f"{first.path} is in colour and has several phases. Export one phase.")
    shape = (*series.geometry.shape, 3 if rgb else times)
    check_shape(first.path, shape)
    wanted: dict[Path, dict[int, tuple[Frame, int, int]]] = defaultdict(dict)
    for k, place in enumerate(series.frames):
        for time, frame in enumerate(place):
            wanted[frame.path][frame.index] = (frame, k, time)
    voxels = np.empty(0)
    for path, pictures in _decode(list(wanted), store):
        with refusing(path):
            for index, picture in enumerate(pictures):
                if index not in wanted[path]:
                    continue
                frame, k, time = wanted[path].pop(index)
                values = _true_values(picture, frame).swapaxes(0, 1)
                voxels = _holding(voxels, values.dtype, shape)
                voxels[:, :, k, slice(None) if rgb else time] = values
        if wanted[path]:
            raise LaminaError(f"{path} lacks some of its frames. Copy or export it again.")
    rgb = rgb and not (voxels == voxels[..., :1]).all()
    side = first.header.get("ImageLaterality") or first.header.get("Laterality")
    modality = str(first.header.get("Modality") or "")
    return Stored(
        voxels if rgb or times > 1 else voxels[..., 0],
        series.geometry,
        series,
        _SIDES.get(str(side)),
        _MODALITIES.get(modality, None if modality in ("", "OT") else "other"),
        rgb,
    )


def _holding(voxels: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The volume so far, in a type that also holds the next slice, whose slope may differ."""
    if not voxels.size:
        return np.zeros(shape, dtype.newbyteorder("="), order="F")
    wider = np.promote_types(voxels.dtype, dtype)
    return voxels.astype(np.float32 if wider.kind == "f" else wider, copy=False)


def _has_palette(header: Dataset) -> bool:
    return header.get("PhotometricInterpretation") == "PALETTE COLOR"


def _true_values(picture: np.ndarray, frame: Frame) -> np.ndarray:
    """MONOCHROME1 asks only for an inverted display, so it changes no value."""
    if _has_palette(frame.header):
        return apply_color_lut(picture, frame.header)[..., :3]
    if frame.header.get("ModalityLUTSequence"):
        return apply_modality_lut(picture, frame.header)
    slope = frame.number("PixelValueTransformationSequence", "RescaleSlope")
    intercept = frame.number("PixelValueTransformationSequence", "RescaleIntercept")
    return rescale(picture, slope or 1.0, intercept or 0.0)


def _decode(paths: list[Path], store: Store) -> Iterator[tuple[Path, Iterator[np.ndarray]]]:
    """Each file with its stored pictures, in no set order."""
    for number, path in enumerate(paths):
        dataset = _with_pixels(path, store)
        if dataset.file_meta.TransferSyntaxUID in _NEEDS_ITK:
            yield from _decode_with_itk(paths[number:], store)
            return
        yield path, _pictures(dataset)


def _pictures(dataset: Dataset) -> Iterator[np.ndarray]:
    """Without `indices`, pydicom 3.0 fails to correct the sign of JPEG 2000 values."""
    yield from iter_pixels(dataset, indices=range(int(dataset.get("NumberOfFrames") or 1)))


def _with_pixels(path: Path, store: Store) -> Dataset:
    dataset = store.read(path, pixels=True)
    if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise LaminaError(f"{path} is cut short: it has no pixels. Copy or export it again.")
    return dataset


def _decode_with_itk(
    paths: list[Path], store: Store
) -> Iterator[tuple[Path, Iterator[np.ndarray]]]:
    """ITK's decoder can abort on damaged data, so it runs in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="lamina-") as folder:
        for number, path in enumerate(paths):
            with refusing(path):
                bare = _bare(_with_pixels(path, store))
                bare.save_as(Path(folder, f"{number}.dcm"), enforce_file_format=True)
        worker = Path(__file__).with_name("itk_worker.py")
        command = [sys.executable, "-P", str(worker), folder, str(len(paths))]
        subprocess.run(command, capture_output=True, check=False)
        for number, path in enumerate(paths):
            if not (result := Path(folder, f"{number}.npy")).exists():
                raise LaminaError(f"{path} has damaged JPEG pixels. Copy or export it again.")
            yield path, iter(np.load(result))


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
