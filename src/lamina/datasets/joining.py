"""Several data sets as one to train on, such as the original data and a review's corrections."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina.core.description import Description
from lamina.core.errors import LaminaError, LaminaWarning, warn
from lamina.core.labels import LabelTable, meaningful, moved
from lamina.core.scan import LabelMap, Scan
from lamina.core.structures import as_described, names_labels, with_structures
from lamina.core.tables import id_key
from lamina.core.text import some
from lamina.datasets.case import Case, Split
from lamina.datasets.dataset import Dataset
from lamina.datasets.layouts.challenges import Benchmark
from lamina.datasets.listing import TABLE_FILE
from lamina.datasets.names import named
from lamina.datasets.numbering import combined, renumbered
from lamina.datasets.opening import open_dataset
from lamina.datasets.partial_labels import with_ignore, with_undrawn_frames
from lamina.datasets.splits import assign_splits

Data = str | Path | Dataset | Sequence[str | Path | Dataset]

_TRUST = ("model", "accepted", "person", "corrected")


@dataclass(frozen=True)
class _Part:
    """One of the data sets, and the joint value of each of its own."""

    dataset: Dataset
    moves: Mapping[int, int]


@dataclass(frozen=True, repr=False)
class Joined(Dataset):
    """Several data sets as one. Each case is read by the data set that it came from."""

    parts: Mapping[str, _Part] = field(default_factory=dict, compare=False, repr=False)

    def read_scan(self, case: Case) -> Scan:
        scan = self.parts[case.name].dataset.read_scan(case)
        return replace(scan, modality=scan.modality or self.description.modality)

    def read_mask(self, case: Case, scan: Scan | None = None) -> LabelMap:
        part, description = self.parts[case.name], self.description
        mask = moved(part.dataset.read_mask(case, scan), part.moves, description.background[0])
        if not names_labels(part.dataset.description):  # a check may have numbered them by name
            mask = as_described(mask, description, ())
        mask = with_undrawn_frames(mask, case, description)
        undrawn = description.with_regions(case.undrawn)
        return replace(with_structures(mask, description), undrawn=undrawn)


def open_together(
    data: Data, benchmark: Benchmark | None = None, *, strict: bool = True, pooled: bool = False
) -> Dataset:
    """Open one data set, or several as one.

    Labels are matched by name, and one that a data set does not name is undrawn there. A scan in
    several keeps its most trusted mask. Each data set keeps the validation patients that it has
    alone, so that a model that was trained on it can be compared fairly with the next.

    Args:
        data: One or more data sets, or their paths. The first gives the label values.
        benchmark: As for `open_dataset`; it applies to the first.
        strict: As for `open_dataset`.
        pooled: True if the patients will be dealt into folds afresh.

    Example:
        >>> len(lamina.datasets.open_together(["data", "masks"]).cases)  # the same 20 scans
        20
    """
    paths = [data] if isinstance(data, str | os.PathLike | Dataset) else list(data)
    if not paths:
        raise LaminaError("There is no data set. Give a folder or a cases.csv.")
    first = open_dataset(paths[0], benchmark, strict=strict)
    if not paths[1:]:
        return first
    sources = [first, *(open_dataset(path, strict=strict) for path in paths[1:])]
    description, parts = _numbered(sources)
    listed = [(part, case) for part in parts for case in _cases(part, description, pooled)]
    chosen = _one_for_each_scan(listed)
    cases = named([case for _, case in chosen])
    problems = tuple(problem for source in sources for problem in source.problems)
    by_name = {case.name: part for (part, _), case in zip(chosen, cases, strict=True)}
    return Joined(first.root, TABLE_FILE, description, cases, problems, parts=by_name)


def _numbered(sources: Sequence[Dataset]) -> tuple[Description, list[_Part]]:
    """The joint description. A data set that names no label has those of the first that does."""
    lead = next((s for s in sources if meaningful(s.description.labels)), sources[0]).description
    if any(source.description.ignore is not None for source in sources):
        lead = with_ignore(lead)
    parts = []
    for source in sources:
        own = source.description
        known = LabelTable.of(lead).match(meaningful(own.labels))
        moves = {v: lead.background[0] for v in own.background if v not in lead.background}
        if own.ignore is not None and lead.ignore is not None:
            moves[own.ignore] = lead.ignore
        if meaningful(own.labels):
            for value in set(own.foreground) & own.labels.keys():
                taken = {*lead.foreground, *lead.background, *moves.values(), lead.ignore or 0}
                free = value if value not in taken else max(*taken, *own.foreground) + 1
                moves[value] = known.get(value, free)
            labels = {moves[v]: name for v, name in own.labels.items() if v in moves}
            labels = {v: name for v, name in labels.items() if v not in lead.background}
            lead = lead.model_copy(update={"labels": labels | lead.labels})
        elif meaningful(lead.labels):
            names = {v: n for v, n in lead.labels.items() if v not in (*own.background, own.ignore)}
            spellings = {v: spelt for v, spelt in lead.spellings.items() if v in names}
            update = {"labels": names, "spellings": spellings}
            source = replace(source, description=own.model_copy(update=update))
        lent = renumbered(own, moves).model_dump(include={"modality", "layers", "regions"})
        lead = combined(lead, Description.model_construct(**{k: v for k, v in lent.items() if v}))
        parts.append(_Part(source, moves))
    return Description.parse(lead.model_dump(exclude_unset=True), sources[0].root), parts


def _cases(part: _Part, joint: Description, pooled: bool) -> list[Case]:
    """A data set's cases with its own validation split, and with the labels that it lacks."""
    dataset, own = part.dataset, part.dataset.description
    drawn = {part.moves.get(value, value) for value in own.foreground}
    lacking = (set(joint.foreground) & meaningful(joint.labels).keys()) - drawn
    if lacking:
        warn(
            f"{dataset.root} does not name {some(joint.labels[v] for v in sorted(lacking))}, which "
            "therefore counts as undrawn there. To match two labels, give them one name."
        )
    valid = set()
    if not pooled:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LaminaWarning)  # those of the whole are what counts
            valid = {case.name for case in assign_splits(dataset).cases if case.split == "valid"}
    return [
        replace(
            case,
            split="valid" if case.name in valid else case.split,
            undrawn=tuple(sorted({*lacking, *(part.moves.get(v, v) for v in case.undrawn)})),
        )
        for case in dataset.cases
    ]


