"""How a recipe's model will prepare a scan, and in what pieces its network will take it."""

from math import ceil

import numpy as np

from lamina.core.errors import LaminaError
from lamina.model.info import Decoding
from lamina.model.preprocessing import Preprocessing, Window
from lamina.networks import NETWORKS
from lamina.networks.base import Network
from lamina.training.planning.survey import Survey
from lamina.training.recipe import Recipe

_LARGEST_VOLUME_TILE = 128


def preprocessing_for(recipe: Recipe, survey: Survey) -> Preprocessing:
    windows = survey.windows
    if recipe.window:
        low, high = recipe.window
        bounds = {"low": low, "high": high, "centre": low, "width": high - low}
        windows = (Window.parse(bounds, "--config: window"),) * survey.channels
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


def decoding_for(recipe: Recipe, network: Network, patch: tuple[int, int]) -> Decoding:
    if not NETWORKS[recipe.network].volumetric:
        if recipe.patch_slices > 1 or recipe.scale_between != 1:
            raise LaminaError(
                f"{recipe.network} takes one slice at a time. Leave patch_slices and "
                "scale_between out, or choose --network unet-3d."
            )
        fixed = network.input_size is not None and not recipe.size
        return Decoding(tile=patch, exact_tile=True) if fixed else Decoding()
    if recipe.patch_slices == 1:
        raise LaminaError(
            f"{recipe.network} takes volumes. Use the default recipe, or set patch_slices to 2 or "
            "more in --config."
        )
    # Tiles of twice the patch waste less on their overlap, and hold all of a small scan.
    multiple = network.slice_multiple, network.multiple, network.multiple
    slab, rows, columns = (
        each * ceil(max(side, min(2 * side, _LARGEST_VOLUME_TILE)) / each)
        for side, each in zip((recipe.patch_slices, *patch), multiple, strict=True)
    )
    return Decoding(tile=(rows, columns), slab=slab, multiple=multiple)
