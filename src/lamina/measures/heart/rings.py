"""The thickness of the wall in each section, along rays from the middle of the cavity."""

from typing import NamedTuple

import numpy as np

from lamina.measures.heart.sections import Sections, plane_across, unit

RAYS = 180

_SAMPLES_PER_PIXEL = 3
_CLOSED_SHARE = 0.9  # of its rays meet muscle in a ring; the outflow tract opens it further
_WHOLE_SHARE = 0.9  # a section with less cavity only grazes its end
_CONTACT_MM = 3


class Ring(NamedTuple):
    section: int
    centre_mm: np.ndarray
    thickness_mm: np.ndarray
    septal: np.ndarray  # the rays that meet the right ventricle just behind the wall
    spread_mm2: np.ndarray  # the covariance of the cavity's points
    pixels: int


def rays_in(sections: Sections) -> np.ndarray:
    angles = (np.arange(RAYS) + 0.5) * 2 * np.pi / RAYS
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane_across(sections.normal)


def rings_in(sections: Sections) -> list[Ring]:
    """The sections in which muscle surrounds the cavity."""
    rays = rays_in(sections) @ np.linalg.pinv(sections.steps_mm)  # rows and columns in a millimetre
    return [ring for n in range(len(sections.origins_mm)) if (ring := _ring(sections, n, rays))]


def centre_line(sections: Sections, rings: list[Ring]) -> np.ndarray:
    """The direction of the line through the rings' centres, from the first to the last."""
    centres = np.array([ring.centre_mm for ring in rings])
    first, second = np.triu_indices(len(rings), 1)
    moves = centres[second] - centres[first]
    # The median slope, as one breath-hold may have shifted its slice.
    plane = plane_across(sections.normal)
    slope = np.median(moves @ plane.T / (moves @ sections.normal)[:, None], axis=0)
    return unit(sections.normal + slope @ plane)


def _ring(sections: Sections, section: int, rays: np.ndarray) -> Ring | None:
    from scipy.ndimage import label, map_coordinates

    cavity, muscle, right = sections.shares[:, section]
    pieces, count = label(cavity > 0.5)
    if not (count and muscle.any()):
        return None
    cavity = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    shares = sections.shares[0, section] * cavity
    points = np.argwhere(cavity)
    centre = points.mean(axis=0)
    step_mm = np.linalg.norm(sections.steps_mm, axis=1).min() / _SAMPLES_PER_PIXEL
    reach = np.linalg.norm((np.argwhere(muscle) - centre) @ sections.steps_mm, axis=1).max()
    radii = np.arange(step_mm / 2, reach + 2 * _CONTACT_MM, step_mm)
    at = centre[:, None, None] + rays.T[..., None] * radii
    blood, wall, beyond = (
        map_coordinates(part, at, order=1, mode="grid-constant") for part in (shares, muscle, right)
    )
    # The first stretch of muscle past the last blood, so that no papillary muscle counts.
    sample = np.arange(len(radii))
    clear = blood >= _WHOLE_SHARE * blood.max(axis=1, keepdims=True)
    last = np.where(clear & (blood > 0), sample, 0).max(axis=1, keepdims=True)
    met = (wall > 0.01) & (sample >= last - _SAMPLES_PER_PIXEL)
    inside = met & (np.cumsum(np.diff(met, axis=1, prepend=False), axis=1) == 1)
    thickness = (wall * inside).sum(axis=1) * step_mm
    walled = (wall * inside).max(axis=1) > 0.25
    if walled.mean() < _CLOSED_SHARE:
        return None
    outer = np.where(inside, radii, 0).max(axis=1, keepdims=True)
    septal = ((beyond > 0.5) & (radii < outer + _CONTACT_MM)).any(axis=1) & walled
    whole = np.median(shares[cavity]) > _WHOLE_SHARE
    spread = np.cov(points.T, bias=True) + np.eye(2) / 12
    return Ring(
        section,
        sections.origins_mm[section] + centre @ sections.steps_mm,
        np.where(walled & whole, thickness, np.nan),
        septal,
        sections.steps_mm.T @ spread @ sections.steps_mm,
        len(points),
    )
