"""DICOM: scans in folders, zips and multi-frame files, and the masks that refer to them.

A scan takes these steps, with a module for each:

    store, headers   from files to the attributes that matter
    images           from attributes to a table, with a row for each image
    splitting        from the rows of a series to stacks, and what is no scan
    joining          from several stacks to the one that they make together
    index            from folders to stacks, with their names and paths, parsed once
    dimensions       from a stack to [slice][frame], in an order that its headers prove
    stacking         from positions to a grid
    pixels, series   from all that to a scan, and the findings of its checks

Masks are `seg` and `rtstruct`, with `references` to find what they were drawn on, `contours` to
fill and trace them, and `derived` for what both write. pydicom loads only for those, and for
compressed pixels.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap, Scan, Source
from lamina.formats.dicom.dimensions import Stack
from lamina.formats.dicom.images import content_of, images_of
from lamina.formats.dicom.index import (
    ALONE,
    check_neighbours,
    exam_at,
    folders_at,
    joined_across,
    listing_of,
    locate,
    scans_at,
    series_in,
    split_path,
    stack_at,
)
from lamina.formats.dicom.references import combined, parts_of, scans_of
from lamina.formats.dicom.series import outline, read_series
from lamina.formats.dicom.store import Store
from lamina.formats.exam import Outline
from lamina.formats.filenames import case_name
from lamina.formats.placing import place
from lamina.formats.segments import Canvas, check_count, segments_of
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import DICOM, RTSTRUCT, ending

__all__ = [
    "alone",
    "combined",
    "exam_at",
    "files",
    "find_masks",
    "find_series",
    "joined_across",
    "outline_at",
    "read",
    "scans_at",
    "scans_of",
    "write",
]

_Wanted = Callable[[str], bool] | None


def read(
    path: Path, *, mask: bool, like: Scan | LabelMap | None = None, wanted: _Wanted = None
) -> Stored:
    """Read the scan or the segmentation that `path` stands for, which may lie in a zip.

    Args:
        path: A file of the scan, as `find_series` gives it.
        mask: Whether a mask is wanted. If not, a SEG is refused.
        like: The scan that a SEG or RTSTRUCT is checked against, and laid on.
        wanted: Says by name which structures of an RTSTRUCT to fill. By default, all.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> dicom.read(exam / "ct.dcm", mask=False).voxels.shape
        (128, 128, 1)
    """
    store = Store(path)
    if mask and (parts := parts_of(path, store)):
        return _read_combined(parts, path, like, wanted)
    if located := locate(path, store):
        check_neighbours(path, located, store)
        return read_series(located.stack, located.where, store)
    file, _ = split_path(path, store)
    header = store.header(file)
    match content_of(header):
        case "segmentation" if mask and "StructureSetROISequence" in header:
            from lamina.formats.dicom.rtstruct import read_rtstruct

            return read_rtstruct(header, file, like, wanted)
        case "segmentation" if mask:
            from lamina.formats.dicom.seg import read_seg

            return read_seg(header, file, store, like)
        case "segmentation":
            raise LaminaError(f"{file} is a DICOM segmentation. Name the scan that it belongs to.")
        case "image":  # damaged, or hidden from its folder's listing
            return read_series(Stack(images_of(header, file.parent, file.name)), file, store)
    raise LaminaError(f"{file} is DICOM, but holds no image. Name a scan.")


def _read_combined(
    parts: list[Path], path: Path, like: Scan | LabelMap | None, wanted: _Wanted
) -> Stored:
    """The structures of several files as one mask, with the labels 1, 2 and so on."""
    if like is None:
        raise LaminaError(f"{path} stands for {len(parts)} masks. Give their scan as `like=`.")
    read_parts = []
    for part in parts:
        with refusing(part):
            stored = read(part, mask=True, like=like, wanted=wanted)
            source = Source(part, DICOM.name, partial=True, slice_depth_mm=stored.slice_depth_mm)
            voxels = place(LabelMap(stored.voxels, stored.geometry, source), like).voxels
        read_parts.append(replace(stored, voxels=voxels))
    if len({own.voxels.shape for own in read_parts}) > 1:
        raise LaminaError(f"{path} stands for masks with frames and without. Keep one kind.")
    structures = dict(enumerate([(own, n) for own in read_parts for n in segments_of(own)], 1))
    check_count(path, len(structures))
    canvas = Canvas(voxels.shape, structures, path)
    for label, (own, n) in structures.items():
        canvas.paint(has_label(own.voxels, n, own.overlaps), label)
    voxels, overlaps = canvas.finished({})
    return replace(
        read_parts[0],
        voxels=voxels,
        geometry=like.geometry,
        names={new: own.names[n] for new, (own, n) in structures.items() if n in own.names},
        colours={new: own.colours[n] for new, (own, n) in structures.items() if n in own.colours},
        overlaps=overlaps,
        codes={name: code for own in read_parts for name, code in own.codes.items()},
        left_out=tuple(name for own in read_parts for name in own.left_out),
    )


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """Write a SEG, or an RTSTRUCT if `path` ends so. `write_mask` is the usual way to call this.

    Args:
        stored: The labels, with the header of the series that they are of.
        path: What to call the file in a message.
        scratch: Where to write it.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> from dataclasses import replace
        >>> ct = dicom.read(exam / "ct.dcm", mask=False)
        >>> bone, seg = (ct.voxels > 300).astype("uint8"), pathlib.Path("bone.dcm")
        >>> dicom.write(replace(ct, voxels=bone), seg, seg)
        >>> bool((lamina.read_mask(seg).voxels == bone).all())
        True
    """
    from lamina.formats.dicom.rtstruct import write_rtstruct
    from lamina.formats.dicom.seg import write_seg

    (write_rtstruct if ending(path) == RTSTRUCT else write_seg)(stored, path, scratch)


def find_series(path: Path) -> list[tuple[str, Path]]:
    """A name and a path for each scan directly in a folder, or anywhere in a zip.

    Args:
        path: A folder or a zip. Or a file, for the scans that share it, if there are several.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [name for name, _ in dicom.find_series(exam)]
        ['ct']
    """
    store = Store(path)
    if path != store.archive and store.is_file(path):
        return [(scan.name, scan.path) for scan in scans_at(path)]
    listed = (series_in(folder, listing_of(folder, store)) for folder in folders_at(path, store))
    return [(name, scan) for own in listed for name, scan, _ in own]


def find_masks(path: Path) -> list[tuple[str, Path]]:
    """A name and a path for each SEG and each series, any of which may be a mask.

    Args:
        path: A folder, without those below it, or a zip.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [name for name, _ in dicom.find_masks(exam)]
        ['ct']
    """
    store = Store(path)
    masks = [
        (case_name(name), folder / name)
        for folder in folders_at(path, store)
        for name, entry in listing_of(folder, store).entries.items()
        if entry.content == "segmentation"
    ]
    return sorted([*masks, *find_series(path)], key=lambda found: found[1])


def outline_at(path: Path) -> Outline | None:
    """What the headers say of the scan that a path stands for, or None if it is no DICOM scan."""
    stack = stack_at(path)
    return outline(stack) if stack else None


def alone(file: Path) -> Path:
    """The path that stands for one file without the rest of its series.

    Args:
        file: A DICOM file.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> lamina.read_scan(dicom.alone(exam / "ct.dcm")).slices.shape
        (1, 128, 128)
    """
    return file / ALONE


def files(path: Path) -> list[Path]:
    """The files on disk that reading `path` reads, by name. For a zipped scan, that is its zip.

    Args:
        path: A scan's path, or a folder for all its DICOM files.

    Example:
        >>> import pathlib, pydicom.examples
        >>> from lamina.formats import dicom
        >>> (exam := pathlib.Path("exam")).mkdir(exist_ok=True)
        >>> pydicom.examples.ct.save_as(exam / "ct.dcm")
        >>> [file.name for file in dicom.files(exam / "ct.dcm")]
        ['ct.dcm']
    """
    store = Store(path)
    if store.archive:
        return [store.archive]
    if path.is_dir():
        return sorted(path / name for name in listing_of(path, store).entries)
    if parts := parts_of(path, store):
        return parts
    if located := locate(path, store):
        return sorted({image.path for image in located.stack.images})
    return [split_path(path, store)[0]]
