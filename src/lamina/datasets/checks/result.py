"""What a check found: as a value, as JSON and in words."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from html import escape
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from lamina.core.description import Description
from lamina.core.display import chosen_table, counted, html_table, to_frame
from lamina.core.errors import LaminaWarning
from lamina.core.geometry import Plane
from lamina.core.palette import label_text
from lamina.datasets.checks.case_summary import CaseSummary
from lamina.datasets.dataset import Dataset, Problem, refuse
from lamina.datasets.splits import FOLDS, always_training

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FORMAT_VERSION = 1
LABEL_COLUMNS = ("Label", "Name", "Cases", "Share of voxels", "Role")

_PROBLEM_COLUMNS = ("file", "message", "fatal")
_SUMMARY_COLUMNS = ("frames", "channels", "plane", "labelled_slices")


@dataclass(frozen=True, repr=False)
class CheckResult:
    """What a data set holds, and what is wrong with it. `print` gives what the command prints.

    Attributes:
        dataset: What was checked.
        problems: Each with its `file`, its `message` and whether it is `fatal`. Those come first.
        description: The data set's, with all that its files add. It is enough to train from.
        summaries: The size, spacing, intensity and labels of each case that was read.
        leaks: The training cases and unlabelled scans that are copies of held-out ones.
        plane: The plane in which volumes are cut.
        notes: Routine events, such as a spacing that was taken from another field of the header.
    """

    dataset: Dataset
    problems: tuple[Problem, ...]
    description: Description
    summaries: tuple[CaseSummary, ...]
    leaks: tuple[str, ...] = ()
    plane: Plane | None = None
    notes: tuple[str, ...] = ()

    @property
    def errors(self) -> tuple[Problem, ...]:
        """The problems that stop training."""
        return tuple(problem for problem in self.problems if problem.fatal)

    def raise_if_fatal(self) -> None:
        """Raise the errors, if there are any, as one `LaminaError`."""
        refuse(self.problems)

    def to_frame(self, table: str = "cases") -> "DataFrame":
        """One table as a pandas data frame.

        Args:
            table: `cases`, `labels` or `problems`.

        Example:
            >>> lamina.check("data").to_frame("labels").name.tolist()
            ['', 'right ventricle', 'myocardium', 'left ventricle']
        """
        rows = chosen_table(table, {"cases": _cases, "labels": _labels, "problems": _problems})
        return to_frame(rows(self), _PROBLEM_COLUMNS if table == "problems" else None)

    def plot(self, count: int = 8) -> "Figure":
        """Draw up to `count` masks over their scans, where a mirrored one shows at a glance."""
        readable = {summary.name for summary in self.summaries}
        cases = tuple(case for case in self.dataset.cases if case.name in readable)
        with warnings.catch_warnings(action="ignore", category=LaminaWarning):  # they are listed
            return replace(self.dataset, description=self.description, cases=cases).plot(count)

    def __repr__(self) -> str:
        errors = len(self.errors)
        found = f"{counted(errors, 'error')}, {counted(len(self.problems) - errors, 'warning')}"
        return f"<CheckResult: {counted(len(self.dataset.cases), 'case')}, {found}>"

    def __str__(self) -> str:
        return "\n".join([*in_words(self), *map(str, self.problems)])

    def _repr_html_(self) -> str:
        facts = escape("\n".join(in_words(self)))
        problems = html_table(_problems(self), "Problems") if self.problems else "No problems."
        return f"<pre>{facts}</pre>{html_table(_labels(self), 'Labels')}{problems}"


def _problems(findings: CheckResult) -> list[dict[str, Any]]:
    return [asdict(problem) | {"file": str(problem.file)} for problem in findings.problems]


def _cases(findings: CheckResult) -> list[dict[str, Any]]:
    """A row for each case. One that could not be read has only what its table says."""
    summaries, rows = {summary.name: summary for summary in findings.summaries}, []
    for case in findings.dataset.cases:
        rows.append(row := case.as_row())
        if summary := summaries.get(case.name):
            row |= zip(("slices", "rows", "columns"), summary.shape, strict=True)
            row |= zip(("between_mm", "down_mm", "across_mm"), summary.spacing_mm, strict=True)
            row |= {key: getattr(summary, key) for key in _SUMMARY_COLUMNS}
            row |= {"mean": summary.intensity[0].mean, "sd": summary.intensity[0].std}
    return rows


def as_json(findings: CheckResult) -> dict[str, Any]:
    """What `lamina check --json` writes."""
    dataset = findings.dataset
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
        "problems": _problems(findings),
        "summaries": [
            asdict(summary)
            | {key: getattr(case, key) for key in ("patient", "split", "drawn", "undrawn")}
            for summary in findings.summaries
            for case in [cases[summary.name]]
        ],
    }


def in_words(findings: CheckResult) -> Iterator[str]:
    """What the data set holds, a line at a time."""
    dataset = findings.dataset
    patients = {case.patient for case in dataset.cases}
    cases = counted(len(dataset.cases), "case")
    yield f"{dataset.root}: {cases} of {counted(len(patients), 'patient')}"
    yield f"Layout     {dataset.layout}"
    yield f"Splits     {_splits(dataset)}"
    if len(patients) == len(dataset.cases) > 1:
        yield "Patients   one for each case; if some share a patient, say so in a cases.csv"
    if drawn := "; ".join(_partly_drawn(dataset, findings)):
        yield f"Masks      {drawn}"
    yield from (f"Note       {note}" for note in findings.notes)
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
        patients = counted(len({case.patient for case in scans}), "patient")
        yield f"{counted(len(scans), 'unlabelled scan')} ({patients})"


def _splits(dataset: Dataset) -> str:
    parts = []
    for split in ("train", "valid", "test", None):
        if cases := [case for case in dataset.cases if case.split == split]:
            patients = counted(len({case.patient for case in cases}), "patient")
            parts.append(f"{split or 'not given'} {len(cases)} ({patients})")
    if dataset.folds:
        parts.append(f"training uses the data set's {counted(len(dataset.folds), 'fold')}")
    elif not any(case.split == "valid" for case in dataset.cases):
        pool = {c.patient for c in dataset.cases if c.label and not c.flagged and c.split != "test"}
        count = len(pool - always_training(dataset.cases))
        held_out = math.ceil(count / FOLDS) if count > 1 else 0
        partial = dataset.description.ignore is not None or any(c.undrawn for c in dataset.cases)
        held = "up to " * partial + counted(held_out, "patient")
        parts.append(f"training holds out {held} for validation")
    return "; ".join(parts)


def _range(values: Iterable[float | None], unit: str = "") -> str:
    known = sorted(value for value in values if value is not None)
    if not known:
        return "unknown"
    low, middle, high = (f"{value:.4g}" for value in (known[0], median(known), known[-1]))
    return f"{middle}{unit}" + (f" ({low} to {high})" if low != high else "")
