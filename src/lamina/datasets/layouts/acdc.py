"""The ACDC challenge's layout (Bernard et al., IEEE TMI 2018): a folder for each patient."""

import re
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.core.tables import column_key, same_id
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset
from lamina.datasets.listing import entries, subfolders
from lamina.datasets.text import read_text

ACDC = Description(
    modality="mr", labels={1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
)

_LAYOUT = "ACDC"
_SCAN = re.compile(r"patient\d+_(frame\d+|4d)(_gt)?\.nii(\.gz)?")
_FRAME = re.compile(r"(patient\d+)_frame(\d+)(_gt)?\.nii(\.gz)?")


def open_acdc(root: Path) -> Dataset | None:
    top = subfolders(root).get("database", root)
    parents: list[tuple[Path, Split | None]] = [(top, None)]
    parents += [
        (p, SPLIT_NAMES[name]) for name, p in subfolders(top).items() if name in SPLIT_NAMES
    ]
    cases = _frames(root, None)
    for parent, split in parents:
        for name, folder in subfolders(parent).items():
            if re.fullmatch(r"patient\d+", name):
                cases += _frames(folder, split)
    return Dataset(root, _LAYOUT, ACDC, tuple(cases)) if cases else None


def with_cines(dataset: Dataset) -> Dataset:
    """`dataset` with each patient's whole cine, which has no mask but can be segmented."""
    if dataset.layout != _LAYOUT:
        return dataset
    patients = {case.file.parent: case for case in dataset.cases}
    cines = [
        Case(formats.case_name(path), (path,), None, case.patient, case.split)
        for folder, case in patients.items()
        for path in entries(folder)
        if formats.case_name(path) == f"{case.patient}_4d"
    ]
    return replace(dataset, cases=(*dataset.cases, *cines))


def with_body_size(dataset: Dataset) -> Dataset:
    """`dataset` with the height and weight in ACDC's `Info.cfg`, in whatever layout lists them."""
    cases = []
    for case in dataset.cases:
        if _SCAN.fullmatch(case.file.name):
            info = _info(case.file.with_name("Info.cfg"))
            sizes = {key: info.get(key, "") for key in ("height", "weight")}
            case = case.filled_from(Case(case.name, (), None).with_cells(sizes))
        cases.append(case)
    return replace(dataset, cases=tuple(cases))


def _frames(folder: Path, split: Split | None) -> list[Case]:
    files: dict[tuple[str, int], dict[bool, Path]] = {}
    for path in entries(folder):
        if (match := _FRAME.fullmatch(path.name)) and match[1] == folder.resolve().name.lower():
            files.setdefault((match[1], int(match[2])), {})[bool(match[3])] = path
    info = _info(folder / "Info.cfg") if files else {}
    cases = []
    for (patient, frame), paths in files.items():
        image, label = paths.get(False), paths.get(True)
        cells = {"group": info["group"]} if "group" in info else {}
        for phase in ("ED", "ES"):
            if same_id(info.get(phase.lower(), ""), str(frame)):
                cells["phase"] = phase
        name = formats.case_name(image or paths[True]).removesuffix("_gt")
        cases.append(Case(name, (image,) if image else (), label, patient, split).with_cells(cells))
    return cases


def _info(path: Path) -> dict[str, str]:
    lines = read_text(path).splitlines() if path.is_file() else []
    pairs = (re.split(r"[:=\t]", line.partition("#")[0].strip(), maxsplit=1) for line in lines)
    return {column_key(pair[0]): pair[1].strip().strip("\"';") for pair in pairs if pair[1:]}
