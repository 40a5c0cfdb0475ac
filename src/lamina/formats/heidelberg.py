"""Heidelberg Spectralis exports: .vol, XML with its pictures, and E2E.

One of several series in `exam.e2e` is named `exam.e2e/NUMBER`, counting from 1.
"""

import math
import struct
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.geometry import Raster, raster_of, raster_step
from lamina.formats.filenames import beside
from lamina.formats.limits import MAX_LABELS, check_header, check_shape
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import PICTURES, ending, format_of

# The device's boundaries, in the order of their numbers.
LINE_NAMES = (
    *("ILM", "BM", "RNFL", "GCL", "IPL", "INL", "OPL", "ONL", "ELM"),
    *("IOS", "OPT", "CHO", "VIT", "ANT", "PR1", "PR2", "RPE"),
)
_EYES: dict[str, Literal["left", "right"]] = {
    "OD": "right",
    "R": "right",
    "OS": "left",
    "L": "left",
}

_HEADER_BYTES = 2048
_HEADER = struct.Struct("<12x 3I 3d 2I 28x 4s 8x i")
_BSCAN_HEADER = struct.Struct("<12x I 4d 2I")
_CIRCLE, _STAR = 2, 5
_STAR_SINE = 0.25  # of the angle between two B-scans that are plainly not parallel

_BSCANS = "Image/ImageType[Type='OCT']/.."
_CONTEXT = "OphthalmicAcquisitionContext"

_LATERALITY, _BSCAN_FACTS, _LINE = 11, 10004, 10019  # types of record


def read(path: Path, *, mask: bool) -> Stored:
    """The B-scans of an export, as the device displays them."""
    if mask:
        raise LaminaError(f"{path} is an OCT scan, not a mask. Name the mask's own file.")
    return _read(path)[0]


def files(path: Path) -> list[Path]:
    """The files on disk that reading `path` reads."""
    if ending(path) == ".xml":
        pictures = (path.with_name(name) for name in sorted(picture_names(path)) if name)
        return [path, *filter(Path.is_file, pictures)]
    return [path.parent if ending(path.parent) == ".e2e" and path.parent.is_file() else path]


def read_device_lines(path: str | Path) -> dict[str, np.ndarray]:
    """The device's own boundaries by name, as rows[slice, column], with NaN where it drew none.

    Args:
        path: A Spectralis export: `.vol`, `.xml` or `.e2e`.

    Example:
        An export of one B-scan, two pixels wide, with one boundary:

        >>> import pathlib, PIL.Image
        >>> from lamina.formats.heidelberg import read_device_lines
        >>> PIL.Image.new("L", (2, 8)).save("b.tif")
        >>> _ = pathlib.Path("eye.xml").write_text(
        ...     "<HEDX><Series><Image><ImageType><Type>OCT</Type></ImageType>"
        ...     "<OphthalmicAcquisitionContext><Width>2</Width><Height>8</Height>"
        ...     "</OphthalmicAcquisitionContext><ImageData><ExamURL>b.tif</ExamURL></ImageData>"
        ...     "<SegLine><Name>ILM</Name><Array>3.5 4</Array></SegLine></Image></Series></HEDX>"
        ... )
        >>> read_device_lines("eye.xml")["ILM"].tolist()
        [[3.5, 4.0]]
    """
    path = Path(path)
    with refusing(path):
        lines = _read(path)[1]
    # The device marks a gap with the largest float.
    rows = {name: np.where(np.abs(line) < 1e30, line, np.nan) for name, line in lines.items()}
    return {name: line for name, line in rows.items() if not np.isnan(line).all()}


