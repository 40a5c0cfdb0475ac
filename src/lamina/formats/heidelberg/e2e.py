"""E2E archives, through eyepy. Their scale is not understood, so spacing stays unknown.

One of several series in `exam.e2e` is named `exam.e2e/NUMBER`, counting from 1.
"""

from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.formats.endings import ending
from lamina.formats.heidelberg.device import LINE_NAMES, as_stored, displayed
from lamina.formats.limits import check_shape
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing

_LATERALITY, _BSCAN_FACTS, _LINE = 11, 10004, 10019  # types of record


def count_series(path: Path) -> int:
    with refusing(path), _open(path) as reader:
        return len(_oct_series(reader))


def read(path: Path) -> tuple[Stored, dict[str, np.ndarray]]:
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
        for part in parts:
            facts = part.get_meta()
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
    return as_stored(np.stack(slices), (), eye), lines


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
