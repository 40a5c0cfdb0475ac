"""A folder of numbered pictures as one volume, as OCT devices export their B-scans."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.formats.limits import check_shape
from lamina.formats.sniffing import is_hidden
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import ENDINGS, ending, format_of

_NUMBER = re.compile(r"[0-9]+")


def is_picture(path: Path) -> bool:
    row = format_of(path)
    return bool(row and row.picture and not is_hidden(path.name))


def is_stack(folder: Path) -> bool:
    """Whether a folder holds pictures whose names differ only by numbers."""
    return bool(_families(folder))


def files(folder: Path) -> list[Path]:
    """The slices, in order. A gap is refused, as it would shift every slice after it."""
    family, *others = _families(folder)
    numbers = np.array([list(map(int, _NUMBER.findall(file.name))) for file in family], object)
    varying = [n for n in range(numbers.shape[1]) if len(set(numbers[:, n])) > 1]
    if others or len(varying) != 1 or len(set(numbers[:, varying[0]])) < len(family):
        raise LaminaError(
            f"{folder} holds more than one run of numbered pictures, such as {family[0].name} and "
            f"{(others or [family])[0][-1].name}. Give each volume a folder of its own."
        )
    ordered = sorted(zip(numbers[:, varying[0]], family, strict=True))
    step = min(b - a for (a, _), (b, _) in pairwise(ordered))
    for (a, before), (b, after) in pairwise(ordered):
        if b - a != step:
            raise LaminaError(
                f"{folder} lacks the pictures between {before.name} and {after.name}, so the "
                "others make no even volume. Copy the missing ones."
            )
    return [file for _, file in ordered]


def read(folder: Path, *, mask: bool) -> Stored:
    paths = files(folder)
    if others := sorted({*filter(is_picture, folder.iterdir())} - {*paths}):
        names = ", ".join(other.name for other in others[:6])
        warn(f"Left out of the volume in {folder}, as not numbered like its slices: {names}.")
    pages: list[Stored] = []
    for path in paths:
        with refusing(path):
            pages.append(page := ENDINGS[ending(path)].module.read(path, mask=mask))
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


def _families(folder: Path) -> list[list[Path]]:
    families = defaultdict(list)
    for file in sorted(filter(is_picture, folder.iterdir())):
        families[_NUMBER.sub("0", file.name.casefold())].append(file)
    return [own for name, own in families.items() if len(own) > 1 and "0" in name]
