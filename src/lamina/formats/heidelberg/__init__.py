"""Heidelberg Spectralis exports: .vol, XML with its pictures, and E2E."""

from pathlib import Path

import numpy as np

from lamina.errors import LaminaError
from lamina.formats.endings import ending
from lamina.formats.heidelberg import e2e, vol, xml_export
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing


def read(path: Path, *, mask: bool) -> Stored:
    if mask:
        raise LaminaError(f"{path} is an OCT scan, not a mask. Name the mask's own file.")
    return _read(path)[0]


def read_device_lines(path: str | Path) -> dict[str, np.ndarray]:
    """The device's own boundaries by name, as rows[slice, column], with NaN where it drew none."""
    path = Path(path)
    with refusing(path):
        lines = _read(path)[1]
    # The device marks a gap with the largest float.
    rows = {name: np.where(np.abs(line) < 1e30, line, np.nan) for name, line in lines.items()}
    return {name: line for name, line in rows.items() if not np.isnan(line).all()}


def _read(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
    return {".vol": vol, ".xml": xml_export}.get(ending(path), e2e).read(path)
