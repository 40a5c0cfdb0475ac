"""A cardiac model on ACDC's validation scans, turned and in imitations of other MR sequences.

The imitations share no code with training's augmentation. They are made from the expert masks, so
they show whether a model leans on cine contrast, and not what it scores on real scans of that kind.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from lamina import load_model
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.machine import keep_freed_memory
from lamina.training.validation import dice_scores, mean_dice

Pair = tuple[np.ndarray, np.ndarray]  # an image from 0 to 1 and its labels, both [i, j, slice]
RIGHT, WALL, LEFT = 1, 2, 3


def soft(mask: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(mask.astype(np.float32), (0.8, 0.8, 0))


def noisy(image: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
    return np.hypot(*random.normal([image, 0 * image], sigma))


def turned(image: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Pair:
    degrees = random.uniform(45, 135) * random.choice([-1, 1])
    return (
        ndimage.rotate(image, degrees, reshape=False, order=1),
        ndimage.rotate(labels, degrees, reshape=False, order=0),
    )


def late_enhancement(image: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Pair:
    """Grey blood, a dark wall, and a scar that is brighter than blood in a third of the wall."""
    i, j, _ = np.indices(labels.shape)
    centre = ndimage.center_of_mass(labels == LEFT)
    facing = np.cos(np.arctan2(j - centre[1], i - centre[0]) - random.uniform(0, 2 * np.pi))
    depth = ndimage.distance_transform_edt(labels != LEFT, (1, 1, 1e3))
    scar = soft((labels == WALL) & (facing > 0.5) & (depth < random.uniform(3, 7)))
    image = np.sqrt(image) * (1 - 0.35 * soft(np.isin(labels, (RIGHT, LEFT))))
    image *= 1 - 0.6 * soft(labels == WALL)
    return noisy(image + scar * (0.75 - image), 0.05, random), labels


def black_blood(image: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Pair:
    """All that is as bright as blood goes dark, in the heart and around it."""
    wall, blood = (np.median(image[labels == label]) for label in (WALL, LEFT))
    image = np.interp(ndimage.gaussian_filter(image, (0.7, 0.7, 0)), [0, wall, blood], [0, 1, 0.15])
    return noisy(image, 0.05, random), labels


CHANGES: dict[str, Callable[..., Pair]] = {
    "as stored": lambda image, labels, random: (image, labels),
    "turned by 45° to 135°": turned,
    "like late enhancement": late_enhancement,
    "like black blood": black_blood,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take one scan in so many")
    arguments = parser.parse_args()
    keep_freed_memory()
    model, dataset = load_model(arguments.model), assign_splits(open_dataset(arguments.data))
    cases = [case for case in dataset.cases if case.split == "valid"][:: arguments.every]
    rows = []
    for name, change in CHANGES.items():
        errors, reviews, random = [], [], np.random.default_rng(0)
        for scan, truth in map(dataset.read, cases):
            unit = (scan.voxels / np.percentile(scan.voxels, 99.5)).clip(0, 1)
            image, labels = change(unit, truth.voxels, random)
            found = model.segment(scan if image is unit else replace(scan, voxels=image))
            errors.append(1 - mean_dice([dice_scores(found.mask.voxels, labels, model.info)]))
            reviews.append(found.review.score)
        figures = 1 - np.mean(errors), 1 - max(errors), np.mean(reviews)
        rank = stats.spearmanr(reviews, errors).statistic
        rows.append((name, *(f"{figure:.3f}" for figure in figures), f"{rank:.2f}"))
    table(["Scans", "Dice", "Worst", "Mean review score", "Its rank correlation"], rows)


if __name__ == "__main__":
    main()
