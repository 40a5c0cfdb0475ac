"""PNG, JPEG, BMP and GIF, alone or as a folder of numbered slices, as OCT devices export them.

Their dots per inch describe paper, so spacing stays unknown.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageSequence, PngImagePlugin

from lamina.core.errors import LaminaError, warn
from lamina.core.overlaps import with_values_moved
from lamina.core.palette import FIRST_COLOUR, is_colour, label_colour, to_labels, to_rgb
from lamina.formats.filenames import is_picture, stack_files
from lamina.formats.limits import check_shape
from lamina.formats.stored import PLANE_KEY, Stored
from lamina.formats.streams import refusing
from lamina.formats.table import ENDINGS, ending
from lamina.formats.values import label_values

_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF")  # not EPS, which Pillow hands to Ghostscript
EXIF_ORIENTATION = 274
_INDICES_KEY = "lamina_labels"  # of the note that the labels of a PNG are its palette's indices


def read(path: Path, *, mask: bool, labels: Collection[int] = ()) -> Stored:
    """`labels` are the values that the mask's data set names."""
    slices, colour, plane = decode(path)
    stored = as_stored(slices, colour, path, mask=mask)
    return (with_palette(stored, path, labels) if mask and colour else stored).noted_in(plane)


def with_palette(by_colour: Stored, path: Path, labels: Collection[int]) -> Stored:
    """An indexed mask with its palette as `colours`, and with its indices if they are its labels.

    Editors and optimisers renumber a palette at will, so an index counts only where something says
    so: LabelMe's palette, Lamina's note, the names of the data set, or two indices of one colour.
    """
    with _open(path) as image:
        if any(page.mode != "P" for page in ImageSequence.Iterator(image)):
            return by_colour
        indices = np.stack([np.array(page) for page in ImageSequence.Iterator(image)])
        image.seek(0)
        listed, noted = np.reshape(image.getpalette() or (), (-1, 3)), _INDICES_KEY in image.info
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(listed)] = listed
    used, colours = label_values(indices), label_values(by_colour.voxels)
    is_named = bool(labels) and {*used} <= {*labels} and not {*colours} <= {*labels}
    is_usual = np.array_equal(palette[used], _voc_palette()[used])
    merged = len(np.unique(palette[used], axis=0)) < len(used)
    if not any(map(is_colour, labels)) and (noted or is_usual or is_named or merged):
        kept = sorted({0, *used, *(label for label in labels if 0 <= label < len(listed))})
        return Stored.from_slices(indices, colours={n: tuple(palette[n].tolist()) for n in kept})
    # A palette that was made for labels starts with a black background, and is worth keeping.
    if palette[0].any() or not any(map(is_colour, colours)):
        return by_colour
    entries = to_labels(listed if len(listed) < 256 else listed[: max(used) + 1])
    return replace(
        by_colour,
        colours={v: label_colour(v) if is_colour(v) else (v, v, v) for v in entries.tolist()},
    )


@cache
def _voc_palette() -> np.ndarray:
    """The palette of PASCAL VOC, which LabelMe uses: an index's bits, dealt out from the top."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return (bits << np.array([7, 6, 5])[:, None]).sum(axis=1).astype(np.uint8)


def as_stored(slices: np.ndarray, colour: bool, path: Path, *, mask: bool) -> Stored:
    """Pixels as intensities or labels. With `colour`, their fourth axis is colour or opacity."""
    if not colour:
        return Stored.from_slices(slices)
    alpha = slices[..., -1] if slices.shape[3] in (2, 4) else None
    rgb = slices[..., :3] if slices.shape[3] >= 3 else slices[..., :1]
    grey = bool((rgb == rgb[..., :1]).all())
    if not mask:
        return Stored.from_slices(rgb[..., 0].copy() if grey else rgb, rgb=not grey)
    if not grey and rgb.dtype != np.uint8:
        raise LaminaError(f"{path} has {rgb.dtype} colours. Save a colour mask with 8 bits.")
    labels = rgb[..., 0] if grey else to_labels(rgb)
    if alpha is not None and alpha.any() and not alpha.all():
        # What cannot be seen is background. A mask drawn in black lies in its opacity alone.
        labels = np.where(alpha > 0, labels, 0) if labels[alpha > 0].any() else alpha
    return Stored.from_slices(labels)


def as_pixels(stored: Stored) -> tuple[np.ndarray, bool]:
    """Undo `as_stored`: the slices, and whether they are in colour."""
    slices, rgb = stored.slices, stored.rgb
    if slices.dtype == np.int32 and slices.ndim == 3 and slices.max() >= FIRST_COLOUR:
        values = label_values(slices)
        if rgb := all(0 <= value < 256 or is_colour(value) for value in values):
            slices = to_rgb(slices)
    return slices, rgb


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Save one slice as PNG: grey, colour, or indexed if the mask has a palette."""
    slices, rgb = as_pixels(stored)
    if len(slices) > 1 or (slices.ndim == 4 and not rgb):
        raise LaminaError(f"{path} can hold one picture, not {slices.shape}. Use .tif or .nii.gz.")
    if slices.dtype.kind == "f" or slices.min() < 0 or slices.max() > (255 if rgb else 65535):
        raise LaminaError(
            f"{path} cannot hold {slices.dtype} values from {slices.min()} to {slices.max()}. "
            "Use .tif or .nii.gz."
        )
    dtype = np.uint8 if rgb or slices.dtype == np.uint8 else np.uint16
    text = PngImagePlugin.PngInfo()
    if plane := stored.plane_to_note(path):
        text.add_text(PLANE_KEY, plane)
    image = _indexed(stored, text) or Image.fromarray(np.ascontiguousarray(slices[0], dtype))
    image.save(scratch, "PNG", pnginfo=text)


