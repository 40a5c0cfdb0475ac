"""Scans that are already in memory, as in a notebook: nibabel and SimpleITK images, and arrays."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.formats.reading import read_scan
from lamina.formats.stored import LPS, Stored, as_volume
from lamina.formats.values import as_intensities

Answer = Callable[[LabelMap], Any]  # gives a mask the kind of object that its scan came as

_FEW_COLUMNS = 24


def as_scan(image: Any, spacing_mm: Sequence[float] | None = None) -> tuple[Scan, Answer]:
    """The scan in `image`, and the way back. `spacing_mm` fills in what the image lacks."""
    spacing = None if spacing_mm is None else np.ravel(spacing_mm).tolist()
    spacing = Description.parse({"spacing_mm": spacing}, "predict").spacing_mm
    scan, answer = _taken(image)
    geometry = scan.geometry.with_spacing(spacing)
    if spacing and geometry.known == scan.geometry.known:
        warn(f"{scan.title} has its own spacing ({geometry}), so spacing_mm is not used.")
    return replace(scan, geometry=geometry) if spacing else scan, answer


def _taken(image: Any) -> tuple[Scan, Answer]:
    if isinstance(image, Scan):
        return image, lambda mask: mask
    if isinstance(image, str | os.PathLike):
        return read_scan(Path(image)), lambda mask: mask
    # By their libraries' names, so that neither is imported for the other's sake.
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(image).__mro__}
    if "nibabel.SpatialImage" in kinds:
        return _from_nibabel(image)
    if "SimpleITK.Image" in kinds:
        return _from_itk(image)
    if isinstance(image, np.ndarray):
        return _from_array(np.asarray(image))
    raise LaminaError(
        f"A {type(image).__name__} cannot be segmented. Give a path, a Scan, a nibabel or "
        "SimpleITK image, or a NumPy array."
    )


def _scan(stored: Stored, title: str) -> Scan:
    voxels = stored.voxels.view()
    voxels.flags.writeable = False  # the caller's own, so any NaN is filled in a copy
    voxels = as_intensities(voxels, Path(title))
    return Scan(voxels, stored.geometry, rgb=stored.rgb)


def _from_array(array: np.ndarray) -> tuple[Scan, Answer]:
    """[row, column] or [slice, row, column], with any colours, channels or frames last."""
    if array.ndim not in (2, 3, 4) or not array.size:
        raise LaminaError(
            f"The array has the shape {array.shape}. Give it as [slice, row, column] or as "
            "[row, column], with any frames, channels or colours last."
        )
    rgb = array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8
    one_picture = array.ndim == 2 or rgb
    slices = array[None, ..., :3] if rgb else array[None] if one_picture else array
    if slices.shape[2] < _FEW_COLUMNS and len(slices) > 2 * slices.shape[2]:
        warn(
            f"The array is taken as {len(slices)} slices of only {slices.shape[2]} columns. If it "
            "came from nibabel, give the image itself, or the array's transpose."
        )
    stored = Stored.from_slices(as_volume(slices, Path("The array")), rgb=rgb)
    scan = _scan(stored, "The array")
    return scan, lambda mask: np.array(mask.slices[0] if one_picture else mask.slices, order="C")


def _from_nibabel(image: Any) -> tuple[Scan, Answer]:
    import nibabel as nib

    from lamina.formats.nifti import geometry_of

    title = Path(image.get_filename() or "The nibabel image")
    voxels = as_volume(np.asarray(image.dataobj), title)
    if rgb := voxels.dtype.names is not None:
        voxels = np.stack([voxels[name] for name in "RGB"], axis=-1)
    # A new image brings the header up to date with the affine.
    kind = type(image) if isinstance(image, nib.Nifti1Pair) else nib.Nifti1Image
    own = image.header if isinstance(image, nib.Nifti1Pair) else None
    header = kind(image.dataobj, image.affine, own).header
    geometry = geometry_of(header, voxels.shape[:3], title)

    def answer(mask: LabelMap) -> Any:
        shape = image.shape if mask.voxels.size == np.prod(image.shape) else image.shape[:3]
        result = type(image)(np.array(mask.voxels).reshape(shape), image.affine, image.header)
        result.set_data_dtype(mask.voxels.dtype)
        if own is not None:
            result.header["cal_min"] = result.header["cal_max"] = 0
            result.header.extensions.clear()  # a converter's can hold the patient's name
        return result

    return _scan(Stored(voxels, geometry, rgb=rgb), str(title)), answer


def _from_itk(image: Any) -> tuple[Scan, Answer]:
    import SimpleITK as sitk

    axes, channels = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    if axes > 4 or (axes == 4 and channels > 1):
        raise LaminaError("The SimpleITK image has over four axes. Give it frames or channels.")
    array = sitk.GetArrayFromImage(image)
    voxels = np.moveaxis(array.T, 0, -1) if channels > 1 else array.T
    voxels = as_volume(voxels[:, :, None] if axes == 2 else voxels, Path("The SimpleITK image"))
    rgb = channels in (3, 4) and array.dtype == np.uint8
    spacing, shape = image.GetSpacing(), (voxels.shape[0], voxels.shape[1], voxels.shape[2])
    if axes == 2:  # ITK gives a picture that states no spacing one of 1
        geometry = Geometry.unoriented(shape, () if spacing == (1, 1) else spacing)
    else:
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(image.GetDirection(), (axes, axes))[:3, :3] * spacing[:3]
        affine[:3, 3] = image.GetOrigin()[:3]
        geometry = Geometry(shape, LPS @ affine)

    def answer(mask: LabelMap) -> Any:
        # A fourth axis that the model took as channels is gone from the mask.
        grid = image[:, :, :, 0] if axes == 4 and mask.components == 1 else image
        vectors = axes < 4 and mask.components > 1
        labels = np.moveaxis(mask.voxels.T, 0, -1) if vectors else mask.voxels.T
        sizes = (*grid.GetSize()[::-1], *[mask.components] * vectors)
        result = sitk.GetImageFromArray(labels.reshape(sizes), isVector=vectors)
        result.CopyInformation(grid)
        return result

    stored = Stored(voxels[..., :3] if rgb else voxels, geometry, rgb=rgb)
    return _scan(stored, "The SimpleITK image"), answer
