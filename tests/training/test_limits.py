"""Runs that are short of time or memory."""

import json

import pytest
import torch

import lamina
from lamina import LaminaWarning
from lamina.model.engine import TorchEngine
from lamina.model.segmenter import Segmenter
from lamina.runtime.hardware import Hardware
from lamina.training.cache import Cache
from lamina.training.trainer import Objective, Trainer, count_parts
from lamina.training.watcher import Watcher
from tests.training.settings import SMALL, write_layers

BRIEF = SMALL | {"validations": 1}


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in the methods given to `clock.charge`."""

    class Clock:
        now = 0.0

        def __call__(self):
            return self.now

        def charge(self, owner, name, seconds):
            method = getattr(owner, name)

            def slowly(*arguments):
                self.now += seconds()
                return method(*arguments)

            monkeypatch.setattr(owner, name, slowly)

    return Clock()


@pytest.mark.slow
def test_minutes_cover_the_steps_and_every_validation_scan(tmp_path, clock):
    clock.charge(Trainer, "step", lambda: 8)
    clock.charge(Segmenter, "add", lambda: 3)  # far slower than any estimate
    data = write_layers(tmp_path / "data", count=20)
    run = lamina.train(data, tmp_path / "run", minutes=4, config=BRIEF, clock=clock)
    history = json.loads((tmp_path / "run" / "summary.json").read_text())["history"]
    assert 200 < run.seconds <= 240 and history[-1]["learning_rate"] < 2e-4
    assert run.info.validation.cases == 4 and run.info.validation.labels


@pytest.mark.slow
def test_preparation_never_takes_the_time_to_train(tmp_path, clock):
    clock.charge(Cache, "add", lambda: 10)  # 80 s, of which 20 count
    clock.charge(Trainer, "step", lambda: 1)
    data = write_layers(tmp_path / "data")
    with pytest.warns(LaminaWarning, match="took 80 s of the budget's 60 s.*60 s longer"):
        run = lamina.train(data, tmp_path / "run", minutes=1, config=BRIEF, clock=clock)
    assert 30 < run.steps <= 40 and run.seconds <= 120 and run.info.validation.labels


@pytest.mark.slow
def test_a_run_with_no_time_to_score_a_scan_shows_no_score(tmp_path, clock):
    class Stall(Watcher):
        def advance(self, stage, share, status=""):
            clock.now += 1000 * (stage == "Validating")

    clock.charge(Trainer, "step", lambda: 1)
    data, out = write_layers(tmp_path / "data"), tmp_path / "run"
    with pytest.warns(LaminaWarning, match="only 0 of the"):
        run = lamina.train(data, out, minutes=1, config=SMALL, clock=clock, watcher=Stall())
    assert run.to_frame().dice.max() > 0  # which only served to choose the weights
    assert run.info.validation is None and "not validated" in run.summary()[0]
    assert "Mean Dice" not in (out / "methods.md").read_text()


@pytest.mark.slow
def test_where_decoding_is_slow_the_best_way_alone_scores_most_scans(tmp_path, clock):
    clock.charge(Trainer, "step", lambda: 8)
    clock.charge(Segmenter, "add", lambda: 4)  # 144 s for three ways on twelve scans
    data = write_layers(tmp_path / "data", count=60)
    run = lamina.train(data, tmp_path / "run", minutes=4, config=BRIEF, clock=clock)
    assert run.info.validation.cases == 12 and run.seconds <= 240
    assert set(run.info.validation.trials) == {f"{run.info.decoding.layers} layers"}


@pytest.mark.slow
def test_flips_give_way_to_the_remaining_scans_when_the_machine_slows(tmp_path, clock):
    class Stage(Watcher):
        name = ""

        def advance(self, stage, share, status=""):
            self.name = stage

    stage = Stage()
    clock.charge(Trainer, "step", lambda: 4)
    clock.charge(TorchEngine, "__call__", lambda: 0.75 if stage.name == "Validating" else 0.3)
    data = write_layers(tmp_path / "data", count=50)
    run = lamina.train(
        data, tmp_path / "run", minutes=1.5, config=BRIEF, watcher=stage, clock=clock
    )
    assert run.info.validation.cases == 10 and run.seconds <= 90
    assert set(run.info.validation.trials) == {"plain", "solid layers", "gaps layers"}


@pytest.mark.slow
def test_a_batch_too_large_for_a_cpu_goes_in_parts_also_once_resumed(tmp_path, monkeypatch):
    forward, sizes = Objective.forward, []

    def watched(self, images, classes):
        sizes.append(len(images))
        return forward(self, images, classes)

    class Interrupter(Watcher):
        def advance(self, stage, share, status=""):
            if stage == "Training" and share > 0.6:
                raise KeyboardInterrupt

    data, run = write_layers(tmp_path / "data"), tmp_path / "run"
    monkeypatch.setattr(Objective, "forward", watched)
    monkeypatch.setattr(
        "lamina.training.trainer.saved_bytes", lambda *_: 2 * 10**9
    )  # a gigabyte a sample
    monkeypatch.setattr("lamina.training.trainer.spare_bytes", lambda: 3.9e9)
    with pytest.warns(LaminaWarning, match="batch of 8.*4 parts"), pytest.raises(KeyboardInterrupt):
        lamina.train(data, run, epochs=4, config=SMALL, device="cpu", watcher=Interrupter())
    monkeypatch.setattr("lamina.training.trainer.spare_bytes", lambda: 1e12)
    with pytest.warns(LaminaWarning, match="4 parts"):
        lamina.train(data, run, resume=True, device="cpu")
    assert set(sizes) == {2}


def test_a_gpu_is_tried_with_ever_smaller_parts():
    weight = torch.ones(1, requires_grad=True)

    def loss(samples):
        if samples > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return weight.sum()

    assert count_parts(loss, [weight], 12, Hardware(torch.device("cuda"), torch.float32)) == 3
    assert weight.grad is None


@pytest.mark.slow
def test_validation_that_runs_out_of_memory_does_not_cost_the_model(tmp_path, monkeypatch):
    def full(self, images):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr(TorchEngine, "__call__", full)
    with pytest.warns(LaminaWarning) as caught:
        run = lamina.train(
            write_layers(tmp_path / "data"), tmp_path / "run", epochs=2, config=SMALL
        )
    assert any("goes on without validation" in str(warning.message) for warning in caught)
    assert run.model.exists() and run.info.validation is None
