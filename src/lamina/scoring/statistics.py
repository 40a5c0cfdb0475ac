"""Intervals and tests in which the patient, not the slice or the scan, is the sample."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
_EXACT_UP_TO = 14  # patients, for whom all 2ⁿ sign patterns are tried


class PairedTest(NamedTuple):
    p_value: float
    mean_difference: float
    patients: int


def balanced_mean(values: Sequence[float], groups: Sequence[Hashable]) -> float | None:
    """The mean of each group's mean, so that a rare label weighs as much as a common one."""
    if not len(values):
        return None
    codes = _codes(groups)
    return float(np.mean(np.bincount(codes, weights=values) / np.bincount(codes)))


def interval(
    values: Sequence[float],
    patients: Sequence[Hashable],
    groups: Sequence[Hashable] | None = None,
    *,
    level: float = 0.95,
    seed: int = 0,
) -> tuple[float, float] | None:
    """A percentile bootstrap interval of the mean, or with `groups` of the `balanced_mean`.

    A patient is drawn with all of their values. One patient gives no interval.
    """
    owners = _codes(patients)
    size = len(set(patients))
    if size < 2:
        return None
    columns = np.zeros_like(owners) if groups is None else _codes(groups)
    sums, counts = np.zeros((2, size, columns.max() + 1))
    np.add.at(sums, (owners, columns), values)
    np.add.at(counts, (owners, columns), 1)
    random = np.random.default_rng(seed)
    means = []
    for _ in range(RESAMPLES // 100):
        drawn = random.integers(size, size=(100, size)) + size * np.arange(100)[:, None]
        weights = np.bincount(drawn.ravel(), minlength=100 * size).reshape(100, size).astype(float)
        with np.errstate(invalid="ignore"):  # a draw may hold no patient with a rare label
            means.append(np.nanmean(weights @ sums / (weights @ counts), axis=1))
    low, high = np.quantile(means, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def paired_test(a: Mapping[str, float], b: Mapping[str, float], *, seed: int = 0) -> PairedTest:
    """A two-sided sign-flip permutation test of the mean of a − b, over the patients in both.

    It is exact for up to 14 patients. With n patients, p is never below 2 / 2ⁿ.
    """
    differences = np.array([a[patient] - b[patient] for patient in sorted(a.keys() & b.keys())])
    size = len(differences)
    if not size:
        raise ValueError("A paired test needs patients that have both scores.")
    if size <= _EXACT_UP_TO:
        flips = np.arange(2**size)[:, None] >> np.arange(size) & 1
    else:
        flips = np.random.default_rng(seed).integers(2, size=(2**_EXACT_UP_TO, size), dtype=np.int8)
        flips[0] = 0  # the observed signs count as one of the draws
    totals = np.abs([(1 - 2 * signs) @ differences for signs in flips])
    as_large = totals >= totals[0] - 1e-12 * np.abs(differences).sum()
    return PairedTest(float(as_large.mean()), float(differences.mean()), size)


def _codes(keys: Sequence[Hashable]) -> np.ndarray:
    places: dict[Hashable, int] = {}
    return np.array([places.setdefault(key, len(places)) for key in keys], dtype=np.intp)
