"""Images in one folder and masks in another, paired by name, perhaps under a folder per split.

A mask may itself be a folder, with a file for each structure, as TotalSegmentator's are.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lamina import formats
from lamina.core.description import Description
from lamina.core.text import folded, some
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts.cases_csv import open_predicted
from lamina.datasets.layouts.dicom_export import (
    alone,
    are_slice_masks,
    by_reference,
    series_files,
    series_patient,
)
from lamina.datasets.listing import (
    entries,
    find_masks,
    is_own_output,
    is_predictions,
    subfolders,
)
from lamina.datasets.names import pairing_key
from lamina.formats import Found
from lamina.formats.anatomy import term_for
from lamina.formats.per_label import is_written_per_label, volumes_in

_PATIENT_FOLDER = re.compile(r"(patient|subject|subj|sub|pat|case|p)[ _-]?[0-9]+")

FOLDERS_LAYOUT = "two folders"
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "scans")
MASK_FOLDERS = ("labels", "label", "masks", "mask", "segmentations", "annotations", "gt")

_NNUNET_ENDINGS = ("", "tr", "va", "ts")

_DATASTORE, _APPROVED = "datastore_v2.json", "final"
_PROPOSALS = re.compile(
    r"(preds?|predict(ed|ions?)|propos(ed|als?)|un(reviewed|checked|approved)|auto(matic)?"
    r"|inference|pseudo)([ _-]?(labels?|masks?|segs?|segmentations?))?"
)
_MASKS = "segmentations"
_KNOWN_SHARE = 1 / 3  # of a folder's files that are named after anatomy, for it to be one mask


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


def open_folders(root: Path) -> Dataset | None:
    """The data set of a folder of scans beside a folder of masks, or None if there is none."""
    cases: list[Case] = []
    problems: list[Problem] = []
    places = list(_places(root))
    if not any(masks for _, masks, _ in places):
        return None
    for images, masks, split in places:
        cases += _cases(root, images, masks, split, problems)
    return Dataset(root, FOLDERS_LAYOUT, Description(), tuple(cases), tuple(problems))


def is_mask_folder(path: Path) -> bool:
    """Whether `path` is named as a folder of masks, and lies beside a folder of images."""
    name = folded(path.name)
    for ending in _NNUNET_ENDINGS:
        if name.endswith(ending) and name.removesuffix(ending) in MASK_FOLDERS and path.is_dir():
            return any(images + ending in subfolders(path.parent) for images in IMAGE_FOLDERS)
    return False


def _places(root: Path) -> Iterator[tuple[Path, Path | None, Split | None]]:
    """Each folder of images, with its folder of masks and its split."""
    parents: list[tuple[Path, Split | None]] = [(root, None)]
    parents += [
        (p, SPLIT_NAMES[name]) for name, p in subfolders(root).items() if name in SPLIT_NAMES
    ]
    for parent, split in parents:
        inside = subfolders(parent)
        images = next((inside[name] for name in IMAGE_FOLDERS if name in inside), None)
        masks = [inside[name] for name in MASK_FOLDERS if name in inside]
        if not images and _is_monai_label(parent):
            images = parent
        if images:  # a model's masks serve only where there are no others
            yield images, min(masks, key=is_predictions, default=None), split


def _is_monai_label(folder: Path) -> bool:
    """MONAI Label keeps scans at the top, approved masks in labels/final, and others beside it."""
    labels = subfolders(folder).get("labels")
    return bool(labels and ((folder / _DATASTORE).exists() or _APPROVED in subfolders(labels)))


def _drawn_masks(masks: Path, problems: list[Problem]) -> list[TreeFile]:
    """The masks in a folder, less any subfolder of a model's proposals that nobody approved."""
    inside = subfolders(masks)
    is_store = (masks.parent / _DATASTORE).exists() or {_APPROVED, "original"} <= inside.keys()
    proposed = [
        folder
        for name, folder in inside.items()
        if (name != _APPROVED if is_store else _PROPOSALS.fullmatch(name))
    ]
    for folder in filter(entries, proposed):
        message = (
            f"{folder} is left out, as its name marks masks that nobody has approved. To use any, "
            "move them out of it, or list them in a cases.csv."
        )
        problems.append(Problem(folder, message, fatal=False))
    top = masks / inside[_APPROVED].name if is_store and _APPROVED in inside else masks
    found = (mask for mask in find_masks(top) if {*proposed}.isdisjoint(mask.path.parents))
    return [TreeFile.under(top, mask.path, mask.name) for mask in found]


def _cases(
    root: Path, images: Path, masks: Path | None, split: Split | None, problems: list[Problem]
) -> Iterator[Case]:
    """A case for every image, and one for every mask that has no image."""
    predicted: dict[Path, Case] = {}
    labels = []
    if masks and is_predictions(masks):
        predicted = {case.label: case for case in open_predicted(masks).cases if case.label}
        labels = [TreeFile(path, formats.case_name(path), ()) for path in predicted]
        message = f"{masks} holds a model's masks. To train on them, review them first."
        problems.append(Problem(masks, message, fatal=False))
    elif masks:
        labels = _drawn_masks(masks, problems)
    scans = list(_scans(images, masks, labels))
    scans = _with_slices_alone(root, images, scans, labels)
    if masks and not predicted:
        labels = beside_scans(masks, labels, scans)
    partners = pair_trees(scans, labels, problems)
    partners |= _by_reference(scans, labels, partners)
    for scan in scans:
        label = partners[scan].path if scan in partners else None
        case = Case(scan.name, (scan.path,), label, scan.patient, split or scan.split)
        own = predicted.get(label) if label else None
        yield replace(case, author=own.author, flagged=own.flagged) if own else case
    taken = set(partners.values())
    for file in (file for file in labels if file not in taken):
        yield Case(file.name, (), file.path, file.patient, split or file.split)


