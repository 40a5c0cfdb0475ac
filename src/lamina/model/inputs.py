"""What `predict` is asked to segment: the cases, each with an output name of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina.datasets import Case, Dataset, assign_splits, open_dataset, parse_split
from lamina.datasets.names import named
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.formats import find_scans
from lamina.model.info import ModelInfo
from lamina.model.outputs import RECORDS

_DESCRIPTIONS = {"cases.csv", "dataset.json"}


def open_inputs(inputs: Sequence[Path], split: str | None, info: ModelInfo, out: Path) -> Dataset:
    """Scans and folders of scans; or one data set, whole or by `split`."""
    if not inputs:
        raise LaminaError("There is nothing to segment. Give a scan or a folder of scans.")
    for path in inputs:
        if not path.exists():
            raise LaminaError(f"{path} does not exist. Give a scan or a folder of scans.")
    if split is not None and len(inputs) > 1:
        raise LaminaError(f"--split takes one data set, not {len(inputs)} inputs.")
    if split is not None or (len(inputs) == 1 and _is_dataset(inputs[0])):
        return _from_dataset(inputs[0], split, info)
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


def _from_dataset(path: Path, split: str | None, info: ModelInfo) -> Dataset:
    origin = info.provenance
    dataset = open_dataset(path, origin.get("benchmark") if split else None)
    if split is None:
        return dataset
    wanted = parse_split(split)
    if wanted != "test":  # divide the patients as the model's training did
        dataset = assign_splits(dataset, 0, origin.get("fold"))
    cases = tuple(case for case in dataset.cases if case.split == wanted)
    if not cases:
        raise LaminaError(
            f"{path} has no {wanted} cases. Name another split, or leave --split out."
        )
    return replace(dataset, cases=cases)
