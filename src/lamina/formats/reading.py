"""One way in for every format, with the checks that they share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import get_args

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap, Scan, Source
from lamina.formats import choosing, colours, picture_stack, values
from lamina.formats.finding import container_of, dicom_series, find_scans, note_broken_links
from lamina.formats.links import dangling_message, is_dangling
from lamina.formats.placing import MaskHeader, place
from lamina.formats.sniffing import is_dicom_file
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import (
    DICOM,
    ENDINGS,
    PER_LABEL,
    PICTURE_STACK,
    Format,
    ending,
    format_behind,
    format_of,
)


def read_scan(path: str | Path) -> Scan:
    """Read a scan, in any format.

    Args:
        path: The scan's file. A DICOM series is named by its folder, its zip or any of its files.
            A folder of numbered pictures is one volume.

    Example:
        >>> scan = lamina.read_scan("scan.nii.gz")
        >>> scan.slices.shape == scan.geometry.slices_shape
        True
    """
    path = Path(path)
    with refusing(path):
        stored, source = _read(path, mask=False)
        voxels = values.as_intensities(stored.voxels, path)
        facts = stored.laterality, stored.modality, stored.rgb, stored.stated_axis
        return Scan(voxels, stored.geometry, source, *facts)


def read_mask(
    path: str | Path,
    like: Scan | LabelMap | None = None,
    header: MaskHeader = "own",
    structures: Sequence[str | Sequence[str]] | None = None,
) -> LabelMap:
    """Read a mask, in any format.

    Args:
        path: The mask's file, or a folder with a file for each structure.
        like: Its scan. The mask comes back on that grid, or is refused with both grids shown.
            An RTSTRUCT needs it.
        header: "scan" says that the mask was drawn on `like` voxel for voxel. It then takes the
            scan's header if its own is lost, and is not refused where its order is in doubt.
        structures: The names of the structures to keep, which get the labels 1, 2 and so on. A
            list in place of a name gives its other spellings, in which * stands for any text.

    Example:
        >>> scan = lamina.read_scan("scan.nii.gz")
        >>> lamina.read_mask("mask.nii.gz", like=scan).geometry is scan.geometry
        True
    """
    if header not in get_args(MaskHeader):
        raise LaminaError(f'The header of {path} can be "own" or "scan", not {header!r}.')
    if structures is None:
        return read_listed(Path(path), like, header, Description())
    description = choosing.description_of(structures)
    return choosing.chosen(read_listed(Path(path), like, header, description), description)


def read_listed(
    path: Path, like: Scan | LabelMap | None, header: MaskHeader, description: Description
) -> LabelMap:
    """A mask. Of an RTSTRUCT or a folder of structures, only those that the description lists."""
    wanted = choosing.wanted_by(description)

    def read(file: Path, first: LabelMap | None) -> tuple[LabelMap, int | None]:
        with refusing(file):
            stored, source = _read(file, mask=True, like=like, wanted=wanted)
            voxels = colours.to_labels(stored.voxels) if stored.rgb else stored.voxels
            voxels = values.as_labels(voxels, file, stored.value_step)
            facts = stored.laterality, stored.names, stored.colours, stored.overlaps, stored.codes
            mask = LabelMap(voxels, stored.geometry, source, *facts)
            picture = format_behind(source).picture
            values.check_crisp(mask.slices, file, picture=picture, named=bool(stored.names))
            grid = like or first
            return mask if grid is None else place(mask, grid, header), stored.label

    with refusing(path):
        if _holds_volumes(path):
            scan = like.source.path if isinstance(like, Scan) and like.source else None
            return PER_LABEL.module.merged(path, read, wanted, scan)
        return read(path, None)[0]


def files_of(path: str | Path) -> list[Path]:
    """Every file on disk that reading a scan or mask takes its voxels and its grid from.

    Args:
        path: What `read_scan` takes. If it cannot be read, it alone is listed.

    Example:
        >>> [file.name for file in lamina.formats.files_of("scan.nii.gz")]
        ['scan.nii.gz']
    """
    path = Path(path)
    with suppress(LaminaError), refusing(path):
        if _holds_volumes(path):
            return list(PER_LABEL.module.files(path))
        file = _mask_file(path)
        row = _format(file)
        return [file] if row.self_contained else list(row.module.files(file))
    return [container_of(path) or path]


def _holds_volumes(path: Path) -> bool:
    return path.is_dir() and bool(PER_LABEL.module.volumes_in(path)) and not dicom_series(path)


def _read(
    path: Path,
    *,
    mask: bool,
    like: Scan | LabelMap | None = None,
    wanted: Callable[[str], bool] | None = None,
) -> tuple[Stored, Source]:
    file = _mask_file(path) if mask else only_file(path)
    row = _format(file)
    with refusing(file):
        asked = {"like": like, "wanted": wanted} if row.names_its_scan else {}
        stored = row.module.read(file, mask=mask, **asked)
        if like is not None and row.names_its_scan:
            stored = row.module.fit(stored, like, path)
    return stored, Source(
        path,
        stored.format or row.name,
        stored.header,
        slice_order_known=stored.slice_order_known,
        placeholder_pose=stored.placeholder_pose,
        partial=stored.partial,
        slice_depth_mm=stored.slice_depth_mm,
        numbered_as_drawn=row.numbered_as_drawn,
        left_out=stored.left_out,
    )


def _mask_file(path: Path) -> Path:
    """`only_file`, or else a SEG or RTSTRUCT that has a folder to itself, as in many exports."""
    visible = list(islice(path.glob("[!.]*"), 2)) if path.is_dir() else []
    alone = len(visible) == 1 and is_dicom_file(visible[0]) and not dicom_series(path)
    return visible[0] if alone else only_file(path)


def only_file(path: Path) -> Path:
    """A file of the one scan that a folder or a zip holds."""
    if path.is_dir():
        if series := dicom_series(path):
            note_broken_links(sorted(path.iterdir()))
        paths = [found.path for found in series or find_scans(path)]
        loose = all(file.parent == path and picture_stack.is_picture(file) for file in paths)
        if loose and picture_stack.is_stack(path):
            return path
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
    return only_file(paths[0])


def _format(path: Path) -> Format:
    if path.is_dir():
        return PICTURE_STACK
    if container := container_of(path):
        return format_of(container) or DICOM
    if link := next(filter(is_dangling, (path, *path.parents)), None):
        raise LaminaError(dangling_message(link))
    if not path.is_file():
        raise LaminaError(f"{path} does not exist, or is not a file. Check the path.")
    if path.stat().st_size == 0:
        raise LaminaError(f"{path} is empty. Copy or export it again.")
    if ending(path) or is_dicom_file(path):
        return format_of(path) or DICOM
    raise LaminaError(
        f"{path} is not a DICOM image, and has none of the endings that Lamina reads: "
        f"{', '.join(ENDINGS)}. Convert it to one of them."
    )
