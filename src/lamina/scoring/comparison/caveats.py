"""What a reader must know before quoting a comparison."""

from collections.abc import Iterator, Sequence

from lamina.datasets.text import some
from lamina.scoring.comparison.estimates import MethodComparison
from lamina.scoring.comparison.method_scores import MethodScores

FEW_PATIENTS = 10
_SHOWN_DICE = 5e-4


def caveats(result: MethodComparison, scores: Sequence[MethodScores]) -> Iterator[str]:
    first = result.methods[0]
    for method in result.methods:
        if method.missing:
            yield (
                f"{method.name} has no mask for {len(method.missing)} of {len(result.cases)} "
                f"cases, which count as missed: {some(method.missing)}. If it was never given "
                "them, compare with --shared-cases."
            )
        if method.failed:
            listed = some(failure.case for failure in method.failed)
            yield f"{method.name} failed on cases, which count as missed: {listed}."
        if method.unpaired:
            yield f"Left out of {method.name}, with no true mask: {some(method.unpaired)}."
    lacking = {name for method in scores for name in method.pairing.missing}
    if left_out := sorted(lacking - {*result.cases, *(failure.case for failure in result.failed)}):
        yield f"Left out for every method, for want of predictions: {some(left_out)}."
    if others := sorted(
        {r.case for method in scores for r in method.rows if r.unit != result.unit}
    ):
        yield f"The spacing of {some(others)} is unknown, so only their Dice counts."
    if result.unit == "px":
        yield "Spacing is unknown, so distances are in pixels. Give spacing_mm in dataset.toml."
    if (count := len(result.patients)) < FEW_PATIENTS:
        yield (
            f"With {count} patient{'s' * (count > 1)}, the intervals are too narrow to trust, and "
            f"p cannot fall below {2 / 2**count:.2g}."
        )
    if any(
        abs((method.dice or 0) - (first.dice or 0) - method.difference) > _SHOWN_DICE
        for method in result.methods
        if method.difference is not None
    ):
        yield (
            "Means are over each label's cases, and differences are over patients, so two means "
            "need not differ by exactly the difference."
        )
