"""Small masks on disk, written by other libraries than Lamina's own writers."""

import csv

import nibabel as nib
import numpy as np
from PIL import Image


def save_nifti(path, voxels, spacing=(1, 1, 1), affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(voxels, np.diag([*spacing, 1.0]) if affine is None else affine)
    image.header.set_xyzt_units("mm")
    nib.save(image, path)
    return path


def save_png(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture.astype(np.uint8)).save(path)
    return path


def block(*sides, label=1, shape=(16, 14, 6)):
    voxels = np.zeros(shape, np.uint8)
    voxels[tuple(slice(*side) for side in sides)] = label
    return voxels


def bands(*edges, labels=(1, 2, 3), height=30, width=12):
    """A picture of flat layers, with label n from edges[n] down to edges[n + 1]."""
    picture = np.zeros((height, width), np.uint8)
    for label, top, bottom in zip(labels, edges, edges[1:], strict=False):
        picture[top:bottom] = label
    return picture


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
