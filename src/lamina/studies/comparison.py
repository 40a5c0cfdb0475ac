"""A study's variants against its first, allowing for chance in both patients and seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from scipy import stats

from lamina.core.settings import Settings
from lamina.scoring.statistics import paired_test


class Outcome(Settings):
    """One run's result. Multiply-adds are those of one training patch."""

    dice: float
    patients: dict[str, float]
    parameters: int
    multiply_adds: int
    seconds: float


@dataclass(frozen=True)
class Comparison:
    """`spread` is the standard deviation over runs. The test is against the first variant.

    `low` and `high` bound the difference at 95%. Unlike the test, they allow for the seeds too.
    """

    variant: str
    runs: int
    dice: float
    spread: float | None
    difference: float | None
    p_value: float | None
    parameters: int
    multiply_adds: int
    minutes: float
    folders: str
    low: float | None = None
    high: float | None = None


def compare(runs: Mapping[str, Mapping[str, Outcome]]) -> list[Comparison]:
    """A row for each variant, given its outcomes by the names of their folders."""
    noise = _seed_variance(runs)
    baseline = next(iter(runs.values()))
    first, rows = _by_patient(baseline.values()), []
    for name, own in runs.items():
        outcomes, patients = list(own.values()), _by_patient(own.values())
        scores = [outcome.dice for outcome in outcomes]
        test = paired_test(patients, first) if own is not baseline else None
        differences = [patients[patient] - first[patient] for patient in patients.keys() & first]
        reach = test and _reach(differences, noise, 1 / len(own) + 1 / len(baseline))
        rows.append(
            Comparison(
                variant=name,
                runs=len(outcomes),
                dice=fmean(scores),
                spread=stdev(scores) if len(scores) > 1 else None,
                difference=test.mean_difference if test else None,
                p_value=test.p_value if test else None,
                parameters=outcomes[0].parameters,
                multiply_adds=outcomes[0].multiply_adds,
                minutes=fmean(outcome.seconds for outcome in outcomes) / 60,
                folders=" ".join(own),
                low=None if reach is None else fmean(differences) - reach,
                high=None if reach is None else fmean(differences) + reach,
            )
        )
    return rows


def _seed_variance(runs: Mapping[str, Mapping[str, Outcome]]) -> tuple[float, int]:
    """The variance of Dice between seeds of one variant and fold, pooled; and its freedom."""
    repeats = defaultdict(list)
    for name, own in runs.items():
        for outcome in own.values():
            repeats[name, frozenset(outcome.patients)].append(outcome.dice)
    groups = [scores for scores in repeats.values() if len(scores) > 1]
    freedom = sum(len(scores) - 1 for scores in groups)
    return sum(variance(s) * (len(s) - 1) for s in groups) / max(freedom, 1), freedom


def _reach(differences: list[float], noise: tuple[float, int], share: float) -> float | None:
    """Half of a t interval on the sum of two variances, with Satterthwaite's degrees of freedom."""
    count, (seeds, freedom) = len(differences), noise
    if count < 2 or not freedom:
        return None
    of_patients, of_seeds = variance(differences) / count, seeds * share
    if not (total := of_patients + of_seeds):
        return 0.0
    degrees = total**2 / (of_patients**2 / (count - 1) + of_seeds**2 / freedom)
    return float(stats.t.ppf(0.975, degrees)) * total**0.5


def _by_patient(outcomes: Iterable[Outcome]) -> dict[str, float]:
    scores = defaultdict(list)
    for outcome in outcomes:
        for patient, dice in outcome.patients.items():
            scores[patient].append(dice)
    return {patient: fmean(own) for patient, own in scores.items()}
