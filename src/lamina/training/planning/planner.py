"""`make_plan`: from the data, the request and the hardware to every setting of a run."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch

from lamina.core import __version__
from lamina.core.errors import LaminaError, warn
from lamina.datasets import Dataset, check
from lamina.datasets.splits import validation_digest
from lamina.model.info import Architecture, Decoding, ModelInfo
from lamina.model.preprocessing import Preprocessing, Window
from lamina.networks import NetworkChoice, check_network, is_own, rebuild_network
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.training.plan import (
    BENCHMARKS,
    PUBLISHED,
    SYNAPSE_WINDOW_HU,
    Plan,
    Recipe,
    Request,
    merged,
)
from lamina.training.planning.defaults import (
    DEFAULT_MINUTES,
    choose_network,
    cpu_minutes,
    default_recipe,
)
from lamina.training.planning.survey import Survey, survey_of, surviving_dice, undrawn_sets
from lamina.training.starting_model import matching_labels

_LARGEST_VOLUME_TILE = 128
# At a starting model's resolution, the new structures must span this many pixels to be learned.
_LEAST_EXTENT, _MOST_EXTENT = 8, 1024


def make_plan(
    dataset: Dataset,
    request: Request,
    hardware: Hardware,
    init: ModelInfo | None,
    network: NetworkChoice | None = None,
) -> Plan:
    """Check the data, survey its training cases, and settle every setting.

    `init` describes the model to fine-tune. `network` is the user's own class, if they name one.
    """
    findings = check(dataset, ("train", "valid"), init.preprocessing.plane if init else None)
    findings.raise_if_fatal()
    for problem in findings.problems:
        warn(problem.message)
    if findings.leaks and request.recipe not in BENCHMARKS:  # whose splits are the paper's
        warn(f"Left out of training, as copies of held-out scans: {', '.join(findings.leaks)}.")
        kept = tuple(case for case in dataset.cases if case.name not in findings.leaks)
        dataset = replace(dataset, cases=kept)
    survey = survey_of(dataset, findings)
    recipe, reasons = _recipe(request, survey, hardware, init, network)
    preprocessing = _preprocessing(recipe, survey)
    if init:
        preprocessing = _fine_tuning_preprocessing(init, preprocessing, survey, request)
    whole = (
        (recipe.size,) * 2
        if recipe.size
        else np.multiply(survey.largest_shape, recipe.scale).round()
    )
    patch = recipe.patch or (recipe.band or int(whole[0]), int(whole[1]))
    options = {key: value for key, value in recipe.network_options.items() if key != "weights"}
    epochs = request.epochs or (None if request.minutes else recipe.epochs)
    decoding = _decoding(recipe, _example_network(recipe.network, network, options, survey), patch)
    settled = {
        "network": Architecture(name=recipe.network, options=options),
        "values": survey.values,
        "description": survey.description,
        "colours": survey.colours,
        "preprocessing": preprocessing,
        "decoding": decoding,
        "data_spacing_mm": survey.spacing_mm,
        "axis_code": survey.axis_code,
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
    info = ModelInfo.parse(settled, dataset.root)
    if init:  # its clean-up follows the structures' names
        new = matching_labels(init, info)
        cleaned = {new.get(label) for label in init.decoding.largest_only}
        info = info.decoded(
            largest_only=tuple(v for v in info.description.foreground if v in cleaned)
        )
    return Plan(
        request=request,
        recipe=recipe,
        info=info,
        minutes=None if epochs else request.minutes or DEFAULT_MINUTES,
        epochs=epochs,
        slices=round(survey.slices * recipe.scale_between),
        patch=patch,
        hardware=str(hardware),
        unlabelled=tuple(case.name for case in dataset.unlabelled if recipe.rounds),
        undrawn=undrawn_sets(dataset),
        lesions=survey.lesions,
        reasons=(
            *reasons,
            *_resolution_reason(recipe, survey),
            *_pseudo_label_reason(recipe, request, dataset, survey),
        ),
        cases={c.name: c.split for c in dataset.cases if c.split == "train" or c.split == "valid"},
    )


def _recipe(
    request: Request,
    survey: Survey,
    hardware: Hardware,
    init: ModelInfo | None,
    own: NetworkChoice | None,
) -> tuple[Recipe, list[str]]:
    """The settings, and the reason for the network if it was left to be chosen."""
    config, reasons = dict(request.config), []
    minutes = cpu_minutes(request, survey.slices, hardware)
    named = config.pop("network", "auto")
    network = named if request.network == "auto" else request.network
    if init and is_own(init.network.name):
        check_network(init.network.name, own, request.init)
    elif init and network not in ("auto", init.network.name):
        raise LaminaError(
            f"{request.init} is a {init.network.name}, not a {network}. Leave `network=` out."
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
        built = _example_network(str(network), own, options, survey)
        base = default_recipe(survey, network, options, built, hardware, minutes)
        if init:
            base = _fine_tuning_recipe(base, init, survey, request)
    elif request.recipe == "merit-synapse" and survey.description.modality == "ct":
        base |= {"normalisation": "window", "window": SYNAPSE_WINDOW_HU}
    if init:
        base["network_options"] = {}
    if config.get("band") == 0 or "size" in config:
        config["band"] = None
    elif base.get("band") and "scale" in config:  # the band follows the same tissue at any scale
        scale = Recipe.parse(merged(base, config), "`config=`").scale[0]
        base["band"] = 32 * ceil(base["band"] * scale / base["scale"][0] / 32)
    return Recipe.parse(merged(base | {"network": network}, config), "`config=`"), reasons


def _preprocessing(recipe: Recipe, survey: Survey) -> Preprocessing:
    """How the model will resample and normalise a scan."""
    windows = survey.windows
    if recipe.window:
        low, high = recipe.window
        bounds = {"low": low, "high": high, "centre": low, "width": high - low}
        windows = (Window.parse(bounds, "`config=`: window"),) * survey.channels
    spacing = (
        survey.spacing_mm
        and not recipe.size
        and np.divide(survey.spacing_mm, recipe.scale).tolist()
    )
    between_mm = survey.between_mm if recipe.patch_slices > 1 else None
    values = {
        "channels": survey.channels,
        "rgb": survey.rgb,
        "plane": survey.plane,
        "depth": survey.depth,
        "size": recipe.size,
        "spacing_mm": spacing or None,
        "scale": recipe.scale,
        "between_mm": between_mm and between_mm / recipe.scale_between,
        "scale_between": recipe.scale_between,
        "band": recipe.band,
        "normalisation": "window" if recipe.window else recipe.normalisation,
        "windows": windows if recipe.window or recipe.normalisation == "window" else (),
    }
    return Preprocessing.parse(values, "The scans")


def _decoding(recipe: Recipe, network: Network, patch: tuple[int, int]) -> Decoding:
    """The tiles in which the network will take a scan."""
    if not network.volumetric:
        if recipe.patch_slices > 1 or recipe.scale_between != 1:
            raise LaminaError(
                f"{recipe.network} takes one slice at a time. Leave patch_slices and "
                'scale_between out, or choose `network="unet-3d"`.'
            )
        fixed = network.input_size is not None and not recipe.size
        return Decoding(tile=patch, exact_tile=True) if fixed else Decoding()
    if recipe.patch_slices == 1:
        raise LaminaError(
            f"{recipe.network} takes volumes. Use the default recipe, or set patch_slices to 2 or "
            "more in `config=`."
        )
    # Tiles of twice the patch waste less on their overlap, and hold all of a small scan.
    multiple = network.slice_multiple, network.multiple, network.multiple
    slab, rows, columns = (
        each * ceil(max(side, min(2 * side, _LARGEST_VOLUME_TILE)) / each)
        for side, each in zip((recipe.patch_slices, *patch), multiple, strict=True)
    )
    return Decoding(tile=(rows, columns), slab=slab, multiple=multiple)


def _fine_tuning_recipe(
    default: Mapping[str, Any], init: ModelInfo, survey: Survey, request: Request
) -> dict[str, Any]:
    """The default recipe at half the learning rate, and at the starting model's resolution."""
    settings = {**default, "learning_rate": default["learning_rate"] / 2}
    old = init.preprocessing
    if {"scale", "size"} & set(request.config):
        return settings
    if not _same_modality(init, survey):
        warn(
            f"{request.init} learned from {str(init.description.modality).upper()}, so these "
            f"{str(survey.description.modality).upper()} scans get a resolution of their own."
        )
        return settings
    if old.size:
        return settings | {"size": old.size, "patch": None, "scale": (1, 1), "band": None}
    scale = np.array(old.scale)
    if old.spacing_mm and survey.spacing_mm:
        scale = np.divide(survey.spacing_mm, old.spacing_mm)
    extent = (scale * survey.extent).max()
    if not _LEAST_EXTENT <= extent <= _MOST_EXTENT:
        warn(
            f"At the resolution of {request.init}, these structures would span {extent:.0f} "
            "pixels, so they get a resolution of their own. If that is a surprise, check the "
            "scans' spacing; `scale` in `config=` sets the resolution."
        )
        return settings
    # The patch that the weights learned from, where the model file tells it.
    known = init.provenance.get("settings", {})
    patch = {key: known.get(key) or settings.get(key, 1) for key in ("patch", "patch_slices")}
    between = old.scale_between
    if old.between_mm and survey.between_mm:
        between = survey.between_mm / old.between_mm
    view = {"scale": tuple(scale.tolist()), "scale_between": between, "band": old.band}
    return settings | patch | view


