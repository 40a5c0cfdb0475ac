"""PNG, JPEG, BMP, GIF and TIFF. Their dots per inch describe paper, so spacing stays unknown."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from lamina.errors import LaminaError, warn
from lamina.formats import colours
from lamina.formats.limits import check_shape
from lamina.formats.stored import Stored
from lamina.formats.values import label_values

_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF")  # not EPS, which Pillow hands to Ghostscript
_EXIF_ORIENTATION = 274
# Microscopes' dialects make tifffile open other files, or walk the pages before they are checked.
_PLAIN_TIFF: dict[str, Any] = dict.fromkeys(
    ("_multifile", "is_ndtiff", "is_mmstack", "is_lsm", "is_ndpi", "is_scanimage"), False
)


def read(path: Path, *, mask: bool) -> Stored:
    tiff = path.suffix.lower() in (".tif", ".tiff")
    slices, colour = _read_tiff(path) if tiff else _read_picture(path)
    if not colour:
        return Stored.from_slices(slices)
    alpha = slices[..., -1] if slices.shape[3] in (2, 4) else None
    rgb = slices[..., :3] if slices.shape[3] >= 3 else slices[..., :1]
    grey = bool((rgb == rgb[..., :1]).all())
    if not mask:
        return Stored.from_slices(rgb[..., 0].copy() if grey else rgb, rgb=not grey)
    if not grey and rgb.dtype != np.uint8:
        raise LaminaError(f"{path} has {rgb.dtype} colours. Save a colour mask with 8 bits.")
    labels = rgb[..., 0] if grey else colours.to_labels(rgb)
    if alpha is not None and alpha.any() and not alpha.all():
        # What cannot be seen is background. A mask drawn in black lies in its opacity alone.
        labels = np.where(alpha > 0, labels, 0) if labels[alpha > 0].any() else alpha
    return Stored.from_slices(labels)


def write(stored: Stored, path: Path, scratch: Path) -> None:
    slices, rgb = stored.slices, stored.rgb
    if slices.dtype == np.int32 and slices.ndim == 3 and slices.max() >= colours.FIRST_COLOUR:
        values = label_values(slices)
        if rgb := all(0 <= value < 256 or colours.is_colour(value) for value in values):
            slices = colours.to_rgb(slices)
    if path.suffix.lower() in (".tif", ".tiff"):
        import tifffile

        axes = "ZYX" + ("S" if slices.ndim == 4 else "")
        single = len(slices) == 1
        tifffile.imwrite(
            scratch,
            slices[0] if single else slices,
            photometric="rgb" if rgb else "minisblack",
            planarconfig="contig" if slices.ndim == 4 else None,
            compression="zlib",
            metadata={"axes": axes[single:]},
        )
        return
    if len(slices) > 1 or (slices.ndim == 4 and not rgb):
        raise LaminaError(f"{path} can hold one picture, not {slices.shape}. Use .tif or .nii.gz.")
    if slices.dtype.kind == "f" or slices.min() < 0 or slices.max() > (255 if rgb else 65535):
        raise LaminaError(
            f"{path} cannot hold {slices.dtype} values from {slices.min()} to {slices.max()}. "
            "Use .tif or .nii.gz."
        )
    dtype = np.uint8 if rgb or slices.dtype == np.uint8 else np.uint16
    Image.fromarray(np.ascontiguousarray(slices[0], dtype)).save(scratch, "PNG")


def _read_picture(path: Path) -> tuple[np.ndarray, bool]:
    """[slice, row, column], and whether a fourth axis holds colour or opacity."""
    with Image.open(path, formats=_DECODERS) as image:
        # The further pictures of a JPEG are previews.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        check_shape(path, (*image.size, count))
        deep = image.mode in ("RGB", "RGBA") and ";16" in str(image.tile) and image.format != "BMP"
        if image.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            if image.format == "TIFF":  # which Pillow would turn, unlike every other picture
                raise LaminaError(f"{path} asks viewers to turn it. Save it upright.")
            _note_turn(path)
        pages = zip(range(count), ImageSequence.Iterator(image), strict=False)
        slices = np.stack([_pixels(page) for _, page in pages])
        if deep:
            slices = _read_deep(path, f"{image.format}ImageIO", slices.shape)
    return slices, slices.ndim == 4


def _note_turn(path: Path) -> None:
    warn(f"{path} asks viewers to turn it. It is read, and its mask is written, as stored.")


def _pixels(page: Image.Image) -> np.ndarray:
    plain = page.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or page.mode.startswith("I")
    return np.asarray(page if plain else page.convert("RGBA"))


def _read_deep(path: Path, decoder: str, shape: tuple[int, ...]) -> np.ndarray:
    """Pillow keeps only 8 bits of a 16-bit picture that has several channels."""
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO=decoder)).reshape(
        *shape[:3], -1
    )


def _read_tiff(path: Path) -> tuple[np.ndarray, bool]:
    import tifffile

    with tifffile.TiffFile(path, **_PLAIN_TIFF) as file:
        _check_page_chain(file, path)
        parts, page = file.series, file.pages.first
        if len({(part.shape, part.dtype) for part in parts}) > 1:
            raise LaminaError(f"{path} has pages of different sizes or types. Save them apart.")
        check_shape(path, (len(parts), *parts[0].shape))
        check_shape(path, page.chunks)
        _check_whole(file, path)
        axes = "I" + parts[0].axes
        if page.compression not in (1, 8, 32946) or page.photometric > 2 or page.predictor > 2:
            slices, colour = _read_picture(path)  # LZW, JPEG, palettes: tifffile needs an add-on
            if page.photometric == 0 and page.bitspersample in (1, 8):
                slices = ~slices  # back to the stored values, which Pillow inverts for display
            if not colour and slices.size == parts[0].size:
                slices = _as_slices(slices.reshape(1, *parts[0].shape), axes, path)
            return slices, colour
        if page.tags.valueof(_EXIF_ORIENTATION, 1) != 1:
            _note_turn(path)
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
