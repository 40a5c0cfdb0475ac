"""Label values and their names: counting them, renumbering them, finding sides."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.overlaps import labels_in, recombined, with_values_moved
from lamina.core.scan import LabelMap

_PLACEHOLDER = re.compile(r"((segment|label|class)[ _-]?#?[0-9a-f]*\d[0-9a-f]*|#[0-9a-f]{6}|\d*)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{3})")
_SIDES = {"left": 0, "l": 0, "lt": 0, "right": 1, "r": 1, "rt": 1}
# These are left and right in name only: a mirrored heart still has its own two sides.
_NOT_MIRRORED = re.compile(r"ventric|atri|coronary|heart|liver|hepatic")
_MIRRORED_ALL_THE_SAME = re.compile(r"lateral")


def count_labels(voxels: np.ndarray) -> dict[int, int]:
    """The number of voxels of each value. Masks are mostly long runs, so only runs are sorted."""
    counts: dict[int, int] = defaultdict(int)
    flags = ["external_loop", "buffered"]
    for chunk in np.nditer(voxels, flags, buffersize=1 << 20):  # type: ignore[arg-type]
        flat = np.asarray(chunk)
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        values, which = np.unique(flat[starts], return_inverse=True)
        lengths = np.bincount(which, np.diff(starts, append=flat.size))
        for value, length in zip(values.tolist(), lengths.tolist(), strict=True):
            counts[value] += int(length)
    return dict(sorted(counts.items()))


def name_key(name: str) -> str:
    """What two spellings of one name share."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def words_of(name: str) -> list[str]:
    """In lower case, however they are joined: `LeftKidney` and `kidney_left` have two."""
    return re.findall(r"[^\W_]+", _CAMEL_HUMP.sub(" ", name).casefold())


def is_code(parts: Sequence[str]) -> bool:
    """Whether these are a scheme, a value and a meaning that DICOM can hold."""
    return len(parts) == 3 and all(
        0 < len(part.encode()) <= most and part.isprintable() and "\\" not in part
        for part, most in zip(parts, (16, 64, 64), strict=True)
    )


def meaningful(names: Mapping[int, str]) -> dict[int, str]:
    """`names` without those, such as Segment_1, that a program gave for want of a real one."""
    return {v: name for v, name in names.items() if not _PLACEHOLDER.fullmatch(name_key(name))}


def present_labels(mask: LabelMap) -> list[int]:
    """The labels that some voxel has, alone or with others."""
    return labels_in(count_labels(mask.voxels), mask.overlaps)


def is_numbered_as_drawn(mask: LabelMap) -> bool:
    """If not, a name is only Lamina's note beside values that are already the user's own."""
    return mask.source is None or mask.source.numbered_as_drawn


def check_moves(mask: LabelMap, moves: Mapping[int, int], names: Mapping[int, str]) -> None:
    """Refuse to move a named label onto the value of one that has no name."""
    clashes = {old: new for old, new in moves.items() if new and new not in moves}
    present = present_labels(mask) if clashes else []
    for old, new in clashes.items():
        if old in present and new in present:
            raise LaminaError(
                f"{mask.title} has an unnamed segment with the value {new}, which belongs to its "
                f"segment {names[old]!r} once they are numbered by name. Name every segment."
            )


def moved(mask: LabelMap, moves: Mapping[int, int], background: int = 0) -> LabelMap:
    """`mask` with new values for the labels in `moves`. Names and colours go with them.

    One that moves to `background` leaves the labels that it overlaps as they are.
    """
    moves = {old: new for old, new in moves.items() if old != new}
    if moves and mask.overlaps:
        labels = {
            value: {moves.get(n, n) for n in labels_in([value], mask.overlaps)} - {background}
            or {background}
            for value in count_labels(mask.voxels)
        }
        voxels, overlaps = recombined(mask.voxels, labels, {}, {*mask.names, *moves.values()})
        mask = replace(mask, overlaps=overlaps)
    else:
        voxels = with_values_moved(mask.voxels, moves)
    # A label that moves takes the place of an empty one that stays.
    order = sorted({*mask.names, *mask.colours}, key=moves.__contains__) if moves else ()
    if not order:
        return replace(mask, voxels=voxels)
    names = {moves.get(v, v): mask.names[v] for v in order if v in mask.names}
    colours = {moves.get(v, v): mask.colours[v] for v in order if v in mask.colours}
    return replace(mask, voxels=voxels, names=names, colours=colours)


def mirror_pairs(labels: Mapping[int, str]) -> tuple[tuple[int, int], ...]:
    """The (left, right) values of labels whose names differ only by their side."""
    sides: dict[str, dict[int, int]] = defaultdict(dict)
    for value, name in labels.items():
        words = words_of(name)
        if _SIDES.keys().isdisjoint(words):  # as in leftkidney, but not cleft
            words = re.split(r"(?:^|(?<=\w{3}))(left|right)", "".join(words))
        found = [word for word in words if word in _SIDES]
        rest = "".join(word for word in words if word not in _SIDES)
        if len(found) == 1 and (
            _MIRRORED_ALL_THE_SAME.search(rest) or not _NOT_MIRRORED.search(rest)
        ):
            sides[rest][_SIDES[found[0]]] = value
    return tuple(sorted((pair[0], pair[1]) for pair in sides.values() if len(pair) == 2))
