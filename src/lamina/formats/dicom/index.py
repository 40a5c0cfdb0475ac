"""The index of DICOM folders: the scans that each holds, their names, and the paths to them.

The headers of the last few studies are kept for as long as their files do not change. So an export
in one flat folder is parsed once, and one with folders for each study is never all in memory.

Stored predictions name their scans by these paths, so their meaning must never change:

    file            the scan that this file is part of
    file/2          the second of the scans that share a multi-frame file
    file/alone      that file only
    file/joined     the stack that this file's series makes with others in its folder
    file/joined-N   the same with a folder for each series, N levels below one that holds them all
    file/merged     as `joined` and `joined-N`, for a cine whose parts have different matrices
"""

import os
import re
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from lamina.core.errors import LaminaError, warn
from lamina.formats.dicom.dimensions import Stack
from lamina.formats.dicom.headers import PIXELS, SEGMENTS
from lamina.formats.dicom.images import (
    Content,
    Image,
    SeriesKey,
    content_of,
    exam_of,
    images_of,
    series_key,
)
from lamina.formats.dicom.joining import all_images, join, merge
from lamina.formats.dicom.series import note_retakes, outline
from lamina.formats.dicom.splitting import stacks_of
from lamina.formats.dicom.store import Stamp, Store
from lamina.formats.exam import Exam
from lamina.formats.filenames import Found, case_name, dangling_message, name_part
from lamina.formats.streams import refusing

ALONE = "alone"
_JOINED = re.compile(r"(joined|merged)(?:-([1-9]\d?))?")
_MOST_STUDIES_KEPT = 4  # a flat folder counts as one, and a case's channels may lie in several
_MOST_IMAGES_KEPT = 2**16  # besides the folder in use, since anonymisers may make all one study
_SMALL_FOLDER = 256  # entries: looking at every one again costs next to nothing
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest of any file system: a change within it leaves no trace


class Entry(NamedTuple):
    """A DICOM file of a folder. A damaged one has no content, but may still tell its series."""

    stamp: Stamp
    content: Content | None
    series: SeriesKey | None = None
    images: tuple[Image, ...] = ()


@dataclass(eq=False)
class Listing:
    """A folder at one moment. `stamp` is the folder's own, if a change would be sure to show."""

    entries: dict[str, Entry] = field(default_factory=dict)
    stamp: Stamp | None = None
    broken_links: list[str] = field(default_factory=list)

    @cached_property
    def series(self) -> dict[SeriesKey | None, list[str]]:
        """The names of each series' files."""
        names = defaultdict(list)
        for name, entry in self.entries.items():
            names[entry.series].append(name)
        return dict(names)

    @cached_property
    def stacks(self) -> dict[SeriesKey | None, list[Stack]]:
        return stacks_of(
            {
                key: [image for name in names for image in self.entries[name].images]
                for key, names in self.series.items()
            }
        )

    @cached_property
    def scans(self) -> list[Stack]:
        return [stack for own in self.stacks.values() for stack in own if not stack.ancillary]

    @cached_property
    def joined(self) -> list[Stack]:
        return join(self.scans)

    @cached_property
    def merged(self) -> list[Stack]:
        return merge(self.scans)

    @cached_property
    def weight(self) -> int:
        return 16 + sum(len(entry.images) or 1 for entry in self.entries.values())

    @cached_property
    def study(self) -> tuple[str, str] | None:
        """That of its first image."""
        images = (image for entry in self.entries.values() for image in entry.images)
        return next((image.setup.exam.key for image in images), None)

    def stacks_with(self, name: str) -> list[Stack]:
        """The scans with images in a file. A localizer counts only if the file holds no other."""
        if name not in self.entries:
            return []
        own = [stack for stack in self.stacks[self.entries[name].series] if name in stack.names]
        return [stack for stack in own if not stack.ancillary] or own


