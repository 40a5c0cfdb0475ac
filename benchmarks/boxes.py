"""The box tool and the fill, played by a reader who draws loose boxes from the true masks.

Each side of a box lies 0 to 10% of its length beyond the structure. A picture gets one box for each
piece of a structure. A volume gets seven for each structure, from its first slice to its last.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from lamina import Geometry, Scan, outline
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset
from lamina.outlining.interpolation import fill_between
from lamina.outlining.sam import Box

BOXES, LOOSENESS = 7, 0.1


def loose_box(inside: np.ndarray, random: np.random.Generator) -> Box:
    ((rows, columns),) = ndimage.find_objects(inside.astype(np.uint8))
    tight = np.array([rows.start, columns.start, rows.stop, columns.stop])
    slack = np.tile(tight[2:] - tight[:2], 2) * random.uniform(0, LOOSENESS, 4) * (-1, -1, 1, 1)
    return tuple(np.clip((tight + slack).round(), 0, inside.shape * 2).astype(int).tolist())


def ellipse(box: Box, shape: tuple[int, ...]) -> np.ndarray:
    down, across = (
        (2 * np.arange(side) + 1 - low - high) / (high - low)
        for side, low, high in zip(shape, box[:2], box[2:], strict=True)
    )
    return down[:, None] ** 2 + across**2 < 1


def attempts(
    scan: Scan, inside: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Each method's name and its outline of inside[row, column, slice]."""
    held = np.flatnonzero(inside.any(axis=(0, 1)))
    drawn = held[np.linspace(0, len(held) - 1, BOXES).round().astype(int)]
    boxes = {int(k): loose_box(inside[..., k], random) for k in np.unique(drawn)}
    yield "Boxes", outline(scan, boxes).voxels > 0

    def filled(shapes: dict[int, np.ndarray], images: np.ndarray | None) -> np.ndarray:
        labels = np.zeros(np.roll(inside.shape, 1), np.uint8)
        labels[list(shapes)] = list(shapes.values())
        return np.moveaxis(fill_between(labels, shapes, images=images), 0, 2) > 0

    yield "Ellipses", filled({k: ellipse(box, inside.shape[:2]) for k, box in boxes.items()}, None)
    if len(boxes) > 1:
        true = {k: inside[..., k] for k in boxes}
        yield "True slices", filled(true, np.moveaxis(scan.voxels, 2, 0))
        yield "True slices, shape alone", filled(true, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", help="all, by default")
    parser.add_argument("--whole", action="store_true", help="join the labels into one structure")
    parser.add_argument("--axis", type=int, default=2, help="of the voxels, to count slices along")
    arguments = parser.parse_args()
    dataset = assign_splits(open_dataset(arguments.data))
    random, scores = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    order = [*(axis for axis in range(3) if axis != arguments.axis), arguments.axis]
    for case in (case for case in dataset.cases if case.split == "valid"):
        scan, mask = dataset.read(case)
        labels = mask.voxels.transpose(order)
        grid = Geometry.unoriented(labels.shape, [scan.geometry.spacing_mm[n] for n in order])
        scan = replace(scan, voxels=np.moveaxis(scan.voxels, arguments.axis, 2), geometry=grid)
        wanted = arguments.labels or np.unique(labels)[1:].tolist()
        for group in [wanted] if arguments.whole else [[label] for label in wanted]:
            inside = np.isin(labels, group)
            pieces, count = ndimage.label(inside) if labels.shape[2] == 1 else (inside, 1)
            name = "whole" if arguments.whole else mask.names.get(group[0], str(group[0]))
            for true in (pieces == n + 1 for n in range(count * inside.any())):
                for method, found in attempts(scan, true, random):
                    dice = 2 * (found & true).sum() / (found.sum() + true.sum())
                    scores[name][method].append(dice)
                    scores["All"][method].append(dice)
    scores["All"] = scores.pop("All")
    rows = [
        (name, len(own["Boxes"]), *(f"{np.mean(each):.4f}" for each in own.values()))
        for name, own in scores.items()
    ]
    table(["Structure", "Outlines", *scores["All"]], rows, "Mean Dice on the validation cases")


if __name__ == "__main__":
    main()
