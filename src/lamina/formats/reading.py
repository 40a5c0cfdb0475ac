"""One way in for every format, with the checks that they share."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from lamina.errors import LaminaError
from lamina.formats import colours, grids, values
from lamina.formats.endings import FORMATS, ending
from lamina.formats.finding import container_of, dicom_series, find_scans
from lamina.formats.sniffing import is_dicom_file
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.scan import LabelMap, Scan, Source


def read_scan(path: str | Path) -> Scan:
    """Read a scan. A DICOM series is named by its folder, its zip or any one of its files."""
    path = Path(path)
    with refusing(path):
        stored, source = _read(path, mask=False)
        voxels = values.as_intensities(stored.voxels, path)
        facts = stored.laterality, stored.modality, stored.rgb, stored.stated_axis
        return Scan(voxels, stored.geometry, source, *facts)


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
        picture = source.format == "pictures"
        values.check_crisp(mask.slices, path, picture=picture, named=bool(stored.names))
        return mask if like is None else _onto(mask, like, stored.partial)


def _read(path: Path, *, mask: bool) -> tuple[Stored, Source]:
    file = _only_file(path)
    name = _format(file)
    with refusing(file):
        stored = import_module(f"lamina.formats.{name}").read(file, mask=mask)
    return stored, Source(path, name, stored.header, stored.slice_order_known)


def _only_file(path: Path) -> Path:
    """A file of the one scan that a folder or a zip holds."""
    if path.is_dir():
        paths = [found.path for found in dicom_series(path) or find_scans(path)]
    elif ending(path) == ".zip" and path.is_file():
        paths = [found.path for found in dicom_series(path)]
    else:
        return path
    if not paths:
        raise LaminaError(f"{path} holds no scan. Name a DICOM series, or a scan's own file.")
    if len(paths) > 1:
        listed = ", ".join(str(other.relative_to(path)) for other in paths[:5])
        raise LaminaError(
            f"{path} holds {len(paths)} series, scans or damaged files, such as {listed}. "
            "Name one file of the one to read."
        )
    return _only_file(paths[0])


def _format(path: Path) -> str:
    if container := container_of(path):
        return FORMATS.get(ending(container), "dicom")
    if not path.is_file():
        raise LaminaError(f"{path} does not exist, or is not a file. Check the path.")
    if path.stat().st_size == 0:
        raise LaminaError(f"{path} is empty. Copy or export it again.")
    if ending(path) or is_dicom_file(path):
        return FORMATS.get(ending(path), "dicom")
    raise LaminaError(
        f"{path} is not a DICOM image, and has none of the endings that Lamina reads: "
        f"{', '.join(FORMATS)}. Convert it to one of them."
    )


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