class _Index:
    """The listings of the studies that were used last."""

    def __init__(self) -> None:
        self._listings: dict[tuple[Path, Path], Listing] = {}  # the one used last is last
        self._studies = Counter[tuple[str, str] | None]()  # how many listings each has
        self._weight = 0
        self._lock = threading.Lock()

    def known(self, folder: Path) -> Listing:
        key = folder, folder.absolute()
        with self._lock:
            if key not in self._listings:
                return Listing()
            self._listings[key] = listing = self._listings.pop(key)
            return listing

    def keep(self, folder: Path, listing: Listing) -> None:
        key = folder, folder.absolute()
        with self._lock:
            if key in self._listings:
                self._forget(key)
            self._studies[listing.study] += 1
            while self._weight > _MOST_IMAGES_KEPT or len(self._studies) > _MOST_STUDIES_KEPT:
                self._forget(next(iter(self._listings)))
            self._listings[key] = listing
            self._weight += listing.weight

    def _forget(self, key: tuple[Path, Path]) -> None:
        listing = self._listings.pop(key)
        self._weight -= listing.weight
        self._studies -= Counter([listing.study])


_index = _Index()


def listing_of(folder: Path, store: Store) -> Listing:
    """The folder as it is. Only files that have changed are parsed again."""
    known, now, stamp = _index.known(folder), time.time_ns(), store.stamp(folder)
    if store.archive and known.stamp == stamp:
        return known
    names, links = store.names_in(folder)
    entries = {name: own for name in names if (own := _entry(folder, name, known, store))}
    listing = known if entries == known.entries else Listing(entries)
    listing.broken_links = links
    settled = now - max(stamp.changed_ns, stamp.modified_ns) > _CLOCK_TICK_NS
    listing.stamp = stamp if settled or store.archive else None
    _index.keep(folder, listing)
    return listing


def _listing_around(file: Path, store: Store, *, alone: bool = False) -> Listing:
    """A listing that is true of the file's own series, or of just the file if it needs no other."""
    folder, known = file.parent, _index.known(file.parent)
    if (entry := _entry(folder, file.name, known, store)) is None:
        return Listing()
    if alone or not any(image.has_neighbours for image in entry.images):
        return Listing({file.name: entry})
    return known if _holds(known, folder, {entry.series}, store) else listing_of(folder, store)


def _holds(known: Listing, folder: Path, series: set[SeriesKey | None], store: Store) -> bool:
    """Whether a large folder has the same files as before, and these series are unchanged.

    If every file were checked for each series that is read, n series would cost n² looks.
    """
    small = len(known.entries) <= _SMALL_FOLDER
    if small or known.broken_links or known.stamp != store.stamp(folder):
        return False
    names = [name for key in {*series, None} for name in known.series.get(key, ())]
    try:
        same = all(store.stamp(folder, name) == known.entries[name].stamp for name in names)
    except OSError:
        return False
    return same and series <= known.series.keys()


def _entry(folder: Path, name: str, known: Listing, store: Store) -> Entry | None:
    """None for a file that is not DICOM, or that has just been removed."""
    try:
        stamp = store.stamp(folder, name)
    except FileNotFoundError:
        return None
    earlier = known.entries.get(name)
    # One that could not be read gets another try, as the drive may have been at fault.
    if earlier and earlier.content and earlier.stamp == stamp:
        return earlier
    series = None
    try:
        if (header := store.header_if_dicom(folder, name, PIXELS + SEGMENTS)) is None:
            return None
        if "SeriesInstanceUID" in header or "Rows" in header:
            series = series_key(header)
        content = content_of(header)
        images = images_of(header, folder, name) if content == "image" else []
    except Exception:  # reading it will refuse it with the cause
        return Entry(stamp, None, series)
    return Entry(stamp, content, series or SeriesKey("", ""), tuple(images))


def scans_at(path: Path) -> list[Found]:
    """The scans directly in a folder, anywhere in a zip, or that share one file."""
    store = Store(path)
    if path != store.archive and store.is_file(path):
        return _scans_sharing(path, store)
    found = [scan for folder in folders_at(path, store) for scan in _scans_in(folder, store)]
    return joined_across(found) if store.archive else found


def folders_at(path: Path, store: Store) -> list[Path]:
    """The folder itself, or each folder of a zip."""
    return store.folders_below(path) if store.archive else [path]


