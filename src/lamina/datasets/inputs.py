"""What `predict` is asked to segment: the scans alone, each with an output name of its own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.datasets.dataset import Dataset, is_present, refuse
from lamina.datasets.layouts import acdc
from lamina.datasets.layouts.folders import FOLDERS_LAYOUT, is_mask_folder
from lamina.datasets.listing import entries
from lamina.datasets.loose_scans import LooseScans
from lamina.datasets.names import folded, named, scan_of_mask
from lamina.datasets.opening import completed
from lamina.datasets.own_output import is_own_output, is_run
from lamina.datasets.patients import from_headers, with_identifiers
from lamina.datasets.recognition import passed_over, recognise
from lamina.datasets.text import some

_SCANS = "scans"  # the layout of scans that belong to no data set


def open_inputs(
    inputs: Sequence[Path],
    *,
    short_axis: bool = False,
    identifiers: bool = False,
    stack: bool = False,
    folders: str | None = None,
) -> Dataset:
    """List the scans in files, folders and data sets, less masks and Lamina's own output.

    Args:
        inputs: What `lamina predict` is given. A file that is named here is always taken.
        short_axis: Of each cardiac MR study, take only the short-axis cine.
        identifiers: Name patients and visits by DICOM's patient ID and study date, not by codes.
        stack: Take each folder of numbered pictures as one volume.
        folders: What the folders below each input stand for, such as `patient/visit/eye`.

    Example:
        >>> from pathlib import Path
        >>> [case.name for case in lamina.datasets.open_inputs([Path("scan.nii.gz")]).cases]
        ['scan']
    """
    if not inputs:
        raise LaminaError("There is nothing to segment. Give a scan or a folder of scans.")
    loose = LooseScans(short_axis, stack, folders)
    dataset = _merged(inputs, [_open(path, loose) for path in inputs])
    cases = dataset.cases
    if dataset.layout == _SCANS:
        cases = named([loose.renamed(case) for case in from_headers(cases)])
    return replace(dataset, cases=with_identifiers(cases) if identifiers else cases)


def _merged(inputs: Sequence[Path], parts: list[Dataset]) -> Dataset:
    if not any(part.cases for part in parts):
        raise LaminaError(
            f"{some(inputs)} holds no scan in a format that Lamina reads. "
            "docs/formats.md lists the formats."
        )
    first, *others = parts
    if not others:
        return first
    for other in others:
        if other.description.spacing_mm != first.description.spacing_mm:
            raise LaminaError(
                f"{first.root} and {other.root} do not state the same spacing_mm. "
                "Predict them into two folders."
            )
    cases = {
        os.path.realpath(case.file): replace(case, patient="")
        if case.patient == case.name
        else case
        for part in parts
        for case in part.cases
    }
    description = Description(spacing_mm=first.description.spacing_mm)
    return Dataset(first.root, _SCANS, description, tuple(cases.values()))


def _open(path: Path, loose: LooseScans) -> Dataset:
    if not (os.path.lexists(path) or is_present(path)):
        raise LaminaError(f"{path} does not exist. Give a scan or a folder of scans.")
    if is_run(path):
        raise LaminaError(f"{path} is a training run. Give it first, as the model, then the scans.")
    dataset = recognise(path, prefer_drawn=True) if path.exists() else None
    if dataset and not _only_predicted(dataset):
        if loose.stack or loose.folders:
            raise LaminaError(
                f"{path} is a data set ({dataset.layout}), which says itself what its cases are. "
                "Leave out --stack and --folders, or give its folder of scans."
            )
        dataset = completed(acdc.with_cines(dataset))
        refuse(dataset.problems)
    else:
        walk = _Walk()
        found = {os.path.realpath(scan.path): scan for scan in formats.find_scans(path, walk.skips)}
        if walk.masks:
            warn(f"Left out, as masks: {some(walk.masks)}. To segment one, name it as an input.")
        dataset = Dataset(path, _SCANS, Description(), loose.cases(path, list(found.values())))
    for problem in passed_over(path, path) if path.is_dir() and dataset.layout != _SCANS else ():
        warn(problem.message)
    return dataset


def _only_predicted(dataset: Dataset) -> bool:
    """Predicting scans/ into masks/ makes no data set of their parent, which may hold others."""
    drawn = (case.label and case.author == "person" for case in dataset.cases)
    return dataset.layout == FOLDERS_LAYOUT and not any(drawn)


@dataclass
class _Walk:
    """Passes over Lamina's output, and notes the masks that it passes over."""

    masks: dict[Path, None] = field(default_factory=dict)
    names: dict[Path, set[str]] = field(default_factory=dict)

    def skips(self, path: Path) -> bool:
        if is_own_output(path):
            return True
        if is_mask_folder(path) or self._lies_beside_its_scan(path):
            self.masks[path] = None
        return path in self.masks

    def _lies_beside_its_scan(self, path: Path) -> bool:
        scan = scan_of_mask(formats.case_name(path))
        if scan is None or not formats.is_scan_file(path):
            return False
        if path.parent not in self.names:
            scans = filter(formats.is_scan_file, entries(path.parent))
            self.names[path.parent] = {folded(formats.case_name(file)) for file in scans}
        return scan in self.names[path.parent]
