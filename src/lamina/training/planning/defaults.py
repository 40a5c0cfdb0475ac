"""Lamina's own recipe, fitted to the data, the hardware and the time. docs/results.md says why."""

from math import ceil
from typing import Any

import numpy as np

from lamina.errors import LaminaError, warn
from lamina.networks.unet import RESNET_TAG
from lamina.runtime.hardware import Hardware
from lamina.training.planning.survey import Survey

DEFAULT_MINUTES = 30.0
_BACKBONE = "resnet18"
_LONG_CPU_MINUTES = 480
_STEEP = 3  # layers that wander over this many times their own thickness
_GPU_OVER_CPU = 100  # roughly, for choosing a size only


def choose_network(survey: Survey, pretrained: bool) -> tuple[str, dict[str, Any]]:
    """What `--network auto` stands for: a name, and any options."""
    if is_layered(survey) or not pretrained:
        return "unet", {}
    from lamina.networks.backbone import download

    try:
        download(f"{_BACKBONE}.{RESNET_TAG}")
    except LaminaError:
        warn(
            f"The pretrained {_BACKBONE} could not be downloaded, so --network auto picks the "
            "U-Net that has no backbone, which learns more slowly. --no-pretrained skips this."
        )
        return "unet", {}
    return "unet", {"backbone": _BACKBONE}


def is_layered(survey: Survey) -> bool:
    return bool(survey.description.layers) or survey.description.modality == "oct"


def default_recipe(
    survey: Survey,
    network: str,
    backbone: bool,
    input_size: int | None,
    hardware: Hardware,
    minutes: float | None,
) -> dict[str, Any]:
    """`input_size` is the side that the network resizes to, if it does."""
    description = survey.description
    layered = is_layered(survey)
    speed = {"cpu": 1, "mps": 10, "cuda": _GPU_OVER_CPU}[hardware.device.type]
    long_run = (minutes or DEFAULT_MINUTES) * speed >= _LONG_CPU_MINUTES
    if input_size:
        scale, patch = _whole_view(survey, input_size), (input_size, input_size)
    else:
        scale, patch = (_strips if layered else _squares)(survey, long_run)
    return {
        "network": network,
        "network_options": _options(network, backbone, long_run),
        "scale": scale,
        "patch": patch,
        "normalisation": "window" if description.modality == "ct" else "z-score",
        "foreground": 0.8,
        "balance": 0.5,
        "blank": 0.0 if layered or input_size else 0.03,
        "margin_slices": 1,
        "batch": 16 if hardware.is_cuda else 2 if input_size else 4 if layered else 6,
        "augmentation": _augmentation(survey, layered, long_run),
        "optimiser": "adamw" if input_size else "muon",
        "learning_rate": 3e-4 if input_size else 4e-3,
        "weight_decay": 0.05,
        "clip": 10.0,
        "validations": 10 if long_run else 3,
        "tune": True,
    }


def _options(network: str, backbone: bool, long_run: bool) -> dict[str, Any]:
    if network == "unet" and backbone:
        return {"widths": (32, 64, 64, 128, 256, 256) if long_run else (16, 32, 64, 128, 128)}
    if network == "unet":
        return {"widths": (32, 64, 128, 256, 320) if long_run else (16, 32, 64, 96, 160)}
    if network == "lightreseg":
        return {"head": "plain", "dropout": 0.0, "position_embeddings": False, "maa_form": "mean"}
    if network.startswith("merit"):
        return {"per_scale_statistics": True}
    return {}


def _whole_view(survey: Survey, side: int) -> tuple[float, float]:
    """One tile spans nearly every slice."""
    if survey.description.modality == "oct":
        return side / survey.wide_shape[0], side / survey.wide_shape[1]
    scale = side / max(survey.wide_shape)
    return scale, scale


def _squares(survey: Survey, long_run: bool) -> tuple[tuple[float, float], tuple[int, int]]:
    """A patch holds the whole anatomy, at a coarser resolution if it must."""
    most = 320 if long_run else 128
    scale = min(1.0, 1.25 * most / max(survey.extent))
    sides = np.minimum(1.4 * max(survey.extent), survey.shape) * scale
    return (scale, scale), (_side(sides[0], most), _side(sides[1], most))


def _strips(survey: Survey, long_run: bool) -> tuple[tuple[float, float], tuple[int, int]]:
    """A strip spans all the layers. They are thin and smooth, so width is given up first."""
    if survey.extent[0] > _STEEP * survey.thickness:
        return _steep_patches(survey, long_run)
    height, width, across = (384, 192, 768) if long_run else (192, 64, 288)
    scale = min(1.0, 1.25 * height / survey.extent[0]), min(1.0, across / survey.shape[1])
    rows = min(1.3 * survey.extent[0], survey.shape[0]) * scale[0]
    return scale, (_side(rows, height), _side(survey.shape[1] * scale[1], width))


def _steep_patches(survey: Survey, long_run: bool) -> tuple[tuple[float, float], tuple[int, int]]:
    """Steep layers are thin across as well, so both axes keep what a patch can hold of them."""
    height, width = (320, 256) if long_run else (160, 128)
    scale = min(1.0, max(height / 2 / survey.thickness, height / survey.extent[0]))
    rows, columns = np.multiply(survey.shape, scale)
    return (scale, scale), (_side(rows, height), _side(columns, width))


def _side(pixels: float, most: int) -> int:
    return min(most, 32 * ceil(pixels / 32))


def _augmentation(survey: Survey, layered: bool, long_run: bool) -> dict[str, float]:
    description = survey.description
    mirror = 0.0 if description.mirror_pairs else 0.5
    common = {"rotation": 0.7, "zoom": 1.25, "gamma": 0.3, "contrast": 0.3}
    common |= {"noise": 0.15, "resolution": 0.15}
    if layered:
        retinal = {"elastic_px": 3, "speckle": 0.2, "shadows": 0.2}
        return common | retinal | {"flip_across": mirror, "rotation_degrees": 12}
    # Mirrored anatomy is more to learn, which only a long run repays. Pictures of no stated
    # modality may well be OCT, so only CT and MR are turned far or upside down.
    free = description.modality in ("ct", "mr") and not description.mirror_pairs
    return common | {
        "flip_across": mirror * long_run,
        "flip_down": mirror * (long_run and free),
        "rotation_degrees": (45 if long_run else 25) if free else 15,
        "elastic_px": 2,
        "bias_field": 0.2 if description.modality == "mr" else 0.0,
    }