def _fine_tuning_preprocessing(
    init: ModelInfo, own: Preprocessing, survey: Survey, request: Request
) -> Preprocessing:
    """`own` with the model's normalisation, unless the scans are unlike its own or one is set."""
    old = init.preprocessing
    if old.channels != own.channels:
        raise LaminaError(
            f"{request.init} takes {old.channels} channel(s), and these scans have {own.channels}. "
            "Start from a model with as many, or leave `init=` out."
        )
    if not _same_modality(init, survey) or {"normalisation", "window"} & set(request.config):
        return own
    return own.model_copy(update={"normalisation": old.normalisation, "windows": old.windows})


def _same_modality(init: ModelInfo, survey: Survey) -> bool:
    """False if the model is known to be for another modality. "other" may be anything but CT."""
    kinds = {init.description.modality, survey.description.modality} - {None}
    return len(kinds) < 2 or ("other" in kinds and "ct" not in kinds)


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


def _pseudo_label_reason(
    recipe: Recipe, request: Request, dataset: Dataset, survey: Survey
) -> list[str]:
    chosen = request.recipe == "default" and "rounds" not in request.config
    is_partial = dataset.unlabelled or survey.description.ignore is not None
    if recipe.rounds or not (chosen and is_partial):
        return []
    return [
        f"{survey.drawn_slices:.0f} drawn slices are enough for this budget, so the run learns "
        "from them alone; rounds = 4 in `config=` adds pseudo-labels for what is undrawn"
    ]


def _example_network(
    name: str, own: NetworkChoice | None, options: object, survey: Survey
) -> Network:
    """A network to ask what sizes it takes. Lamina's own are built without memory for weights."""
    if not isinstance(options, Mapping):
        raise LaminaError("`config=`: network_options must be a table of the network's options.")
    reserved = {"classes", "channels", "pretrained", "name", "network", "recorded"}
    if taken := reserved & set(options):
        raise LaminaError(f"`config=`: network_options cannot set {', '.join(taken)}. Remove it.")
    with nullcontext() if is_own(name) else torch.device("meta"):
        return rebuild_network(name, own, len(survey.values), survey.channels, **options)
