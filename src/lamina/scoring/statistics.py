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


class PairedDifference(NamedTuple):
    """The mean of a − b over patients, its 95% interval if there are two or more, and its test."""

    mean: float
    interval: tuple[float, float] | None
    p_value: float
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

    Args:
        a: A score for each patient.
        b: Another method's score for each patient.
        seed: Of the signs that are drawn for more than 14 patients.

    Example:
        >>> from lamina.scoring.statistics import paired_test
        >>> paired_test({"p": 0.9, "q": 0.8, "r": 0.7}, {"p": 0.8, "q": 0.6, "r": 0.6}).p_value
        0.25
    """
    from scipy.stats import permutation_test

    differences = _differences(a, b)
    p_value = 1.0
    if np.count_nonzero(differences) > 1:
        p_value = permutation_test(
            (differences,),
            lambda signed, axis: np.abs(signed.sum(axis)),
            permutation_type="samples",
            alternative="greater",
            n_resamples=2**_EXACT_UP_TO,
            batch=1024,
            rng=seed,
        ).pvalue
    return PairedTest(float(p_value), float(differences.mean()), len(differences))


def paired_difference(
    a: Mapping[str, float], b: Mapping[str, float], *, seed: int = 0
) -> PairedDifference:
    """`paired_test`, with a bootstrap interval of the difference that resamples patients."""
    test, differences = paired_test(a, b, seed=seed), _differences(a, b).tolist()
    ends = interval(differences, range(test.patients), seed=seed)
    return PairedDifference(test.mean_difference, ends, test.p_value, test.patients)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which bound the chance of any false finding among the tests.

    scipy corrects only for the false discovery rate.
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _differences(a: Mapping[str, float], b: Mapping[str, float]) -> np.ndarray:
    shared = sorted(a.keys() & b.keys())
    if not shared:
        raise ValueError("A paired test needs patients that have both scores.")
    return np.array([a[patient] - b[patient] for patient in shared])


def _codes(keys: Sequence[Hashable]) -> np.ndarray:
    places: dict[Hashable, int] = {}
    return np.array([places.setdefault(key, len(places)) for key in keys], dtype=np.intp)
