"""What a cine's crop costs: each validation patient's second scan, alone and as a later frame."""

import argparse
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from lamina import load_model
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset
from lamina.training.validation import dice_scores, mean_dice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="two phases of each patient, such as ACDC")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    dataset = assign_splits(open_dataset(arguments.data))
    valid = [case for case in dataset.cases if case.split == "valid"]
    rows = []
    for patient, cases in groupby(valid, key=lambda case: case.patient):
        (first, _), (second, truth) = map(dataset.read, cases)
        frames = np.stack([first.voxels, second.voxels], axis=-1)
        cine = replace(first, voxels=frames, stated_axis="frames")
        whole, cropped = (
            mean_dice([dice_scores(*map(model.info.to_classes, (mask, truth.voxels)), model.info)])
            for mask in (model.predict(second).voxels, model.predict(cine).voxels[..., 1])
        )
        rows.append((patient, f"{whole:.4f}", f"{cropped:.4f}", f"{cropped - whole:+.4f}"))
    table(["Patient", "Whole", "Cropped", "Change"], rows)


if __name__ == "__main__":
    main()
