"""Which files of a folder belong together."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset

from lamina.errors import LaminaError, warn
from lamina.formats.dicom.frames import Frame, frames_of
from lamina.formats.dicom.store import Store
from lamina.formats.endings import case_name, safe_name
from lamina.formats.streams import refusing

_Key = tuple[str, str]


def find_series(folder: Path, store: Store) -> list[tuple[str, Path]]:
    """A name and one file for each scan in a folder, and for each damaged file, to be refused."""
    groups: dict[_Key | None, list[Frame]] = defaultdict(list)
    damaged: dict[Path, _Key | None] = {}
    for path in store.files_in(folder):
        key = None
        try:
            with refusing(path):
                header = store.read(path, pixels=False)
                key = _key(header)
                groups[key] += _frames(header, path) if _is_image(header) else []
        except LaminaError:
            damaged[path] = key
    placed = any(frame.position is not None for frames in groups.values() for frame in frames)
    scans = [stack for frames in groups.values() for stack in _scans(frames, placed)]
    _note_left_out(folder, sum(map(len, groups.values())) - sum(map(len, scans)))
    found = {stack[0].path: _name(stack, folder, len(scans)) for stack in scans}
    # A damaged slice of a series that was found is refused with that series.
    found |= {path: case_name(path) for path, key in damaged.items() if not groups[key]}
    return [(name, path) for path, name in sorted(found.items())]


def series_of(path: Path, header: Dataset, store: Store) -> list[Frame]:
    """Every frame that stacks with the file at `path`."""
    if not _is_image(header):
        raise LaminaError(f"{path} is DICOM, but holds no image. Name a scan.")
    own = _frames(header, path)
    if own[0].position is None:
        return own
    frames, key = list(own), _key(header)
    for other in store.files_in(path.parent):
        if other != path and (sibling := _if_in_series(other, key, store)):
            with refusing(other):
                frames += _frames(sibling, other) if _is_image(sibling) else []
    stacks = _stacks(frames)
    chosen = max((s for s in stacks if any(frame.path == path for frame in s)), key=len)
    rest = [frame for stack in stacks if stack is not chosen for frame in stack]
    if count := sum(frame.path == path for frame in rest):
        warn(f"{path} has {count} frames in other planes than most, and they are left out.")
    elif len(chosen) > 2:
        _note_left_out(path.parent, sum(len(stack) == 1 for stack in stacks))
    return chosen


def _if_in_series(path: Path, key: _Key, store: Store) -> Dataset | None:
    try:
        with refusing(path):
            if not store.zipped and _key_on_disk(path, *_stamp(path)) != key:
                return None
            header = store.read(path, pixels=False)
            return header if _key(header) == key else None
    except LaminaError:
        warn(f"{path} is damaged, and is left out. It may be a slice of a series beside it.")
        return None


def _note_left_out(folder: Path, count: int) -> None:
    if count:
        warn(f"{folder} holds {count} localizer, screen or stray images, which are left out.")


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return (status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2**17)
def _key_on_disk(path: Path, *stamp: int) -> _Key:
    """Remembered, or a folder of n series would have every header parsed n times."""
    with refusing(path), Store(path) as store:
        return _key(store.read(path, pixels=False))


def _key(header: Dataset) -> _Key:
    if not any(name in header for name in ("SeriesInstanceUID", "Rows", "DirectoryRecordSequence")):
        raise LaminaError("It holds neither a series nor an image. Copy or export it again.")
    uid = str(header.get("SeriesInstanceUID") or "")
    return (uid, "" if uid else str(header.get("SeriesNumber") or ""))


def _is_image(header: Dataset) -> bool:
    if "SegmentSequence" in header or header.get("Modality") == "RTDOSE":
        return False
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return "Rows" in header or not kind or "Image Storage" in getattr(kind, "name", "")


def _frames(header: Dataset, path: Path) -> list[Frame]:
    if not header.get("Rows") or not header.get("Columns"):
        raise LaminaError(f"{path} is cut short, or is not DICOM. Copy or export it again.")
    return frames_of(header, path)


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Frames of one size and direction. A file that has no position is a scan by itself."""
    loose: dict[Path, list[Frame]] = defaultdict(list)
    stacks: list[list[Frame]] = []
    for frame in frames:
        if frame.position is None:
            loose[frame.path].append(frame)
            continue
        for stack in stacks:
            if frame.stacks_with(stack[0]) and frame.is_localizer == stack[0].is_localizer:
                stack.append(frame)
                break
        else:
            stacks.append([frame])
    return [*stacks, *loose.values()]


def _scans(frames: list[Frame], beside_volumes: bool) -> list[list[Frame]]:
    """The stacks of a series, less localizers, dose reports, and a reformat's planning picture."""
    stacks = _stacks(frames)
    longest = max(map(len, stacks), default=0)

    def is_aside(first: Frame, length: int) -> bool:
        if first.position is not None:
            return first.is_localizer or (length == 1 and longest > 2)
        kind = getattr(first.header.get("SOPClassUID"), "name", "")
        return beside_volumes and (first.is_localizer or "Secondary Capture" in kind)

    return [stack for stack in stacks if not is_aside(stack[0], len(stack))]


def _name(stack: list[Frame], folder: Path, scans_in_folder: int) -> str:
    if len({frame.path for frame in stack}) == 1:
        return case_name(stack[0].path)
    if scans_in_folder == 1:
        return case_name(folder)
    header = stack[0].header
    with refusing(stack[0].path):
        parts = [safe_name(str(header.get(n) or "")) for n in ("SeriesNumber", "SeriesDescription")]
    return "_".join([case_name(folder), *filter(None, parts)])
