"""Segmenting many cases: reading, computing and writing overlap, and a bad file stops nothing."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import torch

from lamina.datasets import Case, Dataset
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.model.predictor import Model, load_model, model_files
from lamina.prediction.claiming import claim
from lamina.prediction.inputs import open_inputs
from lamina.prediction.outputs import Format, Outputs, Row, digest
from lamina.prediction.splits import open_split
from lamina.runtime.hardware import Precision
from lamina.runtime.processes import join_processes
from lamina.scan import Scan

_CASE_FAULTS = (LaminaError, OSError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class Predictions:
    """The inputs' rows of `cases.csv`. `skipped` of them were finished by an earlier run."""

    folder: Path
    rows: tuple[Row, ...]
    skipped: int

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row["status"] != "ok"]


def predict(
    model: str | Path | Sequence[str | Path],
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    split: str | None = None,
    format: Format = "same",
    spacing_mm: Sequence[float] | None = None,
    uncertainty: bool = False,
    flips: bool = True,
    device: str = "auto",
    precision: Precision = "auto",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Predictions:
    """Write a mask for each input into `out`, with `cases.csv`, as `lamina predict` does."""
    if format not in get_args(Format):
        raise LaminaError(f"There is no format {format!r}. Use {', '.join(get_args(Format))}.")
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    loaded = load_model(model, device, precision, flips)
    files = model_files(model)
    if split is None:
        dataset = open_inputs(paths, Path(out))
    elif len(paths) == 1:
        dataset = open_split(paths[0], split, [member.info for member in loaded.members], files[0])
    else:
        raise LaminaError(f"--split takes one data set, not {len(paths)} inputs.")
    if spacing_mm:
        values = dataset.description.model_dump() | {"spacing_mm": spacing_mm}
        dataset = replace(dataset, description=Description.parse(values, "--spacing-mm"))
    spacing = dataset.description.spacing_mm
    settings = repr((spacing, uncertainty, flips, precision))
    outputs = Outputs(Path(out), format, digest(files), settings)
    # The training data's spacing says nothing of these scans.
    description = loaded.info.description.model_copy(update={"spacing_mm": spacing})

    with join_processes(loaded.hardware) as processes:
        processes.first(lambda: claim(outputs, dataset, description))
        share = processes.share(dataset.cases)
        rows = [row for case in share if (row := outputs.finished(case))]
        done = {row["case"] for row in rows}
        progress(len(rows), len(share))
        waiting = [case for case in share if case.name not in done]
        for row in _segment_all(loaded, dataset, waiting, outputs, uncertainty):
            rows.append(row)
            progress(len(rows), len(share))
        by_name = {row["case"]: row for part in processes.gather(rows) for row in part}
        table = tuple(by_name[case.name] for case in dataset.cases)
        processes.first(lambda: outputs.close(dataset.cases, table, description))
        return Predictions(Path(out), table, sum(processes.gather(len(done))))


def _segment_all(
    model: Model, dataset: Dataset, cases: Sequence[Case], outputs: Outputs, uncertainty: bool
) -> Iterator[Row]:
    """While one case is computed, the next is read and the last is written."""

    def outcome(case: Case, writing: Future[Row]) -> Row:
        try:
            return writing.result()
        except _CASE_FAULTS as error:
            return outputs.failure(case, _explain(case, error))

    reads: deque[Future[Scan]] = deque()
    last: tuple[Case, Future[Row]] | None = None
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads.extend(reader.submit(dataset.read_scan, case) for case in cases[:1])
        for index, case in enumerate(cases):
            reads.extend(reader.submit(dataset.read_scan, c) for c in cases[index + 1 : index + 2])
            try:
                scan = reads.popleft().result()
                prediction = model.segment(scan, uncertainty=uncertainty)
            except _CASE_FAULTS as error:
                yield outputs.failure(case, _explain(case, error))
                continue
            if last:
                yield outcome(*last)
            last = case, writer.submit(outputs.write, case, scan, prediction, model.cautions(scan))
            del scan, prediction
        if last:
            yield outcome(*last)


def _explain(case: Case, error: Exception) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return f"{case.file} does not fit in memory. Crop it, or use a larger machine."
    return str(error) if isinstance(error, LaminaError) else f"{case.file}: {error}"
