"""Heidelberg Spectralis exports: .vol, XML with its pictures, and E2E."""

from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.endings import ending
from lamina.formats.heidelberg import e2e, vol, xml_export
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing


def read(path: Path, *, mask: bool) -> Stored:
    if mask:
        raise LaminaError(f"{path} is an OCT scan, not a mask. Name the mask's own file.")
    return _read(path)[0]


def files(path: Path) -> list[Path]:
    """The files on disk that reading `path` reads."""
    if ending(path) == ".xml":
        pictures = (path.with_name(name) for name in sorted(xml_export.picture_names(path)) if name)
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
    return {".vol": vol, ".xml": xml_export}.get(ending(path), e2e).read(path)
