"""One way in for every format, with the checks that they share."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np

from lamina.core.description import Description, MaskHeader
from lamina.core.errors import LaminaError, warn
from lamina.core.palette import to_labels
from lamina.core.scan import LabelMap, Scan, Source
from lamina.core.structures import as_described, label_named, names_labels
from lamina.formats import values
from lamina.formats.discovery import container_of, dicom_series, find_scans, note_broken_links
from lamina.formats.filenames import (
    dangling_message,
    is_dangling,
    is_dicom_file,
    is_picture,
    is_stack,
)
from lamina.formats.objects import Answer, unpacked
from lamina.formats.placing import place
from lamina.formats.segments import less_channels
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
    return as_scan(path)


def read_scan_of(path: Path, mask: LabelMap | None) -> Scan:
    """A scan. Its mask tells whether the three planes of a TIFF are colours or slices."""
    with refusing(path):
        return checked_scan(*_read(path, mask=False, like=mask))


def checked_scan(stored: Stored, source: Source) -> Scan:
    """What a reader gave, as a scan of finite numbers."""
    voxels = values.as_intensities(stored.voxels, source.path)
    facts = stored.laterality, stored.modality, stored.rgb, stored.stated_axis
    return Scan(voxels, stored.geometry, source, *facts)


def read_mask(
    path: str | Path,
    like: Any = None,
    header: MaskHeader = "own",
    structures: Sequence[str | Sequence[str]] | None = None,
) -> LabelMap:
    """Read a mask, in any format.

    Args:
        path: The mask's file, or a folder with a file for each structure.
        like: Its scan, in any form that `as_scan` takes. The mask comes back on that grid, or is
            refused with both grids shown. An RTSTRUCT needs it.
        header: "scan" says that the mask was drawn on `like` voxel for voxel. It then takes the
            scan's header if its own is lost, and is not refused where its order is in doubt.
            "radiological" says that a picture or an array shows the slices as `like.slices` does.
        structures: The names of the structures to keep, which get the labels 1, 2 and so on. A
            list in place of a name gives its other spellings, in which * stands for any text.

    Example:
        >>> scan = lamina.read_scan("scan.nii.gz")
        >>> lamina.read_mask("mask.nii.gz", like=scan).geometry is scan.geometry
        True
    """
    if header not in get_args(MaskHeader):
        raise LaminaError(f'`header=` can be "own", "scan" or "radiological", not {header!r}.')
    description = Description() if structures is None else description_of(structures)
    description = description.model_copy(update={"mask_header": header})
    grid = like if like is None or isinstance(like, LabelMap) else as_scan(like)
    mask = mask_as_described(path, grid, description)
    return mask if structures is None else chosen(mask, description)


def as_scan(image: Any, spacing_mm: Sequence[float] | None = None) -> Scan:
    """Take a scan in any form.

    Args:
        image: A path, a `Scan`, a nibabel or SimpleITK image, or an array as [slice, row, column].
        spacing_mm: (across, down[, between slices]), for an image that states none.

    Example:
        >>> import nibabel
        >>> lamina.as_scan(nibabel.load("scan.nii.gz")).geometry.plane
        'axial'
    """
    return scan_and_answer(image, spacing_mm)[0]


def as_mask(mask: Any, like: Any = None, header: MaskHeader = "own") -> LabelMap:
    """Take a mask in any form.

    Args:
        mask: A path, a `LabelMap`, a nibabel or SimpleITK image, or an array as
            [slice, row, column].
        like: Its scan, in any form. The mask comes back on that grid, or is refused.
        header: As for `read_mask`.

    Example:
        >>> import nibabel
        >>> lamina.as_mask(nibabel.load("mask.nii.gz"), like="scan.nii.gz").geometry.plane
        'axial'
    """
    return read_mask(mask, like, header)


LabelMap.reader = as_mask


def mask_as_described(
    mask: Any, like: Scan | LabelMap | None, description: Description
) -> LabelMap:
    """A mask in any form, read with the names, spacing and `mask_header` of a description."""
    if isinstance(mask, str | os.PathLike):
        return read_listed(Path(mask), like, description)
    if isinstance(mask, Scan):
        raise LaminaError(f"{mask.title} was read as a scan. Read a mask with `read_mask`.")
    if isinstance(mask, LabelMap):
        if mask.geometry.placeholder_spacing:
            mask = replace(mask, geometry=mask.geometry.with_spacing(description.spacing_mm))
        return mask if like is None else place(mask, like, description.mask_header)
    return checked_mask(*unpacked(mask, "mask")[:2], like, description)


def scan_and_answer(image: Any, spacing_mm: Sequence[float] | None = None) -> tuple[Scan, Answer]:
    """`as_scan`, with the function that turns a mask of that scan into an object like `image`."""
    spacing = None if spacing_mm is None else np.ravel(spacing_mm).tolist()
    spacing = Description.parse({"spacing_mm": spacing}, "The arguments").spacing_mm
    answer: Answer = _unchanged
    if isinstance(image, LabelMap):
        raise LaminaError(f"{image.title} was read as a mask. Read a scan with `read_scan`.")
    if isinstance(image, Scan):
        scan = image
    elif isinstance(image, str | os.PathLike):
        scan = read_scan_of(Path(image), None)
    else:
        stored, source, answer = unpacked(image, "scan")
        scan = checked_scan(stored, source)
    geometry = scan.geometry.with_spacing(spacing)
    if spacing and geometry.known == scan.geometry.known and not scan.geometry.placeholder_spacing:
        warn(f"{scan.title} has its own spacing ({geometry}), so `spacing_mm=` is not used.")
    return replace(scan, geometry=geometry) if spacing else scan, answer


def _unchanged(mask: LabelMap) -> LabelMap:
    return mask


def read_listed(path: Path, like: Scan | LabelMap | None, description: Description) -> LabelMap:
    """A mask. Of an RTSTRUCT or a folder of structures, only those that the description lists."""
    wanted, labels = wanted_by(description), description.reserved if description.labels else ()

    def read(file: Path, first: LabelMap | None) -> tuple[LabelMap, int | None]:
        with refusing(file):
            stored, source = _read(file, mask=True, like=like, wanted=wanted, labels=labels)
            return checked_mask(stored, source, like or first, description), stored.label

    with refusing(path):
        if _holds_volumes(path):
            scan = like.source.path if isinstance(like, Scan) and like.source else None
            return PER_LABEL.module.merged(path, read, wanted, scan)
        return read(path, None)[0]


def checked_mask(
    stored: Stored, source: Source, like: Scan | LabelMap | None, description: Description
) -> LabelMap:
    """What a reader gave, as a mask of whole numbers, on the grid of `like` if that is given."""
    voxels = to_labels(stored.voxels) if stored.rgb else stored.voxels
    stored = replace(stored, voxels=values.as_labels(voxels, source.path, stored.value_step))
    stored = less_channels(stored, source.path, like, description)
    geometry = stored.geometry
    if geometry.placeholder_spacing:  # as its scan's is replaced
        geometry = geometry.with_spacing(description.spacing_mm)
    facts = stored.laterality, stored.names, stored.colours, stored.overlaps, stored.codes
    mask = LabelMap(stored.voxels, geometry, source, *facts)
    picture, named = format_behind(source).picture, bool(stored.names or stored.colours)
    values.check_crisp(mask.slices, source.path, picture=picture, named=named)
    return mask if like is None else place(mask, like, description.mask_header)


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
            return PER_LABEL.files(path)
        file = _mask_file(path)
        return _format(file).files(file)
    return [container_of(path) or path]


def _holds_volumes(path: Path) -> bool:
    return path.is_dir() and bool(PER_LABEL.module.volumes_in(path)) and not dicom_series(path)


def _read(
    path: Path,
    *,
    mask: bool,
    like: Scan | LabelMap | None = None,
    wanted: Callable[[str], bool] | None = None,
    labels: Collection[int] = (),
) -> tuple[Stored, Source]:
    file = _mask_file(path) if mask else only_file(path)
    row = _format(file)
    with refusing(file):
        hints = {"like": like, "wanted": wanted, "labels": labels}
        stored = row.read(file, mask=mask, **{name: hints[name] for name in row.hints})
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
        looks_own=stored.looks_own,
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
        loose = all(file.parent == path and is_picture(file) for file in paths)
        if loose and is_stack(path):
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


def description_of(structures: Sequence[str | Sequence[str]]) -> Description:
    """The labels 1, 2 and so on, for names or lists of spellings."""
    listed = [structures] if isinstance(structures, str) else structures
    spellings = {n: [own] if isinstance(own, str) else own for n, own in enumerate(listed, 1)}
    if not spellings or not all(spellings.values()):
        raise LaminaError('structures lists no name. Give at least one, as in ["liver"].')
    labels = {label: names[0] for label, names in spellings.items()}
    values = {"labels": labels, "spellings": spellings, "unlisted": "skip"}
    return Description.parse(values, "structures")


def wanted_by(description: Description) -> Callable[[str], bool] | None:
    """Whether a structure is worth reading, by its name. None if they all are."""
    if not names_labels(description) or description.unlisted == "refuse":
        return None
    return lambda name: label_named(name, description) is not None


def chosen(mask: LabelMap, description: Description) -> LabelMap:
    """`mask` with just the description's structures, each of which it must name."""
    found = {label_named(name, description) for name in mask.names.values()}
    for label in sorted(description.labels.keys() - found):
        names = [*mask.names.values(), *(mask.source.left_out if mask.source else ())]
        raise LaminaError(
            f"{mask.title} has no structure {description.labels[label]!r}. "
            + (f"Choose among {', '.join(map(repr, names))}." if names else "It names none.")
        )
    return as_described(
        replace(mask, source=mask.source and replace(mask.source, numbered_as_drawn=True)),
        description,
        (),
    )
