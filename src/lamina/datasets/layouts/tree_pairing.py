"""Pairing the scans in one tree of folders with the masks in another, by their names."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lamina import formats
from lamina.datasets.case import SPLIT_NAMES, Split
from lamina.datasets.dataset import Problem
from lamina.datasets.names import folded, pairing_key
from lamina.datasets.text import some

_PATIENT_FOLDER = re.compile(r"(patient|subject|subj|sub|pat|case|p)[ _-]?[0-9]+")


class TreeFile(NamedTuple):
    """A scan or a mask, with the folders that lead to it, and the `series` if it is a slice."""

    path: Path
    name: str
    folders: tuple[str, ...]
    series: str = ""

    @classmethod
    def under(cls, top: Path, path: Path, name: str) -> "TreeFile":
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
        if self.flat:
            return self.key
        return pairing_key(formats.case_name(self.folders[bool(self.split)]))

    @property
    def patient(self) -> str:
        """The patient that a folder such as `patient07` states, or nothing."""
        return next(filter(_PATIENT_FOLDER.fullmatch, self.folders), self.series)


def pair_trees(
    scans: list[TreeFile], labels: list[TreeFile], problems: list[Problem]
) -> dict[TreeFile, TreeFile]:
    """The mask of each scan that has one. Where there is a choice, it is added to `problems`."""
    partners: dict[TreeFile, TreeFile] = {}

    def unpaired() -> tuple[list[TreeFile], list[TreeFile]]:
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
    return partners


def _groups(
    scans: list[TreeFile], labels: list[TreeFile], key: Callable[[TreeFile], object]
) -> list[tuple[list[TreeFile], list[TreeFile]]]:
    """The scans and masks that share a key, for each key that both have."""
    groups: dict[object, tuple[list[TreeFile], list[TreeFile]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((scans, labels)):
        for file in files:
            groups[key(file)][side].append(file)
    return [group for group in groups.values() if all(group)]
