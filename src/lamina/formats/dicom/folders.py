"""The headers of a folder, each parsed once and kept for as long as its file does not change."""

import os
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.formats.dicom.frames import Frame, frames_of
from lamina.formats.dicom.headers import Content, SeriesKey, content_of, series_key
from lamina.formats.dicom.series import Stack, stacks_of
from lamina.formats.dicom.store import Stamp, Store, stamp_of
from lamina.formats.streams import refusing

_MOST_FRAMES_KEPT = 2**16  # about 100 MB, besides the folder in use
_MOST_FOLDERS_KEPT = 1024
_SMALL_FOLDER = 256  # files: looking at every one again costs next to nothing
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest of any file system: a change within it leaves no trace


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    """A file of a folder. One that is damaged may still tell its series."""

    stamp: Stamp
    content: Content | None  # None if it is damaged
    series: SeriesKey | None = None
    frames: tuple[Frame, ...] = ()


@dataclass(eq=False)
class Listing:
    """A folder at one moment. `stamp` is the folder's own, if a change would be sure to show."""

    members: dict[str, Member] = field(default_factory=dict)
    stamp: Stamp | None = None
    broken_links: list[str] = field(default_factory=list)

    @cached_property
    def series(self) -> dict[SeriesKey | None, list[str]]:
        names = defaultdict(list)
        for name, member in self.members.items():
            names[member.series].append(name)
        return dict(names)

    @cached_property
    def stacks(self) -> dict[SeriesKey | None, list[Stack]]:
        return stacks_of(
            {
                key: [frame for name in names for frame in self.members[name].frames]
                for key, names in self.series.items()
            }
        )

    @cached_property
    def weight(self) -> int:
        return sum(len(member.frames) or 1 for member in self.members.values())


_listings: dict[str, Listing] = {}  # the one used last is last
_lock = threading.Lock()


def listing_of(folder: Path, store: Store) -> Listing:
    """The folder as it is. Only files that have changed are parsed again."""
    known = _known(folder)
    if store.zipped and known.stamp == store.stamp(folder):
        return known
    return _renewed(known, folder, store, {})


def listing_around(file: Path, store: Store, *, alone: bool = False) -> Listing:
    """A listing that is true of the file's own series, or of just the file if it needs no other.

    In a large folder that has neither gained nor lost a file, only that series and any damaged
    files are checked for changes. Otherwise a folder of n series would cost n² looks.
    """
    folder, known = file.parent, _known(file.parent)
    member = _member(file, known.members, store)
    if alone or not any(frame.has_neighbours for frame in member.frames):
        return Listing({file.name: member})
    if known.stamp == store.stamp(folder) and (store.zipped or _holds(known, file)):
        return known
    return _renewed(known, folder, store, {file.name: member})


def _known(folder: Path) -> Listing:
    return _listings.get(os.path.realpath(folder)) or Listing()


def _renewed(known: Listing, folder: Path, store: Store, parsed: dict[str, Member]) -> Listing:
    now, stamp, earlier = time.time_ns(), store.stamp(folder), known.members | parsed
    members = {path.name: _member(path, earlier, store) for path in store.files_in(folder)}
    listing = known if members == known.members else Listing(members)
    listing.broken_links = store.broken_links_in(folder)
    settled = now - max(stamp.changed_ns, stamp.modified_ns) > _CLOCK_TICK_NS
    listing.stamp = stamp if settled or store.zipped else None
    key = os.path.realpath(folder)
    with _lock:
        _listings.pop(key, None)
        kept = sum(other.weight for other in _listings.values())
        while kept > _MOST_FRAMES_KEPT or len(_listings) > _MOST_FOLDERS_KEPT:
            kept -= _listings.pop(next(iter(_listings))).weight
        _listings[key] = listing
    return listing


def _holds(known: Listing, file: Path) -> bool:
    if file.name not in known.members or known.broken_links or len(known.members) <= _SMALL_FOLDER:
        return False
    names = [*known.series[known.members[file.name].series], *known.series.get(None, ())]
    try:
        return all(stamp_of(file.parent / name) == known.members[name].stamp for name in names)
    except OSError:
        return False


def _member(path: Path, earlier: dict[str, Member], store: Store) -> Member:
    with refusing(path):
        stamp = store.stamp(path)
    member = earlier.get(path.name)
    # One that could not be read gets another try, as the drive may have been at fault.
    if member and member.content and member.stamp == stamp:
        return member
    series = None
    try:
        with refusing(path):
            header = store.read(path, pixels=False)
            series, content = series_key(header), content_of(header)
            frames = frames_of(header, path) if content == "image" else []
    except LaminaError:
        return Member(stamp, None, series)
    return Member(stamp, content, series, tuple(frames))
