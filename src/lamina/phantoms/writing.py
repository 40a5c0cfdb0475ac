"""Phantoms as the files of a data set."""

from pathlib import Path

import numpy as np

from lamina.core import files
from lamina.core.errors import LaminaError
from lamina.phantoms.chest import Heart, acquire, anatomy

FIELD_MM = (216.0, 168.0, 72.0)  # across, down, apex to base
DESCRIPTION = """\
# Synthetic phantoms made by Lamina. They are not scans of people.
modality = "mr"

[labels]
1 = "right ventricle"
2 = "myocardium"
3 = "left ventricle"
"""


def write_phantoms(
    folder: str | Path,
    patients: int = 16,
    seed: int = 0,
    size: tuple[int, int, int] = (96, 80, 6),
    margin_slices: int = 0,
) -> Path:
    """Write two frames of each patient, with masks, `cases.csv` and `dataset.toml`.

    Each patient is stored in another axis order. An eighth of the patients, and at least one, go
    to each of `valid` and `test`. Returns the folder.

    Args:
        folder: Where to write the data set.
        patients: How many, at least 3.
        seed: Decides the anatomy and the noise.
        size: Columns, rows and slices, over a fixed field of view from apex to base.
        margin_slices: Further slices beyond both the apex and the base, which hold no heart.

    Example:
        >>> folder = lamina.phantoms.write_phantoms("three", patients=3, size=(24, 20, 2))
        >>> len(lamina.datasets.open_dataset(folder).cases)
        6
    """
    if patients < 3:
        raise LaminaError(f"Three splits need at least 3 patients, not {patients}.")
    folder = Path(folder)
    held = max(1, patients // 8)
    splits = ["train"] * (patients - 2 * held) + ["valid"] * held + ["test"] * held
    rows = []
    for number, split in enumerate(splits, 1):
        patient = f"phantom{number:02}"
        random = np.random.default_rng([seed, number])
        names = write_patient(
            patient, folder / "images", folder / "labels", random, size, margin_slices
        )
        for name in names:
            paths = {"image": f"images/{name}", "label": f"labels/{name}"}
            rows.append({**paths, "patient": patient, "split": split})
    files.write_text(folder / "dataset.toml", DESCRIPTION)
    files.write_csv(folder / "cases.csv", ("image", "label", "patient", "split"), rows)
    return folder


def write_patient(
    patient: str,
    scans: Path,
    masks: Path,
    random: np.random.Generator,
    size: tuple[int, int, int],
    margin_slices: int,
    implant: bool = False,
) -> list[str]:
    """Write end-diastole and end-systole, and return the two files' names.

    With an `implant`, metal in the chest wall darkens the signal over the front of the heart.
    """
    heart = Heart.draw(random)
    spacing_mm = np.divide(FIELD_MM, size) * random.uniform(0.95, 1.05)
    shape = (size[0], size[1], size[2] + 2 * margin_slices)
    affine = _affine(shape, spacing_mm, random)
    order = np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
    across, down, height = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing_mm, strict=True)),
        indexing="ij",
    )
    height = height / (size[2] * spacing_mm[2]) + 0.5
    names = [f"{patient}_frame{frame:02}.nii.gz" for frame in (1, 2)]
    for name, systole in zip(names, (False, True), strict=True):
        tissue, labels = anatomy(heart, systole, across, down, height)
        if implant:
            distance_mm = np.hypot(across - heart.centre_mm[0], down - heart.centre_mm[1] + 42)
            tissue *= 1 - 0.75 * np.exp(-((distance_mm / 42) ** 4))
        _save(acquire(tissue, spacing_mm, random), affine, order, scans / name)
        _save(labels, affine, order, masks / name)
    return names


def _affine(
    size: tuple[int, int, int], spacing_mm: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """From [across, down, slice] to RAS, tilted about the left-right axis."""
    tilt = random.uniform(-0.25, 0.25)
    cos, sin = np.cos(tilt), np.sin(tilt)
    affine = np.eye(4)
    affine[:3, :3] = np.array([[-1, 0, 0], [0, -cos, -sin], [0, -sin, cos]]) * spacing_mm
    affine[:3, 3] = -affine[:3, :3] @ (np.array(size) - 1) / 2
    return affine


def _save(voxels: np.ndarray, affine: np.ndarray, order: np.ndarray, path: Path) -> None:
    import nibabel

    image = nibabel.Nifti1Image(voxels, affine).as_reoriented(order)
    image.set_qform(image.affine, code="scanner")
    image.set_sform(image.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = b"Synthetic phantom made by Lamina"
    with files.atomic(path) as scratch:
        nibabel.save(image, scratch)
