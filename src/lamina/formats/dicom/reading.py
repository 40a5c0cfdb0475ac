"""From a stack of frames to a scan."""

from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.dicom import stacking
from lamina.formats.dicom.copies import without_copies
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.pixels import pictures_of
from lamina.formats.dicom.places import by_place
from lamina.formats.dicom.store import Store
from lamina.formats.limits import check_shape
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing

_MODALITIES: dict[str, Any] = {"CT": "ct", "MR": "mr", "OPT": "oct"}
_SIDES: dict[str, Any] = {"L": "left", "R": "right"}


def read_stack(frames: list[Frame], folder: Path, store: Store) -> Stored:
    file = frames[0].file
    path = folder / file.name
    if "MOSAIC" in frames[0].reconstruction.image_type:
        raise LaminaError(f"{path} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
    check_shape(path, (*file.size, len(frames), 3 if file.colour else 1))
    if frames[0].placed:
        places = by_place(frames)
        stacking.check_whole_slices(places, folder)
        places = without_copies(places, folder, store)
    else:
        places = [[frame] for frame in frames]
    one_file = all(frame.file is file for frame in frames)
    geometry = stacking.geometry_of(places, path if one_file else folder)
    count = len(places[0])
    if file.colour and count > 1:
        raise LaminaError(f"{path} is in colour and has several phases. Export one phase.")
    shape = (*geometry.shape, 3 if file.colour else count)
    where = {frame: (k, n) for k, place in enumerate(places) for n, frame in enumerate(place)}
    voxels = np.empty(0)
    for frame, values, header in pictures_of(list(where), folder, store):  # noqa: B007
        k, n = where[frame]
        with refusing(folder / frame.file.name):
            voxels = _holding(voxels, values.dtype, shape)
            voxels[:, :, k, slice(None) if file.colour else n] = values.swapaxes(0, 1)
    rgb = file.colour and not (voxels == voxels[..., :1]).all()
    return Stored(
        voxels if rgb or count > 1 else voxels[..., 0],
        geometry,
        stacking.Series(places, geometry, header, folder),
        _SIDES.get(file.laterality),
        _MODALITIES.get(file.modality, None if file.modality in ("", "OT") else "other"),
        rgb,
        stated_axis=stacking.fourth_axis(places),
        slice_order_known=stacking.order_is_known(places),
    )


def _holding(voxels: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The volume so far, in a type that also holds the next slice, whose slope may differ."""
    if not voxels.size:
        return np.zeros(shape, dtype.newbyteorder("="), order="F")
    wider = np.promote_types(voxels.dtype, dtype)
    return voxels.astype(np.float32 if wider.kind == "f" else wider, copy=False)
