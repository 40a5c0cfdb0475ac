"""What `predict` is asked to segment: the cases, each with an output name of its own."""

from collections.abc import Sequence
from pathlib import Path

from lamina.datasets import Case, Dataset, open_dataset
from lamina.datasets.names import named
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.formats import find_scans
from lamina.prediction.outputs import RECORDS

_DESCRIPTIONS = {"cases.csv", "dataset.json"}


def open_inputs(inputs: Sequence[Path], out: Path) -> Dataset:
    """Scans and folders of scans, or one data set."""
    if not inputs:
        raise LaminaError("There is nothing to segment. Give a scan or a folder of scans.")
    for path in inputs:
        if not path.exists():
            raise LaminaError(f"{path} does not exist. Give a scan or a folder of scans.")
    if len(inputs) == 1 and _is_dataset(inputs[0]):
        return open_dataset(inputs[0])
    found = {
        scan.path.resolve(): Case(scan.name, (scan.path,), None)
        for path in inputs
        for scan in find_scans(path)
        if not _is_earlier_output(scan.path, path, out)
    }
    if not found:
        raise LaminaError(
            f"{', '.join(map(str, inputs))} holds no scan in a format that Lamina reads. "
            "docs/formats.md lists the formats."
        )
    return Dataset(inputs[0], "scans", Description(), named(list(found.values())))


def _is_dataset(path: Path) -> bool:
    names = {child.name.casefold() for child in path.iterdir()} if path.is_dir() else set()
    paired = "images" in names and bool(names & {"labels", "masks"})
    return path.suffix.lower() == ".csv" or paired or bool(names & _DESCRIPTIONS)


def _is_earlier_output(scan: Path, given: Path, out: Path) -> bool:
    """Whether `scan` is only there because an output folder lies inside the input folder."""
    inside = scan.resolve().is_relative_to(out.resolve())
    return inside and not given.resolve().is_relative_to(out.resolve()) and (out / RECORDS).is_dir()
