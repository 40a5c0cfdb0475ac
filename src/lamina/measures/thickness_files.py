"""The files of `measure --maps`: thickness maps as numbers and pictures, and layer boundaries."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lamina.core.files import atomic, write_csv
from lamina.datasets.case import Eye
from lamina.measures.retinal import RADII_MM, ThicknessMaps, edges_mm, sector_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_maps(
    maps: ThicknessMaps,
    folder: Path,
    case: str,
    eye: Eye | None,
    centre: tuple[float, float] | None,
    depth: int,
) -> None:
    """Write `CASE-thickness.npz`, `CASE-thickness.png` and `CASE-boundaries.csv`."""
    from matplotlib.figure import Figure

    unit, values = "um", maps.thickness_um
    if values is None:
        unit, values = "px", maps.thickness_px
    with atomic(folder / f"{case}-thickness.npz") as scratch:
        np.savez_compressed(
            scratch,
            allow_pickle=False,
            names=np.array(maps.names),
            boundaries_px=maps.boundaries_px,
            **{f"thickness_{unit}": values.astype(np.float32)},
        )

    _write_boundaries(maps, folder / f"{case}-boundaries.csv", depth)

    columns = min(len(values), 4)
    rows = math.ceil(len(values) / columns)
    figure = Figure(figsize=(3.6 * columns, 3 * rows + 0.4), layout="constrained")
    figure.suptitle(f"{case}, {eye or 'unknown'} eye", parse_math=False)
    label = "thickness, µm" if unit == "um" else "thickness, pixels"
    for place, (name, layer) in enumerate(zip(maps.names, values, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(name, parse_math=False)
        if len(layer) == 1 or not maps.parallel:
            axes.plot(layer.T, linewidth=1)
            axes.set(xlabel="column", ylabel=label, ylim=(0, None))
            continue
        if maps.is_raster and maps.widths_mm is not None and maps.heights_mm is not None:
            column, index = maps.locate(centre) or (None, None)
            x, y = edges_mm(maps.widths_mm, column), edges_mm(maps.heights_mm, index)
            mesh = axes.pcolormesh(x, y, layer)
            _draw_grid(axes, eye)
        else:
            mesh = axes.pcolormesh(layer)
            axes.set(xlabel="column", ylabel="slice")
        figure.colorbar(mesh, label=label)
    with atomic(folder / f"{case}-thickness.png") as scratch:
        figure.savefig(scratch, dpi=100)


def remove_maps(folder: Path, case: str) -> None:
    """Remove what `write_maps` wrote for a case whose numbers are now held back."""
    for ending in ("thickness.npz", "thickness.png", "boundaries.csv"):
        (folder / f"{case}-{ending}").unlink(missing_ok=True)


def _write_boundaries(maps: ThicknessMaps, path: Path, depth: int) -> None:
    """A row for each A-scan, numbered as the mask's file stores them. `depth` is their length."""
    lines, flips = maps.boundaries_px, maps.order.flips
    lines = depth - lines if flips[1] else lines
    lines = lines[:, :: -1 if flips[0] else 1, :: -1 if flips[2] else 1]
    lines = lines.swapaxes(1, 2) if maps.vertical else lines
    layers = maps.names[:-1]
    names = [*(f"top of {name}" for name in layers), f"bottom of {layers[-1]}"]
    units = {"px": 1.0} | ({"um": maps.depth_um} if maps.depth_um else {})
    headings = ["slice", "column", *(f"{name} ({unit})" for unit in units for name in names)]
    table = np.concatenate([lines * scale for scale in units.values()]).astype(float).round(2)
    cells = np.where(np.isnan(table), None, table).reshape(len(table), -1).T  # type: ignore[call-overload]
    keys = list(map(str, range(len(headings))))  # two layers may have one name
    rows = zip(np.ndindex(lines.shape[1:]), cells, strict=True)
    write_csv(path, keys, (dict(zip(keys, (*at, *own), strict=True)) for at, own in rows), headings)


def _draw_grid(axes: "Axes", eye: Eye | None) -> None:
    around = np.linspace(0, 2 * np.pi, 181)
    for radius in RADII_MM:
        axes.plot(radius * np.cos(around), radius * np.sin(around), "w", linewidth=0.7)
    spoke = np.array([RADII_MM[0], RADII_MM[-1]]) / np.sqrt(2)
    for x, y in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        axes.plot(x * spoke, y * spoke, "w", linewidth=0.7)
    up, right, down, left = (name.removeprefix("inner ") for name in sector_names(eye)[1:5])
    axes.set(aspect="equal", xlabel=f"{left} ← mm → {right}", ylabel=f"{down} ← mm → {up}")
