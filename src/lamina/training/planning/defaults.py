"""Lamina's own recipe, fitted to the data, the hardware and the time. docs/results.md says why."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.networks import NETWORKS
from lamina.networks.unet import RESNET_TAG
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Request
from lamina.training.planning.survey import Survey
from lamina.training.planning.volumes import VolumeView, volume_view, why_slices
from lamina.training.recipe import merged

DEFAULT_MINUTES = 30.0
_BACKBONE = "resnet18"
_LONG_CPU_MINUTES = 480
_GPU_OVER_CPU = 100  # roughly, for choosing a size only
_CPU_PATCHES_A_MINUTE = 600  # likewise
_LONG_EPOCHS = 2000
_MANY_PASSES = 50  # over the labelled slices, after which a network has them by heart
_MANY_SLICES = 200
_WHOLE_VIEW_SIDE = 224  # a network that reads this much sees whole slices, as in the MERIT paper

# The columns of a flattened retina are far apart, so a small turn is already a steep slope. Where
# it was steepest, its layers are thin, faint and blurred.
_FLATTENED_CHANGES = {"rotation_degrees": 6, "zoom": 1.45, "resolution": 0.4, "blur": 0.3}
_FLATTENED_CHANGES |= {"gamma": 0.5, "contrast": 0.5}

ScaleAndPatch = tuple[tuple[float, float], tuple[int, int]]


def choose_network(
    survey: Survey, pretrained: bool, minutes: float
) -> tuple[str, dict[str, Any], str]:
    """What `--network auto` stands for: a name, any options, and the reason."""
    if is_layered(survey):
        return "unet", {}, "slices, since layers are ordered within each of them"
    (slice_scale, _), _ = _squares(survey, minutes >= _LONG_CPU_MINUTES, None)
    if against := why_slices(survey, minutes, slice_scale):
        return "unet", pretrained_encoder() if pretrained else {}, f"slices, since {against}"
    return "unet-3d", {}, "volumes, since the slices are many and close together"


def pretrained_encoder() -> dict[str, Any]:
    from lamina.networks.backbone import download

    try:
        download(f"{_BACKBONE}.{RESNET_TAG}")
    except LaminaError:
        warn(
            f"The pretrained {_BACKBONE} could not be downloaded, so --network auto picks the "
            "U-Net that has no backbone, which learns more slowly. --no-pretrained skips this."
        )
        return {}
    return {"backbone": _BACKBONE}


def is_layered(survey: Survey) -> bool:
    return bool(survey.description.layers) or survey.description.modality == "oct"


def has_labels_to_spare(survey: Survey, minutes: float) -> bool:
    """Whether the run ends before it has worn out what was drawn, which guesses would dilute."""
    return survey.drawn_slices > max(_MANY_SLICES, minutes * _CPU_PATCHES_A_MINUTE / _MANY_PASSES)


def cpu_minutes(request: Request, slices: int, hardware: Hardware) -> float:
    """The budget, as the time that a CPU would need for as much."""
    minutes = request.minutes or DEFAULT_MINUTES
    if request.epochs and hardware.device.type == "cpu":
        minutes = request.epochs * slices / _CPU_PATCHES_A_MINUTE
    speed = {"cpu": 1, "mps": 10, "cuda": _GPU_OVER_CPU}[hardware.device.type]
    return max(minutes * speed, _LONG_CPU_MINUTES * ((request.epochs or 0) >= _LONG_EPOCHS))


def default_recipe(
    survey: Survey,
    network: str,
    options: Mapping[str, Any],
    input_size: int | None,
    hardware: Hardware,
    minutes: float,
) -> dict[str, Any]:
    """`input_size` is the side that the network resizes to, if it does.

    `minutes` are those of `cpu_minutes`. A long run repays a larger network, larger patches and
    mirroring.
    """
    long_run = minutes >= _LONG_CPU_MINUTES
    layered, entry = is_layered(survey), NETWORKS[network]
    whole = input_size is not None and input_size >= _WHOLE_VIEW_SIDE
    flattened = survey.band is not None and input_size is None and not entry.volumetric
    if flattened:
        scale, patch = _flattened(survey, long_run)
    elif input_size and whole:
        scale, patch = _whole_view(survey, input_size), (input_size, input_size)
    else:
        scale, patch = (_strips if layered else _squares)(survey, long_run, input_size)
    common = {
        "network": network,
        "scale": scale,
        "patch": (input_size, input_size) if input_size else patch,
        "band": 32 * ceil(survey.band * scale[0] / 32) if survey.band and flattened else None,
        "normalisation": "window" if survey.description.modality == "ct" else "z-score",
        "foreground": 0.8,
        "balance": 0.5,
        "blank": 0.0 if layered or whole else 0.03,
        "margin_slices": 1,
        "batch": 2 if flattened else 4 if layered else 6,
        "augmentation": _augmentation(survey, layered, long_run),
        "rounds": 0 if has_labels_to_spare(survey, minutes) else 4,
        "paste": 0.5,
        "optimiser": "muon",
        "learning_rate": 4e-3,
        "weight_decay": 0.05,
        "clip": 10.0,
        "validations": 10 if long_run else 3,
        "tune": True,
    }
    if flattened:
        common = merged(common, {"augmentation": _FLATTENED_CHANGES})
    if not layered and minutes * _CPU_PATCHES_A_MINUTE > _MANY_PASSES * survey.labelled_slices:
        common = merged(common, {"augmentation": _against_rote(survey)})
    own = entry.settings({**entry.options, **options}, long_run)
    if entry.volumetric:
        return _in_volumes(merged(common, own), volume_view(survey, minutes))
    return merged(common, own) | ({"batch": 16} if hardware.is_cuda else {})


def _in_volumes(recipe: Mapping[str, Any], view: VolumeView) -> dict[str, Any]:
    widths = recipe["network_options"]["widths"][: view.levels]
    changes = {
        "tilt_degrees": 10 * view.can_tilt,
        "flip_between": recipe["augmentation"].get("flip_down", 0),
        "rotation_degrees": min(recipe["augmentation"]["rotation_degrees"], 15),
        "zoom": 1.15,
        "elastic_px": 1,
    }
    own = {
        "network_options": {"widths": widths, "flat_levels": view.flat_levels},
        "scale_between": view.scale[0],
        "scale": view.scale[1:],
        "patch_slices": view.patch[0],
        "patch": view.patch[1:],
        "margin_slices": 0,
        "blank": 0.01,
        "augmentation": changes,
    }
    return merged(recipe, own)


def _whole_view(survey: Survey, side: int) -> tuple[float, float]:
    """One tile spans nearly every slice."""
    if survey.description.modality == "oct":
        return survey.fine_enough(side / survey.wide_shape[0], side / survey.wide_shape[1])
    scale = side / max(survey.wide_shape)
    return survey.fine_enough(scale, scale)


def _squares(survey: Survey, long_run: bool, side: int | None) -> ScaleAndPatch:
    """A patch holds the whole anatomy, at a coarser resolution if it must."""
    most = side or (320 if long_run else 128)
    scale = min(1.0, 1.25 * most / max(survey.extent))
    scale, _ = survey.fine_enough(scale, scale)
    sides = np.minimum(1.4 * max(survey.extent), survey.shape) * scale
    return (scale, scale), (_side(sides[0], most), _side(sides[1], most))


def _strips(survey: Survey, long_run: bool, side: int | None) -> ScaleAndPatch:
    """A strip spans all the layers. They are thin and smooth, so width is given up first."""
    if survey.is_steep:
        return _steep_patches(survey, long_run)
    height, width, across = (384, 192, 768) if long_run else (192, 64, 288)
    height = side or height
    scale = min(1.0, 1.25 * height / survey.extent[0]), min(1.0, across / survey.shape[1])
    scale = survey.fine_enough(*scale)
    rows = min(1.3 * survey.extent[0], survey.shape[0]) * scale[0]
    return scale, (_side(rows, height), _side(survey.shape[1] * scale[1], width))


def _flattened(survey: Survey, long_run: bool) -> ScaleAndPatch:
    """Flat layers need few columns, and wide patches show where a disc ends them."""
    height, width, across = (384, 192, 512) if long_run else (192, 96, 192)
    scale = min(1.0, 0.6 * height / survey.thickness), min(1.0, across / survey.shape[1])
    scale = survey.fine_enough(*scale)
    rows, columns = np.multiply((survey.band or 0, survey.shape[1]), scale)
    return scale, (_side(rows, height), _side(columns, width))


def _steep_patches(survey: Survey, long_run: bool) -> ScaleAndPatch:
    """Steep layers are thin across as well, so both axes keep what a patch can hold of them."""
    height, width = (320, 256) if long_run else (160, 128)
    scale = min(1.0, max(height / 2 / survey.thickness, height / survey.extent[0]))
    scale, _ = survey.fine_enough(scale, scale)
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


def _against_rote(survey: Survey) -> dict[str, float]:
    """Stronger changes, for slices that must each stand for many patients."""
    changes = {"zoom": 1.4, "elastic_px": 7.0, "gamma": 0.6, "contrast": 0.6, "resolution": 0.25}
    if survey.description.modality == "mr" and not survey.description.mirror_pairs:
        # MR slices are planned at any angle, and a few patients show only some of them.
        changes |= {"rotation": 0.9, "rotation_degrees": 180, "bias_field": 0.5}
    return changes
