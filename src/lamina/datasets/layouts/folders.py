"""Images in one folder and masks in another, paired by name, perhaps under a folder per split."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lamina import formats
from lamina.datasets.dataset import Case, Dataset, Problem, Split
from lamina.datasets.names import folded, natural, pairing_key
from lamina.datasets.splits import SPLIT_NAMES
from lamina.datasets.text import some
from lamina.description import Description

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "scans")
MASK_FOLDERS = ("labels", "label", "masks", "mask", "segmentations", "annotations", "gt")

_PATIENT_FOLDER = re.compile(r"(patient|subject|subj|sub|pat|case|p)[ _-]?[0-9]+")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, less what operating systems and editors hide there."""
    hidden = (".", "__MACOSX", "~$")
    return sorted((p for p in folder.iterdir() if not p.name.startswith(hidden)), key=natural)


def subfolders(folder: Path) -> dict[str, Path]:
    """The folders in `folder`, by their names in lower case."""
    return {folded(path.name): path for path in entries(folder) if path.is_dir()}


def open_folders(root: Path) -> Dataset | None:
    cases: list[Case] = []
    problems: list[Problem] = []
    places = list(_places(root))
    if not any(masks for _, masks, _ in places):
        return None
    for images, masks, split in places:
        cases += _pair(images, masks, split, problems)
    return Dataset(root, "two folders", Description(), tuple(cases), tuple(problems))


def _places(root: Path) -> Iterator[tuple[Path, Path | None, Split | None]]:
    """Each folder of images, with its folder of masks and its split."""
    parents: list[tuple[Path, Split | None]] = [(root, None)]
    parents += [
        (p, SPLIT_NAMES[name]) for name, p in subfolders(root).items() if name in SPLIT_NAMES
    ]
    for parent, split in parents:
        inside = subfolders(parent)
        images = next((inside[name] for name in IMAGE_FOLDERS if name in inside), None)
        masks = next((inside[name] for name in MASK_FOLDERS if name in inside), None)
        if images:
            yield images, masks, split


def _pair(
    images: Path, masks: Path | None, split: Split | None, problems: list[Problem]
) -> Iterator[Case]:
    """A case for every image, and one for every mask that has no image."""
    scans = [_File.under(images, found.path, found.name) for found in formats.find_scans(images)]
    labels = (
        [_File.under(masks, p, formats.case_name(p)) for p in mask_files(masks)] if masks else []
    )
    partners: dict[_File, _File] = {}

    def unpaired() -> tuple[list[_File], list[_File]]:
        taken = set(partners.values())
        return [f for f in scans if f not in partners], [f for f in labels if f not in taken]

    for these, those in _groups(scans, labels, lambda file: (file.folders, file.name)):
        if len(these) == len(those) == 1:
            partners[these[0]] = those[0]
    for these, those in _groups(*unpaired(), lambda file: (file.folders, file.key)):
        if len(these) == len(those) == 1:
            partners[these[0]] = those[0]
        else:
            message = (
                f"Cannot tell which of {some(file.path for file in those)} belongs to "
                f"{some(file.path for file in these)}. Keep one mask per image, named as it is."
            )
            problems.append(Problem(those[0].path, message))
    # Names that differ in more are trusted only where there never was a choice.
    free = set().union(*unpaired())
    homes = _groups(scans, labels, lambda file: (file.split, file.home))
    flat = _groups(scans, labels, lambda file: (file.split, file.key))
    flat = [(these, those) for these, those in flat if these[0].flat or those[0].flat]
    for these, those in (*homes, *flat):
        if len(these) == len(those) == 1 and free.issuperset((*these, *those)):
            partners[these[0]] = those[0]
            free -= {*these, *those}
    for scan in scans:
        label = partners[scan].path if scan in partners else None
        yield Case(scan.name, (scan.path,), label, scan.patient, split or scan.split)
    for file in unpaired()[1]:
        yield Case(file.name, (), file.path, file.patient, split or file.split)


def _groups(
    scans: list["_File"], labels: list["_File"], key: Callable[["_File"], object]
) -> list[tuple[list["_File"], list["_File"]]]:
    """The scans and masks that share a key, for each key that both have."""
    groups: dict[object, tuple[list[_File], list[_File]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((scans, labels)):
        for file in files:
            groups[key(file)][side].append(file)
    return [group for group in groups.values() if all(group)]


def mask_files(folder: Path) -> list[Path]:
    """Every file below `folder` that could be a mask."""
    found = []
    for path in entries(folder):
        if path.is_dir():
            # A link back to a folder above would never end.
            if not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
                found += mask_files(path)
        elif formats.is_scan_file(path) and not path.name.lower().endswith(".sr.dcm"):
            found.append(path)
    return found


class _File(NamedTuple):
    """A scan or a mask, with the folders that lead to it from the top of its tree."""

    path: Path
    name: str
    folders: tuple[str, ...]

    @classmethod
    def under(cls, top: Path, path: Path, name: str) -> "_File":
        return cls(path, name, tuple(map(folded, path.relative_to(top).parts[:-1])))

    @property
    def key(self) -> str:
        return pairing_key(self.name)

    @property
    def split(self) -> Split | None:
        return SPLIT_NAMES.get(self.folders[0]) if self.folders else None

    @property
    def flat(self) -> bool:
        return len(self.folders) == bool(self.split)

    @property
    def home(self) -> str:
        """The first name below the split: what a DICOM folder or a zip is known by."""
        return (
            self.key
            if self.flat
            else pairing_key(formats.case_name(self.folders[bool(self.split)]))
        )

    @property
    def patient(self) -> str:
        """The patient that a folder such as `patient07` states, or nothing."""
        return next(filter(_PATIENT_FOLDER.fullmatch, self.folders), "")
