"""Dice and HD95 for eight organs in 512 × 512 × 150, beside MONAI.

python -m benchmarks.scoring [--repeats N]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

SHAPE = (512, 512, 150)
SPACING_MM = (0.76, 0.76, 3.0)
# Centre and radii in voxels: liver, spleen, stomach, kidneys, pancreas, gallbladder, aorta.
ORGANS = (
    ((170, 240, 100), (105, 100, 27)),
    ((380, 320, 105), (45, 55, 15)),
    ((335, 190, 103), (55, 50, 15)),
    ((180, 330, 55), (35, 38, 18)),
    ((335, 330, 60), (35, 38, 18)),
    ((290, 240, 72), (65, 18, 7)),
    ((190, 170, 65), (18, 24, 7)),
    ((280, 300, 85), (15, 15, 55)),
)

Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def abdomen(seed: int, error: float) -> np.ndarray:
    """Lumpy ellipsoids. With `error`, their surfaces wander and two have a stray island."""
    from scipy.ndimage import zoom

    mask = np.zeros(SHAPE, np.uint8, order="F")
    anatomy, noise = np.random.default_rng(0), np.random.default_rng(seed)
    for label, (centre, radii) in enumerate(ORGANS, 1):
        box = tuple(
            slice(c - int(1.25 * r), c + int(1.25 * r)) for c, r in zip(centre, radii, strict=True)
        )
        shape = np.array(mask[box].shape)
        distance = np.sqrt(
            sum(axis**2 for axis in np.ix_(*(np.linspace(-1.25, 1.25, n) for n in shape)))
        )
        lumps = 0.07 * anatomy.normal(size=(9, 9, 9)) + error * noise.normal(size=(9, 9, 9))
        mask[box][distance + zoom(lumps, shape / 9, order=1) < 1] = label
    if error:
        mask[420:432, 150:162, 30:34] = 1
        mask[100:110, 400:410, 20:23] = 6
    return mask


def lamina_scorer() -> Scorer:
    import scipy.spatial  # noqa: F401  (imports are not timed)

    from lamina import Geometry, LabelMap
    from lamina.core.description import Description
    from lamina.scoring.case_scores import score_case

    def score(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
        grid = Geometry(SHAPE, np.diag([*SPACING_MM, 1]))
        rows = score_case(LabelMap(prediction, grid), LabelMap(truth, grid), Description()).rows
        return np.array([(row.dice, row.hd95) for row in rows])

    return score


def monai_scorer(with_dice: bool) -> Scorer:
    import torch
    from monai.metrics import compute_dice, compute_hausdorff_distance

    warnings.simplefilter("ignore", FutureWarning)

    def score(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
        rows = []
        for label in range(1, len(ORGANS) + 1):
            # MONAI is faster on floats than on booleans, and in the order of memory.
            masks = [
                torch.from_numpy(np.equal(mask.T, label))[None, None].float()
                for mask in (prediction, truth)
            ]
            hd95 = compute_hausdorff_distance(
                *masks, include_background=True, percentile=95, spacing=SPACING_MM[::-1]
            )
            rows.append((compute_dice(*masks).item() if with_dice else np.nan, hd95.item()))
        return np.array(rows)

    return score


def timed(
    make: Callable[[], Scorer], files: list[Path], repeats: int
) -> tuple[np.ndarray, float, float, float]:
    """Scores, best wall and CPU seconds, and the megabytes that scoring adds to the process."""
    score, masks = make(), [np.load(file) for file in files]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        scores = score(*masks)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    wall, cpu = np.min(times, axis=0)
    return scores, wall, cpu, added / (2**20 if sys.platform == "darwin" else 2**10)


def save_phantoms(files: list[Path]) -> None:
    np.save(files[0], abdomen(1, 0.05))
    np.save(files[1], abdomen(0, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    # A process for each job, since peak memory never falls.
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
    ):
        files = [Path(folder, name) for name in ("prediction.npy", "truth.npy")]
        pool.submit(save_phantoms, files).result()
        makers = {
            "Lamina": lamina_scorer,
            "MONAI": partial(monai_scorer, with_dice=True),
            "MONAI, HD95 alone": partial(monai_scorer, with_dice=False),
        }
        runs = {n: pool.submit(timed, make, files, repeats).result() for n, make in makers.items()}
    ours, theirs = runs["Lamina"], runs["MONAI"]
    print(f"{'':18}{'wall s':>8}{'ratio':>8}{'CPU s':>8}{'ratio':>8}{'peak MB':>9}")
    for name, (_, wall, cpu, megabytes) in runs.items():
        times = f"{wall:8.2f}{wall / ours[1]:8.1f}{cpu:8.2f}{cpu / ours[2]:8.1f}"
        print(f"{name:18}{times}{megabytes:9.0f}")
    dice, hd95 = ours[0].mean(axis=0)
    print(f"mean Dice {dice:.3f}, mean HD95 {hd95:.2f} mm")
    dice, hd95 = np.abs(ours[0] - theirs[0]).max(axis=0)
    print(f"largest difference: Dice {dice:.1e}, HD95 {hd95:.1e} mm")


if __name__ == "__main__":
    main()
