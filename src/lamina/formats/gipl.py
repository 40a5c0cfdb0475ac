"""GIPL, which nnU-Net takes. It states a spacing, and no orientation."""

from pathlib import Path

import SimpleITK as sitk

from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry
from lamina.formats.itk import reader_of
from lamina.formats.stored import Stored, as_volume

_HEADER_BYTES = 256


def read(path: Path, *, mask: bool) -> Stored:
    with reader_of(path, "GiplImageIO") as reader:
        image = reader.Execute()
    voxels = as_volume(sitk.GetArrayFromImage(image).T, path)
    if path.stat().st_size < _HEADER_BYTES + voxels.nbytes:  # which ITK lets pass
        raise LaminaError(f"{path} is cut short. Copy or export it again.")
    return Stored(voxels, Geometry.unoriented(voxels.shape[:3], image.GetSpacing()))
