"""How far each set of scans lies from the limit at which a model withholds them as foreign.

Give sets that the model should take, and sets that it should not. Run it on any model that is to
be shipped. Headers are left out of it: this is the check that remains when a file tells nothing.
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.robustness import CHANGES
from lamina import LaminaError, LaminaWarning, Scan, load_model
from lamina.cli.terminal import table
from lamina.core.errors import collect_findings
from lamina.datasets import assign_splits, open_dataset, open_inputs
from lamina.model.familiarity import MOST_MISMATCH, mismatch
from lamina.model.predictor import Model


def scans_in(path: Path, most: int) -> Iterator[Scan]:
    dataset = open_inputs([path])
    return map(dataset.read_scan, dataset.cases[:: -(-len(dataset.cases) // most)])


def imitations(acdc: Path, kind: str) -> Iterator[Scan]:
    dataset, random = assign_splits(open_dataset(acdc)), np.random.default_rng(0)
    for scan, truth in (dataset.read(case) for case in dataset.cases if case.split == "valid"):
        unit = (scan.voxels / np.percentile(scan.voxels, 99.5)).clip(0, 1)
        yield replace(scan, voxels=CHANGES[kind](unit, truth.voxels, random)[0])


def summary(model: Model, scans: Iterable[Scan]) -> list[object]:
    scores, withheld, refused = [], 0, 0
    for scan in scans:
        try:
            with collect_findings() as found:
                review = model.segment(scan).review
        except LaminaError:
            refused += 1
            continue
        scores.append(mismatch(review.evidence, model.info.reviewer))
        withheld += any(finding.code == "unfamiliar_scan" for finding in found)
    spread = np.quantile(scores, [0, 0.5, 1]).round(2) if scores else [None] * 3
    return [len(scores) + refused, refused, withheld, *spread]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scans", nargs="*", type=Path, help="each is what `predict` takes")
    parser.add_argument("--imitations", type=Path, help="ACDC, to turn and give other contrasts")
    parser.add_argument("--most", type=int, default=1000, help="scans of each set")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", LaminaWarning)
    model = load_model(arguments.model)
    if model.info.reviewer is None:
        parser.error("this model has no review score, as its training did not finish")
    sets = {"/".join(path.parts[-2:]): scans_in(path, arguments.most) for path in arguments.scans}
    if arguments.imitations:
        sets |= {kind: imitations(arguments.imitations, kind) for kind in CHANGES}
    table(
        ["Scans", "Number", "Refused", "Withheld", "Least", "Median", "Most"],
        [(name, *summary(model, scans)) for name, scans in sets.items()],
        f"Mismatch, whose limit is {MOST_MISMATCH}",
    )


if __name__ == "__main__":
    main()