def series_in(folder: Path, listing: Listing) -> list[tuple[str, Path, Stack | None]]:
    """A name and a path for each scan before any are joined, and for each damaged file."""
    _note_left_out(folder, [stack for own in listing.stacks.values() for stack in own])
    found: list[tuple[str, Path, Stack | None]] = []
    for stacks in listing.stacks.values():
        scans = [stack for stack in stacks if not stack.ancillary]
        found += _named(scans, folder, only=len(listing.scans) == 1)
    # A damaged slice of a series that was found is refused with that series.
    found += [
        (case_name(name), folder / name, None)
        for name, entry in listing.entries.items()
        if entry.content is None and not listing.stacks[entry.series]
    ]
    return sorted(found, key=lambda named: named[1])


def _scans_in(folder: Path, store: Store) -> list[Found]:
    listing = listing_of(folder, store)
    named = series_in(folder, listing)
    found = {Found(name, path, outline(s) if s else None): s for name, path, s in named}
    if not listing.merged and not listing.joined:
        return list(found)
    owners = {image: scan for scan, stack in found.items() if stack for image in stack.images}
    scans = dict.fromkeys(found)
    for way, stack in _wholes(listing.merged, listing.joined):
        parts = tuple(dict.fromkeys(owners[image] for image in all_images(stack)))
        for part in parts:
            scans.pop(part, None)
        scans[_found_whole(stack, folder, way, parts, only=not scans)] = None
    return sorted(scans, key=lambda scan: scan.path)


def _wholes(merged: list[Stack], joined: list[Stack]) -> list[tuple[str, Stack]]:
    """The merged stacks and any other joined ones, each with the last word of its path."""
    taken = {image for stack in merged for image in all_images(stack)}
    rest = [stack for stack in joined if taken.isdisjoint(stack.images)]
    return [("merged", stack) for stack in merged] + [("joined", stack) for stack in rest]


def _scans_sharing(file: Path, store: Store) -> list[Found]:
    """The scans that have images in a file, if there are several."""
    stacks = _listing_around(file, store).stacks_with(file.name)
    if len(stacks) < 2 or _whole_of(stacks):
        return []
    name = case_name(file)
    return [Found(f"{name}_{n}", file / str(n), outline(s)) for n, s in enumerate(stacks, 1)]


def _whole_of(stacks: list[Stack]) -> Stack | None:
    """The one stack that these make, once any slices that were taken again are left out."""
    count = sum(len(stack.images) for stack in stacks)
    return next((stack for stack in join(stacks) if len(all_images(stack)) == count), None)


def joined_across(found: list[Found]) -> list[Found]:
    """`found`, with a joined stack in place of those series that have a folder each."""
    _study_folders.cache_clear()
    studies: dict[object, dict[Path, Found]] = defaultdict(dict)
    for scan in found:
        if scan.outline and scan.outline.joinable and not scan.parts:
            store = Store(scan.path)
            if scan.path != store.archive and not split_path(scan.path, store)[1]:
                folder = scan.path if scan.path.is_dir() else scan.path.parent
                studies[scan.outline.exam.key, store.archive, len(folder.parts)][folder] = scan
    instead: dict[Found, Found] = {}
    for scans in (scans for scans in studies.values() if len(scans) > 1):
        root = Path(os.path.commonpath(list(scans)))
        levels, store = len(next(iter(scans)).relative_to(root).parts), Store(root)
        listings = [
            own if (own := _index.known(f)).entries else listing_of(f, store) for f in scans
        ]
        stacks = [listing.scans[0] for listing in listings if len(listing.scans) == 1]
        for way, stack in _wholes(merge(stacks), join(stacks)):
            parts = tuple(scans[f] for f in dict.fromkeys(i.folder for i in all_images(stack)))
            only = len(parts) == len(scans)
            whole = _found_whole(stack, root, f"{way}-{levels}", parts, only=only)
            instead |= dict.fromkeys(parts, whole)
    return list(dict.fromkeys(instead.get(scan, scan) for scan in found))


