"""Case after case, so that a bad file fails alone."""

from collections.abc import Generator, Sequence
from typing import Protocol, TypeVar

from lamina.core.errors import LaminaError
from lamina.datasets import Case
from lamina.model.predictor import Model, Prediction

_CASE_FAULTS = (LaminaError, OSError, MemoryError)

Read = TypeVar("Read")
Outcome = TypeVar("Outcome", covariant=True)


class Steps(Protocol[Read, Outcome]):
    """What is done with each case. It may be pickled to other processes, as may its outcomes."""

    def read(self, case: Case) -> Read: ...

    def segment(self, model: Model, read: Read, /) -> Prediction: ...

    def write(self, read: Read, prediction: Prediction, /) -> Outcome: ...

    def fail(self, case: Case, message: str) -> Outcome: ...


def run_cases(
    steps: Steps[Read, Outcome], model: Model, cases: Sequence[Case], threads: int | None = None
) -> Generator[Outcome, None, None]:
    """The outcome of each case, as it is finished."""
    for case in cases:
        try:
            read = steps.read(case)
            outcome = steps.write(read, steps.segment(model, read))
        except _CASE_FAULTS as error:
            message = str(error) if isinstance(error, LaminaError) else f"{case.file}: {error}"
            outcome = steps.fail(case, message)
        yield outcome
