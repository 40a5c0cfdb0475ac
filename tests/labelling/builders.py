"""Small folders of scans, and a hand for the page's mouse."""

import csv
import errno
import os
import time
from contextlib import contextmanager

import nibabel
import numpy as np

from tests.report.builders import TWO_LABELS, save

UNDRAWN = 255
SHAPE = (20, 16, 3)  # across, down, slices


def scans(root, names="ab", description=TWO_LABELS):
    """Bare scans whose voxels[i, j, k] are already [across, down, slice]."""
    for n, name in enumerate(names):
        noise = np.random.default_rng(n).integers(0, 100, SHAPE, np.uint8)
        save(root / "scans" / f"{name}.nii.gz", noise)
    if description:
        (root / "scans/dataset.toml").write_text(description, encoding="utf-8")
    return root / "scans"


def picture(*boxes, rest=UNDRAWN):
    """A slice [row, column] of `rest`, with each box of (value, top, left, bottom, right) on it."""
    labels = np.full(SHAPE[1::-1], rest)
    for value, top, left, bottom, right in boxes:
        labels[top:bottom, left:right] = value
    return labels


def stored(folder, name="a"):
    """A saved mask as nibabel reads it, turned to [slice, row, column]."""
    return np.asarray(nibabel.load(folder / f"labels/{name}.nii.gz").dataobj).T


def rows(folder):
    with (folder / "cases.csv").open(newline="", encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def eventually(condition):
    deadline = time.monotonic() + 600  # for busy machines
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return result


@contextmanager
def full_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("lamina.core.files.os.fsync", fail)
        yield


class Hand:
    """Points at [column, row] of a slice of square pixels that is shown whole in the pane."""

    def __init__(self, page, size=SHAPE[:2]):
        self.page = page
        page.uncheck("#closeup")
        box = page.locator("#prediction").bounding_box()
        pane = np.array([box["width"], box["height"]])
        self.scale = min(pane / size)
        self.corner = [box["x"], box["y"]] + (pane - np.multiply(size, self.scale)) / 2

    def at(self, point):
        return (self.corner + np.multiply(point, self.scale)).tolist()

    def click(self, *points):
        for point in points:
            self.page.mouse.click(*self.at(point))

    def drag(self, first, *points, button="left"):
        self.page.mouse.move(*self.at(first))
        self.page.mouse.down(button=button)
        for point in points:
            self.page.mouse.move(*self.at(point))
        self.page.mouse.up(button=button)


def fine_brush(page):
    page.keyboard.press("b")
    page.locator("#size").fill("1")
    page.locator("#size").blur()


def saved(page):
    page.wait_for_selector("#saved[data-state=saved]")
