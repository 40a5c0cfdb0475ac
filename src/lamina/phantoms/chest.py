"""One phantom's anatomy, and how a scanner would see it.

Shapes are laid out in millimetres as a radiologist views them: `across` runs to the patient's
left and `down` to the back.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

RIGHT_VENTRICLE, MYOCARDIUM, LEFT_VENTRICLE = 1, 2, 3


@dataclass(frozen=True)
class Heart:
    """One patient's left ventricle at end-diastole, and the way to the right ventricle."""

    centre_mm: tuple[float, float]
    radius_mm: float
    wall_mm: float
    oval: float
    turn_rad: float
    shortening: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> Self:
        return cls(
            centre_mm=(random.uniform(12, 26), random.uniform(-10, 0)),
            radius_mm=random.uniform(23, 30),
            wall_mm=random.uniform(7.5, 10.5),
            oval=random.uniform(0.92, 1.08),
            turn_rad=random.uniform(0.15, 0.65),
            shortening=random.uniform(0.18, 0.4),
        )


def anatomy(
    heart: Heart, systole: float, across: np.ndarray, down: np.ndarray, height: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The brightness, from 0 to 1, and the label at each point.

    `systole` runs from 0 at end-diastole to 1, and `height` from 0 at the apex to 1 at the base.
    """
    beyond = (height < 0) | (height > 1)
    height = height.clip(0, 1)

    def ellipse(x: float, y: float, half_x: np.ndarray | float, half_y: float) -> np.ndarray:
        return np.hypot((across - x) / half_x, (down - y) / half_y)

    body = (np.abs(across / 101) ** 2.6 + np.abs(down / 78) ** 2.6) ** (1 / 2.6)
    tissue = np.select([body < 0.87, body < 0.93, body < 1], [0.36, 0.22, 0.68], 0.0)
    chest = body < 0.85
    tissue[chest & (ellipse(60, 8, 40, 62) < 1)] = 0.05  # lungs
    tissue[chest & (ellipse(-60, 8, 40, 62) < 1)] = 0.05
    tissue[chest & (ellipse(-58, 22, 44 - 26 * height, 38) < 1)] = 0.42  # liver
    tissue[ellipse(-3, 54, 14, 12) < 1] = 0.16  # vertebra
    tissue[ellipse(-3, 54, 11, 9) < 1] = 0.46
    tissue[ellipse(22, 50, 10, 10) < 1] = 0.2  # descending aorta
    tissue[ellipse(22, 50, 8, 8) < 1] = 0.85

    x, y = across - heart.centre_mm[0], down - heart.centre_mm[1]
    cos, sin = np.cos(heart.turn_rad), np.sin(heart.turn_rad)
    septal, lateral = -(x * cos + y * sin), y * cos - x * sin  # septal: to the right and front
    taper = 0.42 + 0.58 * np.sqrt(1 - (1 - height) ** 2)
    relaxed = heart.radius_mm * taper
    inner = relaxed * (1 - heart.shortening * systole)
    # Muscle keeps its volume, so the wall thickens as the cavity shrinks.
    outer = np.sqrt(inner**2 + (relaxed + heart.wall_mm) ** 2 - relaxed**2)
    radius = np.hypot(septal * heart.oval, lateral / heart.oval)
    reach = outer * (1.12 - 0.8 * heart.shortening * systole)
    right = np.hypot((septal - 0.7 * outer) / reach, lateral / (1.04 * outer))
    radius[beyond] = right[beyond] = np.inf

    tissue[(radius < outer + 5) | (right < 1.24)] = 0.6  # epicardial fat
    tissue[right < 1.11] = 0.24  # the right ventricle's thin wall has no label
    labels = np.select(
        [radius < inner, radius < outer, right < 1], [LEFT_VENTRICLE, MYOCARDIUM, RIGHT_VENTRICLE]
    ).astype(np.uint8)
    tissue = np.choose(labels, [tissue, 0.84, 0.24, 0.95])
    for side in (-1, 1):  # papillary muscles count as cavity, as is usual
        muscle = np.hypot(septal + 0.42 * inner, lateral + side * 0.5 * inner) < 0.16 * inner
        tissue[muscle & (height > 0.3) & (height < 0.8)] = 0.35
    return tissue, labels


def acquire(
    tissue: np.ndarray,
    spacing_mm: np.ndarray,
    random: np.random.Generator,
    gain: float | None = None,
) -> np.ndarray:
    """Add texture, blur, coil shading and Rician noise, at a random `gain` unless one is given."""

    def blur(values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return gaussian_filter(values, (sigma_mm / spacing_mm[0], sigma_mm / spacing_mm[1], 0))

    def field(sigma_mm: float) -> np.ndarray:
        values = blur(random.normal(size=tissue.shape), sigma_mm)
        return values / values.std()

    signal = blur(tissue * (1 + 0.05 * field(3)), 1.3) * np.exp(0.06 * field(35))
    real, imaginary = random.normal(0, 0.018, (2, *tissue.shape))
    return (np.hypot(signal + real, imaginary) * (gain or random.uniform(300, 900))).astype(
        np.int16
    )
