"""The default recipe: a network, resolution, patch and augmentation that fit the data and the time.

docs/results.md has the trials behind these rules.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, log2, prod
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError, warn
from lamina.networks import entry_of
from lamina.networks.base import Network
from lamina.networks.unet import RESNET_TAG
from lamina.runtime.hardware import Hardware
from lamina.training.plan import Request, merged
from lamina.training.planning.survey import Scale, Survey, fine_enough

DEFAULT_MINUTES = 30.0
_BACKBONE = "resnet18"
_LONG_CPU_MINUTES = 480
_GPU_OVER_CPU = 100  # roughly, for choosing a size only
_CPU_PATCHES_A_MINUTE = 600  # likewise
_LONG_EPOCHS = 2000
_SEVERAL_PASSES, _MANY_PASSES = 12, 50  # over the labelled slices: overfitting begins, and is sure
_MANY_SLICES = 200
_WHOLE_VIEW_SIDE = 224  # a network that reads this much sees whole slices, as in the MERIT paper
_SURROUNDINGS = 1.6  # a patch should span this many times the anatomy
_SURROUNDINGS_DICE = 0.97  # if the true masks keep this through the resolution that it takes

# The columns of a flattened retina are far apart, so a small turn is already a steep slope. Where
# it was steepest, its layers are thin, faint and blurred.
_FLATTENED_CHANGES = {"rotation_degrees": 6, "zoom": 1.45, "resolution": 0.4, "blur": 0.3}
_FLATTENED_CHANGES |= {"gamma": 0.5, "contrast": 0.5}

FEWEST_SLICES = 16  # for `auto` to take a stack for a volume
_MOST_ASPECT = 2.0  # and its slices are at most this many pixels apart, once resampled
_LEAST_DETAIL = 0.8  # and it keeps this share of the resolution that slices would
_TILTED_ASPECT = 1.5
_VOXELS_IN_TEN_MINUTES, _FEWEST_VOXELS, _MOST_VOXELS = 50_000, 50_000, 1_600_000
_PATCHES_IN_ANATOMY = 8  # so a patch spans half of it each way
_DEEP_SIDE = 64  # a patch this wide gets a fifth level

ScaleAndPatch = tuple[tuple[float, float], tuple[int, int]]


@dataclass(frozen=True)
class VolumeView:
    """The resolution, patch and depth of a 3D network.

    `aspect` is the distance between resampled slices, in resampled pixels.
    """

    scale: Scale
    patch: tuple[int, int, int]
    aspect: float
    levels: int
    flat_levels: int

    @property
    def can_tilt(self) -> bool:
        return self.aspect <= _TILTED_ASPECT


def choose_network(
    survey: Survey, pretrained: bool, minutes: float
) -> tuple[str, dict[str, Any], str]:
    """What `network="auto"` stands for: a name, any options, and the reason."""
    if is_layered(survey):
        return "unet", {}, "slices, since layers are ordered within each of them"
    slice_scale = _anatomy_scale(survey, _square_side(minutes >= _LONG_CPU_MINUTES))
    if against := why_slices(survey, minutes, slice_scale):
        return "unet", pretrained_encoder() if pretrained else {}, f"slices, since {against}"
    return "unet-3d", {}, "volumes, since the slices are many and close together"


def pretrained_encoder() -> dict[str, Any]:
    """The U-Net's options for an ImageNet encoder, or none if that cannot be downloaded."""
    from lamina.networks.backbone import download

    try:
        download(f"{_BACKBONE}.{RESNET_TAG}")
    except LaminaError:
        warn(
            f"The pretrained {_BACKBONE} could not be downloaded, so the U-Net starts from "
            "random weights, and learns more slowly. `pretrained=False` skips the download."
        )
        return {}
    return {"backbone": _BACKBONE}


def is_layered(survey: Survey) -> bool:
    return bool(survey.description.layers) or survey.description.modality == "oct"


def has_enough_labels(survey: Survey, minutes: float) -> bool:
    """True if there are enough labelled slices for this time budget to skip pseudo-labelling."""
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
    built: Network,
    hardware: Hardware,
    minutes: float,
) -> dict[str, Any]:
    """The settings for the network of this name and `options`, of which `built` is an example.

    `minutes` are those of `cpu_minutes`. A long run repays a larger network, larger patches and
    mirroring.
    """
    long_run = minutes >= _LONG_CPU_MINUTES
    layered, entry, input_size = is_layered(survey), entry_of(network), built.input_size
    whole = input_size is not None and input_size >= _WHOLE_VIEW_SIDE
    flattened = survey.band is not None and input_size is None and not built.volumetric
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
        "rounds": 0 if has_enough_labels(survey, minutes) else 4,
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
    if not layered:
        passes = minutes * _CPU_PATCHES_A_MINUTE / max(1, survey.labelled_slices)
        common = merged(common, {"augmentation": _strong_augmentation(survey, passes)})
    recipe = merged(common, entry.settings({**entry.options, **options}, long_run))
    if built.volumetric:
        return _in_volumes(recipe, volume_view(survey, minutes), built)
    return recipe | ({"batch": 16} if hardware.is_cuda else {})


