"""A sheet of overlays, on which a mirrored or mismatched mask shows at a glance."""

import math
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from lamina.core.errors import LaminaWarning
from lamina.core.files import atomic
from lamina.core.palette import Colour, label_colours
from lamina.datasets import Case, CheckResult, Dataset
from lamina.report.overlay import overlay

MAX_TILES = 24
COLUMNS = 4
SIDE_PX = 320
_GAP_PX = 8
_LINE_PX = 22
_PAPER, _INK = (18, 18, 20), (232, 232, 232)


def default_sheet_path(dataset: Dataset) -> Path:
    """A file in the current folder or, if that lies within the data, in a temporary one."""
    root = dataset.root.resolve()
    inside = Path.cwd().resolve().is_relative_to(root)
    folder = Path(tempfile.mkdtemp(prefix="lamina-")) if inside else Path()
    return folder / f"{root.name}-check.png"


def write_contact_sheet(dataset: Dataset, findings: CheckResult, path: Path) -> int:
    """Draw cases from all over the data set, and return how many. With none, write nothing."""
    readable = {summary.name for summary in findings.summaries}
    cases = [case for case in dataset.cases if case.label and case.name in readable]
    if not cases:
        return 0
    picks = np.linspace(0, len(cases) - 1, min(len(cases), MAX_TILES)).round().astype(int)
    description = findings.description
    colours = label_colours(description.structures)
    dataset = replace(dataset, description=description)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LaminaWarning)  # the check has listed them
        tiles = [_tile(dataset, cases[pick], findings, colours) for pick in picks]
    sheet = _lay_out(tiles, [(description.name_of(value), rgb) for value, rgb in colours.items()])
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", "Lamina")  # so that it is never taken for a scan
    with atomic(path) as scratch:
        sheet.save(scratch, "PNG", compress_level=3, pnginfo=mark)
    return len(tiles)


def _tile(
    dataset: Dataset, case: Case, findings: CheckResult, colours: Mapping[int, Colour]
) -> tuple[Image.Image, str]:
    """The slice with the most labels, and of those the most foreground, with its caption."""
    scan, mask = dataset.read(case)
    scan, mask = scan.cut_in(findings.plane), mask.cut_in(findings.plane)
    labels = mask.frame(0).slices

    def richness(index: int) -> tuple[int, int]:
        shown = labels[index][np.isin(labels[index], findings.description.foreground)]
        return len(np.unique(shown)), shown.size

    index = max(range(0, len(labels), math.ceil(len(labels) / 40)), key=richness)
    image = scan.slices[index] if scan.rgb else scan.slices_4d[index, ..., 0]
    spacing = scan.geometry.slices_spacing_mm[1:]
    picture = overlay(image, labels[index], colours, spacing, SIDE_PX, mask.overlaps)
    place = f", slice {index + 1} of {len(labels)}" if len(labels) > 1 else ""
    return picture, case.name + place


def _lay_out(
    tiles: Sequence[tuple[Image.Image, str]], legend: Sequence[tuple[str, Colour]]
) -> Image.Image:
    font = ImageFont.load_default(14)
    columns = min(COLUMNS, len(tiles))
    height = max(picture.height for picture, _ in tiles)
    across, down = SIDE_PX + _GAP_PX, height + _LINE_PX + _GAP_PX
    top = 2 * _GAP_PX + _LINE_PX * math.ceil(len(legend) / (2 * columns))
    size = (_GAP_PX + columns * across, top + down * math.ceil(len(tiles) / columns))
    sheet = Image.new("RGB", size, _PAPER)
    draw = ImageDraw.Draw(sheet)

    def write(x: int, y: int, text: str, width: int) -> None:
        text = " ".join(text.split())[-80:]
        while draw.textlength(text, font) > width:
            text = "…" + text[2:]
        draw.text((x, y + 2), text, _INK, font)

    for place, (name, colour) in enumerate(legend):
        row, column = divmod(place, 2 * columns)
        x, y = _GAP_PX + column * across // 2, _GAP_PX + row * _LINE_PX
        draw.rectangle((x, y + 4, x + 13, y + 17), colour)
        write(x + 20, y, name, across // 2 - 24)
    for place, (picture, caption) in enumerate(tiles):
        row, column = divmod(place, columns)
        x, y = _GAP_PX + column * across, top + row * down
        sheet.paste(picture, (x + (SIDE_PX - picture.width) // 2, y + height - picture.height))
        write(x, y + height, caption, SIDE_PX)
    return sheet
