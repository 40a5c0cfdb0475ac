"""Agreement of two measurements of the same things: Bland–Altman limits, and the ICC."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

import numpy as np

from lamina.measures.rows import WITH_NUMBERS, Agreement, HeartFunction, Tables, measured_columns
from lamina.measures.verdicts import Verdicts

AnyAgreement = TypeVar("AnyAgreement", bound=Agreement)

LIMIT_DEVIATIONS = 1.96

_HEART = [
    name for name in measured_columns(HeartFunction) if name.endswith(("_ml", "_percent", "_g"))
]
_Key = tuple[str, int | None, str]  # quantity, label, and the part of it that was measured


def bias(measured: Sequence[float], true: Sequence[float]) -> float:
    """The mean of measured − true.

    Args:
        measured: A value for each subject.
        true: The reference value of each.

    Example:
        >>> lamina.measures.agreement.bias([11, 22, 33], [10, 20, 30])
        2.0
    """
    return float(np.subtract(measured, true).mean())


def limits(measured: Sequence[float], true: Sequence[float]) -> tuple[float, float] | None:
    """The 95% limits of agreement: the bias ± 1.96 sample deviations of the differences.

    Args:
        measured: A value for each subject. With fewer than two, there are no limits.
        true: The reference value of each.

    Example:
        >>> [round(end, 2) for end in lamina.measures.agreement.limits([11, 22, 33], [10, 20, 30])]
        [0.04, 3.96]
    """
    if len(true) < 2:
        return None
    spread = LIMIT_DEVIATIONS * float(np.subtract(measured, true).std(ddof=1))
    return bias(measured, true) - spread, bias(measured, true) + spread


def icc(*raters: Sequence[float]) -> float | None:
    """ICC(2,1) of Shrout and Fleiss: two-way random effects, absolute agreement, single measures.

    (MSR − MSE) / (MSR + (k − 1) MSE + k (MSC − MSE) / n), for n subjects and k raters.

    Args:
        raters: Each rater's values, one for each subject.

    Example:
        >>> round(lamina.measures.agreement.icc([11, 22, 33], [10, 20, 30]), 3)
        0.979
    """
    table = np.array(raters, dtype=np.float64).T
    n, k = table.shape
    if n < 2 or np.ptp(table) == 0:
        return None
    subjects, columns = table.mean(axis=1), table.mean(axis=0)
    msr, msc = k * subjects.var(ddof=1), n * columns.var(ddof=1)
    mse = ((table - subjects[:, None] - columns + table.mean()) ** 2).sum() / (n - 1) / (k - 1)
    total = msr + (k - 1) * mse + k * (msc - mse) / n
    return float((msr - mse) / total) if total > 0 else None


def agreement_rows(
    kind: type[AnyAgreement], measured: Tables, reference: Tables, verdicts: Verdicts
) -> Iterator[AnyAgreement]:
    """The agreement of every quantity, over the cases and cycles that have it in both tables.

    Args:
        kind: The type of the rows.
        measured: The tables of the masks, without the numbers that are held back.
        reference: Those of other masks of the same cases, under the same names.
        verdicts: Those on the measured cases, which give each row its status.
    """
    sides = [_values(measured), _values(reference)]
    cycles = {row.study: row.cases for row in measured.heart}
    for key in {**sides[1], **sides[0]}:
        (name, own), (other_name, wanted) = (side.get(key, ("", {})) for side in sides)
        if key[0] in ("volume_ml", "area_mm2", "voxels"):
            own, wanted = (
                dict.fromkeys(_lacking(measured, key[1], wanted), 0.0) | own,
                dict.fromkeys(_lacking(reference, key[1], own), 0.0) | wanted,
            )
        points = tuple(
            (case, own[case], wanted[case]) for case in sorted(own.keys() & wanted.keys())
        )
        if not points:
            continue
        cases, ours, theirs = zip(*points, strict=True)
        lower, upper = limits(ours, theirs) or (None, None)
        behind = [n for case in cases for n in (cycles[case] if key[0] in _HEART else [case])]
        readers = dict.fromkeys(verdicts.cases[case].reader for case in behind)
        yield kind(
            quantity=key[0],
            label=key[1],
            name=other_name or name,
            count=len(points),
            bias=bias(ours, theirs),
            lower_limit=lower,
            upper_limit=upper,
            mean_absolute_error=float(np.abs(np.subtract(ours, theirs)).mean()),
            icc=icc(ours, theirs),
            points=points,
            left_out=tuple(sorted(wanted.keys() - own.keys())),
            qc_status=verdicts.status(behind),
            reader="; ".join(filter(None, readers)),
        )


def _lacking(tables: Tables, label: int | None, cases: Collection[str]) -> set[str]:
    """Those of `cases` whose mask has numbers, but not the label, which so has a size of 0."""
    sound = {row.case for row in tables.cases if row.qc_status in WITH_NUMBERS}
    return sound.intersection(cases) - {row.case for row in tables.rows if row.label == label}


def _values(tables: Tables) -> dict[_Key, tuple[str, dict[str, float]]]:
    found: dict[_Key, tuple[str, dict[str, float]]] = {}
    for key, name, case, value in _entries(tables):
        if value is not None:
            found.setdefault(key, (name, {}))[1][case] = float(value)
    return found


def _entries(tables: Tables) -> Iterator[tuple[_Key, str, str, float | None]]:
    for cycle in tables.heart:
        for quantity in _HEART:
            yield (quantity, None, ""), "heart", cycle.study, getattr(cycle, quantity)
    for layer in tables.thickness:
        quantity = "thickness_px" if layer.thickness_um is None else "thickness_um"
        yield (quantity, layer.label, ""), layer.name, layer.case, getattr(layer, quantity)
    for sector in (sector for sector in tables.etdrs if sector.label is None):
        name = f"{sector.name}, {sector.sector}"
        yield ("thickness_um", None, sector.sector), name, sector.case, sector.thickness_um
    for row in (row for row in tables.rows if not row.partly_drawn):
        yield (row.size_column, row.label, ""), row.name, row.case, getattr(row, row.size_column)
