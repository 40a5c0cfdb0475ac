"""The raw export (HSF-OCT): a header, a fundus picture, and a header and floats per B-scan."""

import struct
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.heidelberg.device import LINE_NAMES, as_stored, displayed
from lamina.formats.limits import check_header, check_shape
from lamina.formats.rasters import raster_of, raster_step
from lamina.formats.stored import Stored

_HEADER_BYTES = 2048
_HEADER = struct.Struct("<12x 3I 3d 2I 28x 4s 8x i")
_BSCAN_HEADER = struct.Struct("<12x I 4d 2I")
_CIRCLE, _STAR = 2, 5


def read(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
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
    step_mm = raster = None
    if count > 1 and pattern not in (_CIRCLE, _STAR):
        measured_mm = raster_step(ends_mm)
        step_mm = abs(between_mm) or measured_mm
        raster = raster_of(ends_mm, path) if measured_mm else None
    return as_stored(
        slices, (across_mm, down_mm, step_mm), eye[:2].decode("latin-1"), raster
    ), lines
