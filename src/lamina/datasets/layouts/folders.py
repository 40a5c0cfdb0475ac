"""Images in one folder and masks in another, paired by name, perhaps under a folder per split."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts import dicom_slices, structure_folders
from lamina.datasets.layouts.dicom_export import by_reference
from lamina.datasets.layouts.tree_pairing import TreeFile, pair_trees
from lamina.datasets.listing import find_masks, find_scans, subfolders
from lamina.datasets.names import folded
from lamina.datasets.own_output import is_predictions, open_predictions

FOLDERS_LAYOUT = "two folders"
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "scans")
MASK_FOLDERS = ("labels", "label", "masks", "mask", "segmentations", "annotations", "gt")

_NNUNET_ENDINGS = ("", "tr", "va", "ts")


def open_folders(root: Path) -> Dataset | None:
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
        if images:  # a model's masks serve only where there are no others
            yield images, min(masks, key=is_predictions, default=None), split


def _cases(
    root: Path, images: Path, masks: Path | None, split: Split | None, problems: list[Problem]
) -> Iterator[Case]:
    """A case for every image, and one for every mask that has no image."""
    predicted: dict[Path, Case] = {}
    labels = []
    if masks and is_predictions(masks):
        predicted = {case.label: case for case in open_predictions(masks).cases if case.label}
        labels = [TreeFile(path, formats.case_name(path), ()) for path in predicted]
        message = f"{masks} holds a model's masks. To train on them, review them first."
        problems.append(Problem(masks, message, fatal=False))
    elif masks:
        labels = [TreeFile.under(masks, found.path, found.name) for found in find_masks(masks)]
    scans = list(_scans(images, labels))
    scans = _with_slices_alone(root, images, scans, labels)
    if masks and not predicted:
        labels = structure_folders.beside_scans(masks, labels, scans)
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


def _scans(images: Path, labels: list[TreeFile]) -> Iterator[TreeFile]:
    """The scans in a folder. Series that have a mask each are not joined into their stack."""
    keys = {label.key for label in labels}
    for found in find_scans(images):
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
    if not dicom_slices.are_slice_masks([label.path for label in labels]):
        return scans
    names = {scan.key for scan in scans if scan.path.is_dir()}
    result = []
    for scan in scans:
        # A series with a volume of its own name is whole, and its headers need not be read again.
        own = [mask.path for mask in masks.get(scan.key, ())]
        whole = own and scan.path.is_dir() and not dicom_slices.are_slice_masks(own[:1])
        files = [] if whole else dicom_slices.series_files(scan.path)
        slices = [TreeFile.under(images, file, formats.case_name(file)) for file in files]
        theirs = [
            mask.path
            for file in slices
            for mask in masks.get(file.key, ())
            if mask.folders == file.folders or (mask.flat and mask.key not in names)
        ]
        if dicom_slices.are_slice_masks(theirs):
            series = dicom_slices.series_patient(files, root)
            result += [s._replace(path=dicom_slices.alone(s.path), series=series) for s in slices]
        else:
            result.append(scan)
    return result
