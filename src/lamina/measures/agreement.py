"""Agreement of two measurements of the same things: Bland–Altman limits, and the ICC."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields

import numpy as np

from lamina.measures.results import Agreement, HeartFunction, Measurements

LIMIT_DEVIATIONS = 1.96

_HEART = [f.name for f in fields(HeartFunction) if f.name.endswith(("_ml", "_percent", "_g"))]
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


def compare(
    measured: Measurements, true: Measurements, failed: Collection[str] = ()
) -> list[Agreement]:
    """The agreement of every quantity.

    Args:
        measured: The tables of the masks.
        true: The tables of the true masks of the same cases, by the same names.
        failed: Cases whose mask could not be measured, so that only `true` holds them.

    Example:
        >>> tables = lamina.measure("mask.nii.gz")
        >>> lamina.measures.agreement.compare(tables, tables)[0].bias
        0.0
    """
    sides = [_values(measured), _values(true)]
    rows = []
    for key in {**sides[1], **sides[0]}:
        (name, own), (true_name, wanted) = (side.get(key, ("", {})) for side in sides)
        if key[0] in ("volume_ml", "area_mm2", "voxels"):
            # A label that only one mask of a case holds has size 0 in the other.
            absent = wanted.keys() - _cases_of(measured, key[1]) - set(failed)
            own = dict.fromkeys(absent, 0.0) | own
            wanted = dict.fromkeys(own.keys() - _cases_of(true, key[1]), 0.0) | wanted
        points = tuple(
            (case, own[case], wanted[case]) for case in sorted(own.keys() & wanted.keys())
        )
        if points:
            _, ours, theirs = zip(*points, strict=True)
            lower, upper = limits(ours, theirs) or (None, None)
            rows.append(
                Agreement(
                    quantity=key[0],
                    label=key[1],
                    name=true_name or name,
                    count=len(points),
                    bias=bias(ours, theirs),
                    lower_limit=lower,
                    upper_limit=upper,
                    mean_absolute_error=float(np.abs(np.subtract(ours, theirs)).mean()),
                    icc=icc(ours, theirs),
                    points=points,
                    left_out=tuple(sorted(wanted.keys() - own.keys())),
                )
            )
    return rows


def _cases_of(tables: Measurements, label: int | None) -> set[str]:
    return {row.case for row in tables.rows if row.label == label}


def _values(tables: Measurements) -> dict[_Key, tuple[str, dict[str, float]]]:
    found: dict[_Key, tuple[str, dict[str, float]]] = {}
    for key, name, case, value in _entries(tables):
        if value is not None:
            found.setdefault(key, (name, {}))[1][case] = float(value)
    return found


def _entries(tables: Measurements) -> Iterator[tuple[_Key, str, str, float | None]]:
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
        sizes = {"volume_ml": row.volume_ml, "area_mm2": row.area_mm2, "voxels": row.voxels}
        quantity = next(name for name, size in sizes.items() if size is not None)
        yield (quantity, row.label, ""), row.name, row.case, sizes[quantity]