def _found_whole(stack: Stack, root: Path, way: str, parts: tuple[Found, ...], only: bool) -> Found:
    note_retakes(stack, root)
    own = outline(stack)
    words = () if only else map(name_part, (own.series, own.description))
    folders = {image.folder for image in stack.images}
    starts = {folder: folder.relative_to(root).as_posix() for folder in folders}
    first = min(stack.images, key=lambda image: f"{starts[image.folder]}/{image.name}")
    return Found("_".join([case_name(root), *filter(None, words)]), first.path / way, own, parts)


def _named(scans: list[Stack], folder: Path, *, only: bool) -> list[tuple[str, Path, Stack]]:
    """Names and paths for the scans of one series. `only` says that the folder has no other."""
    uses = Counter(name for scan in scans for name in scan.names)
    names, paths = [], []
    for scan in scans:
        file = min(scan.names, key=uses.__getitem__)
        if uses[file] == 1:
            paths.append(folder / file)
        else:
            paths.append(folder / file / str([s for s in scans if file in s.names].index(scan) + 1))
        parts = () if only else map(name_part, (scan.setup.series_number, scan.setup.description))
        whole = "_".join([case_name(folder), *filter(None, parts)])
        names.append(case_name(file) if len(scan.names) == 1 else whole)
    totals, seen = Counter(names), Counter[str]()
    for n, name in enumerate(names):
        seen[name] += 1
        names[n] = f"{name}_{seen[name]}" if totals[name] > 1 else name
    return list(zip(names, paths, scans, strict=True))


def _note_left_out(folder: Path, stacks: list[Stack]) -> None:
    kinds: dict[str, list[Stack]] = {}
    for stack in stacks:
        if stack.ancillary:
            kinds.setdefault(stack.ancillary, []).append(stack)
    for kind, own in kinds.items():
        warn(
            f"{folder} holds {sum(len(stack.images) for stack in own)} {kind}(s), such as "
            f"{own[0].names[0]}, which are left out. Name such a file itself to read it.",
            kind.replace(" ", "_"),
            "note",
        )


def split_path(path: Path, store: Store) -> tuple[Path, str]:
    """The file that a path leads into, and the part of it that is meant ("" for the whole)."""
    return (path.parent, path.name) if store.is_file(path.parent) else (path, "")


class Located(NamedTuple):
    """A stack, what to call it in a message, and the listings of the folders that it lies in."""

    stack: Stack
    where: Path
    listings: dict[Path, Listing]


def locate(path: Path, store: Store) -> Located | None:
    """The stack that a path stands for, or None if its file is damaged or holds no image."""
    file, part = split_path(path, store)
    if match := _JOINED.fullmatch(part):
        return _locate_whole(file, match[1], int(match[2] or 0), store)
    listing = _listing_around(file, store, alone=part == ALONE)
    if not (stacks := listing.stacks_with(file.name)):
        return None
    if part in ("", ALONE):
        stack = _whole_of(stacks) or max(stacks, key=lambda stack: len(stack.images))
    elif part in map(str, range(1, len(stacks) + 1)):
        stack = stacks[int(part) - 1]
    else:
        raise LaminaError(
            f"{file} holds {len(stacks)} scan(s), and none is {path}. Check the path."
        )
    return Located(stack, file if len(stack.names) == 1 else file.parent, {file.parent: listing})


def _locate_whole(file: Path, way: str, levels: int, store: Store) -> Located:
    root = file.parents[min(levels, len(file.parents) - 1)]

    def own(stacks: list[Stack]) -> Stack | None:
        found = (s for s in stacks for i in all_images(s) if i.name == name and i.folder == folder)
        return next(found, None)

    folder, name = file.parent, file.name
    if levels:
        listings = {f: listing_of(f, store) for f in _kindred(file, root, levels, store)}
        stacks = [listing.scans[0] for listing in listings.values() if len(listing.scans) == 1]
        stack = own(merge(stacks) if way == "merged" else join(stacks))
    else:
        listing = _index.known(root)
        stack = own(getattr(listing, way))
        if not (stack and _holds(listing, root, {i.setup.series for i in stack.images}, store)):
            listing = listing_of(root, store)
            stack = own(getattr(listing, way))
        listings = {root: listing}
    if stack is None:
        raise LaminaError(
            f"{file} makes no stack with the series around it. Check that all of them are there."
        )
    return Located(stack, root, listings)


