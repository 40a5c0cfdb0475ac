"""A trained model's fast path against its plain float32 network, and the cost of the review."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench
from benchmarks.published import published_network
from lamina import load_model
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset
from lamina.model.engine import TorchEngine
from lamina.model.file import read_model
from lamina.model.inference import Member
from lamina.runtime.machine import keep_freed_memory
from lamina.scoring.overlap import dice


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, default=6, help="how many validation cases")
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    arguments = parser.parse_args()
    bench = Bench.from_arguments(arguments)
    keep_freed_memory()
    dataset = assign_splits(open_dataset(arguments.data))
    cases = [dataset.read(c) for c in dataset.cases if c.split == "valid"][: arguments.cases]

    exact = load_model(arguments.model, arguments.device, "float32", flips=False)
    plain = published_network(read_model(arguments.model)[1]).to(bench.device)
    models = {
        "plain": replace(exact, members=(Member(exact.info, TorchEngine(plain, exact.hardware)),))
    }
    for precision in arguments.precisions:
        model = load_model(arguments.model, arguments.device, precision, flips=False)
        models[f"fast, {model.precision}"] = model
    masks = {name: [m.predict(scan).voxels for scan, _ in cases] for name, m in models.items()}
    rows = []
    for name, own in masks.items():
        same = np.concatenate([(a == b).ravel() for a, b in zip(own, masks["plain"], strict=True)])
        scores = [
            dice(mask == value, truth.voxels == value)
            for mask, (_, truth) in zip(own, cases, strict=True)
            for value in exact.info.description.foreground
        ]
        rows.append(
            (name, f"{same.mean():.4%}", f"{np.mean([s for s in scores if s is not None]):.5f}")
        )
    table(["", "Voxels as plain", "Dice"], rows)
    bench.compare(
        "The review's cost, with no flips to dilute it",
        {
            "with review": lambda: [exact.segment(scan) for scan, _ in cases],
            "mask alone": lambda: [exact.predict(scan) for scan, _ in cases],
        },
    )


if __name__ == "__main__":
    main()
