"""What a plan keeps of the model that it starts from: its view of the scans, and its clean-up."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError, warn
from lamina.core.labels import name_key
from lamina.model.info import ModelInfo
from lamina.model.preprocessing import Preprocessing
from lamina.training.plan import Request
from lamina.training.planning.survey import Survey

# At the model's resolution, the new structures must span this many pixels to be learned at all.
_LEAST_EXTENT, _MOST_EXTENT = 8, 1024


def recipe(
    default: Mapping[str, Any], init: ModelInfo, survey: Survey, request: Request
) -> dict[str, Any]:
    """The default recipe with smaller steps, at the resolution that the weights know."""
    settings = {**default, "learning_rate": default["learning_rate"] / 2}
    old = init.preprocessing
    if {"scale", "size"} & set(request.config):
        return settings
    if not _alike(init, survey):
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
            "scans' spacing; `scale` in --config sets the resolution."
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


def preprocessing(
    init: ModelInfo, own: Preprocessing, survey: Survey, request: Request
) -> Preprocessing:
    """`own` with the model's normalisation, unless the scans are unlike its own or one is set."""
    old = init.preprocessing
    if old.channels != own.channels:
        raise LaminaError(
            f"{request.init} takes {old.channels} channel(s), and these scans have {own.channels}. "
            "Start from a model with as many, or leave --init out."
        )
    if not _alike(init, survey) or {"normalisation", "window"} & set(request.config):
        return own
    return own.model_copy(update={"normalisation": old.normalisation, "windows": old.windows})


def cleaned_labels(init: ModelInfo, description: Description) -> tuple[int, ...]:
    """The new values of the structures that the model reduces to their largest piece."""
    names = dict(zip(init.foreground, init.foreground_names, strict=True))
    cleaned = {name_key(names[n]) for n in init.classes_of(init.decoding.largest_only)}
    return tuple(v for v in description.foreground if name_key(description.name_of(v)) in cleaned)


def _alike(init: ModelInfo, survey: Survey) -> bool:
    """Whether nothing says that the scans are of another modality. "other" says nothing of MR."""
    kinds = {init.description.modality, survey.description.modality} - {None}
    return len(kinds) < 2 or ("other" in kinds and "ct" not in kinds)
