"""Inside the process that trains: a model learns from masks while they change, and proposes more.

It uses the plan, cache and steps of `lamina train`. A sitting has no known end, so the learning
rate returns to its peak with each change of the masks, and dies away after it. Proposals come from
a moving average of the weights, which is steadier than the weights.
"""

import os
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Event, Thread
from time import monotonic, process_time, sleep, time
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.datasets import Dataset
from lamina.labelling.proposer import Proposer
from lamina.labelling.training_process import (
    Focus,
    Pause,
    Shortlist,
    TrainingCases,
    TrainingEvent,
    TrainingProgress,
    TrainingSetup,
    TrainingState,
)
from lamina.model.file import read_info, write_model
from lamina.model.inference import Member
from lamina.model.info import ModelInfo
from lamina.model.locating import MODEL_NAME
from lamina.model.postprocessing import components
from lamina.model.predictor import Model, load_model
from lamina.runtime.hardware import Hardware
from lamina.runtime.machine import keep_freed_memory
from lamina.runtime.processes import Processes
from lamina.training.cache import Cache, Volume
from lamina.training.optimisers import EMA, WARM_UP, learning_rate
from lamina.training.plan import Plan
from lamina.training.planning.defaults import pretrained_encoder
from lamina.training.planning.planner import make_plan
from lamina.training.run import make_request
from lamina.training.sampling import Sampler
from lamina.training.trainer import Trainer
from lamina.training.validation import engine_of

ROUND_SECONDS = 6.0  # of learning, between one proposal and the next
_PROPOSING_SHARE, _LONGEST_ROUND = 0.2, 18.0  # where proposing is slow, rounds grow up to this
_LOOKING_SHARE = 0.15  # of a round, for slices that are not on the screen
_READING_SHARE = 0.2  # of the time, at most, for masks that keep changing
_ROUNDS_A_CHECK = 3  # of the largest-component rule, on a case that was drawn

_PLANNED_CASES = 32  # the plan is made again each time that the cases double, up to so many
_WARM_STEPS, _FIRST_STEPS = 10, 30
_SETTLING_STEPS, _STEPS_A_SLICE, _MOST_STEPS = 300, 40, 4000
_AVERAGED_STEPS = 40
_STRESSED_STEPS, _STRESSED_SHARE = 40, 0.3  # of the batches, for a case that has just changed
_FULL_RATE_SLICES = 200  # with fewer, full steps would make a trained model forget what it knew

_LEAST_SLICES, _MOST_SLICES = 3, 200  # from which a structure is judged to be one component
_LARGEST_SHARE = 0.8
_SPLIT_SHARE = 0.1  # of a structure's slices: even one organ is cut twice now and then


def work(pipe: Connection, setup: TrainingSetup) -> None:
    """Take turns at learning and at proposing, until the server ends."""
    warnings.simplefilter("ignore")  # about masks that are still being drawn
    inputs: dict[type, Any] = {}
    arrived = Event()

    def receive() -> None:
        with suppress(EOFError, OSError):
            while True:
                message = pipe.recv()
                inputs[type(message)] = message
                arrived.set()
        os._exit(0)  # the server is gone, however it ended

    Thread(target=receive, daemon=True).start()
    keep_freed_memory()
    schedule = None
    while True:
        arrived.clear()
        try:
            schedule = schedule or Schedule(OnlineTrainer(setup), inputs, pipe.send)
            is_busy = TrainingCases in inputs and schedule.turn()
        except LaminaError as error:
            pipe.send(TrainingProgress("failed", str(error)))
            is_busy = False
        if not is_busy:
            arrived.wait()


