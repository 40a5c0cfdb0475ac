"""Scoring the boundaries between layers."""

import numpy as np

from lamina.core import layers
from lamina.core.description import Description
from lamina.core.geometry import Geometry
from lamina.scoring.naming import label_name
from lamina.scoring.results import BoundaryError, Score


def score_layers(
    predicted: np.ndarray,
    true: np.ndarray,
    geometry: Geometry,
    description: Description,
    blank: Score,
) -> tuple[int, list[BoundaryError]]:
    """The number of predicted columns that are out of order, and the error of each boundary."""
    order = layers.upright(geometry.to_slices(true), description.layers)
    predicted, true = (order.apply(geometry.to_slices(mask)) for mask in (predicted, true))
    depth_mm = geometry.slices_spacing_mm[order.axes[1]]
    drawn, wanted = (
        layers.boundaries(mask, description.layers, description.background)
        for mask in (predicted, true)
    )
    names = layers.boundary_names([label_name(value, description) for value in description.layers])
    errors = []
    for boundary, name in enumerate(names):
        known = ~np.isnan(wanted[boundary])
        if description.ignore is not None:  # beside unlabelled pixels, the truth is only a bound
            row = np.nan_to_num(wanted[boundary]).astype(int)[:, None]
            beside = np.clip(np.concatenate([row - 1, row], axis=1), 0, true.shape[1] - 1)
            known &= (np.take_along_axis(true, beside, axis=1) != description.ignore).all(axis=1)
        gaps = np.abs(drawn[boundary] - wanted[boundary])[known]
        both = gaps[~np.isnan(gaps)]
        error = float(both.mean(dtype=np.float64)) if both.size else None
        error_um = error * depth_mm * 1000 if error is not None and depth_mm else None
        errors.append(
            BoundaryError(
                blank.case, blank.patient, blank.frame, boundary, name,
                error, error_um, columns=both.size, columns_missed=gaps.size - both.size,
            )
        )  # fmt: skip
    if description.ignore is not None:
        predicted = np.where(true == description.ignore, true, predicted)
    return layers.columns_out_of_order(predicted, description.layers), errors