def _in_volumes(recipe: Mapping[str, Any], view: VolumeView, built: Network) -> dict[str, Any]:
    """`recipe` for a 3D network. Lamina's own is fitted to the patch, and the patch to a user's."""
    if built.is_own:
        patch = tuple(built.multiple * max(1, round(side / built.multiple)) for side in view.patch)
        options = {}
    else:
        widths = recipe["network_options"]["widths"][: view.levels]
        patch, options = view.patch, {"widths": widths, "flat_levels": view.flat_levels}
    changes = {
        "tilt_degrees": 10 * view.can_tilt,
        "flip_between": recipe["augmentation"].get("flip_down", 0),
        "rotation_degrees": min(recipe["augmentation"]["rotation_degrees"], 15),
        "zoom": 1.15,
        "stretch": 1,
        "elastic_px": 1,
    }
    own = {
        "network_options": options,
        "batch": 2,
        "scale_between": view.scale[0],
        "scale": view.scale[1:],
        "patch_slices": patch[0],
        "patch": patch[1:],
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
    """A patch holds the anatomy and its surroundings, at a coarser resolution if it must.

    The surroundings tell structures of one texture apart, but are worth less detail than the
    anatomy itself is. Without outlines, what they would cost is unknown.
    """
    most = side or _square_side(long_run)
    scale = _anatomy_scale(survey, most)
    if survey.outlines:
        wide = most / min(_SURROUNDINGS * max(survey.extent), max(survey.shape))
        scale = min(scale, fine_enough(survey.outlines, (1, wide, wide), _SURROUNDINGS_DICE)[1])
    sides = np.minimum(1.4 * max(survey.extent), survey.shape) * scale
    return (scale, scale), (_side(sides[0], most), _side(sides[1], most))


def _square_side(long_run: bool) -> int:
    return 320 if long_run else 128


def _anatomy_scale(survey: Survey, side: int) -> float:
    """The resolution at which a patch of this side holds most of the anatomy."""
    scale = min(1.0, 1.25 * side / max(survey.extent))
    return survey.fine_enough(scale, scale)[0]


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


def _strong_augmentation(survey: Survey, passes: float) -> dict[str, float]:
    """Stronger augmentation, against overfitting when a run `passes` often over few slices."""
    description = survey.description
    changes = {"zoom": 1.4, "elastic_px": 7.0, "gamma": 0.6, "contrast": 0.6, "resolution": 0.25}
    if description.modality == "mr" and not description.mirror_pairs:
        # MR slices are planned at any angle, and a few patients show only some of them.
        turned = {"rotation": 0.9, "rotation_degrees": 180, "bias_field": 0.5}
        return changes | turned if passes > _MANY_PASSES else {}
    if passes <= _SEVERAL_PASSES:
        return {}
    changes |= {"zoom": 1.5, "stretch": 1.4}
    if description.modality in ("ct", "mr") or description.mirror_pairs or survey.one_sided:
        return changes
    return changes | {"flip_across": 0.5, "rotation_degrees": 25}


def volume_view(survey: Survey, cpu_minutes: float) -> VolumeView:
    """A longer run affords a larger patch, and so a finer resolution."""
    voxels = np.clip(
        _VOXELS_IN_TEN_MINUTES * (cpu_minutes / 10) ** 0.6, _FEWEST_VOXELS, _MOST_VOXELS
    )
    steps = np.array([survey.aspect, 1.0, 1.0])  # in pixels
    extent = np.array([survey.extent_slices, *survey.extent])
    step = steps.min()
    while prod(extent * np.minimum(1, steps / step)) > _PATCHES_IN_ANATOMY * voxels:
        step *= 1.05
    scale = fine_enough(survey.outlines, tuple(np.minimum(1, steps / step).tolist()))
    steps /= scale
    aspect = float(steps[0] / steps[1])
    wanted = np.minimum(1.4 * extent, [survey.stack_slices, *survey.shape]) * scale
    for levels in (5, 4):
        flat = int(np.clip(round(log2(aspect)), 0, levels - 1))
        multiples = 2 ** np.array([levels - 1 - flat, levels - 1, levels - 1])
        least = np.maximum(multiples, [4, 16, 16])
        patch = np.maximum(least, (wanted / multiples).round() * multiples).astype(int)
        while prod(patch) > 1.1 * voxels and (patch > least).any():
            longest = np.argmax(patch * steps * (patch > least))
            patch[longest] -= multiples[longest]
        if patch[1:].max() >= _DEEP_SIDE:
            break
    return VolumeView(scale, tuple(patch.tolist()), aspect, levels, flat)


def why_slices(survey: Survey, cpu_minutes: float, slice_scale: float) -> str | None:
    """The reason against a volume network, if any, where slices would get `slice_scale`."""
    if survey.stack_slices < FEWEST_SLICES:
        return f"a scan has only {survey.stack_slices:.0f} slice(s)"
    view = volume_view(survey, cpu_minutes)
    if view.aspect > _MOST_ASPECT:
        return f"the slices are {view.aspect:.1f} times as far apart as the network's pixels"
    if view.scale[1] < _LEAST_DETAIL * slice_scale:
        wider = slice_scale / view.scale[1]
        return f"in this time, volumes would need pixels {wider:.1f} times as wide"
    return None
