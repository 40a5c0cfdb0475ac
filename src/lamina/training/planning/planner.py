"""Making a plan from the data, the request and the hardware."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil

import numpy as np
import torch

from lamina import __version__
from lamina.core.errors import LaminaError, warn
from lamina.datasets import Dataset, check
from lamina.model.info import Architecture, ModelInfo
from lamina.networks import create_network
from lamina.networks.base import Network
from lamina.prediction.splits import validation_digest
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Plan, Request
from lamina.training.planning import fine_tuning
from lamina.training.planning.defaults import (
    DEFAULT_MINUTES,
    choose_network,
    cpu_minutes,
    default_recipe,
)
from lamina.training.planning.examining import examine, undrawn_sets
from lamina.training.planning.model_settings import decoding_for, preprocessing_for
from lamina.training.planning.resolution import surviving_dice
from lamina.training.planning.survey import Survey
from lamina.training.recipe import BENCHMARKS, PUBLISHED, SYNAPSE_WINDOW_HU, Recipe, merged


def make_plan(
    dataset: Dataset, request: Request, hardware: Hardware, init: ModelInfo | None
) -> Plan:
    """Check the data, survey its training cases, and settle every setting."""
    findings = check(dataset, ("train", "valid"), init.preprocessing.plane if init else None)
    findings.raise_if_fatal()
    for problem in findings.problems:
        warn(problem.message)
    if findings.leaks and request.recipe not in BENCHMARKS:  # whose splits are the paper's
        warn(f"Left out of training, as copies of held-out scans: {', '.join(findings.leaks)}.")
        kept = tuple(case for case in dataset.cases if case.name not in findings.leaks)
        dataset = replace(dataset, cases=kept)
    data = examine(dataset, findings)
    survey = data.survey
    recipe, reasons = _recipe(request, survey, hardware, init)
    preprocessing = preprocessing_for(recipe, survey)
    if init:
        preprocessing = fine_tuning.preprocessing(init, preprocessing, survey, request)
    whole = (
        np.multiply(data.largest, recipe.scale).round() if not recipe.size else [recipe.size] * 2
    )
    patch = recipe.patch or (recipe.band or int(whole[0]), int(whole[1]))
    options = {key: value for key, value in recipe.network_options.items() if key != "weights"}
    epochs = request.epochs or (None if request.minutes else recipe.epochs)
    decoding = decoding_for(recipe, _unweighted(recipe.network, options), patch)
    if init:
        cleaned = fine_tuning.cleaned_labels(init, survey.description)
        decoding = decoding.model_copy(update={"largest_only": cleaned})
    info = {
        "network": Architecture(name=recipe.network, options=options),
        "values": data.values,
        "description": survey.description,
        "colours": data.colours,
        "preprocessing": preprocessing,
        "decoding": decoding,
        "data_spacing_mm": survey.spacing_mm,
        "provenance": {
            "lamina": __version__,
            "torch": torch.__version__,
            "recipe": request.recipe,
            "settings": recipe.model_dump(mode="json", exclude={"network", "network_options"}),
            "benchmark": BENCHMARKS.get(request.recipe),
            "seed": request.seed,
            "fold": request.fold,
            "folds": request.folds,
            "split": validation_digest(dataset),
            "hardware": str(hardware),
            "fine_tuned": init is not None,
            "training_cases": sum(case.split == "train" for case in dataset.cases),
        },
    }
    return Plan(
        request=request,
        recipe=recipe,
        info=ModelInfo.parse(info, dataset.root),
        minutes=None if epochs else request.minutes or DEFAULT_MINUTES,
        epochs=epochs,
        slices=round(survey.slices * recipe.scale_between),
        patch=patch,
        hardware=str(hardware),
        unlabelled=tuple(case.name for case in dataset.unlabelled if recipe.rounds),
        undrawn=undrawn_sets(dataset),
        lesions=data.lesions,
        reasons=(
            *reasons,
            *_resolution_reason(recipe, survey),
            *_guessing_reason(recipe, request, dataset, survey),
        ),
        cases={c.name: c.split for c in dataset.cases if c.split == "train" or c.split == "valid"},
    )


def _recipe(
    request: Request, survey: Survey, hardware: Hardware, init: ModelInfo | None
) -> tuple[Recipe, list[str]]:
    """The settings, and the reason for the network if it was left to be chosen."""
    config, reasons = dict(request.config), []
    minutes = cpu_minutes(request, survey.slices, hardware)
    named = config.pop("network", "auto")
    network = named if request.network == "auto" else request.network
    if init and network not in ("auto", init.network.name):
        raise LaminaError(
            f"{request.init} is a {init.network.name}, not a {network}. Leave --network out."
        )
    base = dict(PUBLISHED.get(request.recipe, {}))
    picked: Mapping[str, object] = {}
    if init:
        network, picked = init.network.name, init.network.options
    elif network == "auto" and base:
        network = base["network"]
    elif network == "auto":
        network, picked, reason = choose_network(survey, request.pretrained, minutes)
        reasons.append(reason)
    config = merged({"network_options": picked}, config)
    if request.recipe == "default":
        options = config["network_options"]
        size = _unweighted(str(network), options).input_size
        base = default_recipe(survey, network, options, size, hardware, minutes)
        if init:
            base = fine_tuning.recipe(base, init, survey, request)
    elif request.recipe == "merit-synapse" and survey.description.modality == "ct":
        base |= {"normalisation": "window", "window": SYNAPSE_WINDOW_HU}
    if init:
        base["network_options"] = {}
    if config.get("band") == 0 or "size" in config:
        config["band"] = None
    elif base.get("band") and "scale" in config:  # the band follows the same tissue at any scale
        scale = Recipe.parse(merged(base, config), "--config").scale[0]
        base["band"] = 32 * ceil(base["band"] * scale / base["scale"][0] / 32)
    return Recipe.parse(merged(base | {"network": network}, config), "--config"), reasons


def _resolution_reason(recipe: Recipe, survey: Survey) -> list[str]:
    scale = (recipe.scale_between, *recipe.scale)
    if recipe.size or min(scale) >= 1 or not survey.outlines:
        return []
    scores = surviving_dice(survey.outlines, scale)
    worst = min(scores, key=scores.__getitem__)
    return [
        f"a coarser resolution shows more in a patch; the true masks keep Dice "
        f"{np.mean([*scores.values()]):.3f} through it "
        f"({survey.description.labels.get(worst, worst)}: {scores[worst]:.3f})"
    ]


def _guessing_reason(
    recipe: Recipe, request: Request, dataset: Dataset, survey: Survey
) -> list[str]:
    chosen = request.recipe == "default" and "rounds" not in request.config
    is_partial = dataset.unlabelled or survey.description.ignore is not None
    if recipe.rounds or not (chosen and is_partial):
        return []
    return [
        f"{survey.drawn_slices:.0f} drawn slices are more than this run can use up, so it learns "
        "from them alone; `rounds = 4` in --config also guesses what is undrawn"
    ]


def _unweighted(network: str, options: object) -> Network:
    if not isinstance(options, Mapping):
        raise LaminaError("--config: network_options must be a table of the network's options.")
    if taken := {"classes", "channels", "pretrained", "name"} & set(options):
        raise LaminaError(f"--config: network_options cannot set {', '.join(taken)}. Remove it.")
    with torch.device("meta"):
        return create_network(network, 2, pretrained=False, **options)
