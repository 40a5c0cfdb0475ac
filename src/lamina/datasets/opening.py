"""Finding which layout a folder has."""

from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.datasets.benchmarks import Benchmark, apply_benchmark
from lamina.datasets.dataset import Case, Dataset, Problem, refuse
from lamina.datasets.description_file import DESCRIPTION_FILE, read_description
from lamina.datasets.layouts.acdc import open_acdc
from lamina.datasets.layouts.cases_csv import TABLE_FILE, open_table
from lamina.datasets.layouts.folders import entries, mask_files, open_folders
from lamina.datasets.layouts.nnunet import MANIFEST_FILE, open_nnunet
from lamina.datasets.layouts.synapse import open_prepared, open_raw_synapse
from lamina.datasets.names import named
from lamina.datasets.text import some
from lamina.description import Description
from lamina.errors import LaminaError

_LAYOUTS = (open_nnunet, open_acdc, open_raw_synapse, open_folders, open_prepared)


def open_dataset(
    path: str | Path, benchmark: Benchmark | None = None, *, strict: bool = True
) -> Dataset:
    """List the cases of a folder or a table, reading no voxels.

    `benchmark` applies the organs and splits that the MERIT paper uses for that public data set.
    Unless `strict`, fatal faults of the listing are kept in `problems`, for `check` to list.
    """
    path = Path(path)
    dataset = _recognise(path)
    if dataset is None:
        held = (
            f"holds {some(p.name for p in entries(path)) or 'nothing'}"
            if path.is_dir()
            else "is one file"
        )
        raise LaminaError(
            f"{path} is not a data set that Lamina knows: it {held}. Put scans in images/ and "
            f"masks of the same names in labels/, or list them in a {TABLE_FILE} with the columns "
            "image and label."
        )
    orphans = [
        Problem(
            case.file,
            f"{case.file} has no image and is left out. Add its image, or match their names.",
            False,
        )
        for case in dataset.cases
        if not case.images
    ]
    cases = tuple(case for case in dataset.cases if case.images)
    dataset = _finish(replace(dataset, cases=cases, problems=(*dataset.problems, *orphans)))
    if strict:
        refuse(dataset.problems)
    return apply_benchmark(dataset, benchmark) if benchmark else dataset


def open_masks(path: str | Path) -> Dataset:
    """Open a data set, a folder of predictions, a bare folder of masks or one mask."""
    path = Path(path)
    dataset = _recognise(path)
    if dataset is None and (path / "plan.json").is_file() and any(path.glob("*.safetensors")):
        raise LaminaError(f"{path} is a training run. Make masks from it with `lamina predict`.")
    if dataset is None:
        files = mask_files(path) if path.is_dir() else [path]
        files = [file for file in files if file.parent != path / "uncertainty"]
        cases = tuple(Case(formats.case_name(file), (), file) for file in files)
        dataset = Dataset(path if path.is_dir() else path.parent, "masks", Description(), cases)
    dataset = _finish(dataset)
    refuse(dataset.problems)
    return dataset


def _recognise(path: Path) -> Dataset | None:
    if not path.exists():
        raise LaminaError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        if path.name.lower() in (DESCRIPTION_FILE, MANIFEST_FILE):
            return _recognise(path.parent)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise LaminaError(f'{path} is a workbook. Save it as "CSV UTF-8".')
        return open_table(path) if path.suffix.lower() in (".csv", ".tsv") else None
    if table := _file_named(path, TABLE_FILE):
        return open_table(table)
    return next(filter(None, (layout(path) for layout in _LAYOUTS)), None)


def _finish(dataset: Dataset) -> Dataset:
    """Name the cases, and let dataset.toml overrule what the layout implies."""
    if not dataset.cases:
        refuse(dataset.problems)
        raise LaminaError(
            f"{dataset.root} ({dataset.layout}) has no cases. Check that its scans are there, in a "
            "format that Lamina reads."
        )
    dataset = replace(dataset, cases=named(dataset.cases))
    file = _file_named(dataset.root, DESCRIPTION_FILE)
    if file is None:
        return dataset
    try:
        stated = read_description(file).model_dump(exclude_unset=True)
        implied = dataset.description.model_dump(exclude_unset=True)
        return replace(dataset, description=Description.parse(implied | stated, file))
    except LaminaError as error:
        return replace(dataset, problems=(Problem(file, str(error)), *dataset.problems))


def _file_named(folder: Path, name: str) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() == name), None)
