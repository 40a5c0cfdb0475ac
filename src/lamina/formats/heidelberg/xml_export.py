"""The XML export: a description, with a picture per B-scan beside it."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.heidelberg.device import as_stored
from lamina.formats.limits import MAX_LABELS, check_header, check_shape
from lamina.formats.links import beside
from lamina.formats.rasters import raster_of, raster_step
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import PICTURES, format_of

_BSCANS = "Image/ImageType[Type='OCT']/.."
_CONTEXT = "OphthalmicAcquisitionContext"


def picture_names(path: Path) -> set[str]:
    """The pictures that belong to an export, and so are not scans of their own."""
    with refusing(path):
        return {_picture_name(image) for image in _parse(path).iter("Image")}


def read(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    found = [series for series in _parse(path).iter("Series") if series.findall(_BSCANS)]
    if len(found) != 1:
        raise LaminaError(
            f"{path} describes {len(found)} Spectralis OCT series. Export one series to a file."
        )
    images = found[0].findall(_BSCANS)
    slices: list[np.ndarray] = []
    for image in images:
        picture = beside(path, _picture_name(image))
        with refusing(picture):
            pixels = (format_of(picture) or PICTURES).module.read(picture, mask=False).slices
        check_shape(path, (len(images), *pixels.shape))
        stated = (1, _number(images[0], "Height"), _number(images[0], "Width"))
        if pixels.shape != stated:
            raise LaminaError(
                f"{path} describes grey B-scans of {stated[2]:g} × {stated[1]:g} pixels, and "
                f"{picture.name} is not one, so its scale is not known. Export the scan again."
            )
        slices.append(pixels[0])
    corners = [f"{end}/Coord/{axis}" for end in ("Start", "End") for axis in "XY"]
    ends_mm = np.array([[_number(image, corner) for corner in corners] for image in images])
    step_mm = raster_step(ends_mm := ends_mm.reshape(-1, 2, 2))
    raster = raster_of(ends_mm, path) if step_mm else None
    spacing_mm = (_number(images[0], "ScaleX"), _number(images[0], "ScaleY"), step_mm)
    eye = found[0].findtext("Laterality", "").strip()
    stored = as_stored(np.stack(slices), spacing_mm, eye, raster)
    return stored, _lines(images, slices[0].shape[1])


def _parse(path: Path) -> ElementTree.Element:
    check_header(path, path.stat().st_size)
    # Exports write names in the computer's own code page, and nothing that is read here needs it.
    text = path.read_text(encoding="utf-8", errors="replace")
    if "<!DOCTYPE" in text:
        raise LaminaError(f"{path} declares entities, as no Spectralis export does. Export again.")
    return ElementTree.fromstring(text)


def _picture_name(image: ElementTree.Element) -> str:
    """An export holds paths on the computer that made it, of which only the name still counts."""
    return PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name


def _number(image: ElementTree.Element, field: str) -> float:
    return float(image.findtext(f"{_CONTEXT}/{field}") or "nan")


def _lines(images: list[ElementTree.Element], columns: int) -> dict[str, np.ndarray]:
    lines: dict[str, np.ndarray] = {}
    for index, image in enumerate(images):
        for line in image.iter("SegLine"):
            name, rows = line.findtext("Name", ""), line.findtext("Array", "").split()
            if name not in lines and len(lines) < MAX_LABELS:
                lines[name] = np.full((len(images), columns), np.nan)
            if name in lines and len(rows) == columns:
                lines[name][index] = np.array(rows, np.float64)
    return lines
