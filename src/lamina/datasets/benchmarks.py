"""The organs and splits of the MERIT paper's two benchmarks (Rahman and Marculescu, MIDL 2023)."""

import re
from dataclasses import replace
from typing import Literal

from lamina.core.errors import LaminaError
from lamina.datasets.case import Case, Split
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.layouts.acdc import ACDC
from lamina.datasets.text import some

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