class OnlineTrainer:
    """A model that learns from the masks as they now are, one step at a time.

    Attributes:
        trainer: Takes the steps. It is None until there is something to learn from.
        steps: How many it has taken.
        trouble: Why a case was left out, if one was.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup, self.hardware = setup, Hardware.choose(setup.device)
        self.trainer: Trainer | None = None
        self._average: EMA
        self.steps, self.trouble = 0, ""
        self._own_network = make_request(setup.network or "auto", setup.config)[1]
        self._changed_step = self._slices = self._planned_cases = 0
        self._planned_labels: object = None
        self._stamps: dict[str, object] = {}
        self._volumes: dict[str, list[Volume]] = {}
        self._single_components: tuple[int, ...] = ()

    @property
    def is_idle(self) -> bool:
        return not self._slices or self._progress >= 1

    @property
    def is_presentable(self) -> bool:
        return self.steps >= _FIRST_STEPS

    def read(self, given: TrainingCases) -> None:
        """Take in the masks that have changed. A case that cannot be read is left out."""
        dataset, self.trouble = given.dataset, ""
        labels = dataset.description, {case.undrawn for case in dataset.cases if case.undrawn}
        planned = self._planned_cases
        has_grown = planned < _PLANNED_CASES and len(dataset.cases) >= 2 * planned
        is_due = labels != self._planned_labels or has_grown
        if is_due and _can_teach(dataset, self._stored is not None):
            self._plan(dataset)
            self._planned_labels, self._planned_cases = labels, len(dataset.cases)
        if self.trainer is None:
            return
        plan, changed = self.trainer.plan, []
        dataset = replace(dataset, description=plan.info.description)
        cache = Cache(self.setup.cache, plan.info)
        volumes = {name: own for name, own in self._volumes.items() if name in given.stamps}
        for case in dataset.cases:
            is_new = self._stamps.get(case.name) != given.stamps[case.name]
            if is_new or case.name not in volumes:
                try:
                    cache.add(dataset, case)
                    volumes[case.name] = cache.volumes([case])
                    changed += volumes[case.name] * is_new
                except LaminaError as error:
                    volumes.pop(case.name, None)
                    self.trouble = f"{case.name} is left out: {error}"
        if given.stamps != self._stamps:
            self._changed_step = self.steps
        self._stamps, self._volumes = dict(given.stamps), volumes
        self._sample(cache, plan, changed)

    def step(self) -> None:
        assert self.trainer is not None
        is_stressed = self.steps - self._changed_step < _STRESSED_STEPS
        batch = self._samplers[is_stressed](self.steps)
        progress = max(self._progress, WARM_UP * min(1, self.steps / _WARM_STEPS))
        rate = learning_rate(self.trainer.plan.recipe, progress, 0)
        if self.setup.init:
            rate *= min(1, max(self._slices, 10) / _FULL_RATE_SLICES)
        self.trainer.step(*batch, self.steps, rate)
        self.steps += 1
        self._average.update(self.steps)

    def model(self) -> Model:
        """The model as it now stands, ready for prediction."""
        assert self.trainer is not None
        hardware = self.trainer.hardware
        return Model((Member(self._info, engine_of(self._average.network, hardware)),), hardware)

    def save(self, misled: Collection[int] = ()) -> None:
        """Write the model. `misled` are structures whose largest component is not the drawn one."""
        info = self._info
        largest_only = tuple(v for v in info.decoding.largest_only if v not in misled)
        weights = self._average.network.state_dict()
        write_model(self.setup.model, info.decoded(largest_only=largest_only), weights)

    def stored_model(self) -> Model | None:
        if (file := self._stored) is None:
            return None
        return load_model(file, self.setup.device, flips=False, network=self._own_network)

    @property
    def _info(self) -> ModelInfo:
        assert self.trainer is not None
        info = self.trainer.plan.info
        provenance = {"step": self.steps, "training_cases": len(self._volumes), "split": None}
        info = info.model_copy(update={"provenance": info.provenance | provenance})
        if info.description.layers:
            return info.decoded(layers="solid")
        return info if self.setup.init else info.decoded(largest_only=self._single_components)

    @property
    def _stored(self) -> Path | None:
        """The model of an earlier sitting, or else the user's."""
        return self.setup.model if self.setup.model.exists() else self.setup.init

    @property
    def _progress(self) -> float:
        settling = min(_SETTLING_STEPS + _STEPS_A_SLICE * self._slices, _MOST_STEPS)
        return (self.steps - self._changed_step) / settling

    def _plan(self, dataset: Dataset) -> None:
        setup, weights = self.setup, self._stored
        if self.trainer:
            weights = setup.cache / MODEL_NAME
            write_model(weights, self.trainer.plan.info, self._average.network.state_dict())
        config = dict(setup.config) | ({"network": setup.network} if setup.network else {})
        if weights and not setup.init:
            network = read_info(weights).network
            config |= {"network": network.name, "network_options": network.options}
        # Each set of undrawn structures needs a case, since the loss is planned for it.
        cases = dataset.cases[:: ceil(len(dataset.cases) / _PLANNED_CASES)]
        others = {case.undrawn: case for case in dataset.cases if case.undrawn}.values()
        dataset = replace(dataset, cases=(*cases, *(case for case in others if case not in cases)))
        plan = self._planned_with(dataset, config)
        if plan.recipe.patch_slices > 1 and not (weights or "network" in config):
            # A volume network would see hundreds of voxels for each one that is drawn.
            options = pretrained_encoder() if setup.pretrained else {}
            config = {"network": "unet", "network_options": options} | config
            plan = self._planned_with(dataset, config)
        if not (self.trainer and _learns_alike(plan, self.trainer.plan)):
            self.trainer = Trainer.start(
                plan, self.hardware, network=self._own_network, weights=weights, compiled=False
            )
            self._average = EMA(self.trainer.network, _AVERAGED_STEPS)
            self._volumes, self._slices, self._changed_step = {}, 0, self.steps
            shutil.rmtree(setup.cache, ignore_errors=True)

    def _planned_with(self, dataset: Dataset, config: dict[str, Any]) -> Plan:
        init, pretrained = self.setup.init, self.setup.pretrained
        request, _ = make_request("auto", config, pretrained=pretrained, init=init and str(init))
        info = read_info(init) if init else None
        return make_plan(dataset, request, self.hardware, info, self._own_network)

    def _sample(self, cache: Cache, plan: Plan, changed: list[Volume]) -> None:
        volumes = [volume for own in self._volumes.values() for volume in own]
        self._slices = _drawn_slices(volumes)
        if self._slices:
            copies = round(_STRESSED_SHARE * self._slices / max(_drawn_slices(changed), 1))
            lists = volumes, volumes + changed * copies
            self._samplers = [Sampler(cache, listed, plan, Processes()) for listed in lists]
            self._single_components = _single_components(cache, volumes)


