"""Cases shared among processes."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.core.errors import warn
from lamina.datasets import open_inputs
from lamina.model.predictor import Model
from lamina.prediction import batch, pipeline

pytestmark = pytest.mark.slow
NO_NETWORK = Model((), None)


@dataclass
class Steps:
    """An outcome names its case and its process. The parent waits for a worker's first case."""

    folder: Path
    parent: int
    worker_dies: bool = False
    waits: bool = True

    def read(self, case):
        if os.getpid() != self.parent:
            (self.folder / "begun").touch()
            if self.worker_dies:
                os._exit(9)
            warn("from a worker")
        if case.name == "bad":
            raise LaminaError("unreadable")
        return SimpleNamespace(case=case, scan=SimpleNamespace(voxels=np.empty(2**24, bool)))

    def segment(self, model, read):
        deadline = time.monotonic() + 120
        while self.waits and not (self.folder / "begun").exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    def write(self, read, prediction):
        return read.case.name, os.getpid()

    def fail(self, case, message):
        return case.name, message


def outcomes(steps, names="abcdef", threads=2):
    cases = [SimpleNamespace(name=name) for name in names]
    found = list(pipeline.run_cases(steps, NO_NETWORK, cases, threads))
    assert sorted(name for name, _ in found) == sorted(names)
    assert not [p for p in psutil.Process().children() if "workers" in " ".join(p.cmdline())]
    return dict(found)


def test_each_case_is_done_once_and_a_worker_s_warnings_arrive(tmp_path):
    with pytest.warns(LaminaWarning, match="from a worker"):
        found = outcomes(Steps(tmp_path, os.getpid()), ["a", "b", "bad", "c"])
    assert found["a"] == os.getpid() != found["b"] and found["bad"] == "unreadable"


def test_the_case_of_a_worker_that_dies_is_done_by_the_parent(tmp_path):
    found = outcomes(Steps(tmp_path, os.getpid(), worker_dies=True))
    assert (tmp_path / "begun").exists() and set(found.values()) == {os.getpid()}


@pytest.mark.parametrize(
    ("gib", "threads", "workers"), [(1, 8, 0), (2, 8, 2), (99, 4, 3), (99, 1, 0)]
)
def test_memory_and_threads_bound_the_workers(tmp_path, monkeypatch, gib, threads, workers):
    started = []

    class Idle:
        def __init__(self):
            started.append(self)

        def begin(self, function):
            raise pipeline.WorkerLostError

        stop = close = lambda self: None

    monkeypatch.setattr(pipeline, "Worker", Idle)
    monkeypatch.setattr(pipeline, "spare_bytes", lambda: gib * 2**30)  # a case needs 0.64
    outcomes(Steps(tmp_path, os.getpid(), waits=False), threads=threads)
    assert len(started) == workers


@pytest.mark.parametrize("fate", ["used", "not worth it", "no cases", "one core"])
def test_a_worker_starts_during_a_long_listing_and_never_outlives_the_call(
    quantised, phantoms, tmp_path, monkeypatch, fate
):
    started, begun, during = [], [], []

    class Watched(pipeline.Worker):
        def __init__(self, *modules):
            super().__init__(*modules)
            started.append(self)

        def begin(self, function):
            begun.append(self)
            super().begin(function)

    def slowly(*arguments, **options):
        deadline = time.monotonic() + (1 if fate == "one core" else 120)
        while not started and time.monotonic() < deadline:
            time.sleep(0.05)
        during.extend(started)
        return open_inputs(*arguments, **options)

    monkeypatch.setattr(pipeline, "Worker", Watched)
    monkeypatch.setattr(pipeline, "spare_bytes", lambda: 2**40)
    monkeypatch.setattr(pipeline, "VOXELS_WORTH_A_WORKER", 2**40 if fate == "not worth it" else 1)
    monkeypatch.setattr(batch, "open_inputs", slowly)
    inputs = phantoms / ("absent" if fate == "no cases" else "images")
    with pytest.raises(LaminaError) if fate == "no cases" else nullcontext():
        lamina.predict(quantised, inputs, tmp_path, device="cpu", threads=1 + (fate != "one core"))
    assert started == during and len(started) == (fate != "one core")
    assert begun == started * (fate == "used")
    assert all(worker.process.poll() is not None for worker in started)


def test_a_worker_imports_its_modules_before_it_has_a_function():
    worker = pipeline.Worker("wave")
    worker.begin(eval)
    assert worker.call("'wave' in __import__('sys').modules") == (True, [])
    worker.stop()
    worker.close()


def test_a_worker_ends_with_a_parent_that_is_killed():
    script = """
import time
from lamina.runtime.workers import Worker
worker = Worker()
worker.begin(time.sleep)
print(worker.process.pid, flush=True)
worker.call(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    for _ in range(600):
        try:
            if worker.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    worker.kill()
    pytest.fail("The worker lived on.")


def test_two_cores_write_the_masks_and_the_table_that_one_does(
    quantised, phantoms, tmp_path, monkeypatch
):
    done_by_workers, call = [], pipeline.Worker.call

    def counted(worker, value):
        result = call(worker, value)
        done_by_workers.append(result)
        return result

    def wait_for_a_worker(done, total):
        deadline = time.monotonic() + 120
        while done and len(done_by_workers) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)

    monkeypatch.setattr(pipeline, "VOXELS_WORTH_A_WORKER", 1)
    monkeypatch.setattr(pipeline.Worker, "call", counted)
    arguments = {"model": quantised, "inputs": phantoms / "images", "device": "cpu"}
    one = lamina.predict(**arguments, out=tmp_path / "one", threads=1)
    two = lamina.predict(**arguments, out=tmp_path / "two", threads=2, progress=wait_for_a_worker)
    assert len(done_by_workers) >= 3 and len(one.rows) == 20
    for name in ["cases.csv", *(row["label"] for row in one.rows)]:
        assert (one.folder / name).read_bytes() == (two.folder / name).read_bytes()
