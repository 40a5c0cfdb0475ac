"""A folder with a binary volume for each structure, named after it, as TotalSegmentator writes."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import meaningful, name_key
from lamina.core.overlaps import has_label
from lamina.core.palette import Colour, label_text
from lamina.core.scan import LabelMap, Source
from lamina.formats.filenames import case_name, is_hidden
from lamina.formats.segments import Canvas, check_count, segments_of
from lamina.formats.stored import Stored
from lamina.formats.streams import refusing
from lamina.formats.table import NIFTI, PER_LABEL, format_of
from lamina.formats.values import label_values

_NUMBERED = re.compile(r"(?:(?:.*\.)?label[ _-]?)?(-?[1-9]\d{0,8})", re.IGNORECASE)
_WHOLE_MASK = r"(?<![a-z])(gt|masks?|seg|segmentations?|labels?)(?![a-z])|\d{3}"
_UNSAFE = re.compile(r"[^\w+()-]+|^(?=(con|prn|aux|nul|com\d|lpt\d)$)", re.IGNORECASE)

# Gives a file's mask, on the grid of an earlier one, and any label that Lamina noted in the file.
Reader = Callable[[Path, LabelMap | None], tuple[LabelMap, int | None]]


class _Piece(NamedTuple):
    """One structure, cropped to its bounding box."""

    label: int | None
    name: str
    colour: Colour | None
    box: tuple[slice, ...]
    inside: np.ndarray  # within the box alone, so that a hundred organs fit in memory


def volumes_in(folder: Path) -> list[Path]:
    """The visible NIfTI, NRRD and MetaImage files directly in a folder."""
    paths = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(
        path for path in paths if (row := format_of(path)) and row.volume and not path.is_dir()
    )


def is_written_per_label(folder: Path) -> bool:
    """Whether the first volume in a folder says that Lamina wrote it as one structure of a mask."""
    for path in volumes_in(folder)[:1]:
        with suppress(LaminaError), refusing(path):
            return format_of(path) is NIFTI and NIFTI.module.noted_label(path) is not None
    return False


def merged(
    folder: Path, read: Reader, wanted: Callable[[str], bool] | None, scan: Path | None
) -> LabelMap:
    """The `wanted` structures as one mask. The files of the others are not read."""
    paths = [f for f in volumes_in(folder) if not (scan and scan.is_file() and f.samefile(scan))]
    if not paths:
        raise LaminaError(f"{folder} holds a scan, but no mask. Add a file for each structure.")
    stems = {file: case_name(file) for file in paths}
    kept = [f for f, stem in stems.items() if not wanted or wanted(stem) or _number(stem)]
    check_count(folder, len(kept))
    first, noted = read([*kept, *paths][0], None)
    listed = wanted is not None and wanted(stems[paths[0]])
    if (
        len(paths) == 1
        and not noted
        and _is_whole(first, "" if listed else stems[paths[0]], folder)
    ):
        return first
    pieces = []
    for file in kept:
        mask, noted = (first, noted) if file == kept[0] else read(file, first)
        box = _box(mask.voxels)
        if len(values := set(label_values(mask.voxels[box])) - {0}) > 1:
            raise LaminaError(
                f"{file} holds {len(values)} labels, but each file in {folder} must be one "
                "structure. Move it out of that folder, or give it as the mask."
            )
        if mask.voxels.shape != first.voxels.shape:
            raise LaminaError(f"{file} and {first.title} have different frames. Save them alike.")
        name = mask.names.get(1, "") if noted else ""
        if not noted or not (_number(stems[file]) or name_key(name) == name_key(stems[file])):
            name = stems[file]  # a file that was renamed is known by its new name
        label = _number(stems[file]) or noted
        pieces.append(_Piece(label, name, mask.colours.get(1), box, mask.voxels[box] != 0))
    left_out = tuple(stem for file, stem in stems.items() if file not in kept)
    source = Source(folder, PER_LABEL.name, numbered_as_drawn=True, left_out=left_out)
    return replace(_joined(pieces, first, folder), source=source)


def _joined(pieces: list[_Piece], first: LabelMap, folder: Path) -> LabelMap:
    stated = [piece.label for piece in pieces]
    unused = (value for value in count(1) if value not in stated)
    # A copy of a file, made to draw another structure in, still notes the label of the first.
    labels = [n if n and n not in stated[:at] else next(unused) for at, n in enumerate(stated)]
    names, colours = dict[int, str](), dict[int, Colour]()
    canvas = Canvas(first.voxels.shape, labels, folder)
    for label, (_, name, colour, box, inside) in zip(labels, pieces, strict=True):
        names[label] = name
        colours |= {label: colour} if colour else {}
        canvas.paint(inside, label, box)
    voxels, overlaps = canvas.finished({})
    return replace(first, voxels=voxels, names=names, colours=colours, overlaps=overlaps)


def _box(voxels: np.ndarray) -> tuple[slice, ...]:
    """Around all that is not 0, or around one voxel if there is none."""
    box = [slice(None)] * voxels.ndim
    for axis in np.argsort(np.abs(voxels.strides))[::-1].tolist():  # the quickest to reduce first
        others = tuple(other for other in range(voxels.ndim) if other != axis)
        held = np.flatnonzero(voxels[*box].any(axis=others))
        box[axis] = slice(held[0], held[-1] + 1) if held.size else slice(0, 1)
    return tuple(box)


def _is_whole(mask: LabelMap, stem: str, folder: Path) -> bool:
    """Whether a folder's only file is a mask of its own, by its labels or by its name."""
    case = rf"(?<![^\W_]){re.escape(folder.resolve().name)}(?![^\W_])"
    named = not _number(stem) and re.search(f"{_WHOLE_MASK}|{case}", stem, re.IGNORECASE)
    return bool(named or mask.names or len(set(label_values(mask.voxels)) - {0}) > 1)


def files(folder: Path) -> list[Path]:
    """Every file that reading the folder reads."""
    return [own for path in volumes_in(folder) for own in _files_behind(path)]


def write(stored: Stored, path: Path, scratch: Path) -> None:
    """A NIfTI file for each named structure, even if it is empty. `scratch` is a folder."""
    taken = set()
    for label in segments_of(stored) or [1]:
        name = stored.names.get(label, label_text(label))
        stem = _UNSAFE.sub("_", name)[:60] if meaningful({label: name}) else f"label_{label}"
        # A file whose name says less than its structure's is known by its label.
        lossy = name_key(stem) != name_key(name) or stem.casefold() in taken
        stem += f".label_{label}" if lossy and _number(stem) != label else ""
        taken.add(stem.casefold())
        colours = {1: stored.colours[label]} if label in stored.colours else {}
        voxels = has_label(stored.voxels, label, stored.overlaps).view(np.uint8)
        own = replace(stored, voxels=voxels, names={1: name}, colours=colours, overlaps={})
        name = f"{stem}.nii.gz"
        NIFTI.write(replace(own, label=label), path / name, scratch / name)


def _number(stem: str) -> int | None:
    return int(match[1]) if (match := _NUMBERED.fullmatch(stem)) else None


def _files_behind(path: Path) -> list[Path]:
    row = format_of(path)
    return row.files(path) if row else [path]