class Schedule:
    """Shares the process's time between learning, reading new masks and proposing."""

    def __init__(
        self,
        trainer: OnlineTrainer,
        inputs: dict[type, Any],
        send: Callable[[TrainingEvent], None],
    ) -> None:
        self.trainer, self.proposer, self.inputs, self.send = trainer, Proposer(send), inputs, send
        self._read: TrainingCases | None = None
        self._next_reading = self._learned_seconds = 0.0
        self._round_seconds, self._rounds = ROUND_SECONDS, 0
        self._said: tuple[TrainingState, int] | None = None

    def turn(self) -> bool:
        """Do the most pressing thing. Returns whether there may be more to do."""
        trainer, proposer, given = self.trainer, self.proposer, self.inputs[TrainingCases]
        if (pause := self.inputs.get(Pause)) and time() < pause.until:
            sleep(0.1)
            return True
        if proposer.model is None and (model := trainer.stored_model()):
            proposer.use(model, 0)
        if proposer.propose_shown(given.dataset, self.inputs.get(Focus)):
            return True
        if given is not self._read and (trainer.is_idle or monotonic() > self._next_reading):
            start = monotonic()
            trainer.read(given)
            self._read, self._said = given, None
            wait = min((monotonic() - start) / _READING_SHARE, 2 * ROUND_SECONDS)
            self._next_reading = start + wait
        if trainer.is_idle:
            self._say("settled" if trainer.trainer else "waiting")
            return self._look(given.dataset)
        self._say("learning")
        start = monotonic()
        trainer.step()
        self._learned_seconds += monotonic() - start
        is_due = self._learned_seconds > self._round_seconds and trainer.is_presentable
        if trainer.is_idle or is_due:
            self._end_round(given.dataset)
        return True

    def _end_round(self, dataset: Dataset) -> None:
        trainer, proposer, start = self.trainer, self.proposer, monotonic()
        proposer.use(trainer.model(), trainer.steps)
        proposer.propose_shown(dataset, self.inputs.get(Focus))
        if trainer.is_idle or self._rounds % _ROUNDS_A_CHECK == 0:
            proposer.check_largest(dataset)
        trainer.save(proposer.misled)
        stop = monotonic() + _LOOKING_SHARE * ROUND_SECONDS
        while self._look(dataset) and monotonic() < stop:
            pass
        wanted = (monotonic() - start) / _PROPOSING_SHARE
        self._round_seconds = min(max(wanted, ROUND_SECONDS), _LONGEST_ROUND)
        self._learned_seconds, self._rounds = 0.0, self._rounds + 1

    def _look(self, dataset: Dataset) -> bool:
        """Propose more of the open case, and a part of a case that might be next."""
        rest = self.proposer.propose_rest(dataset, self.inputs.get(Focus))
        return self.proposer.scout(dataset, self.inputs.get(Shortlist)) or rest

    def _say(self, state: TrainingState) -> None:
        steps = self.trainer.steps
        if self._said != (state, steps // 10):
            self._said = state, steps // 10
            self.send(TrainingProgress(state, self.trainer.trouble, steps, process_time()))


def _can_teach(dataset: Dataset, is_trained: bool) -> bool:
    """Strokes in structures alone would teach a new network that there is nothing else."""
    description, found = dataset.description, set[int]()
    for case in dataset.cases:
        found.update(count_labels(dataset.read_mask(case).voxels))
        if found & {*description.foreground} and (is_trained or found & {*description.background}):
            return True
    return False


def _learns_alike(a: Plan, b: Plan) -> bool:
    def essentials(plan: Plan) -> object:
        return plan.recipe, plan.undrawn, plan.info.description, plan.info.preprocessing

    return essentials(a) == essentials(b)


def _drawn_slices(volumes: list[Volume]) -> int:
    return sum(volume.slices if volume.drawn is None else len(volume.drawn) for volume in volumes)


def _single_components(cache: Cache, volumes: Sequence[Volume]) -> tuple[int, ...]:
    """The labels that are one component in nearly every finished slice that holds them.

    A sitting has no validation cases, so this stands in for training's trial of that rule.
    """
    info, seen, split = cache.info, Counter[int](), Counter[int]()
    held = [(v, n) for v in volumes for n in {n for own in v.holding.values() for n in own}]
    for volume, index in held[:: 1 + len(held) // _MOST_SLICES]:
        classes = cache.classes(volume, slice(index, index + 1))
        if not np.any(classes == info.unlabelled):
            for found in components(classes, info.foreground):
                seen[found.index] += 1
                split[found.index] += bool(found.sizes.max() < _LARGEST_SHARE * found.sizes.sum())
    return tuple(
        info.values[n]
        for n in info.foreground
        if seen[n] >= _LEAST_SLICES and split[n] <= _SPLIT_SHARE * seen[n]
    )
