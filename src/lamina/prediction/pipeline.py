"""Taking many cases through reading, segmenting and writing, with every core busy.

onnxruntime's networks are so quick that reading and decoding take as long, so whole cases are
shared among processes. torch spreads its network over the cores or the GPU itself, while threads
read the next case and write the last. Either way a bad file fails alone, and memory follows the
size of a case, not their number.
"""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from lamina.core.errors import LaminaError, LaminaWarning
from lamina.core.scan import Scan
from lamina.datasets import Case
from lamina.model.predictor import Model, Prediction
from lamina.runtime.machine import cores, is_out_of_memory, spare_bytes
from lamina.runtime.workers import Worker, WorkerLostError, uninterrupted

VOXELS_WORTH_A_WORKER = 2**23  # fewer are segmented in the time that one takes to start
_LONG_LISTING_S = 0.1  # nearly a thousand DICOM headers are read in this time
_PROCESS_BYTES, _BYTES_PER_VOXEL = 400 * 2**20, 16  # what a case needs at its peak, with a margin


class HasScan(Protocol):
    @property
    def scan(self) -> Scan: ...


Read = TypeVar("Read", bound=HasScan)
Outcome = TypeVar("Outcome", covariant=True)


class Steps(Protocol[Read, Outcome]):
    """What is done with each case. It may be pickled to other processes, as may its outcomes."""

    def read(self, case: Case) -> Read: ...

    def segment(self, model: Model, read: Read, /) -> Prediction: ...

    def write(self, read: Read, prediction: Prediction, /) -> Outcome: ...

    def fail(self, case: Case, message: str) -> Outcome: ...


class EarlyWorker:
    """A worker that starts while the cases are being listed, if that takes long: they are many.

    It imports the `modules` that the steps will need. `close` ends it, unless it was taken.
    """

    def __init__(self, model: Model, threads: int | None, *modules: str) -> None:
        self._worker: Worker | None = None
        self._timer = threading.Timer(_LONG_LISTING_S, self._start, modules)
        if model.hardware is None and (threads or cores()) > 1:
            self._timer.start()

    def take(self) -> Worker | None:
        """The worker, if it has started. None starts after this."""
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        worker, self._worker = self._worker, None
        return worker

    def close(self) -> None:
        if worker := self.take():
            worker.stop()
            worker.close()

    def _start(self, *modules: str) -> None:
        with suppress(OSError):
            if spare_bytes() > 2 * _PROCESS_BYTES:
                self._worker = Worker(*modules)


def run_cases(
    steps: Steps[Read, Outcome],
    model: Model,
    cases: Sequence[Case],
    threads: int | None = None,
    early: EarlyWorker | None = None,
) -> Generator[Outcome, None, None]:
    """The outcome of each case, as it is finished, using at most `threads` cores."""
    if threads is not None and threads < 1:
        raise LaminaError(f"`threads=` must be 1 or more, not {threads}.")
    if model.hardware is None:
        with closing(_Pool(steps, model, cases, threads or cores(), early)) as pool:
            yield from pool.outcomes()
    else:
        with model.hardware.limited_to(threads):
            yield from _overlapped(steps, model, cases)


def _overlapped(
    steps: Steps[Read, Outcome], model: Model, cases: Sequence[Case]
) -> Iterator[Outcome]:
    """While one case is segmented, the next is read and the last is written."""

    def finished(case: Case, writing: Future[Outcome]) -> Outcome:
        try:
            return writing.result()
        except Exception as error:
            return _failure(steps, case, error)

    last: tuple[Case, Future[Outcome]] | None = None
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = deque(reader.submit(steps.read, case) for case in cases[:1])
        for index, case in enumerate(cases):
            reads.extend(reader.submit(steps.read, each) for each in cases[index + 1 : index + 2])
            try:
                read = reads.popleft().result()
                prediction = steps.segment(model, read)
            except Exception as error:
                yield _failure(steps, case, error)
                continue
            if last:
                yield finished(*last)
            last = case, writer.submit(steps.write, read, prediction)
            del read, prediction
        if last:
            yield finished(*last)


def _failure(steps: Steps[Any, Outcome], case: Case, error: Exception) -> Outcome:
    """The outcome of a case that raised `error`. A fault in the program is raised again."""
    if isinstance(error, LaminaError):
        return steps.fail(case, str(error))
    if is_out_of_memory(error):
        message = f"{case.file} does not fit in memory. Crop it, or use a larger machine."
        return steps.fail(case, message)
    if isinstance(error, OSError):
        return steps.fail(case, f"{case.file}: {error}")
    raise error


