"""Case after case: reading, computing and writing overlap, and a bad file fails alone."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch

from lamina.cohort.drafts import Draft
from lamina.cohort.folder import OutputFolder
from lamina.cohort.records import Row
from lamina.core.errors import LaminaError, collect_warnings
from lamina.datasets import Case, Dataset
from lamina.formats import write_scan
from lamina.model.predictor import Model, Prediction

_CASE_FAULTS = (LaminaError, OSError, MemoryError, torch.OutOfMemoryError)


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


@dataclass(frozen=True)
class Pipeline:
    model: Model
    dataset: Dataset
    folder: OutputFolder
    uncertainty: bool

    def run(self, cases: Sequence[Case]) -> Generator[Row, None, None]:
        """Each case's row. While one case is computed, the next is read and the last is written."""
        reads: deque[Future[Draft]] = deque()
        last: tuple[Case, Future[Row]] | None = None
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            reads.extend(reader.submit(self._read, case) for case in cases[:1])
            for index, case in enumerate(cases):
                reads.extend(reader.submit(self._read, c) for c in cases[index + 1 : index + 2])
                try:
                    draft = reads.popleft().result()
                    with collect_warnings(draft.warnings):
                        prediction = self.model.segment(draft.scan, uncertainty=self.uncertainty)
                except _CASE_FAULTS as error:
                    yield self._failure(case, error)
                    continue
                if last:
                    yield self._outcome(*last)
                last = case, writer.submit(self._write, draft, prediction)
                del draft, prediction
            if last:
                yield self._outcome(*last)

    def _read(self, case: Case) -> Draft:
        return self.folder.draft(case, self.dataset.read_scan)

    def _write(self, draft: Draft, prediction: Prediction) -> Row:
        mask, review = prediction.mask, prediction.review
        score = review.score if review else None
        if confirmed := draft.confirm(mask, score):
            return confirmed
        with draft.writing():
            draft.save(mask)
            files = [draft.mask]
            if self.folder.job.format == "dicom-seg" and mask.voxels.any():
                from lamina.measures import write_structured_report

                write_structured_report(mask, draft.mask, draft.report)
                files.append(draft.report)
            if prediction.uncertainty is not None:
                write_scan(prediction.uncertainty, draft.uncertainty)
                files.append(draft.uncertainty)
        return draft.add(files, score, review.reasons if review else ())

    def _outcome(self, case: Case, writing: Future[Row]) -> Row:
        try:
            return writing.result()
        except _CASE_FAULTS as error:
            return self._failure(case, error)

    def _failure(self, case: Case, error: Exception) -> Row:
        message = str(error) if isinstance(error, LaminaError) else f"{case.file}: {error}"
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            message = f"{case.file} does not fit in memory. Crop it, or use a larger machine."
        return self.folder.failure(case, message)
