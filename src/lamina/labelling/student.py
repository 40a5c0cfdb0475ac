"""A model that learns from masks while they change, with training's own plan, cache and steps.

A run has no known end, so the learning rate returns to its peak with each change and dies away
after it. Proposals come from a running mean of the weights, which is steadier than the weights.
"""

import shutil
from copy import deepcopy
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import torch

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.datasets import Dataset
from lamina.labelling.cleanup import single_pieces
from lamina.labelling.messages import Lesson, Setup
from lamina.model.file import build_network, read_info, write_model
from lamina.model.inference import Member
from lamina.model.info import ModelInfo
from lamina.model.locating import MODEL_NAME
from lamina.model.predictor import Model, load_model
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training.averaging import move_mean
from lamina.training.data.cache import Cache, Volume
from lamina.training.data.sampling import Sampler
from lamina.training.learner import Learner
from lamina.training.optimisers import WARM_UP, learning_rate
from lamina.training.plan import Plan, Request
from lamina.training.planning.defaults import pretrained_encoder
from lamina.training.planning.planner import make_plan
from lamina.training.transfer import transferred

_PLANNED_CASES = 32  # the plan is made again each time that the cases double, up to so many
_WARM_STEPS, _FIRST_STEPS = 10, 30
_SETTLING_STEPS, _STEPS_A_SLICE, _MOST_STEPS = 300, 40, 4000
_AVERAGED_STEPS = 40
_STRESSED_STEPS, _STRESSED_SHARE = 40, 0.3  # of the batches, for a case that has just changed
_FULL_RATE_SLICES = 200  # with fewer, full steps would make a trained model forget what it knew


