"""The name and path of each scan in a folder, and the scan that such a path stands for.

A scan's path is one of its files. If it shares them all with other scans, as the stacks of one
multi-frame file do, it is `file/NUMBER`, counting from 1. `file/alone` is that file only.
"""

from collections import Counter
from pathlib import Path

from lamina.core.errors import LaminaError, warn
from lamina.formats.dicom.folders import Listing, listing_around, listing_of
from lamina.formats.dicom.series import Stack
from lamina.formats.dicom.store import Store
from lamina.formats.endings import case_name, safe_name
from lamina.formats.links import dangling_message

ALONE = "alone"
Named = tuple[str, Path]


def stacks_in(folder: Path, store: Store) -> list[tuple[str, Path, Stack | None]]:
    """A name and a path for each scan, and for each damaged file, to be refused."""
    listing = listing_of(folder, store)
    _note_left_out(folder, [stack for own in listing.stacks.values() for stack in own])
    series = [[s for s in own if not s.ancillary] for own in listing.stacks.values()]
    only = sum(map(len, series)) == 1
    found: list[tuple[str, Path, Stack | None]] = [
        (*named, scan)
        for scans in series
        for named, scan in zip(_named(scans, folder, only), scans, strict=True)
    ]
    # A damaged slice of a series that was found is refused with that series.
    found += [
        (case_name(name), folder / name, None)
        for name, member in listing.members.items()
        if member.content is None and not listing.stacks[member.series]
    ]
    return sorted(found, key=lambda named: named[1])


def segmentations_in(folder: Path, store: Store) -> list[Named]:
    members = listing_of(folder, store).members
    return [(case_name(n), folder / n) for n, m in members.items() if m.content == "segmentation"]


def scans_sharing(file: Path, store: Store) -> list[Named]:
    """The scans that have frames in a file, if there are several."""
    scans = _stacks_with(file.name, listing_around(file, store))
    numbered = [(f"{case_name(file)}_{n}", file / str(n)) for n in range(1, len(scans) + 1)]
    return numbered if len(scans) > 1 else []


def split_path(path: Path, store: Store) -> tuple[Path, str]:
    """The file that a path leads into, and the part of it that is meant ("" for the whole)."""
    return (path.parent, path.name) if store.is_file(path.parent) else (path, "")


def stack_at(path: Path, store: Store) -> tuple[Stack | None, Listing]:
    """The stack that a path stands for, or None if its file is damaged or holds no image."""
    file, part = split_path(path, store)
    listing = listing_around(file, store, alone=part == ALONE)
    if not (stacks := _stacks_with(file.name, listing)):
        return None, listing
    if part in ("", ALONE):
        return max(stacks, key=lambda stack: len(stack.frames)), listing
    if part not in map(str, range(1, len(stacks) + 1)):
        raise LaminaError(
            f"{file} holds {len(stacks)} scan(s), and none is {path}. Check the path."
        )
    return stacks[int(part) - 1], listing


def check_neighbours(path: Path, chosen: Stack, listing: Listing, store: Store) -> list[Path]:
    """Say what reading `chosen` leaves out. Returns the damaged files of its series."""
    file, part = split_path(path, store)
    key = listing.members[file.name].series
    if not part and len(sharing := _stacks_with(file.name, listing)) > 1:
        warn(
            f"{file} holds {len(sharing)} scans, of which the largest is read. Name another by "
            f"its number, as in {file / '2'}."
        )
    _note_left_out(file.parent, [stack for stack in listing.stacks[key] if stack is not chosen])
    for name in listing.series.get(None, ()):
        warn(
            f"{file.parent / name} is damaged, and is left out. It may be a slice of a series "
            "beside it."
        )
    if links := listing.broken_links:
        warn(
            f"{file.parent} holds {len(links)} broken link(s), which may be slices of its series. "
            + dangling_message(file.parent / links[0])
        )
    return [file.parent / n for n in listing.series[key] if listing.members[n].content is None]


def _stacks_with(name: str, listing: Listing) -> list[Stack]:
    """The scans with frames in a file. A localizer is read only if the file holds nothing else."""
    if name not in listing.members:
        return []
    own = [stack for stack in listing.stacks[listing.members[name].series] if name in stack.names]
    return [stack for stack in own if not stack.ancillary] or own


def _named(scans: list[Stack], folder: Path, only: bool) -> list[Named]:
    """Names and paths for the scans of one series. `only` says that the folder has no other."""
    uses = Counter(name for scan in scans for name in scan.names)
    names, paths = [], []
    for scan in scans:
        file = min(scan.names, key=lambda name: uses[name])
        if uses[file] == 1:
            paths.append(folder / file)
        else:
            paths.append(folder / file / str([s for s in scans if file in s.names].index(scan) + 1))
        instance = scan.frames[0].file
        parts = () if only else map(safe_name, (instance.series_number, instance.description))
        whole = "_".join([case_name(folder), *filter(None, parts)])
        names.append(case_name(file) if len(scan.names) == 1 else whole)
    totals, seen = Counter(names), Counter[str]()
    for n, name in enumerate(names):
        seen[name] += 1
        names[n] = f"{name}_{seen[name]}" if totals[name] > 1 else name
    return list(zip(names, paths, strict=True))


def _note_left_out(folder: Path, stacks: list[Stack]) -> None:
    kinds: dict[str, list[Stack]] = {}
    for stack in stacks:
        if stack.ancillary:
            kinds.setdefault(stack.ancillary, []).append(stack)
    for kind, own in kinds.items():
        warn(
            f"{folder} holds {sum(len(stack.frames) for stack in own)} {kind}(s), such as "
            f"{own[0].names[0]}, which are left out. Name such a file itself to read it."
        )
