"""How time and memory grow with ten times the cases."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.harness import Bench
from lamina.cli.terminal import say, table
from lamina.datasets import assign_splits, check, open_dataset
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training.cache import Cache
from lamina.training.plan import Request
from lamina.training.planning.planner import make_plan
from lamina.training.sampling import Sampler

SHAPE = (216, 256, 10)  # a cardiac MRI
GROWTH = 10


def write_cases(root: Path, count: int) -> Path:
    """Two folders of compressed NIfTI: noise, with three nested discs for labels."""
    random = np.random.default_rng(0)
    affine = np.diag([-1.5, -1.5, 10, 1])
    i, j, _ = np.indices(SHAPE)
    labels = np.clip(4 - np.hypot(i - 100, j - 130) // 12, 0, 3).astype(np.uint8)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for number in range(count):
        image = random.integers(0, 40, SHAPE, np.int16) + np.int16(60) * labels
        for folder, voxels in (("images", image), ("labels", labels)):
            nib.save(nib.Nifti1Image(voxels, affine), root / folder / f"scan{number}.nii.gz")
    return root


def checking(root: Path) -> None:
    check(open_dataset(root)).raise_if_fatal()


def preparing(root: Path) -> None:
    """All that `train` does before its first step: check, plan, and cache the slices."""
    dataset = assign_splits(open_dataset(root))
    plan = make_plan(dataset, Request(network="unet"), Hardware.choose("cpu"), None)
    with tempfile.TemporaryDirectory() as scratch:
        cache = Cache(Path(scratch), plan.info)
        for case in dataset.cases:
            cache.add(dataset, case)
        Sampler(cache, cache.volumes(dataset.cases), plan, Processes())


STAGES: dict[str, Callable[[Path], None]] = {"check": checking, "preparation": preparing}


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("--cases", type=int, default=30, help="in the smaller data set")
    parser.set_defaults(device="cpu")
    arguments = parser.parse_args()
    bench = Bench.from_arguments(arguments)
    counts = (arguments.cases, GROWTH * arguments.cases)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        roots = [write_cases(Path(scratch, str(count)), count) for count in counts]
        for name, stage in STAGES.items():
            stage(roots[0])  # imports are no part of either measurement
            timings = [bench.time(partial(stage, root)) for root in roots]
            for count, timing in zip(counts, timings, strict=True):
                peak = None if timing.peak_bytes is None else f"{timing.peak_bytes / 1e6:.1f}"
                ratio = timing.seconds / timings[0].seconds
                rows.append((name, count, f"{timing.seconds:.2f}", f"{ratio:.1f}×", peak))
    say(f"Cases of {' × '.join(map(str, SHAPE))} voxels; {bench.hardware()}")
    seconds = "CPU seconds" if bench.cpu_time else "Seconds"
    table(["Stage", "Cases", seconds, "Time", "Peak MB"], rows)


if __name__ == "__main__":
    main()
