"""What the tests of stored data share."""

import csv
from pathlib import Path

import nibabel
import numpy as np
import pytest

import lamina
from lamina.cli import run

NAMES = [f"phantom0{patient}_frame0{frame}" for patient in (1, 2, 3, 4) for frame in (1, 2)]
LABELS = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
NOTE = '=apex missed; "basal", née'


def command(line):
    return run(line.split())


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def decided(path):
    """The status and note of each case that has either."""
    cases = lamina.open_cohort(path).cases
    return {c.name: (c.qc_status, c.note) for c in cases if c.note or c.qc_status != "unreviewed"}


def measured(table, case):
    """The voxels of each structure of a case, in a table that `measure` wrote."""
    own = (row for row in rows(table) if row["case"] == case and row["voxels"])
    return {row["name"]: int(row["voxels"]) for row in own if int(row["voxels"])}


def counted(mask, labels=LABELS):
    return {name: int((mask == v).sum()) for v, name in labels.items() if (mask == v).any()}


def assert_same_table(new, old, changed=()):
    """Every old cell is in the new table, which may have more columns."""
    for now, was in zip(new, old, strict=True):
        for column in was.keys() - changed:
            try:
                expected = pytest.approx(float(was[column]), rel=1e-5, abs=1e-4)
                assert float(now[column]) == expected, column
            except (TypeError, ValueError):
                assert now[column] == was[column], column


def withheld_by(model):
    """Which of the stored phantoms, and of two patterns on their grid, a model finds foreign."""
    like = nibabel.load(f"data/images/{NAMES[0]}.nii.gz")
    i, j, _ = np.indices(like.shape)
    for name, pattern in {"rings": np.sin(np.hypot(i - 20, j - 16)), "stripes": np.sin(i)}.items():
        image = nibabel.Nifti1Image((100 + 90 * pattern).astype(np.int16), like.affine)
        nibabel.save(image, f"data/images/{name}.nii.gz")
    cases = lamina.predict(model, "data/images", "checked").cases
    assert len(cases) == len(NAMES) + 2
    return [case.name for case in cases if "unfamiliar_scan" in {f.code for f in case.findings}]