def _one_for_each_scan(listed: Sequence[tuple[_Part, Case]]) -> list[tuple[_Part, Case]]:
    """Keep each scan's most trusted mask. A held-out patient keeps only masks drawn by hand."""
    seen: Counter[object] = Counter()
    first: dict[object, Case] = {}
    spellings: dict[str, str] = {}
    splits: dict[str, Split] = {}
    placed = []
    for part, case in listed:
        files = tuple(map(os.path.realpath, case.images))
        seen[id(part), files] += 1
        scan = files, seen[id(part), files]  # one data set may list two readers' masks of it
        twin = first.setdefault(scan, case)
        patient = spellings.setdefault(id_key(twin.patient), twin.patient)
        if twin.split and splits.get(patient) != "test" and twin.split != "train":
            splits[patient] = twin.split
        placed.append((scan, part, replace(case.filled_from(twin), patient=patient)))
    chosen: dict[object, tuple[_Part, Case]] = {}
    unlearned = []
    for scan, part, case in placed:
        case = replace(case, split=splits.get(case.patient))
        if case.split and case.author != "person":
            unlearned += [case.name] * (case.author == "corrected")
            case = replace(case, label=None, author="person", flagged=False)
        if scan not in chosen or _trust(case) >= _trust(chosen[scan][1]):
            chosen[scan] = part, replace(case, name=first[scan].name)
    if unlearned:
        warn(
            f"The corrections of {some(unlearned)} are not learned: their patients are for "
            "validation or test."
        )
    return list(chosen.values())


def _trust(case: Case) -> int:
    return -1 if case.label is None or case.flagged else _TRUST.index(case.author)
