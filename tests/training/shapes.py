"""Phantoms of the kinds of task that a plan must suit."""

import nibabel
import numpy as np
from PIL import Image, ImageDraw


def write_volumes(folder, masks, spacing_mm, noise=12):
    """masks[x, y, z], in scans whose brightness follows the label."""
    random = np.random.default_rng(0)
    for n, mask in enumerate(masks):
        image = (40 + 70 * mask + random.normal(0, noise, mask.shape)).astype(np.int16)
        for kind, voxels in ("images", image), ("labels", mask.astype(np.uint8)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            volume = nibabel.Nifti1Image(voxels, np.diag([*spacing_mm, 1]))
            volume.header.set_xyzt_units("mm")
            nibabel.save(volume, folder / kind / f"case{n}.nii")
    return folder


def ball(shape, spacing_mm, centre_mm, radius_mm):
    axes = np.ogrid[tuple(map(slice, shape))]
    offsets = (a * step - c for a, step, c in zip(axes, spacing_mm, centre_mm, strict=True))
    return sum(offset**2 for offset in offsets) < radius_mm**2


def write_nuclei(folder, count=6, shape=(20, 24, 18), spacing_mm=(1, 1, 1)):
    """A ball and a smaller one beside it, in a tight crop."""
    random, field = np.random.default_rng(1), np.multiply(shape, spacing_mm)
    masks = []
    for _ in range(count):
        centre = field * random.uniform(0.4, 0.5, 3)
        large = ball(shape, spacing_mm, centre, 0.28 * field.min())
        small = ball(shape, spacing_mm, centre + field * [0.2, 0.3, 0.2], 0.2 * field.min())
        masks.append(np.where(small, 2, large))
    return write_volumes(folder, masks, spacing_mm)


def write_bodies(folder, radius_mm, count):
    """Long scans with `count` balls, which lie all over them."""
    shape, spacing_mm, random = (128, 128, 160), (2, 2, 2), np.random.default_rng(2)
    field = np.multiply(shape, spacing_mm)
    masks = []
    for _ in range(3):
        corners = [field * share for share in (0.22, 0.78)]
        others = field * random.uniform(0.2, 0.8, (count - 2, 3))
        masks.append(
            np.any([ball(shape, spacing_mm, c, radius_mm) for c in (*corners, *others)], 0)
        )
    return write_volumes(folder, masks, spacing_mm)


def write_vessels(folder, width):
    """Colour photographs, crossed from edge to edge by lines of `width` pixels."""
    random = np.random.default_rng(3)
    for n in range(4):
        mask = Image.new("L", (560, 560))
        for ends in random.uniform(0, 560, (6, 2)):
            line = [(0, ends[0]), (559, ends[1])]
            ImageDraw.Draw(mask).line(line if n % 2 else [p[::-1] for p in line], 1, width)
        image = (
            [180, 90, 40] - np.array(mask)[..., None] * 30 + random.integers(9, size=(560, 560, 3))
        )
        for kind, picture in ("images", Image.fromarray(image.astype(np.uint8))), ("labels", mask):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            picture.save(folder / kind / f"eye{n}.png", compress_level=0)
    return folder