@dataclass(frozen=True)
class _Task(Generic[Outcome]):
    """All the steps of a case, as a worker does them. It gives the outcome and the scan's size."""

    steps: Steps[Any, Outcome]
    model: Model

    def __call__(self, case: Case) -> tuple[Outcome, int]:
        try:
            read = self.steps.read(case)
            prediction = self.steps.segment(self.model, read)
            with uninterrupted():
                return self.steps.write(read, prediction), read.scan.voxels.size
        except (LaminaError, OSError) as error:
            if is_out_of_memory(error):
                raise  # which ends the worker, and leaves the case to be tried alone
            return _failure(self.steps, case, error), 0


class _Pool(Generic[Outcome]):
    """This process and its workers, each taking the next waiting case.

    Workers start once a scan has shown that there is enough work, and only as many go on as the
    memory holds of the largest scan so far. The case of a worker that is lost is done here, last.
    """

    def __init__(
        self,
        steps: Steps[Any, Outcome],
        model: Model,
        cases: Sequence[Case],
        cores: int,
        early: EarlyWorker | None,
    ) -> None:
        self.steps, self.model, self.cores, self.early = steps, model, cores, early
        self.waiting, self.lost = deque(cases), deque[Case]()
        self.workers: list[tuple[Worker, threading.Thread]] = []
        self.finished: SimpleQueue[tuple[Outcome, list[str]] | None] = SimpleQueue()
        self.taken = 0  # cases that workers took, and that this process has not heard the end of
        self.largest = 0  # voxels
        self.spare_bytes = spare_bytes() if cores > 1 and len(cases) > 1 else 0
        self.lock = threading.Lock()

    def outcomes(self) -> Iterator[Outcome]:
        while case := self._next(by_worker=False):
            yield self._do(case, self._start_workers)
            yield from self._from_workers(wait=False)
        yield from self._from_workers(wait=True)
        self.close()
        for case in self.lost:
            yield self._do(case, lambda voxels: None)

    def close(self) -> None:
        with self.lock:
            self.waiting.clear()
        for worker, feeder in self.workers:
            worker.stop()
            feeder.join()
            worker.close()
        self.workers.clear()

    def _do(self, case: Case, once_read: Callable[[int], None]) -> Outcome:
        try:
            read = self.steps.read(case)
            once_read(read.scan.voxels.size)
            # The last case takes every core, since the workers are about to stop.
            helpers = sum(feeder.is_alive() for _, feeder in self.workers) if self.waiting else 0
            self.model = self.model.on_threads(self.cores - helpers)
            return self.steps.write(read, self.steps.segment(self.model, read))
        except Exception as error:
            return _failure(self.steps, case, error)

    def _start_workers(self, voxels: int) -> None:
        self.largest = max(self.largest, voxels)
        worth = min(len(self.waiting), len(self.waiting) * voxels // VOXELS_WORTH_A_WORKER)
        while len(self.workers) < min(self.cores - 1, self._room - 1, worth):
            try:
                worker = (self.early and self.early.take()) or Worker()
            except OSError:  # as when a cluster limits the number of processes
                break
            arguments = worker, len(self.workers) + 1
            self.workers.append((worker, threading.Thread(target=self._feed, args=arguments)))
            self.workers[-1][1].start()
        if self.early:
            self.early.close()

    @property
    def _room(self) -> float:
        """How many cases the memory holds at once."""
        return self.spare_bytes // (_PROCESS_BYTES + _BYTES_PER_VOXEL * self.largest)

    def _feed(self, worker: Worker, number: int) -> None:
        """Pass cases to one worker, in a thread of this process."""
        with suppress(WorkerLostError):
            worker.begin(_Task(self.steps, replace(self.model, network=None)))
            while number < self._room and (case := self._next(by_worker=True)):
                try:
                    (outcome, voxels), messages = worker.call(case)
                except WorkerLostError:
                    self.lost.append(case)
                    self.finished.put(None)
                    raise
                self.largest = max(self.largest, voxels)
                self.finished.put((outcome, messages))
        worker.stop()

    def _next(self, by_worker: bool) -> Case | None:
        with self.lock:
            if not self.waiting:
                return None
            self.taken += by_worker
            return self.waiting.popleft()

    def _from_workers(self, wait: bool) -> Iterator[Outcome]:
        while self.taken and (wait or not self.finished.empty()):
            try:
                result = self.finished.get(timeout=0.5)  # Windows cannot interrupt a longer wait
            except Empty:
                continue
            with self.lock:
                self.taken -= 1
            if result:
                for message in result[1]:
                    warnings.warn(message, LaminaWarning, stacklevel=2)
                yield result[0]
