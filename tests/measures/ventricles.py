"""Analytic left ventricles. Their own axes point to the apex, the septum and the anterior wall."""

import numpy as np
from scipy.spatial.transform import Rotation

from lamina import Geometry, LabelMap
from tests.scoring.masks import save_nifti

NAMES = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
LENGTH_MM = 72
# As a heart lies, in RAS: the apex to the left, front and feet; the septum to the right and front;
# and the anterior wall towards the head.
IN_THE_BODY = np.array([[-0.6, 0.64, -0.48], [0.8, 0.48, -0.36], [0, 0.6, 0.8]])
# The segment in each third and each twenty-fourth of a turn, from mid-septum through anterior.
CHART = np.array(
    [
        np.repeat([2, 1, 6, 5, 4, 3], 4),
        np.repeat([8, 7, 12, 11, 10, 9], 4),
        np.roll(np.repeat([14, 13, 16, 15], 6), -3),
    ]
)


def ventricle(wall_mm, steps=(1.3, 1.5, 8), turn=None, radius_mm=26, taper=0.45):
    """A cone with a cap, and wall_mm[segment - 1]. `turn` lays the grid's k off its long axis."""
    apex, septum, anterior = IN_THE_BODY
    steps = np.array(steps)
    axes = np.array([septum, anterior, apex]).T @ (turn or Rotation.identity()).as_matrix() * steps
    shape = tuple(2 * np.ceil(np.abs(63 / steps)).astype(int) + 1)
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, -axes @ (np.array(shape) // 2 + (0.3, 0.1, 0.05))
    points = np.moveaxis(np.indices(shape, np.float32), 0, -1) @ axes.T + affine[:3, 3]
    depth, x, y = points @ apex / LENGTH_MM + 0.5, points @ septum, points @ anterior
    turns = np.arctan2(y, x) / (2 * np.pi) % 1
    segment = CHART[(3 * depth).clip(0, 2).astype(int), (24 * turns).astype(int) % 24]
    inner, radius = radius_mm * (1 - taper * depth), np.hypot(x, y)
    outer = inner + np.broadcast_to(wall_mm, 16)[segment - 1]
    along = (depth >= 0) & (depth < 1)
    cap = (depth >= 1) & (depth < 1 + 9 / LENGTH_MM) & (radius < inner + 4)
    right = along & (depth < 0.8) & (radius < outer + 10) & (np.abs(y) < 1.2 * x)
    voxels = np.select([along & (radius < inner), along & (radius < outer) | cap, right], [3, 2, 1])
    return LabelMap(voxels.astype(np.uint8), Geometry(shape, affine), names=NAMES)


STEPS = (2, 2, 8)
VOXEL_ML = 0.032
LABELS = '[labels]\n1 = "RV"\n2 = "myocardium"\n3 = "LV"\n'


def stack(radius_mm=26, wall_mm=8, length_mm=80, oval=1):
    """Half an ellipsoid in 12 slices. Its base is slice 0, and its apex ends within the stack."""
    x, y, z = np.ix_(np.arange(64) * 2 - 70, np.arange(64) * 2 - 63, np.arange(12) * 8 + 4)
    across = np.hypot(x / oval, y * oval)

    def within(radius, length):
        return (across / radius) ** 2 + (z / length) ** 2 < 1

    outer = radius_mm + wall_mm
    right = within(outer + radius_mm / 2, length_mm) & (x < -np.abs(y))
    parts = [within(radius_mm, length_mm), within(outer, length_mm + 8), right]
    return np.select(parts, [3, 2, 1]).astype(np.uint8)


def cine(*radii_mm):
    return np.stack([stack(radius) for radius in radii_mm], axis=3)


def lv_ml(voxels):
    return (voxels == 3).sum() * VOXEL_ML


def study(root, masks, columns="", labels=LABELS, predicted=False):
    """A table of masks. Each is voxels, or (voxels, its other cells[, its first slice])."""
    made = ",status,review_score" if predicted else ""
    lines = [f"case,image,label{made},{columns}".rstrip(",")]
    (root / "scans").mkdir(parents=True, exist_ok=True)
    for name, given in masks.items():
        voxels, cells, first = (*given, 0)[:3] if isinstance(given, tuple) else (given, "", 0)
        affine = np.diag([*STEPS, 1.0])
        affine[2, 3] = first * STEPS[2]
        if voxels is not None:
            save_nifti(root / f"{name}.nii", voxels, affine=affine)
            save_nifti(root / f"scans/{name}.nii", 40 * voxels.astype(np.int16) + 9, affine=affine)
        label = "" if voxels is None and predicted else f"{name}.nii"
        state = (",ok,0.1" if label else ",failed,") if predicted else ""
        lines.append(f"{name},scans/{name}.nii,{label}{state}" + (f",{cells}" if columns else ""))
    (root / "cases.csv").write_text("\n".join(lines))
    (root / "dataset.toml").write_text(labels)
    return root
