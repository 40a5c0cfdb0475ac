"""How well the review score ranks true error, and tells unfamiliar scans from familiar ones.

Patients are left out one at a time: the reviewer that scores a patient is fitted on the others.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

from lamina import Scan, load_model, read_scan
from lamina.cli.terminal import say, table
from lamina.datasets import assign_splits, open_dataset
from lamina.runtime.machine import keep_freed_memory
from lamina.training.validation import dice_scores, mean_dice


def unfamiliar(scan: Scan, random: np.random.Generator) -> dict[str, Scan]:
    voxels = scan.voxels.astype(np.float32)
    unit = (voxels - voxels.min()) / np.ptp(voxels)
    changed = {
        "inverted contrast": 1 - unit,
        "gamma 0.3": unit**0.3,
        "noise of one standard deviation": unit + random.normal(0, unit.std(), unit.shape),
    }
    return {name: replace(scan, voxels=values) for name, values in changed.items()}


def auc(familiar: list[float], strange: list[float]) -> float:
    return stats.mannwhitneyu(strange, familiar).statistic / (len(strange) * len(familiar))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--others", type=Path, nargs="*", default=[], help="other body parts")
    parser.add_argument("--changed", type=int, default=6, help="scans to make unfamiliar")
    arguments = parser.parse_args()
    keep_freed_memory()
    model = load_model(arguments.model)
    info, dataset = model.info, assign_splits(open_dataset(arguments.data))
    cases = [case for case in dataset.cases if case.split == "valid"]
    evidence, errors = [], []
    for case in cases:
        scan, truth = dataset.read(case)
        prediction = model.segment(scan)
        evidence.append(prediction.review.evidence)
        classes = (info.to_classes(mask.slices) for mask in (prediction.mask, truth))
        errors.append(1 - mean_dice([dice_scores(*classes, info)]))

    familiar = []
    for case, own in zip(cases, evidence, strict=True):
        others = [n for n, other in enumerate(cases) if other.patient != case.patient]
        reviewer = info.reviewer.calibrated(
            [evidence[n] for n in others], [errors[n] for n in others]
        )
        familiar.append(reviewer.review(own, info.foreground_names).score)
    correlation = stats.spearmanr(familiar, errors).statistic
    say(f"Rank correlation with 1 − Dice over {len(cases)} cases: {correlation:.2f}")

    strange, random = {}, np.random.default_rng(0)
    for case in cases[:: max(1, len(cases) // arguments.changed)][: arguments.changed]:
        for name, scan in unfamiliar(dataset.read_scan(case), random).items():
            strange.setdefault(name, []).append(model.segment(scan).review.score)
    for path in arguments.others:
        strange.setdefault("other scans", []).append(model.segment(read_scan(path)).review.score)
    table(
        ["Unfamiliar", "Scans", "Lowest score", "AUC"],
        [(k, len(s), f"{min(s):.2f}", f"{auc(familiar, s):.2f}") for k, s in strange.items()],
    )
    say(f"Familiar scans score from {min(familiar):.2f} to {max(familiar):.2f}.")


if __name__ == "__main__":
    main()
