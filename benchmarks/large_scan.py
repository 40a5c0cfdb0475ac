"""Peak memory and time of `lamina predict` on 512 × 512 slices with 25 classes."""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.command import run_lamina
from benchmarks.models import blobs, write_untrained
from lamina.cli.terminal import table
from lamina.model.file import read_info, read_weights, write_model
from lamina.model.review import Profile, ReviewScorer

CLASSES = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=735)
    parser.add_argument("--network", default="unet", choices=("unet", "unet-3d"))
    parser.add_argument("--size", type=int, default=256, help="the side that the network sees")
    flags = parser.parse_args()
    slices, rows = flags.slices, []
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.safetensors")
        write_untrained(model, flags.network, CLASSES, flags.size, widths=(16, 32, 64, 96, 160))
        organs = CLASSES - 1
        usual = Profile(appearance=(0,) * (8 + organs), sizes=(5,) * organs, pieces=(1,) * organs)
        info = read_info(model).decoded(largest_only=(1, 2, 3))
        info = info.model_copy(update={"reviewer": ReviewScorer.fit([usual], [], [])})
        write_model(model, info, read_weights(model))
        for count in (slices // 10, slices):
            scan = Path(scratch, f"scan{count}.nii")
            voxels = (2000 * blobs(count, 512, 512)).astype(np.int16).T
            nib.save(nib.Nifti1Image(voxels, np.diag([-0.8, -0.8, 1.5, 1])), scan)
            del voxels
            seconds, _, peak = run_lamina(
                "predict", model, scan, "--out", Path(scratch, str(count))
            )
            rows.append((count, seconds, peak / 1e9))
    table(
        ["Slices", "Seconds", "Time", "Peak GB"],
        [(n, f"{t:.1f}", f"{t / rows[0][1]:.1f}×", f"{gb:.2f}") for n, t, gb in rows],
    )


if __name__ == "__main__":
    main()
