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
    groups: dict[_Key, list[Frame]] = defaultdict(list)
    damaged: dict[Path, _Key | None] = {}
    for path in store.files_in(folder):
        key = None
        try:
            with refusing(path):
                header = store.read(path, pixels=False)
                key = _key(header)
                if _is_image(header):
                    groups[key] += _frames(header, path)
        except LaminaError:
            damaged[path] = key
    stacks = [stack for frames in groups.values() for stack in _stacks(frames)]
    placed = any(stack[0].position is not None for stack in stacks)
    longest = {key: max(map(len, _stacks(frames)), default=0) for key, frames in groups.items()}
    scans = [s for s in stacks if not _is_aside(s, longest[_key(s[0].header)], placed)]
    if aside := sum(map(len, stacks)) - sum(map(len, scans)):
        warn(f"{folder} holds {aside} localizer or screen images, which are left out.")
    found = {stack[0].path: _name(stack, folder, len(scans)) for stack in reversed(scans)}
    # A damaged slice of a series that was found is refused with that series.
    found |= {
        path: case_name(path) for path, key in damaged.items() if not groups.get(key or ("", "?"))
    }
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
        if other == path:
            continue
        try:
            known = _key_on_disk(other, *_stamp(other)) if not store.zipped else None
            sibling = store.read(other, pixels=False) if known in (key, None) else None
            with refusing(other):
                same = sibling is not None and _key(sibling) == key
        except LaminaError:
            warn(f"{other} is damaged, and was left out. It may be a slice of {path.parent}.")
            continue
        if same and sibling is not None and _is_image(sibling):
            with refusing(other):
                frames += _frames(sibling, other)
    first = max(_stacks(own), key=len)[0]
    return [f for f in frames if f.stacks_with(first) and f.is_localizer == first.is_localizer]


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return (status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2**17)
def _key_on_disk(path: Path, *stamp: int) -> _Key:
    """Remembered, or a folder of n series would have every header parsed n times."""
    with refusing(path), Store(path) as store:
        return _key(store.read(path, pixels=False))


def _key(header: Dataset) -> _Key:
    if not {"SeriesInstanceUID", "Rows", "DirectoryRecordSequence"} & set(header.dir()):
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


def _is_aside(stack: list[Frame], longest_in_series: int, beside_volumes: bool) -> bool:
    """A localizer, the planning picture that opens a reformatted series, or a dose report."""
    first = stack[0]
    if first.position is None:
        kind = getattr(first.header.get("SOPClassUID"), "name", "")
        return beside_volumes and (first.is_localizer or "Secondary Capture" in kind)
    return first.is_localizer or (len(stack) == 1 and longest_in_series > 2)


def _name(stack: list[Frame], folder: Path, scans_in_folder: int) -> str:
    if len({frame.path for frame in stack}) == 1:
        return case_name(stack[0].path)
    if scans_in_folder == 1:
        return case_name(folder)
    header = stack[0].header
    with refusing(stack[0].path):
        parts = [safe_name(str(header.get(n) or "")) for n in ("SeriesNumber", "SeriesDescription")]
    return "_".join([case_name(folder), *filter(None, parts)])
