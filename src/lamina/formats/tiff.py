"""TIFF, whose pages are slices. Its spacing comes only from nnU-Net's JSON file beside it."""

import os
import re
import struct
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry, PictureSpacing, StatedAxis
from lamina.core.scan import LabelMap, Scan
from lamina.core.settings import read_json
from lamina.formats import pictures
from lamina.formats.limits import check_shape
from lamina.formats.stored import PLANE_KEY, Stored

# Microscopes' dialects make tifffile open other files, or walk the pages before they are checked.
_PLAIN_TIFF: dict[str, Any] = dict.fromkeys(
    ("_multifile", "is_ndtiff", "is_mmstack", "is_lsm", "is_ndpi", "is_scanimage"), False
)
_DARKEST_COLOUR = 64  # nobody draws in colours whose brightest part is below this, of 255


def read(
    path: Path, *, mask: bool, like: Scan | LabelMap | None = None, labels: Collection[int] = ()
) -> Stored:
    """`like` is the file's scan or mask, and `labels` are the values that its data set names."""
    spacing = next(filter(None, map(_spacing_in, _spacing_files(path, mask))), None)
    with tifffile.TiffFile(path, **_PLAIN_TIFF) as file:
        slices, colour = _read_pages(file, path)
        axes, noted = file.series[0].axes, (file.shaped_metadata or [{}])[0]
        has_palette, looks_own = file.pages.first.photometric == 3, _looks_own(file, noted)
    if colour and axes == "SYX" and len(slices) == 1:
        planes = np.moveaxis(slices[0], -1, 0)
        if spacing or _are_slices(planes, path, like, mask=mask, unnamed=[*noted] == ["shape"]):
            slices, colour = planes, False
    stored = pictures.as_stored(slices, colour, path, mask=mask)
    if mask and has_palette:
        stored = pictures.with_palette(stored, path, labels)
    geometry = Geometry.unoriented(stored.geometry.shape, spacing or ())
    stated: StatedAxis | None = "channels" if "C" in axes else "frames" if "T" in axes else None
    stored = replace(stored, geometry=geometry, stated_axis=stated, looks_own=looks_own)
    return stored.noted_in(noted.get(PLANE_KEY))


def may_be_slices(path: Path) -> bool:
    """Whether the file is one picture with its colours in separate planes."""
    with suppress(Exception), tifffile.TiffFile(path, **_PLAIN_TIFF) as file:
        return file.pages.first.axes == "SYX"
    return False


def _are_slices(
    planes: np.ndarray, path: Path, like: Scan | LabelMap | None, *, mask: bool, unnamed: bool
) -> bool:
    """Whether colour planes are slices: tifffile saves a stack of three or four as colours.

    `unnamed` says that tifffile wrote the file, and was not told what its axes are.
    """
    if like is not None and len(like.slices) == len(planes):
        return True
    if not unnamed:
        return False
    if planes.dtype != np.uint8 or (mask and planes.max() < _DARKEST_COLOUR):
        return True
    if like is None:
        warn(
            f"{path} is read as one colour picture. If its {len(planes)} planes are slices, save "
            'it with photometric="minisblack" in tifffile.',
            "colours_or_slices",
        )
    return False


def _looks_own(file: Any, noted: Mapping[str, Any]) -> bool:
    """Whether the file has just the settings with which `write` saved before it kept a note."""
    page = file.pages.first
    named = noted.keys() == {"shape", "axes"} and noted["axes"] in ("YX", "ZYX", "YXS", "ZYXS")
    return bool(named and page.compression == 8 and page.predictor == 1 and not page.is_tiled)


def files(path: Path) -> list[Path]:
    """The TIFF, and any JSON file with its spacing."""
    return [path, *_spacing_files(path, mask=False)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save a page for each slice."""
    slices, rgb = pictures.as_pixels(stored)
    axes = "ZYX" + ("S" if slices.ndim == 4 else "")
    single, plane = len(slices) == 1, stored.plane_to_note(path)
    tifffile.imwrite(
        scratch,
        slices[0] if single else slices,
        photometric="rgb" if rgb else "minisblack",
        planarconfig="contig" if slices.ndim == 4 else None,
        compression="zlib",
        metadata={"axes": axes[single:], PLANE_KEY: plane or "none"},
    )


def _spacing_files(path: Path, mask: bool) -> list[Path]:
    """nnU-Net keeps the spacing of CASE_0000.tif, and of the mask CASE.tif, in CASE.json."""
    stems = [path.stem] if mask else [re.sub(r"_\d{4}$", "", path.stem), path.stem]
    beside = (path.with_name(f"{stem}.json") for stem in dict.fromkeys(stems))
    return list(filter(os.path.isfile, beside))


def _spacing_in(path: Path) -> PictureSpacing | None:
    try:
        content = read_json(path)
    except LaminaError as error:
        warn(f"{error} Until then, no spacing is read from it.", "spacing_not_read")
        return None
    match content:
        case {"spacing": [_, _, _] as steps} if all(map(_is_length, steps)):
            return PictureSpacing(*steps[::-1])
        case {"spacing": other}:
            warn(
                f"{path} gives the spacing {other}, which is not used. Give three positive "
                "numbers: the millimetres between slices, rows and columns.",
                "spacing_not_read",
            )
    return None


def _is_length(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < np.inf


def _read_pages(file: Any, path: Path) -> tuple[np.ndarray, bool]:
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