def _scans(images: Path, masks: Path | None, labels: list[TreeFile]) -> Iterator[TreeFile]:
    """The scans in a folder. Series that have a mask each are not joined into their stack."""
    keys = {label.key for label in labels}
    for found in formats.find_scans(images, lambda path: path == masks or is_own_output(path)):
        parts = [TreeFile.under(images, part.path, part.name) for part in found.parts]
        homes = {part.home for part in parts}
        if keys & {*(part.key for part in parts), *(homes if len(homes) > 1 else ())}:
            yield from parts
        else:
            yield TreeFile.under(images, found.path, found.name)


def _by_reference(
    scans: list[TreeFile], labels: list[TreeFile], paired: dict[TreeFile, TreeFile]
) -> dict[TreeFile, TreeFile]:
    """An RTSTRUCT or a SEG that no name pairs says itself which scan it is of."""
    taken, doubts = set(paired.values()), list[Problem]()
    free = {file.path: file for file in scans if file not in paired}
    masks = {file.path: file for file in labels if file not in taken}
    found = by_reference(list(free), list(masks), doubts)
    unclear = {problem.file for problem in doubts}
    return {free[scan]: masks[mask] for scan, mask in found.items() if mask not in unclear}


def _with_slices_alone(
    root: Path, images: Path, scans: list[TreeFile], labels: list[TreeFile]
) -> list[TreeFile]:
    """`scans`, with each DICOM series whose files have masks of their own taken file by file."""
    masks: dict[str, list[TreeFile]] = defaultdict(list)
    for label in labels:
        masks[label.key].append(label)
    if not are_slice_masks([label.path for label in labels]):
        return scans
    names = {scan.key for scan in scans if scan.path.is_dir()}
    result = []
    for scan in scans:
        # A series with a volume of its own name is whole, and its headers need not be read again.
        own = [mask.path for mask in masks.get(scan.key, ())]
        whole = own and scan.path.is_dir() and not are_slice_masks(own[:1])
        files = [] if whole else series_files(scan.path)
        slices = [TreeFile.under(images, file, formats.case_name(file)) for file in files]
        theirs = [
            mask.path
            for file in slices
            for mask in masks.get(file.key, ())
            if mask.folders == file.folders or (mask.flat and mask.key not in names)
        ]
        if are_slice_masks(theirs):
            series = series_patient(files, root)
            result += [s._replace(path=alone(s.path), series=series) for s in slices]
        else:
            result.append(scan)
    return result


def open_subjects(root: Path) -> Dataset | None:
    """A folder for each subject, with one scan beside a folder `segmentations`."""
    cases = []
    for subject in subfolders(root).values():
        masks = subject / _MASKS
        if masks.is_dir() and len(scans := volumes_in(subject)) == 1 and volumes_in(masks):
            cases.append(Case(subject.name, (scans[0],), masks))
    return Dataset(root, "TotalSegmentator", Description(), tuple(cases)) if cases else None


def beside_scans(top: Path, labels: list[TreeFile], scans: list[TreeFile]) -> list[TreeFile]:
    """`labels`, with a folder in place of its files if a scan has its name and not theirs."""
    keys = {scan.key for scan in scans}
    homes = Counter(scan.home for scan in scans)
    inside: dict[Path, list[TreeFile]] = defaultdict(list)
    for label in labels:
        inside[label.path.parent].append(label)
    folders = {}
    for folder, files in inside.items():
        whole = TreeFile.under(top, folder, folder.name) if folder != top else None
        volumes = whole and sorted(file.path for file in files) == volumes_in(folder)
        owned = whole and (whole.key in keys or homes[files[0].home] == 1)
        if whole and volumes and owned and not any(file.key in keys for file in files):
            folders[folder] = whole
    # Where every folder has one file, these are whole masks under names of their own.
    if all(len(inside[folder]) == 1 for folder in folders):
        return labels
    return list(dict.fromkeys(folders.get(label.path.parent, label) for label in labels))


def without_scans(masks: list[Found]) -> list[Found]:
    """`masks`, with a folder in place of its files if those are named after structures."""
    folders = {}
    for folder in {mask.path.parent for mask in masks if mask.path.is_file()}:
        names = [formats.case_name(path) for path in volumes_in(folder)]
        if names and (_are_structures(names) or is_written_per_label(folder)):
            case = folder.absolute().parent if folder.name == _MASKS else folder
            folders[folder] = Found(formats.case_name(case), folder)
    return list(dict.fromkeys(folders.get(mask.path.parent, mask) for mask in masks))


def _are_structures(names: list[str]) -> bool:
    """Whether enough names are anatomical. One like `gtv_1` may be a patient's, so is not."""
    plain = [name for name in names if not name[-1:].isdigit()]
    if len(plain) < 2:
        return False
    terms = {term for name in plain if (term := term_for(name, {}))}
    return len(terms) >= max(2, min(_KNOWN_SHARE * len(names), 10))
