"""Lamina's own recipe, fitted to the data, the hardware and the time. docs/results.md says why."""

from math import ceil
from typing import Any

import numpy as np

from lamina.model.hardware import Hardware
from lamina.training.survey import Survey

DEFAULT_MINUTES = 30.0
_LONG_CPU_MINUTES = 120
_GPU_OVER_CPU = 100  # roughly, for choosing a size only


def choose_network(survey: Survey) -> str:
    return "lightreseg" if survey.description.modality == "oct" else "unet"


def default_recipe(
    survey: Survey, network: str, input_size: int | None, hardware: Hardware, minutes: float | None
) -> dict[str, Any]:
    """`input_size` is the side that the network resizes to, if it does."""
    description = survey.description
    layered = bool(description.layers) or description.modality == "oct"
    speed = {"cpu": 1, "mps": 10, "cuda": _GPU_OVER_CPU}[hardware.device.type]
    roomy = (minutes or DEFAULT_MINUTES) * speed >= _LONG_CPU_MINUTES
    if input_size:
        scale, patch = _whole_view(survey, input_size), (input_size, input_size)
    else:
        scale, patch = (_strips if layered else _squares)(survey, roomy)
    return {
        "network": network,
        "network_options": _options(network, roomy),
        "scale": scale,
        "patch": patch,
        "normalisation": "window" if description.modality == "ct" else "z-score",
        "foreground": 0.8,
        "balance": 0.5,
        "batch": 16 if hardware.is_cuda else 2 if input_size else 4 if layered else 8,
        "augmentation": _augmentation(survey, layered),
        "optimiser": "adamw" if input_size else "muon",
        "learning_rate": 3e-4 if input_size else 3e-3,
        "weight_decay": 0.05,
        "clip": 10.0,
        "averaging": not input_size,
        "validations": 10 if roomy else 3,
        "tune": True,
    }


def _options(network: str, roomy: bool) -> dict[str, Any]:
    if network == "unet":
        return {"widths": (32, 64, 128, 256, 320) if roomy else (16, 32, 64, 96, 160)}
    if network == "lightreseg":
        return {"head": "plain", "dropout": 0.0, "position_embeddings": False}
    return {}


def _whole_view(survey: Survey, side: int) -> tuple[float, float]:
    """One tile spans the usual slice."""
    if survey.description.modality == "oct":
        return side / survey.shape[0], side / survey.shape[1]
    scale = side / max(survey.shape)
    return scale, scale


def _squares(survey: Survey, roomy: bool) -> tuple[tuple[float, float], tuple[int, int]]:
    """A patch holds the whole anatomy, at a coarser resolution if it must."""
    most = 320 if roomy else 128
    scale = min(1.0, 1.25 * most / max(survey.extent))
    sides = np.minimum(1.4 * max(survey.extent), survey.shape) * scale
    return (scale, scale), (_side(sides[0], most), _side(sides[1], most))


def _strips(survey: Survey, roomy: bool) -> tuple[tuple[float, float], tuple[int, int]]:
    """A strip spans all the layers. They are thin and smooth, so width is given up first."""
    height, width, across = (384, 192, 768) if roomy else (192, 64, 288)
    scale = min(1.0, 1.25 * height / survey.extent[0]), min(1.0, across / survey.shape[1])
    rows = min(1.3 * survey.extent[0], survey.shape[0]) * scale[0]
    return scale, (_side(rows, height), _side(survey.shape[1] * scale[1], width))


def _side(pixels: float, most: int) -> int:
    return min(most, 32 * ceil(pixels / 32))


def _augmentation(survey: Survey, layered: bool) -> dict[str, float]:
    description = survey.description
    mirror = 0.0 if description.mirror_pairs else 0.5
    common = {"flip_across": mirror, "zoom": 1.25, "gamma": 0.3, "contrast": 0.3, "noise": 0.15}
    common |= {"resolution": 0.15, "rotation": 0.7}
    if layered:
        return common | {"rotation_degrees": 12, "elastic_px": 3, "speckle": 0.2, "shadows": 0.2}
    return common | {
        "flip_down": mirror,
        "rotation_degrees": 15 if description.mirror_pairs else 45,
        "elastic_px": 2,
        "bias_field": 0.2 if description.modality == "mr" else 0.0,
    }