def _kindred(file: Path, root: Path, levels: int, store: Store) -> list[Path]:
    """The folders as deep as the file's that hold its study.

    An export may have the series of all its patients side by side. Then they are sorted once.
    """
    key = exam_of(store.header(file)).key
    arguments = root, root.absolute(), levels, store.stamp(root)
    studies = _study_folders(*arguments)
    if sum(map(len, studies.values())) <= _SMALL_FOLDER or file.parent not in studies.get(key, ()):
        _study_folders.cache_clear()
        studies = _study_folders(*arguments)
    return studies.get(key, [])


@lru_cache(maxsize=4)
def _study_folders(
    root: Path, absolute: Path, levels: int, stamp: Stamp
) -> dict[tuple[str, str], list[Path]]:
    store, studies = Store(root), defaultdict(list)
    if store.archive:
        folders = [f for f in store.folders_below(root) if len(f.parts) == len(root.parts) + levels]
    else:
        folders = sorted(root.glob("[!.]*/" * levels))
    for folder in folders:
        if exam := _first_exam(folder, store):
            studies[exam.key].append(folder)
    return dict(studies)


def _first_exam(folder: Path, store: Store) -> Exam | None:
    """The study of the first DICOM file in a folder that can be read."""
    with suppress(OSError):
        for name in store.names_in(folder)[0]:
            with suppress(LaminaError), refusing(folder):
                if header := store.header_if_dicom(folder, name, PIXELS + SEGMENTS):
                    return exam_of(header)
    return None


def exam_at(path: Path) -> Exam | None:
    """The study of the scan that `path` stands for, from one header. None if none can be read."""
    with suppress(LaminaError), refusing(path):
        store = Store(path)
        file, _ = split_path(path, store)
        if file != store.archive and store.is_file(file):
            return exam_of(store.header(file, PIXELS + SEGMENTS))
        exams = (_first_exam(folder, store) for folder in store.folders_below(path))
        return next(filter(None, exams), None)
    return None


def stack_at(path: Path) -> Stack | None:
    """The one scan that a file, a folder or a zip stands for. None if there is no such scan."""
    with suppress(LaminaError), refusing(path):
        store = Store(path)
        if path == store.archive or not store.is_file(split_path(path, store)[0]):
            for folders in ([path], store.folders_below(path)):
                listings = [listing_of(folder, store) for folder in folders]
                if stacks := [stack for listing in listings for stack in listing.scans]:
                    wholes = [stack for _, stack in _wholes(merge(stacks), join(stacks))]
                    return (wholes or stacks)[0] if len(wholes or stacks) == 1 else None
        elif located := locate(path, store):
            return located.stack
    return None


def check_neighbours(path: Path, located: Located, store: Store) -> None:
    """Refuse a stack whose series has a damaged file, and say what reading it leaves out."""
    stack, _, listings = located
    for folder, key in sorted({(image.folder, image.setup.series) for image in stack.images}):
        for name in listings[folder].series[key]:
            if listings[folder].entries[name].content is None:
                with refusing(folder / name):  # parsed again, to refuse it with its cause
                    images_of(store.header(folder / name), folder, name)
                raise LaminaError(
                    f"{folder / name} could not be read a moment ago. Check its drive."
                )
    file, part = split_path(path, store)
    if not _JOINED.fullmatch(part):
        listing = listings[file.parent]
        sharing = listing.stacks_with(file.name)
        if not part and len(sharing) > 1 and stack in sharing:
            warn(
                f"{file} holds {len(sharing)} scans, of which the largest is read. Name another "
                f"by its number, as in {file / '2'}."
            )
        others = listing.stacks[listing.entries[file.name].series]
        _note_left_out(file.parent, [other for other in others if other is not stack])
    for folder in dict.fromkeys(image.folder for image in stack.images):
        for name in listings[folder].series.get(None, ()):
            warn(
                f"{folder / name} is damaged, and is left out. It may be a slice of a series "
                "beside it.",
                "damaged_file",
            )
        if links := listings[folder].broken_links:
            warn(
                f"{folder} holds {len(links)} broken link(s), which may be slices of its series. "
                + dangling_message(folder / links[0]),
                "broken_link",
            )