def _indexed(stored: Stored, text: PngImagePlugin.PngInfo) -> Image.Image | None:
    """Undo `with_palette`. Only a palette gives a colour to the background, or to a colour."""
    by_colour = any(map(is_colour, stored.colours))
    if stored.rgb or not (by_colour or 0 in stored.colours):
        return None
    labels = stored.slices[0]
    order = list(dict.fromkeys([*stored.colours, *label_values(labels)]))
    if by_colour and len(order) <= 256:
        palette = to_rgb(np.array(order))
        labels = with_values_moved(labels, {value: n for n, value in enumerate(order)})
    elif 0 <= min(order) <= max(order) < 256:
        palette = _voc_palette().copy()
        palette[list(stored.colours)] = list(stored.colours.values())
        text.add_text(_INDICES_KEY, "indices")
    else:
        return None
    image = Image.fromarray(np.ascontiguousarray(labels, np.uint8))
    image.putpalette(palette.tobytes())
    return image


def decode(path: Path) -> tuple[np.ndarray, bool, str | None]:
    """[slice, row, column], whether a fourth axis holds colour or opacity, and any noted plane."""
    with _open(path) as image:
        # The further pictures of a JPEG are previews.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        check_shape(path, (*image.size, count))
        deep = image.mode in ("RGB", "RGBA") and ";16" in str(image.tile) and image.format != "BMP"
        if image.getexif().get(EXIF_ORIENTATION, 1) != 1:
            if image.format == "TIFF":  # which Pillow would turn, unlike every other picture
                raise LaminaError(f"{path} asks viewers to turn it. Save it upright.")
            note_turn(path)
        pages = zip(range(count), ImageSequence.Iterator(image), strict=False)
        slices = np.stack([_pixels(page) for _, page in pages])
        if deep:
            slices = _read_deep(path, f"{image.format}ImageIO", slices.shape)
        return slices, slices.ndim == 4, image.info.get(PLANE_KEY)


def _open(path: Path) -> ImageFile.ImageFile:
    try:
        return Image.open(path, formats=_DECODERS)
    except Image.DecompressionBombError as error:
        raise LaminaError(
            f"{path} has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels, the limit for a "
            "picture of its kind. Crop it, or save it as a plain or zip-compressed TIFF."
        ) from error


def note_turn(path: Path) -> None:
    """Warn that a picture's EXIF orientation is not applied."""
    warn(
        f"{path} asks viewers to turn it. It is read, and its mask is written, as stored.",
        "not_turned",
    )


def _pixels(page: Image.Image) -> np.ndarray:
    plain = page.mode in ("1", "L", "LA", "RGB", "RGBA", "F") or page.mode.startswith("I")
    return np.asarray(page if plain else page.convert("RGBA"))


def _read_deep(path: Path, decoder: str, shape: tuple[int, ...]) -> np.ndarray:
    """Pillow keeps only 8 bits of a 16-bit picture that has several channels."""
    import SimpleITK as sitk

    from lamina.formats.streams import reader_of

    with reader_of(path, decoder) as reader:
        return sitk.GetArrayFromImage(reader.Execute()).reshape(*shape[:3], -1)


def read_stack(folder: Path, *, mask: bool, labels: Collection[int] = ()) -> Stored:
    """A folder of numbered pictures, as one volume."""
    paths = stack_files(folder)
    if others := sorted({*filter(is_picture, folder.iterdir())} - {*paths}):
        names = ", ".join(other.name for other in others[:6])
        warn(
            f"Left out of the volume in {folder}, as not numbered like its slices: {names}.",
            "left_out",
        )
    pages: list[Stored] = []
    for path in paths:
        with refusing(path):
            pages.append(page := ENDINGS[ending(path)].read(path, mask=mask, labels=labels))
        columns, rows, count = page.geometry.shape
        check_shape(folder, (columns, rows, len(paths)))
        if (columns, rows, count) != (*pages[0].geometry.shape[:2], 1):
            raise LaminaError(
                f"{path} ({page.geometry}) is no slice like {paths[0].name} "
                f"({pages[0].geometry}). Move any picture that is not a slice out of the folder."
            )
    planes, rgb = [page.voxels for page in pages], any(page.rgb for page in pages)
    if rgb:
        planes = [plane if plane.ndim == 4 else np.stack([plane] * 3, axis=3) for plane in planes]
    voxels, grid = np.concatenate(planes, axis=2), pages[0].geometry
    grid = replace(grid, shape=voxels.shape[:3], known=(*grid.known[:2], False))
    return Stored(voxels, grid, rgb=rgb)


def files_stack(folder: Path) -> list[Path]:
    """The pictures that make up the volume, in order."""
    return stack_files(folder)
