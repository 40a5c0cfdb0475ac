"""What a check found: as a value, as JSON and in words."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Any

from lamina.core.description import Description
from lamina.core.geometry import Plane
from lamina.core.palette import label_text
from lamina.datasets.checks.case_summary import CaseSummary
from lamina.datasets.dataset import Dataset, Problem, refuse
from lamina.datasets.splits import FOLDS, always_training

FORMAT_VERSION = 1
LABEL_COLUMNS = ("Label", "Name", "Cases", "Share of voxels", "Role")


@dataclass(frozen=True)
class CheckResult:
    """Fatal problems come first. `description` is complete enough to train from."""

    problems: tuple[Problem, ...]
    description: Description
    summaries: tuple[CaseSummary, ...]
    # Training cases and unlabelled scans that are copies of held-out ones.
    leaks: tuple[str, ...] = ()
    plane: Plane | None = None  # in which the summaries' volumes are cut

    def raise_if_fatal(self) -> None:
        refuse(self.problems)


def as_json(dataset: Dataset, findings: CheckResult) -> dict[str, Any]:
    cases = {case.name: case for case in dataset.cases}
    return {
        "version": FORMAT_VERSION,
        "root": str(dataset.root),
        "layout": dataset.layout,
        "cases": len(cases),
        "patients": len({case.patient for case in dataset.cases}),
        "splits": dict(Counter(case.split for case in dataset.cases if case.split)),
        "unlabelled": len(dataset.unlabelled),
        "description": findings.description.model_dump(mode="json"),
        "plane": findings.plane,
        "labels": _labels(findings),
        "problems": [asdict(p) | {"file": str(p.file)} for p in findings.problems],
        "summaries": [
            asdict(summary)
            | {key: getattr(case, key) for key in ("patient", "split", "drawn", "undrawn")}
            for summary in findings.summaries
            for case in [cases[summary.name]]
        ],
    }


def in_words(dataset: Dataset, findings: CheckResult) -> Iterator[str]:
    patients = {case.patient for case in dataset.cases}
    cases = _count(len(dataset.cases), "case")
    yield f"{dataset.root}: {cases} of {_count(len(patients), 'patient')}"
    yield f"Layout     {dataset.layout}"
    yield f"Splits     {_splits(dataset)}"
    if len(patients) == len(dataset.cases) > 1:
        yield "Patients   one for each case; if some share a patient, say so in a cases.csv"
    if drawn := "; ".join(_partly_drawn(dataset, findings)):
        yield f"Masks      {drawn}"
    summaries = findings.summaries
    if not summaries:
        return
    modality = findings.description.modality
    unstated = modality == "other" and dataset.description.modality is None
    yield f"Modality   {modality}" + "; if it is ct, mr or oct, say so in dataset.toml" * unstated
    if findings.plane:
        yield f"Plane      {findings.plane}"
    slices, rows, columns = (_range(s.shape[axis] for s in summaries) for axis in range(3))
    yield f"Size       across {columns}, down {rows}, slices {slices}"
    if any(s.frames > 1 for s in summaries):
        yield f"Frames     {_range(s.frames for s in summaries)}"
    between, down, across = (_range((s.spacing_mm[n] for s in summaries), " mm") for n in range(3))
    stacks = any(s.shape[0] > 1 for s in summaries)
    yield f"Spacing    across {across}, down {down}" + (f", between slices {between}" * stacks)
    channels = int(median(s.channels for s in summaries))
    for channel in range(channels):
        values = [s.intensity[channel] for s in summaries if s.channels > channel]
        yield (
            f"Intensity  {f'channel {channel}: ' * (channels > 1)}"
            f"mean {fmean(v.mean for v in values):.4g}, SD {fmean(v.std for v in values):.4g}; "
            f"foreground from {median(v.foreground_low for v in values):.4g} "
            f"to {median(v.foreground_high for v in values):.4g}"
        )


def label_rows(findings: CheckResult) -> list[tuple[object, ...]]:
    """A row of `LABEL_COLUMNS` for each label."""
    labels = _labels(findings)
    total = sum(sum(summary.label_voxels.values()) for summary in findings.summaries) or 1
    return [
        (label_text(r["value"]), r["name"], r["cases"], f"{r['voxels'] / total:.2%}", r["role"])
        for r in labels
    ]


def _labels(findings: CheckResult) -> list[dict[str, Any]]:
    description = findings.description
    voxels: Counter[int] = Counter()
    cases: Counter[int] = Counter()
    memberships = description.memberships
    for summary in findings.summaries:
        own: Counter[int] = Counter()
        for value, count in summary.label_voxels.items():
            own.update(dict.fromkeys({value, *memberships.get(value, ())}, count))
        voxels.update(own)
        cases.update(own.keys())
    roles: dict[int | None, str] = {v: f"layer {n}" for n, v in enumerate(description.layers, 1)}
    for left, right in description.mirror_pairs:
        roles |= {left: f"mirrors {label_text(right)}", right: f"mirrors {label_text(left)}"}
    roles |= dict.fromkeys(description.background, "background") | {description.ignore: "ignored"}
    names = description.labels | description.region_labels
    for label, name in description.region_labels.items():
        roles[label] = f"region of {', '.join(map(label_text, description.regions[name]))}"
    for value in description.overlaps:
        names[value], roles[value] = description.name_of(value), "overlap"
    return [
        {
            "value": value,
            "name": names.get(value, ""),
            "role": roles.get(value, ""),
            "cases": cases[value],
            "voxels": voxels[value],
        }
        for value in sorted({*voxels, *names})
    ]


def _partly_drawn(dataset: Dataset, findings: CheckResult) -> Iterator[str]:
    """Nothing, if every scan has a complete mask."""
    ignoring = {s.name for s in findings.summaries if dataset.description.ignore in s.label_voxels}
    kinds = Counter(
        "with labels undrawn"
        if case.undrawn
        else "drawn by slices"
        if case.drawn == "slices"
        else "with unlabelled voxels"
        if case.name in ignoring
        else "complete"
        for case in dataset.cases
        if case.label
    )
    if dataset.unlabelled or kinds.keys() - {"complete"}:
        yield from (f"{count} {kind}" for kind, count in kinds.most_common())
    if scans := dataset.unlabelled:
        patients = _count(len({case.patient for case in scans}), "patient")
        yield f"{_count(len(scans), 'unlabelled scan')} ({patients})"


def _splits(dataset: Dataset) -> str:
    parts = []
    for split in ("train", "valid", "test", None):
        if cases := [case for case in dataset.cases if case.split == split]:
            patients = _count(len({case.patient for case in cases}), "patient")
            parts.append(f"{split or 'not given'} {len(cases)} ({patients})")
    if dataset.folds:
        parts.append(f"training uses the data set's {_count(len(dataset.folds), 'fold')}")
    elif not any(case.split == "valid" for case in dataset.cases):
        pool = {c.patient for c in dataset.cases if c.label and not c.flagged and c.split != "test"}
        count = len(pool - always_training(dataset.cases))
        held_out = math.ceil(count / FOLDS) if count > 1 else 0
        partial = dataset.description.ignore is not None or any(c.undrawn for c in dataset.cases)
        held = "up to " * partial + _count(held_out, "patient")
        parts.append(f"training holds out {held} for validation")
    return "; ".join(parts)


def _range(values: Iterable[float | None], unit: str = "") -> str:
    known = sorted(value for value in values if value is not None)
    if not known:
        return "unknown"
    low, middle, high = (f"{value:.4g}" for value in (known[0], median(known), known[-1]))
    return f"{middle}{unit}" + (f" ({low} to {high})" if low != high else "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
