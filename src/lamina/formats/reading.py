"""One way in for every format, with the checks that they share."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from lamina.errors import LaminaError
from lamina.formats import colours, grids, values
from lamina.formats.endings import FORMATS, ending
from lamina.formats.finding import is_dicom_file
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.scan import LabelMap, Scan, Source


def read_scan(path: str | Path) -> Scan:
    """Read a scan. A DICOM series is named by its folder, its zip or any one of its files."""
    path = Path(path)
    with refusing(path):
        stored, source = _read(path, mask=False)
        voxels = values.as_intensities(stored.voxels, path)
        return Scan(voxels, stored.geometry, source, stored.laterality, stored.modality, stored.rgb)


def read_mask(path: str | Path, like: Scan | LabelMap | None = None) -> LabelMap:
    """Read a mask. With `like`, it comes back on that grid, or is refused with both grids."""
    path = Path(path)
    with refusing(path):
        stored, source = _read(path, mask=True)
        voxels = colours.to_labels(stored.voxels) if stored.rgb else stored.voxels
        voxels = values.as_labels(voxels, path)
        mask = LabelMap(
            voxels, stored.geometry, source, stored.laterality, stored.names, stored.colours
        )
        if not stored.names:
            values.check_crisp(mask.slices, path, picture=source.format == "pictures")
        return mask if like is None else _onto(mask, like, stored.partial)


def _read(path: Path, *, mask: bool) -> tuple[Stored, Source]:
    name = _format(path)
    stored = import_module(f"lamina.formats.{name}").read(path, mask=mask)
    return stored, Source(path, name, stored.header)


def _format(path: Path) -> str:
    if path.is_dir():
        return "dicom"
    if path.is_file():
        if path.stat().st_size == 0:
            raise LaminaError(f"{path} is empty. Copy or export it again.")
        if ending(path):
            return FORMATS[ending(path)]
        if is_dicom_file(path):
            return "dicom"
        raise LaminaError(
            f"{path} is not DICOM, and has none of the endings that Lamina reads: "
            f"{', '.join(FORMATS)}. Convert it to one of them."
        )
    if any(ending(parent) in (".zip", ".e2e") and parent.is_file() for parent in path.parents):
        return "heidelberg" if ending(path.parent) == ".e2e" else "dicom"
    raise LaminaError(f"{path} does not exist, or is not a file. Check the path.")


def _onto(mask: LabelMap, like: Scan | LabelMap, partial: bool) -> LabelMap:
    grid = like.geometry
    mask = replace(mask, laterality=mask.laterality or like.laterality)
    if mask.geometry.order_onto(grid) is None and mask.geometry.oriented and grid.oriented:
        voxels = grids.expand(mask.voxels, mask.geometry, grid) if partial else None
        if voxels is None and grid.slice_offsets_mm is not None:
            order = mask.geometry.order_onto(grids.even_grid(grid)[0])
            voxels = order and grids.from_even_grid(order.apply(mask.voxels), grid)
        if voxels is not None:
            return replace(mask, voxels=voxels, geometry=grid)
    return mask.on_grid_of(like)
