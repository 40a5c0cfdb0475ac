"""Masks that are folders with a file for each structure, as TotalSegmentator's are."""

from collections import Counter, defaultdict
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset
from lamina.datasets.layouts.tree_pairing import TreeFile
from lamina.datasets.listing import subfolders
from lamina.formats import Found
from lamina.formats.anatomy import term_for
from lamina.formats.per_label import volumes_in

_MASKS = "segmentations"
_KNOWN_SHARE = 1 / 3  # of a folder's files that are named after anatomy, for it to be one mask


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
    from lamina.cohort.records import Records  # which builds on the layouts

    folders = {}
    for folder in {mask.path.parent for mask in masks if mask.path.is_file()}:
        names = [formats.case_name(path) for path in volumes_in(folder)]
        predicted = Records(folder.parent).file(folder.name).is_file()
        if names and (predicted or _are_structures(names)):
            case = folder.absolute().parent if folder.name == _MASKS else folder
            folders[folder] = Found(formats.case_name(case), folder)
    return list(dict.fromkeys(folders.get(mask.path.parent, mask) for mask in masks))


def _are_structures(names: list[str]) -> bool:
    """A name that ends in a number may be a patient's, as `gtv_1` and `gtv_2` are."""
    plain = [name for name in names if not name[-1:].isdigit()]
    if len(plain) < 2:
        return False
    terms = {term for name in plain if (term := term_for(name, {}))}
    return len(terms) >= max(2, min(_KNOWN_SHARE * len(names), 10))
