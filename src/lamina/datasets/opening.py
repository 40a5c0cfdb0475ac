"""Opening a data set or a set of masks: its layout, its cases' names and its dataset.toml.

To add a layout, write a function from a folder to a `Dataset` or None, and list it in `_LAYOUTS`.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import DESCRIPTION_FILE, Description, read_description
from lamina.core.errors import LaminaError, warn
from lamina.core.text import some
from lamina.datasets.case import Case
from lamina.datasets.dataset import BARE_MASKS, Dataset, Problem, refuse
from lamina.datasets.layouts.cases_csv import open_predicted, open_table
from lamina.datasets.layouts.challenges import (
    Benchmark,
    apply_benchmark,
    open_acdc,
    open_prepared,
    open_raw_synapse,
    with_body_size,
)
from lamina.datasets.layouts.dicom_export import open_export
from lamina.datasets.layouts.folders import open_folders, open_subjects, without_scans
from lamina.datasets.layouts.nnunet import MANIFEST_FILE, describe_masks, open_nnunet
from lamina.datasets.listing import (
    TABLE_FILE,
    entries,
    file_named,
    find_masks,
    is_predictions,
    is_run,
)
from lamina.datasets.names import named, with_patients
from lamina.datasets.partial_labels import as_stated
from lamina.formats import Found
from lamina.formats.filenames import dangling_message, is_dangling

_LAYOUTS = (open_nnunet, open_acdc, open_raw_synapse, open_folders, open_prepared, open_subjects)
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_COPY = r"([ _-]*(\(\d+\)|copy))*"
# What editors, browsers and spreadsheets make of each name, and how to mend it.
_NEAR_MISSES = {
    TABLE_FILE: (
        re.compile(rf"cases?{_COPY}(\.(csv|tsv|txt|xls[xm]?|ods|numbers))+"),
        f'save it as "CSV UTF-8" under the name {TABLE_FILE}',
    ),
    DESCRIPTION_FILE: (
        re.compile(rf"data[ _]?sets?{_COPY}(\.(toml|tml|txt|rtf|docx?|ya?ml|ini))+"),
        f"save it as plain text under the name {DESCRIPTION_FILE}",
    ),
}


def open_dataset(
    path: str | Path | Dataset, benchmark: Benchmark | None = None, *, strict: bool = True
) -> Dataset:
    """List the cases of a folder or a table, reading no voxels.

    Args:
        path: A folder in any of the layouts of docs/datasets.md, or a table such as cases.csv. A
            data set that is already open will do too.
        benchmark: Applies the organs and splits that the MERIT paper uses for that public data set.
        strict: If false, fatal faults of the listing are kept in `problems`, for `check` to list.

    Example:
        >>> len(lamina.datasets.open_dataset("data").cases)
        20
    """
    dataset = path if isinstance(path, Dataset) else _listed(Path(path))
    if strict:
        refuse(dataset.problems)
    return apply_benchmark(dataset, benchmark) if benchmark else dataset


def _listed(path: Path) -> Dataset:
    dataset = recognise(path, prefer_drawn=True) or _as_export(path)
    if dataset is None:
        raise LaminaError(_not_a_dataset(path))
    dataset = completed(dataset)
    return replace(dataset, problems=(*dataset.problems, *passed_over(path, dataset.root)))


def open_masks(path: str | Path) -> Dataset:
    """List masks, which need have no scans.

    Args:
        path: A data set, a folder of predictions, a bare folder of masks or one mask.

    Example:
        >>> [case.name for case in lamina.datasets.open_masks("mask.nii.gz").cases]
        ['mask']
    """
    path = Path(path)
    dataset = recognise(path) or _as_export(path)
    if dataset is None and is_run(path):
        raise LaminaError(f"{path} is a training run. Make masks from it with `lamina predict`.")
    if dataset is None:
        masks = find_masks(path) if path.is_dir() else [Found(formats.case_name(path), path)]
        # Predictions that were copied without their table still have these beside them.
        masks = [mask for mask in masks if mask.path.parent != path / "uncertainty"]
        masks = without_scans(masks) if path.is_dir() else masks
        cases = tuple(Case(mask.name, (), mask.path) for mask in masks)
        root = path if path.is_dir() else path.parent
        dataset = Dataset(root, BARE_MASKS, describe_masks(root), cases)
    dataset = _described(dataset)
    refuse(dataset.problems)
    for problem in passed_over(path, dataset.root):
        warn(problem.message)
    return dataset


def completed(dataset: Dataset) -> Dataset:
    """What a layout found, less masks with no scan, named and described."""
    message = "has no image and is left out. Add its image, or match their names."
    orphans = [Problem(c.file, f"{c.file} {message}", False) for c in dataset.cases if not c.images]
    cases = tuple(case for case in dataset.cases if case.images)
    return _described(replace(dataset, cases=cases, problems=(*dataset.problems, *orphans)))


def _described(dataset: Dataset) -> Dataset:
    """Name the cases, and let dataset.toml overrule what the layout implies."""
    if not dataset.cases:
        refuse(dataset.problems)
        raise LaminaError(
            f"{dataset.root} ({dataset.layout}) has no cases. Check that its scans are there, in a "
            "format that Lamina reads."
        )
    dataset = with_patients(with_body_size(dataset))
    dataset = replace(dataset, cases=named(dataset.cases))
    file = file_named(dataset.root, DESCRIPTION_FILE)
    if file is not None:
        try:
            both = dataset.description, read_description(file)
            stated = {key: getattr(one, key) for one in both for key in one.model_fields_set}
            dataset = replace(dataset, description=Description.parse(stated, file))
        except LaminaError as error:
            return replace(dataset, problems=(Problem(file, str(error)), *dataset.problems))
    cases, problems = [], list(dataset.problems)
    for case in dataset.cases:
        try:
            cases.append(as_stated(case, dataset.description))
        except LaminaError as error:
            cases.append(case)
            problems.append(Problem(case.file, f"The table of {dataset.root}: {error}"))
    return replace(dataset, cases=tuple(cases), problems=tuple(problems))


def _as_export(path: Path) -> Dataset | None:
    """A DICOM export with its masks. It is tried last, since only its headers give it away."""
    return open_export(path) if path.is_dir() and not is_run(path) else None


def _not_a_dataset(path: Path) -> str:
    held, hints = "is one file", []
    if is_run(path):
        held = "is a training run"
    elif path.is_dir():
        held = f"holds {some(p.name for p in entries(path)) or 'nothing'}"
        hints = [problem.message for problem in passed_over(path, path)]
    fix = (
        "Put scans in images/ and masks of the same names in labels/, or list them in a "
        f"{TABLE_FILE} with the columns image and label."
    )
    return " ".join([f"{path} is not a data set that Lamina knows: it {held}.", fix, *hints])


def recognise(path: Path, *, prefer_drawn: bool = False) -> Dataset | None:
    """The data set or the predictions at `path`, as its layout alone describes them.

    A folder can hold both. It then counts as predictions, unless `prefer_drawn`.
    """
    if is_dangling(path):
        raise LaminaError(dangling_message(path))
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise LaminaError(f"{path} does not exist. Check the path.")
    if path.name.lower() in (DESCRIPTION_FILE, MANIFEST_FILE) and path.is_file():
        path = path.parent
    if is_predictions(path):
        drawn = _by_folders(path) if prefer_drawn and path.is_dir() else None
        if drawn and any(case.label and case.author == "person" for case in drawn.cases):
            message = (
                f"{path} also holds predictions, which are left out. Move them, with their "
                f"{TABLE_FILE} and {DESCRIPTION_FILE}, to a folder of their own."
            )
            return replace(drawn, problems=(*drawn.problems, Problem(path, message, fatal=False)))
        return open_predicted(path)
    if path.is_dir():
        table = file_named(path, TABLE_FILE)
        return open_table(table) if table else _by_folders(path)
    if path.suffix.lower() in _WORKBOOKS:
        raise LaminaError(f'{path} is a workbook. Save it as "CSV UTF-8".')
    return open_table(path) if path.suffix.lower() in (".csv", ".tsv") else None


def is_dataset(folder: Path) -> bool:
    """Whether `folder` holds a data set other than predictions, be it sound or not."""
    try:
        if is_predictions(folder):
            found = _by_folders(folder)
            return bool(found and any(c.label and c.author == "person" for c in found.cases))
        return folder.is_dir() and recognise(folder) is not None
    except LaminaError:
        return True


def passed_over(given: Path, root: Path) -> Iterator[Problem]:
    """The files in `root` that look like a table or a description, but are not read as one."""
    files = entries(root)
    for name, (pattern, fix) in _NEAR_MISSES.items():
        if file_named(root, name) or (name == TABLE_FILE and not given.is_dir()):
            continue
        for file in (file for file in files if pattern.fullmatch(file.name.lower())):
            yield Problem(file, f"{file} is not used. To use it, {fix}.", fatal=False)


def _by_folders(folder: Path) -> Dataset | None:
    return next(filter(None, (layout(folder) for layout in _LAYOUTS)), None)
