"""Opening a data set or a set of masks: its layout, its cases' names and its dataset.toml."""

from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.datasets.benchmarks import Benchmark, apply_benchmark
from lamina.datasets.case import Case
from lamina.datasets.dataset import BARE_MASKS, Dataset, Problem, refuse
from lamina.datasets.description_file import DESCRIPTION_FILE, read_description
from lamina.datasets.layouts.acdc import with_body_size
from lamina.datasets.layouts.cases_csv import TABLE_FILE
from lamina.datasets.layouts.dicom_export import open_export
from lamina.datasets.layouts.nnunet import describe_masks
from lamina.datasets.layouts.structure_folders import without_scans
from lamina.datasets.listing import entries, file_named, find_masks
from lamina.datasets.names import named
from lamina.datasets.own_output import is_run
from lamina.datasets.partial_labels import as_stated
from lamina.datasets.patients import with_patients
from lamina.datasets.recognition import passed_over, recognise
from lamina.datasets.text import some
from lamina.formats import Found


def open_dataset(
    path: str | Path, benchmark: Benchmark | None = None, *, strict: bool = True
) -> Dataset:
    """List the cases of a folder or a table, reading no voxels.

    Args:
        path: A folder in any of the layouts of docs/datasets.md, or a table such as cases.csv.
        benchmark: Applies the organs and splits that the MERIT paper uses for that public data set.
        strict: If false, fatal faults of the listing are kept in `problems`, for `check` to list.

    Example:
        >>> len(lamina.datasets.open_dataset("data").cases)
        20
    """
    path = Path(path)
    dataset = recognise(path, prefer_drawn=True) or _as_export(path)
    if dataset is None:
        raise LaminaError(_not_a_dataset(path))
    dataset = completed(dataset)
    dataset = replace(dataset, problems=(*dataset.problems, *passed_over(path, dataset.root)))
    if strict:
        refuse(dataset.problems)
    return apply_benchmark(dataset, benchmark) if benchmark else dataset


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
    """This layout shows only in headers. To `predict`, such a folder is just a folder of scans."""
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
