"""NumPy and HDF5 arrays, as [row, column] or [slice, row, column] with any fourth axis."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.limits import check_shape
from lamina.formats.stored import PLANE_KEY, Stored, as_volume
from lamina.formats.streams import open_zip, read_voxels
from lamina.formats.table import ending

_IMAGE_KEYS = ("image", "img")
_LABEL_KEYS = ("label", "mask", "seg")
_ONE_PICTURE = "two axes"


def read(path: Path, *, mask: bool) -> Stored:
    """The scan or the mask in an array file."""
    plane = None
    if ending(path) == ".npy":
        with path.open("rb") as file:
            array = _read_npy(file, path)
            plane = _noted_plane(file)
    elif ending(path) == ".npz":
        with open_zip(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            with archive.open(members[_choose(members, path, mask)]) as member:
                array = _read_npy(member, path)
    else:
        array = _read_hdf5(path, mask)
    if array.ndim == 2:
        return Stored.from_slices(array[None], header=_ONE_PICTURE).noted_in(plane)
    return Stored.from_slices(as_volume(array, path)).noted_in(plane)


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save the slices as `.npy`."""
    slices = stored.slices
    flat = stored.header == _ONE_PICTURE and slices.ndim == 3 and len(slices) == 1
    with scratch.open("wb") as file:
        np.save(file, slices[0] if flat else slices, allow_pickle=False)
        if plane := stored.plane_to_note(path):  # a second array, which np.load passes over
            np.save(file, np.bytes_(f"{PLANE_KEY}={plane}"))


def _noted_plane(file: IO[bytes]) -> str | None:
    note = re.search(f"{PLANE_KEY}=([a-z]+)$".encode(), file.read(256))
    return note[1].decode() if note else None


def _choose(keys: Collection[str], path: Path, mask: bool) -> str:
    wanted, others = (_LABEL_KEYS, _IMAGE_KEYS) if mask else (_IMAGE_KEYS, _LABEL_KEYS)
    lower = {key.lower(): key for key in keys}
    for key in wanted:
        if key in lower:
            return lower[key]
    if len(keys) == 1 and not lower.keys() & others:
        return next(iter(keys))
    raise LaminaError(
        f"{path} holds {', '.join(sorted(keys)[:10]) or 'no arrays'}, and none is named "
        f"{' or '.join(wanted)}. Save the {'mask' if mask else 'scan'} as '{wanted[0]}'."
    )


def _read_npy(file: IO[bytes], path: Path) -> np.ndarray:
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        file
    )
    _check(path, shape, dtype)
    if fortran:
        return read_voxels(file, path, shape, dtype)
    return read_voxels(file, path, shape[::-1], dtype).T


def _read_hdf5(path: Path, mask: bool) -> np.ndarray:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        key = _choose(list(file), path, mask)
        array = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
        if not isinstance(array, h5py.Dataset) or array.is_virtual or array.external:
            raise LaminaError(
                f"{path} has a link or a group under '{key}'. Store the array in the file itself."
            )
        _check(path, array.shape or (), array.dtype)
        check_shape(path, array.chunks or array.shape)
        return np.asarray(array[()])


def _check(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise LaminaError(f"{path} holds {dtype} values. Save a plain array of real numbers.")
    check_shape(path, shape)