class Student:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.hardware = setup, Hardware.choose(setup.device)
        self.learner: Learner | None = None
        self.steps = self.changed_step = 0
        self.trouble = ""
        self._planned: tuple[Description | None, int] = None, 0
        self._stamps: dict[str, object] = {}
        self._volumes: dict[str, list[Volume]] = {}
        self._slices = 0

    @property
    def is_idle(self) -> bool:
        return not self._slices or self._progress >= 1

    @property
    def is_presentable(self) -> bool:
        return self.steps >= _FIRST_STEPS

    def read(self, lesson: Lesson) -> None:
        """Take in the masks that have changed. A case that cannot be read is left out."""
        dataset, self.trouble = lesson.dataset, ""
        description, planned = self._planned
        grown = planned < _PLANNED_CASES and len(dataset.cases) >= 2 * planned
        is_due = description != dataset.description or grown
        if is_due and _can_teach(dataset, self._stored is not None):
            self._plan(dataset)
        if self.learner is None:
            return
        plan, changed = self.learner.plan, []
        dataset = replace(dataset, description=plan.info.description)
        cache = Cache(self.setup.cache, plan.info)
        volumes = {name: own for name, own in self._volumes.items() if name in lesson.stamps}
        for case in dataset.cases:
            is_new = self._stamps.get(case.name) != lesson.stamps[case.name]
            if is_new or case.name not in volumes:
                try:
                    cache.add(dataset, case)
                    volumes[case.name] = cache.volumes([case])
                    changed += volumes[case.name] * is_new
                except LaminaError as error:
                    volumes.pop(case.name, None)
                    self.trouble = f"{case.name} is left out: {error}"
        if lesson.stamps != self._stamps:
            self.changed_step = self.steps
        self._stamps, self._volumes = dict(lesson.stamps), volumes
        self._sample(cache, plan, changed)

    def step(self) -> None:
        assert self.learner is not None
        stressed = self.steps - self.changed_step < _STRESSED_STEPS
        batch = self._samplers[stressed](self.steps)
        progress = max(self._progress, WARM_UP * min(1, self.steps / _WARM_STEPS))
        rate = learning_rate(self.learner.plan.recipe, progress, 0)
        if self.setup.init:
            rate *= min(1, max(self._slices, 10) / _FULL_RATE_SLICES)
        self.learner.step(*batch, self.steps, rate)
        self.steps += 1
        move_mean(self._mean, self.learner.network, self.steps, _AVERAGED_STEPS)

    def publish(self) -> Model:
        """Write the model as it now stands, and give it ready for prediction."""
        assert self.learner is not None
        info = self.learner.plan.info
        provenance = {"step": self.steps, "training_cases": len(self._volumes), "split": None}
        info = info.model_copy(update={"provenance": info.provenance | provenance})
        if info.description.layers:
            info = info.decoded(layers="solid")
        elif not self.setup.init:
            info = info.decoded(largest_only=self._cleaned)
        write_model(self.setup.model, info, self._mean.state_dict())
        return Model((Member(info, self.learner.engine(self._mean)),), self.learner.hardware)

    def stored_model(self) -> Model | None:
        file = self._stored
        return load_model(file, self.setup.device, flips=False) if file else None

    @property
    def _stored(self) -> Path | None:
        """The model of an earlier sitting, or else the user's."""
        return self.setup.model if self.setup.model.exists() else self.setup.init

    @property
    def _progress(self) -> float:
        settling = min(_SETTLING_STEPS + _STEPS_A_SLICE * self._slices, _MOST_STEPS)
        return (self.steps - self.changed_step) / settling

    def _plan(self, dataset: Dataset) -> None:
        setup, weights = self.setup, self._stored
        if self.learner:
            weights = setup.cache / MODEL_NAME
            write_model(weights, self.learner.plan.info, self._mean.state_dict())
        config = dict(setup.config)
        if weights and not setup.init:
            network = read_info(weights).network
            config |= {"network": network.name, "network_options": network.options}
        cases = dataset.cases[:: ceil(len(dataset.cases) / _PLANNED_CASES)]
        plan = self._planned_with(replace(dataset, cases=cases), config)
        if plan.recipe.patch_slices > 1 and not (weights or "network" in config):
            # A volume network would see hundreds of voxels for each one that is drawn.
            options = pretrained_encoder() if setup.pretrained else {}
            config = {"network": "unet", "network_options": options} | config
            plan = self._planned_with(replace(dataset, cases=cases), config)
        if not (self.learner and _learns_alike(plan, self.learner.plan)):
            self._begin(plan, transferred(weights, plan.info) if weights else None)
        self._planned = dataset.description, len(dataset.cases)

    def _planned_with(self, dataset: Dataset, config: dict[str, Any]) -> Plan:
        init = self.setup.init
        values = {"config": config, "pretrained": self.setup.pretrained, "init": init and str(init)}
        request = Request.parse(values, "lamina label")
        return make_plan(dataset, request, self.hardware, read_info(init) if init else None)

    def _begin(self, plan: Plan, network: Network | None) -> None:
        torch.manual_seed(0)
        network = network or build_network(plan.info, self.setup.pretrained)
        hardware = Hardware.choose(str(self.hardware.device), plan.recipe.precision)
        self.learner = Learner(network, plan, hardware, Processes())
        self.learner.get_ready(plan.recipe.batch, compiled=False)
        self._mean, self._volumes, self._slices = deepcopy(network), {}, 0
        self.changed_step = self.steps
        self._cleaned: tuple[int, ...] = ()
        shutil.rmtree(self.setup.cache, ignore_errors=True)

    def _sample(self, cache: Cache, plan: Plan, changed: list[Volume]) -> None:
        volumes = [volume for own in self._volumes.values() for volume in own]
        self._slices = _drawn_slices(volumes)
        if self._slices:
            copies = round(_STRESSED_SHARE * self._slices / max(_drawn_slices(changed), 1))
            lists = volumes, volumes + changed * copies
            self._samplers = [Sampler(cache, listed, plan, Processes()) for listed in lists]
            self._cleaned = single_pieces(cache, volumes)


def _can_teach(dataset: Dataset, is_trained: bool) -> bool:
    """Strokes in structures alone would teach a new network that there is nothing else."""
    description, found = dataset.description, set[int]()
    for case in dataset.cases:
        found.update(count_labels(dataset.read_mask(case).voxels))
        if found & {*description.foreground} and (is_trained or found & {*description.background}):
            return True
    return False


def _learns_alike(a: Plan, b: Plan) -> bool:
    def view(info: ModelInfo) -> object:
        return info.description, info.preprocessing

    return a.recipe == b.recipe and view(a.info) == view(b.info)


def _drawn_slices(volumes: list[Volume]) -> int:
    return sum(volume.slices if volume.drawn is None else len(volume.drawn) for volume in volumes)
