"""Intervals and tests in which the patient, not the slice or the scan, is the sample."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import fmean, variance
from typing import NamedTuple, TypeVar

import numpy as np

Row = TypeVar("Row")
Key = TypeVar("Key", bound=Hashable)
Interval = tuple[float, float]
Run = Mapping[str, float]  # one run of a method: a score for each patient

RESAMPLES = 2000
_EXACT_UP_TO = 14  # patients, for whom all 2ⁿ sign patterns are tried


class PairedTest(NamedTuple):
    """A test of the mean of a − b over the patients that have both scores."""

    p_value: float
    mean_difference: float
    patients: int


class PairedDifference(NamedTuple):
    """The mean of a − b over patients, its 95% interval if there are two or more, and its test."""

    mean: float
    interval: Interval | None
    p_value: float
    patients: int


class Difference(NamedTuple):
    """A method's score less the first method's: the mean over patients, and its 95% interval.

    `p` has Holm's correction for the methods that were compared together.
    """

    mean: float
    interval: Interval | None
    p: float
    p_uncorrected: float
    patients: int


def against_first(methods: Sequence[Sequence[Run]]) -> list[Difference | None]:
    """Compare each method after the first with the first, over the patients that both have.

    A patient's score is the mean over the method's runs. The test is `paired_test`. The interval
    is a bootstrap over patients; where runs were repeated with other seeds, it is instead a t
    interval that allows for chance in both patients and seeds.

    Args:
        methods: For each method its runs, each of which has a score for each patient.

    Returns:
        One entry for each method after the first; None if it shares no patient with the first.

    Example:
        >>> from lamina.scoring.statistics import against_first
        >>> (gain,) = against_first([[{"p": 0.5, "q": 0.5}], [{"p": 0.75, "q": 1.0}]])
        >>> gain.mean, gain.patients
        (0.375, 2)
    """
    first, *others = (_mean_by_patient(runs) for runs in methods)
    seed_variance, freedom = _seed_variance(methods)
    found: dict[int, PairedDifference] = {}
    for place, (scores, runs) in enumerate(zip(others, methods[1:], strict=True)):
        if scores.keys() & first.keys():
            found[place] = paired_difference(scores, first)
            if freedom:
                of_seeds = seed_variance * (1 / len(runs) + 1 / len(methods[0]))
                ends = _t_interval(_differences(scores, first), of_seeds, freedom)
                found[place] = found[place]._replace(interval=ends)
    corrected = holm([one.p_value for one in found.values()])
    differences = {
        place: Difference(one.mean, one.interval, p, one.p_value, one.patients)
        for (place, one), p in zip(found.items(), corrected, strict=True)
    }
    return [differences.get(place) for place in range(len(others))]


def _mean_by_patient(runs: Sequence[Run]) -> dict[str, float]:
    scores = grouped((item for run in runs for item in run.items()), lambda item: item[0])
    return {patient: fmean(score for _, score in own) for patient, own in scores.items()}


def _seed_variance(methods: Sequence[Sequence[Run]]) -> tuple[float, int]:
    """The pooled variance between runs of a method on the same patients, and its freedom."""
    repeats = [
        [fmean(run.values()) for run in same]
        for runs in methods
        for same in grouped(filter(None, runs), frozenset).values()
        if len(same) > 1
    ]
    freedom = sum(len(means) - 1 for means in repeats)
    return sum(variance(m) * (len(m) - 1) for m in repeats) / max(freedom, 1), freedom


def _t_interval(differences: np.ndarray, of_seeds: float, freedom: int) -> Interval | None:
    """A t interval on the sum of two variances, with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    count, mean = len(differences), float(differences.mean())
    if count < 2:
        return None
    of_patients = float(differences.var(ddof=1)) / count
    if not (total := of_patients + of_seeds):
        return mean, mean
    degrees = total**2 / (of_patients**2 / (count - 1) + of_seeds**2 / freedom)
    half = float(stdtrit(degrees, 0.975)) * total**0.5
    return mean - half, mean + half


def proportion_interval(hits: Sequence[float], patients: Sequence[Hashable]) -> Interval | None:
    """A 95% interval of the share of `hits` (each 1 or 0), which is never narrower than is exact.

    Clopper and Pearson's exact interval takes the trials to be independent, and a bootstrap over
    patients has no width when all succeed. So each end is the further of the two.
    """
    from scipy.special import betaincinv

    if not hits:
        return None
    count, found = len(hits), int(sum(hits))
    low = float(betaincinv(found, count - found + 1, 0.025)) if found else 0.0
    high = float(betaincinv(found + 1, count - found, 0.975)) if found < count else 1.0
    resampled = interval(hits, patients) or (low, high)
    return min(low, resampled[0]), max(high, resampled[1])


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
) -> Interval | None:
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


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    """The rows of each key, in the order in which the keys first occur."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)
