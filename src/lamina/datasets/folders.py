"""Images in one folder and masks in another, paired by name, perhaps under a folder per split."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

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
        pair(images, masks, split, cases, problems)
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


def pair(
    images: Path,
    masks: Path | None,
    split: Split | None,
    cases: list[Case],
    problems: list[Problem],
) -> None:
    """Add a case for every image and every mask, pairing them by the strictest rule that fits."""
    scans = [_File(images, found.path, found.name) for found in formats.find_scans(images)]
    labels = (
        [_File(masks, path, formats.case_name(path)) for path in mask_files(masks)] if masks else []
    )
    partners: dict[_File, _File] = {}
    for rule in _RULES:
        groups: dict[object, tuple[list[_File], list[_File]]] = defaultdict(lambda: ([], []))
        taken = set(partners.values())
        for scan in scans:
            if scan not in partners:
                groups[rule(scan)][0].append(scan)
        for label in labels:
            if label not in taken:
                groups[rule(label)][1].append(label)
        for these, those in groups.values():
            if len(these) == len(those) == 1:
                partners[these[0]] = those[0]
    for these, those in groups.values():
        if these and those and len(these) + len(those) > 2:
            message = (
                f"Cannot tell which of {some(file.path for file in those)} belongs to "
                f"{some(file.path for file in these)}. Keep one mask per image, named as it is."
            )
            problems.append(Problem(those[0].path, message))
    for scan in scans:
        label_path = partners[scan].path if scan in partners else None
        cases.append(Case(scan.name, (scan.path,), label_path, scan.patient, split or scan.split))
    taken = set(partners.values())
    cases += [Case(f.name, (), f.path, split=split or f.split) for f in labels if f not in taken]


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


class _File:
    """A scan or a mask, with the folders that lead to it from the top of its tree."""

    def __init__(self, top: Path, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.folders = tuple(folded(part) for part in path.relative_to(top).parts[:-1])
        self.split = SPLIT_NAMES.get(self.folders[0]) if self.folders else None

    @property
    def patient(self) -> str:
        """The patient that a folder such as `patient07` states, or nothing."""
        return next(filter(_PATIENT_FOLDER.fullmatch, self.folders), "")

    @property
    def home(self) -> tuple[str, ...]:
        """The split, if any, and the first name below it: what a DICOM folder is known by."""
        parts = (*self.folders[bool(self.split) :], self.name)
        return self.split or "", pairing_key(parts[0])


_RULES: tuple[Callable[[_File], object], ...] = (
    lambda file: (file.folders, file.name),
    lambda file: (file.folders, pairing_key(file.name)),
    lambda file: file.home,
    lambda file: (file.split, pairing_key(file.name)),
)
