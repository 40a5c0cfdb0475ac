"""The scans of whole studies, with the stacks that several series make together.

Such a stack's path is `file/joined`. If its series have a folder each, it is `file/joined-N`:
they lie N levels below the folder that holds them all.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from lamina.core.errors import LaminaError, warn
from lamina.formats.dicom import finding, joining
from lamina.formats.dicom.folders import Listing, listing_of
from lamina.formats.dicom.frames import Frame, frames_of
from lamina.formats.dicom.headers import exam_of
from lamina.formats.dicom.joining import Joined
from lamina.formats.dicom.places import by_place
from lamina.formats.dicom.store import Stamp, Store
from lamina.formats.endings import case_name, safe_name
from lamina.formats.exam import Exam, Outline
from lamina.formats.finding import Found
from lamina.formats.streams import refusing

_JOINED = re.compile(r"joined(?:-([1-9]\d?))?")


def scans_in(folder: Path, store: Store) -> list[Found]:
    """The scans directly in a folder, with a joined stack in place of its series."""
    entries = finding.stacks_in(folder, store)
    found = [Found(name, path, _outline(s.frames) if s else None) for name, path, s in entries]
    stacks = [stack for _, _, stack in entries]
    owners = {f: scan for s, scan in zip(stacks, found, strict=True) if s for f in s.frames}
    for stack in joining.join([stack.frames for stack in stacks if stack]):
        parts = dict.fromkeys(owners[frame] for frame in stack.all_frames)
        found = [scan for scan in found if scan not in parts]
        only = not found
        found.append(_joined(stack, folder, "joined", tuple(parts), only=only))
    return sorted(found, key=lambda scan: scan.path)


def joined_across(found: list[Found]) -> list[Found]:
    """`found`, with a joined stack in place of those series that have a folder each."""
    studies: dict[object, dict[Path, Found]] = defaultdict(dict)
    for scan in found:
        if scan.outline and scan.outline.joinable and not scan.parts:
            store = Store(scan.path)
            if scan.path != store.archive and not finding.split_path(scan.path, store)[1]:
                folder = scan.path if scan.path.is_dir() else scan.path.parent
                studies[scan.outline.exam.key, store.archive, len(folder.parts)][folder] = scan
    instead: dict[Found, Found] = {}
    for scans in (scans for scans in studies.values() if len(scans) > 1):
        root = Path(os.path.commonpath(list(scans)))
        levels = len(next(iter(scans)).relative_to(root).parts)
        for stack in _joined_in(root, list(scans), Store(root)):
            folders = dict.fromkeys((root / frame.file.name).parent for frame in stack.all_frames)
            parts = tuple(scans[folder] for folder in folders)
            whole = _joined(stack, root, f"joined-{levels}", parts, only=len(parts) == len(scans))
            instead |= dict.fromkeys(parts, whole)
    return list(dict.fromkeys(instead.get(scan, scan) for scan in found))


def joined_at(path: Path, store: Store) -> tuple[Joined, Path] | None:
    """The stack that a path names, and the folder that its files' names start from."""
    file, part = finding.split_path(path, store)
    if not (match := _JOINED.fullmatch(part)):
        return None
    levels = int(match[1] or 0)
    root = file.parents[min(levels, len(file.parents) - 1)]
    if levels:
        stacks = _joined_in(root, list(_kindred(file, root, levels, store)), store)
    else:
        stacks = joining.join(_scans(listing_of(root, store)))
    name = file.relative_to(root).as_posix()
    for stack in stacks:
        if any(frame.file.name == name for frame in stack.all_frames):
            return stack, root
    raise LaminaError(
        f"{file} makes no stack with the series around it. Check that all of them are there."
    )


def damaged_in(stack: Joined, root: Path, store: Store) -> Iterator[Path]:
    """The files of its series that cannot be read."""
    series = {((root / frame.file.name).parent, frame.file.series) for frame in stack.frames}
    listings = {folder: listing_of(folder, store) for folder in {folder for folder, _ in series}}
    for folder, key in sorted(series):
        listing = listings[folder]
        yield from (folder / n for n in listing.series[key] if listing.members[n].content is None)


def note_retakes(stack: Joined, root: Path) -> None:
    for old, new in stack.replaced:
        first, second = (
            f"series {take[0].file.series_number} ({take[0].file.name})" for take in (old, new)
        )
        why = "the later" if len(old) == len(new) else f"it has the usual {len(new)} frames"
        warn(f"{root} holds a slice twice: {first} is left out, and {second} is read ({why}).")


def exam_at(path: Path) -> Exam | None:
    """The study of the scan that `path` stands for, from one header. None if none can be read."""
    with suppress(LaminaError), refusing(path):
        store = Store(path)
        file, _ = finding.split_path(path, store)
        if file == store.archive or not store.is_file(file):
            below = store.zip_folders() if store.zipped else (Path(w[0]) for w in os.walk(path))
            folders = (folder for folder in below if folder.is_relative_to(path))
            file = next((f for folder in folders for f in store.each_file_in(folder)), path)
        return exam_of(store.read(file, pixels=False))
    return None


def _outline(frames: list[Frame]) -> Outline:
    first = min(frames, key=lambda frame: frame.when)
    return Outline(
        first.file.exam,
        joining.series_numbers(frames),
        first.file.description,
        first.reconstruction.image_type,
        len(by_place(frames)) if first.placed else len(frames),
        tuple(first.normal.tolist()) if first.placed else None,
        joining.is_cine(frames),
        joining.is_joinable(frames),
    )


def _joined(stack: Joined, root: Path, part: str, parts: tuple[Found, ...], *, only: bool) -> Found:
    note_retakes(stack, root)
    outline = _outline(stack.frames)
    words = () if only else map(safe_name, (outline.series, outline.description))
    file = min(frame.file.name for frame in stack.frames)
    name = "_".join([case_name(root), *filter(None, words)])
    return Found(name, root / file / part, outline, parts)


def _scans(listing: Listing) -> list[list[Frame]]:
    return [s.frames for stacks in listing.stacks.values() for s in stacks if not s.ancillary]


def _joined_in(root: Path, folders: list[Path], store: Store) -> list[Joined]:
    """The stacks that the folders with one scan each make, with files named from `root`."""
    stacks = []
    for folder in folders:
        listing = listing_of(folder, store)
        if len(scans := _scans(listing)) == 1:
            files = {
                file: replace(file, name=(folder / file.name).relative_to(root).as_posix())
                for file in {frame.file for frame in scans[0]}
            }
            stacks.append([replace(frame, file=files[frame.file]) for frame in scans[0]])
    return joining.join(stacks)


def _kindred(file: Path, root: Path, levels: int, store: Store) -> Iterator[Path]:
    """The folders as deep as the file's that may hold more of its stack, by one header of each."""
    own = frames_of(store.read(file, pixels=False), file)[0].file.exam.key
    if store.zipped:
        depth = len(file.parent.parts)
        folders = [f for f in store.zip_folders() if len(f.parts) == depth and root in f.parents]
    else:
        folders = sorted(root.glob("[!.]*/" * levels))
    return (f for f in folders if _study_of(f, f.absolute(), store.stamp(f)) == own)


@lru_cache(maxsize=2**16)
def _study_of(folder: Path, absolute: Path, stamp: Stamp) -> tuple[str, str] | None:
    """Remembered, as an export may have the series of all its patients side by side."""
    store = Store(folder)
    with suppress(OSError):
        for file in store.each_file_in(folder):
            with suppress(LaminaError):
                return exam_of(store.read(file, pixels=False)).key
    return None
