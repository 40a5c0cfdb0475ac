"""Scans and masks that are already in memory: nibabel and SimpleITK images, and arrays.

An image keeps its own order of axes in `voxels`, as its file would. A bare array is always
[slice, row, column] or [row, column], with any frames, channels or colours last.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.scan import LabelMap, Scan, Source
from lamina.formats.stored import LPS, Stored, as_volume, mark_placeholder_spacing
from lamina.formats.table import ARRAYS, NIFTI

Answer = Callable[[LabelMap], Any]  # gives a mask the kind of object that its scan came as

_FEW_COLUMNS = 24


def is_image(thing: object) -> bool:
    """Whether this is a scan or a mask in memory, and not a path or a collection of them."""
    return isinstance(thing, Scan | LabelMap | np.ndarray) or bool(_library(thing))


def file_behind(image: Any) -> Path | None:
    """The file that an image in memory was read from, if it remembers one."""
    if isinstance(image, Scan | LabelMap):
        return image.source.path if image.source and image.source.on_disk else None
    name = image.get_filename() if _library(image) == "nibabel" else None
    return Path(name) if name else None


def _library(thing: object) -> str | None:
    """By their libraries' names, so that neither is imported for the other's sake."""
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(thing).__mro__}
    known = kinds & {"nibabel.SpatialImage", "SimpleITK.Image"}
    return known.pop().partition(".")[0] if known else None


def unpacked(image: Any, role: str) -> tuple[Stored, Source, Answer]:
    """The content of an image or an array. Its voxels are read-only, as they are the caller's."""
    library, file = _library(image), file_behind(image)
    title = file or Path(f"The {library} image" if library else "The array")
    if library == "nibabel":
        stored, answer = _from_nibabel(image, title)
    elif library == "SimpleITK":
        stored, answer = _from_itk(image)
    elif isinstance(image, np.ndarray):
        stored, answer = _from_array(np.asarray(image), may_be_colour=role == "scan")
    else:
        raise LaminaError(
            f"An object of type {type(image).__name__} is not a {role}. Give a path, a nibabel or "
            f"SimpleITK image, a NumPy array, or what `read_{role}` returns."
        )
    voxels = stored.voxels.view()
    voxels.flags.writeable = False
    kind = NIFTI if library else ARRAYS
    source = Source(
        title,
        kind.name,
        stored.header,
        placeholder_pose=stored.placeholder_pose,
        on_disk=bool(file),
    )
    return replace(stored, voxels=voxels), source, answer


def _from_array(array: np.ndarray, *, may_be_colour: bool) -> tuple[Stored, Answer]:
    """[row, column] or [slice, row, column], with any colours, channels or frames last."""
    if array.ndim not in (2, 3, 4) or not array.size:
        raise LaminaError(
            f"The array has the shape {array.shape}. Give it as [slice, row, column] or as "
            "[row, column], with any frames, channels or colours last."
        )
    rgb = may_be_colour and array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8
    one_picture = array.ndim == 2 or rgb
    slices = array[None, ..., :3] if rgb else array[None] if one_picture else array
    if may_be_colour and slices.shape[2] < _FEW_COLUMNS and len(slices) > 2 * slices.shape[2]:
        warn(
            f"The array is taken as {len(slices)} slices of only {slices.shape[2]} columns. If it "
            "came from nibabel, give the image itself, or the array's transpose."
        )
    stored = Stored.from_slices(as_volume(slices, Path("The array")), rgb=rgb)
    return stored, lambda mask: np.array(mask.slices[0] if one_picture else mask.slices, order="C")


def _from_nibabel(image: Any, title: Path) -> tuple[Stored, Answer]:
    import nibabel as nib

    # A new image brings the header up to date with the affine.
    kind = type(image) if isinstance(image, nib.Nifti1Pair) else nib.Nifti1Image
    own = image.header if isinstance(image, nib.Nifti1Pair) else None
    header = kind(image.dataobj, image.affine, own).header
    stored = NIFTI.module.with_header(np.asarray(image.dataobj), header, title)

    def answer(mask: LabelMap) -> Any:
        shape = image.shape if mask.voxels.size == np.prod(image.shape) else image.shape[:3]
        result = type(image)(np.array(mask.voxels).reshape(shape), image.affine, image.header)
        result.set_data_dtype(mask.voxels.dtype)
        if own is not None:
            result.header["cal_min"] = result.header["cal_max"] = 0
            result.header.extensions.clear()  # a converter's can hold the patient's name
        return result

    return stored, answer


def _from_itk(image: Any) -> tuple[Stored, Answer]:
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
        geometry = mark_placeholder_spacing(Geometry(shape, LPS @ affine))

    def answer(mask: LabelMap) -> Any:
        # A fourth axis that the model took as channels is gone from the mask.
        grid = image[:, :, :, 0] if axes == 4 and mask.components == 1 else image
        vectors = axes < 4 and mask.components > 1
        labels = np.moveaxis(mask.voxels.T, 0, -1) if vectors else mask.voxels.T
        sizes = (*grid.GetSize()[::-1], *[mask.components] * vectors)
        result = sitk.GetImageFromArray(labels.reshape(sizes), isVector=vectors)
        result.CopyInformation(grid)
        return result

    return Stored(voxels[..., :3] if rgb else voxels, geometry, rgb=rgb), answer
