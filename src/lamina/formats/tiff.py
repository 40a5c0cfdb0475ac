"""TIFF, whose pages are slices. Its spacing comes only from nnU-Net's JSON file beside it."""

import json
import os
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry, PictureSpacing, StatedAxis
from lamina.formats import pictures
from lamina.formats.limits import check_header, check_shape
from lamina.formats.stored import PLANE_KEY, Stored

# Microscopes' dialects make tifffile open other files, or walk the pages before they are checked.
_PLAIN_TIFF: dict[str, Any] = dict.fromkeys(
    ("_multifile", "is_ndtiff", "is_mmstack", "is_lsm", "is_ndpi", "is_scanimage"), False
)


def read(path: Path, *, mask: bool) -> Stored:
    spacing = next(filter(None, map(_spacing_in, _spacing_files(path, mask))), None)
    with tifffile.TiffFile(path, **_PLAIN_TIFF) as file:
        slices, colour = _read_pages(file, path, volume=spacing is not None)
        axes, noted = file.series[0].axes, (file.shaped_metadata or [{}])[0].get(PLANE_KEY)
    stored = pictures.as_stored(slices, colour, path, mask=mask)
    geometry = Geometry.unoriented(stored.geometry.shape, spacing or ())
    stated: StatedAxis | None = "channels" if "C" in axes else "frames" if "T" in axes else None
    return replace(stored, geometry=geometry, stated_axis=stated).noted_in(noted)


def files(path: Path) -> list[Path]:
    return [path, *_spacing_files(path, mask=False)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    slices, rgb = pictures.as_pixels(stored)
    axes = "ZYX" + ("S" if slices.ndim == 4 else "")
    single, plane = len(slices) == 1, stored.plane_to_note(path)
    tifffile.imwrite(
        scratch,
        slices[0] if single else slices,
        photometric="rgb" if rgb else "minisblack",
        planarconfig="contig" if slices.ndim == 4 else None,
        compression="zlib",
        metadata={"axes": axes[single:]} | ({PLANE_KEY: plane} if plane else {}),
    )


def _spacing_files(path: Path, mask: bool) -> list[Path]:
    """nnU-Net keeps the spacing of CASE_0000.tif, and of the mask CASE.tif, in CASE.json."""
    stems = [path.stem] if mask else [re.sub(r"_\d{4}$", "", path.stem), path.stem]
    beside = (path.with_name(f"{stem}.json") for stem in dict.fromkeys(stems))
    return list(filter(os.path.isfile, beside))


def _spacing_in(path: Path) -> PictureSpacing | None:
    check_header(path, path.stat().st_size)
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        warn(f"{path} is not valid JSON, so no spacing is read from it. Correct or remove it.")
        return None
    match content:
        case {"spacing": [_, _, _] as steps} if all(map(_is_length, steps)):
            return PictureSpacing(*steps[::-1])
        case {"spacing": other}:
            warn(
                f"{path} gives the spacing {other}, which is not used. Give three positive "
                "numbers: the millimetres between slices, rows and columns."
            )
    return None


def _is_length(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < np.inf


def _read_pages(file: Any, path: Path, volume: bool) -> tuple[np.ndarray, bool]:
    """[slice, row, column], and whether a fourth axis holds colour or opacity."""
    _check_page_chain(file, path)
    parts, page = file.series, file.pages.first
    if len({(part.shape, part.dtype) for part in parts}) > 1:
        raise LaminaError(f"{path} has pages of different sizes or types. Save them apart.")
    check_shape(path, (len(parts), *parts[0].shape))
    check_shape(path, page.chunks)
    _check_whole(file, path)
    axes = "I" + parts[0].axes
    if page.compression not in (1, 8, 32946) or page.photometric > 2 or page.predictor > 2:
        slices, colour, _ = pictures.decode(path)  # LZW, JPEG, palettes: tifffile needs an add-on
        if page.photometric == 0 and page.bitspersample in (1, 8):
            slices = ~slices  # back to the stored values, which Pillow inverts for display
        if not colour and slices.size == parts[0].size:
            slices = _as_slices(slices.reshape(1, *parts[0].shape), axes, path)
        return slices, colour
    if page.tags.valueof(pictures.EXIF_ORIENTATION, 1) != 1:
        pictures.note_turn(path)
    arrays = [part.asarray() for part in parts]
    if volume and axes == "ISYX" and len(arrays) == 1:
        return arrays[0], False  # tifffile saves a stack of three or four slices as colours
    colour = page.photometric == 2 or (page.samplesperpixel == 2 and any(page.extrasamples))
    return _as_slices(np.stack(arrays) if arrays[1:] else arrays[0][None], axes, path), colour


def _check_page_chain(file: Any, path: Path) -> None:
    """tifffile follows pages in a circle for ever, and ends a stack in silence where it is cut."""
    handle, layout = file.filehandle, file.tiff
    offset, seen = file.pages.first.offset, set()
    while offset:
        if offset in seen or offset >= handle.size:
            raise LaminaError(f"{path} is cut short, or its pages are damaged. Export it again.")
        seen.add(offset)
        handle.seek(offset)
        (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(offset + layout.tagnosize + tags * layout.tagsize)
        (offset,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))


def _check_whole(file: Any, path: Path) -> None:
    """Where a header promises more pages than there are, tifffile returns the rest, or zeros."""
    pictures = sum(part.size for part in file.series) // file.pages.first.size
    if pictures < (file.imagej_metadata or {}).get("images", 1):
        raise LaminaError(f"{path} is cut short, or lacks pages. Copy or export it again.")
    if any(page is None for part in file.series if part.kind == "ome" for page in part):
        raise LaminaError(f"{path} keeps pages in other files. Save the stack as one file.")


def _as_slices(array: np.ndarray, axes: str, path: Path) -> np.ndarray:
    """[slice, row, column] and any fourth axis, from an array with tifffile's names of axes."""
    others = [n for n, axis in enumerate(axes) if axis not in "YX" and array.shape[n] > 1]
    fourth = [n for n in others if axes[n] in "SC" or (axes[n] == "T" and "Z" in axes)]
    if len(fourth) > 1 or len(others) - len(fourth) > 1:
        raise LaminaError(f"{path} has the axes {axes[1:]}. Save one stack of slices in a file.")
    moved = [axes.index("Y"), axes.index("X"), *fourth]
    sizes = [array.shape[n] for n in moved]
    return np.moveaxis(array, moved, range(-len(moved), 0)).reshape(-1, *sizes)
