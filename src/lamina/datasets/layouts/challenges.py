"""The ACDC and Synapse (BTCV) challenges: their layouts, and the MERIT paper's organs and splits.

ACDC is Bernard et al., IEEE TMI 2018. The splits are those of Rahman and Marculescu, MIDL 2023,
who use the copies that TransUNet and MT-UNet prepared.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.files import read_text
from lamina.core.tables import column_key, same_id
from lamina.core.text import some
from lamina.datasets.case import SPLIT_NAMES, Case, Split
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts.folders import open_folders
from lamina.datasets.listing import entries, subfolders

ACDC = Description(
    modality="mr", labels={1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
)

_LAYOUT = "ACDC"
_SCAN = re.compile(r"patient\d+_(frame\d+|4d)(_gt)?\.nii(\.gz)?")
_FRAME = re.compile(r"(patient\d+)_frame(\d+)(_gt)?\.nii(\.gz)?")

_PREPARED_FOLDERS: dict[str, Split] = {"train_npz": "train", "test_vol_h5": "test", **SPLIT_NAMES}
_PREPARED_PATIENT = re.compile(r"(case|patient)_?[0-9]+(?![^_.])", re.IGNORECASE)

Benchmark = Literal["synapse", "acdc"]

SYNAPSE_RAW_ORGANS = {
    1: "spleen",
    2: "right kidney",
    3: "left kidney",
    4: "gallbladder",
    5: "oesophagus",
    6: "liver",
    7: "stomach",
    8: "aorta",
    9: "inferior vena cava",
    10: "portal and splenic veins",
    11: "pancreas",
    12: "right adrenal gland",
    13: "left adrenal gland",
}
SYNAPSE_UNSCORED = (5, 9, 10, 12, 13)
SYNAPSE_PREPARED_ORGANS = {
    1: "aorta",
    2: "gallbladder",
    3: "left kidney",
    4: "right kidney",
    5: "liver",
    6: "pancreas",
    7: "spleen",
    8: "stomach",
}

_PATIENT_NAMES = {"synapse": r"(?:img|case)([0-9]{4})", "acdc": r"(?:patient|case)_?([0-9]{3})"}
_PATIENTS = {"synapse": {*range(1, 11), *range(21, 41)}, "acdc": set(range(1, 101))}
_TEST = {
    "synapse": {1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38},
    "acdc": {2, 3, 8, 9, 12, 14, 17, 24, 42, 48, 49, 53, 55, 64, 67, 79, 81, 88, 92, 95},
}
_VALID = {"synapse": set(), "acdc": {19, 21, 29, 33, 41, 50, 61, 71, 76, 80}}


def open_acdc(root: Path) -> Dataset | None:
    """A folder for each patient, with its annotated frames and `Info.cfg`."""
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


def open_raw_synapse(root: Path) -> Dataset | None:
    """Two folders, `img` and `label`, whose names say which organs their values are."""
    top = root
    for wrapper in ("abdomen", "rawdata"):
        top = subfolders(top).get(wrapper, top)
    training = subfolders(top).get("training", top)
    if not {"img", "label"} <= subfolders(training).keys():
        return None
    dataset = open_folders(top)
    if dataset is None or not all(
        re.fullmatch(r"(img|label)[0-9]{4}\.nii(\.gz)?", case.file.name) for case in dataset.cases
    ):
        return None
    description = Description(modality="ct", labels=SYNAPSE_RAW_ORGANS)
    return replace(dataset, root=root, layout="Synapse", description=description)


def open_prepared(root: Path) -> Dataset | None:
    """A folder per split, whose files each hold an image and its label: a slice, or a volume."""
    cases = []
    for name, folder in subfolders(root).items():
        for path in entries(folder) if name in _PREPARED_FOLDERS else ():
            if path.suffix.lower() in (".npz", ".h5", ".hdf5"):
                stem = formats.case_name(path)
                patient = match[0] if (match := _PREPARED_PATIENT.match(stem)) else ""
                cases.append(Case(stem, (path,), path, patient, _PREPARED_FOLDERS[name]))
    if not cases:
        return None
    # Many keep their own scans in this layout, so only the folder's name says whose they are.
    # The prepared CT is already windowed to [0, 1], and must not be taken for Hounsfield units.
    title = root.resolve().name.lower()
    if "synapse" in title:
        description = Description(modality="other", labels=SYNAPSE_PREPARED_ORGANS)
    else:
        description = ACDC if "acdc" in title else Description()
    return Dataset(root, "prepared arrays", description, tuple(cases))


def apply_benchmark(dataset: Dataset, benchmark: Benchmark) -> Dataset:
    """Give `dataset` the paper's splits and organs. No label is ever renumbered.

    Any other data set is left as it is, with a warning among its problems.

    Synapse has no validation split: a copy's own stands, or else `assign_splits` holds out some
    training scans, so that nothing is selected on the test scans.
    """
    if benchmark not in _PATIENTS:
        raise LaminaError(f"{benchmark!r} is not a benchmark. Use {' or '.join(_PATIENTS)}.")
    numbers = [_number(benchmark, case) for case in dataset.cases]
    pairs = list(zip(dataset.cases, numbers, strict=True))
    strangers = [c.name for c, n in pairs if n is None and c.split != "test" and c.label]
    if strangers or not any(numbers):
        message = (
            f"{dataset.root} is not the {benchmark} benchmark, which has no case like "
            f"{some(strangers or [dataset.cases[0].name], 3)}. Its own labels and splits stand."
        )
        return replace(dataset, problems=(*dataset.problems, Problem(dataset.root, message, False)))
    # The challenges' own test patients are no part of the paper.
    cases = tuple(replace(case, split=_split(benchmark, case, n)) for case, n in pairs if n)
    problems = dataset.problems
    if absent := sorted(_PATIENTS[benchmark] - set(numbers)):
        message = (
            f"{dataset.root} lacks {len(absent)} of the {benchmark} benchmark's patients "
            f"({len(_TEST[benchmark].intersection(absent))} of its test patients): {some(absent)}. "
            "Scores are comparable with the paper's only on the whole set."
        )
        problems += (Problem(dataset.root, message, fatal=False),)
    labels = dataset.description.labels
    dropped: tuple[int, ...] = ()
    if benchmark == "acdc":
        labels = labels or ACDC.labels
    elif set(labels) - {0} == set(SYNAPSE_RAW_ORGANS):
        dropped = SYNAPSE_UNSCORED
    else:
        labels = labels or SYNAPSE_PREPARED_ORGANS
    description = dataset.description.model_copy(
        update={
            "modality": "mr" if benchmark == "acdc" else dataset.description.modality,
            "labels": {value: name for value, name in labels.items() if value not in dropped},
            "spellings": {
                v: names for v, names in dataset.description.spellings.items() if v not in dropped
            },
            "mirror_pairs": tuple(
                p for p in dataset.description.mirror_pairs if p[0] not in dropped
            ),
        }
    )
    return replace(
        dataset, description=description, cases=cases, problems=problems, folds=(), dropped=dropped
    )


def _number(benchmark: Benchmark, case: Case) -> int | None:
    """The benchmark's number for this case's patient, if it is one of its patients."""
    match = re.fullmatch(_PATIENT_NAMES[benchmark], case.patient)
    return int(match[1]) if match and int(match[1]) in _PATIENTS[benchmark] else None


def _split(benchmark: Benchmark, case: Case, number: int) -> Split:
    if number in _TEST[benchmark]:
        return "test"
    if benchmark == "synapse":
        return case.split or "train"
    return "valid" if number in _VALID[benchmark] else "train"
