"""Small folders of scans, and ways to read what the server stored."""

import csv
import errno
import os
import time
from contextlib import contextmanager

import nibabel
import numpy as np

from tests.report.builders import AXIAL, TWO_LABELS, save

UNDRAWN = 255
SHAPE = (20, 16, 3)  # across, down, slices


def scans(root, names="ab", description=TWO_LABELS, shape=SHAPE, affine=AXIAL):
    """Bare scans whose voxels[i, j, k] are already [across, down, slice]."""
    for n, name in enumerate(names):
        noise = np.random.default_rng(n).integers(0, 100, shape, np.uint8)
        save(root / "scans" / f"{name}.nii.gz", noise, affine)
    if description:
        (root / "scans/dataset.toml").write_text(description, encoding="utf-8")
    return root / "scans"


def picture(*boxes, rest=UNDRAWN):
    """A slice [row, column] of `rest`, with each box of (value, top, left, bottom, right) on it."""
    labels = np.full(SHAPE[1::-1], rest)
    for value, top, left, bottom, right in boxes:
        labels[top:bottom, left:right] = value
    return labels


def voxels(file):
    """A mask as nibabel reads it, turned to [frame, slice, row, column]."""
    return np.asarray(nibabel.load(file).dataobj).T


def stored(reader, name="a"):
    """A project's mask, once the server has written it."""
    reader.ask("versions", case=name)
    return voxels(reader.folder / f"labels/{name}.nii.gz")


def shown(reader, name="a", kind="drawn", shape=SHAPE, **place):
    """What the page gets of each slice, as [slice, row, column]."""
    slices = (reader.look(case=name, slice=n, **place).get(kind) for n in range(shape[2]))
    blank = np.full(shape[1::-1], UNDRAWN)
    return np.array([blank if own is None else own.reshape(blank.shape) for own in slices])


def disc(radius, centre=(16, 16), size=32):
    rows, columns = np.ogrid[:size, :size]
    return np.hypot(rows - centre[0], columns - centre[1]) <= radius


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def rows(folder):
    with (folder / "cases.csv").open(newline="", encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds  # for busy machines
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result


@contextmanager
def full_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        yield