def _read(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    return {".vol": _read_vol, ".xml": _read_xml}.get(ending(path), _read_e2e)(path)


def displayed(raw: np.ndarray, *, empty_above: float) -> np.ndarray:
    """Reflectivity on the 8-bit log scale of exported pictures, with eyepy's constants."""
    level = (np.log(np.where(raw <= empty_above, raw, 0).clip(0, 1) + 2.44e-4) + 8.3) / 8.285
    return np.rint(255 * level.clip(0, 1)).astype(np.uint8)


def as_stored(
    slices: np.ndarray, spacing_mm: tuple[float | None, ...], eye: str, raster: Raster | None
) -> Stored:
    """B-scans with what the device states. A spacing that is not positive is unknown."""
    spacing = tuple(float(s) if s and 0 < s < math.inf else None for s in spacing_mm)
    stored = Stored.from_slices(slices, spacing, laterality=_EYES.get(eye), modality="oct")
    return replace(stored, geometry=replace(stored.geometry, raster=raster))


def _layout(ends: np.ndarray, path: Path) -> Raster | None:
    """How B-scans lie, from ends[B-scan, first or last column, x or y]. None for a star."""
    if raster_step(ends):
        return raster_of(ends, path)
    return None if _is_star(ends) else Raster()


def _is_star(ends: np.ndarray) -> bool:
    x, y = np.where(np.abs(ends) < 1e6, ends, 0).transpose(2, 1, 0)
    across, down = x[1] - x[0], y[1] - y[0]
    sines = np.abs(across[0] * down - down[0] * across)
    return bool((sines > _STAR_SINE * np.hypot(across, down) * np.hypot(across[0], down[0])).any())


def _read_vol(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    """The raw export (HSF-OCT): a header, a fundus picture, then floats for each B-scan."""
    with path.open("rb") as file:
        fields = _HEADER.unpack_from(file.read(_HEADER_BYTES))
        columns, count, rows, across_mm, between_mm, down_mm, *rest = fields
        fundus_width, fundus_height, eye, pattern = rest
        check_shape(path, (columns, rows, count))
        start = _HEADER_BYTES + fundus_width * fundus_height
        size = start + count * (_BSCAN_HEADER.size + 4 * rows * columns)
        if path.stat().st_size < size:
            raise LaminaError(
                f"{path} is cut short, or is not a Spectralis export: its header needs over "
                f"{size:,} bytes and it has {path.stat().st_size:,}. Copy or export it again."
            )
        file.seek(start)
        slices = np.empty((count, rows, columns), np.uint8)
        ends_mm = np.empty((count, 2, 2))
        lines: dict[str, np.ndarray] = {}
        for index in range(count):
            header = file.read(_BSCAN_HEADER.size)
            header_bytes, *ends, line_count, offset = _BSCAN_HEADER.unpack(header)
            check_header(path, header_bytes)
            header += file.read(max(0, header_bytes - len(header)))
            ends_mm[index].flat = ends
            drawn = np.frombuffer(header, "<f4", line_count * columns, offset)
            for name, line in zip(LINE_NAMES, drawn.reshape(-1, columns), strict=False):
                if name not in lines:
                    lines[name] = np.full((count, columns), np.nan, np.float32)
                lines[name][index] = line
            raw = np.frombuffer(file.read(4 * rows * columns), "<f4").reshape(rows, columns)
            slices[index] = displayed(raw, empty_above=1e30)
    step_mm, raster = None, None if pattern in (_CIRCLE, _STAR) else _layout(ends_mm, path)
    if count > 1 and raster:
        step_mm = abs(between_mm) or raster_step(ends_mm)
    return as_stored(
        slices, (across_mm, down_mm, step_mm), eye[:2].decode("latin-1"), raster
    ), lines


def picture_names(path: Path) -> set[str]:
    """The pictures that belong to an export, and so are not scans of their own."""
    with refusing(path):
        return {_picture_name(image) for image in _parse(path).iter("Image")}


def _read_xml(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    """The XML export: a description, with a picture for each B-scan beside it."""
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
            pixels = (format_of(picture) or PICTURES).read(picture, mask=False).slices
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
    raster = _layout(ends_mm, path)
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


def count_series(path: Path) -> int:
    """The number of OCT series in an E2E archive."""
    with refusing(path), _open(path) as reader:
        return len(_oct_series(reader))


def _read_e2e(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    """An E2E archive, through eyepy. Its scale is not understood, so spacing stays unknown."""
    whole = ending(path) == ".e2e"
    with _open(path if whole else path.parent) as reader:
        found = {str(n): series for n, series in enumerate(_oct_series(reader), 1)}
        if (len(found) != 1) if whole else (path.name not in found):
            raise LaminaError(
                f"{reader.path} holds {len(found)} OCT series that eyepy can read. "
                + (f"Name one, as in {reader.path / '1'}." if found else "Export it as .vol.")
            )
        series = found["1" if whole else path.name]
        parts = [part for _, part in sorted(series.slices.items()) if _BSCAN_FACTS in part.folders]
        slices: list[np.ndarray] = []
        ends = []
        for part in parts:
            facts = part.get_meta()
            ends.append([[facts[f"{end}_{axis}"] for axis in "xy"] for end in ("start", "end")])
            check_shape(path, (facts["size_x"], facts["size_y"], len(parts)))
            slices.append(displayed(part.get_bscan(), empty_above=1.99))
        lines: dict[str, np.ndarray] = {}
        for index, part in enumerate(parts):
            for number, rows in part.get_layers().items() if _LINE in part.folders else ():
                if number < len(LINE_NAMES):
                    blank = np.full((len(parts), slices[0].shape[1]), np.nan)
                    lines.setdefault(LINE_NAMES[number], blank)[index] = rows
        eyes = series.folders.get(_LATERALITY)
        eye = eyes[0].data.laterality.name if eyes else ""
    return as_stored(
        np.stack(slices), (), eye, None if _is_star(np.array(ends)) else Raster()
    ), lines


def _open(path: Path) -> Any:
    try:
        from eyepy.io import HeE2eReader
    except ImportError as error:
        raise LaminaError(
            f"{path} needs eyepy. Install Lamina with its 'oct' extra, or export the scan as .vol."
        ) from error
    return HeE2eReader(path)


def _oct_series(reader: Any) -> list[Any]:
    return [s for s in reader.series if any(_BSCAN_FACTS in p.folders for p in s.slices.values())]
