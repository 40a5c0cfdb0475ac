"""Where along their normal the frames of a stack lie."""

import numpy as np

from lamina.formats.dicom.frames import Frame

SAME_PLACE_MM = 0.005
EVEN_STEPS = 0.05  # how far a slice may lie from its place in an even series, in steps


def by_place(frames: list[Frame]) -> list[list[Frame]]:
    """Frames grouped by their plane, in order along its normal."""
    depths = positions_of(frames) @ frames[0].normal
    order = np.argsort(depths, kind="stable")
    starts = np.flatnonzero(np.diff(depths[order]) > SAME_PLACE_MM) + 1
    return [[frames[index] for index in part] for part in np.split(order, starts)]


def positions_of(frames: list[Frame]) -> np.ndarray:
    return np.array([frame.position for frame in frames])


def even_line(
    positions: np.ndarray, indices: np.ndarray, stated_step_mm: float | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The origin and step of an even series with positions[n, 3] at `indices`, if one fits.

    Positions written with few decimals may each be off by half of the last decimal. Such a series
    is fitted by least squares, as its two ends are no truer than the rest.
    """
    step = (positions[-1] - positions[0]) / indices[-1]
    length = float(np.linalg.norm(step))
    errors = positions - positions[0] - np.outer(indices, step)
    units = np.array([_last_decimal(column) for column in positions.T])
    # Steps of 2 and 3 whole millimetres may be just that, unless the header says 2.5.
    stated = stated_step_mm and abs(stated_step_mm - length) * indices[-1] <= 1
    whole_mm = stated_step_mm is not None and stated and stated_step_mm % 1 != 0
    units[(units > 0.45 * length) | ((units == 1) & (not whole_mm))] = 0
    if (np.abs(errors) <= units + 1e-3 * length).all() and np.abs(errors).max() > 1e-3 * length:
        step, origin = np.polyfit(indices, positions, 1)
        misfit = np.abs(positions - origin - np.outer(indices, step))
        if (misfit <= 0.75 * units + 1e-3 * length).all():
            return origin, step
        step = (positions[-1] - positions[0]) / indices[-1]
    even = np.abs(errors @ step).max() <= EVEN_STEPS * length**2
    return (positions[0], step) if even else None


def _last_decimal(numbers: np.ndarray) -> float:
    """The coarsest power of ten on whose multiples all the numbers lie, or 0."""
    fitting = (n for n in range(4) if np.abs(numbers - numbers.round(n)).max() < 1e-6)
    return 10.0 ** -next(fitting, np.inf)
