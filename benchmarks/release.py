"""The whole `predict` command with a shipped model, beside that of an earlier commit.

Each side runs its own code and its own weights, from start-up to the last file written.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.command import run_lamina
from lamina.cli.terminal import table
from lamina.model.locating import shipped_models

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("model", choices=shipped_models())
    parser.add_argument("scans", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trees = {arguments.commit: Path(scratch), "this code": ROOT}
        archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        seconds = {name: [] for name in trees}
        for name, tree in [*trees.items()] * arguments.repeats:
            subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "src"], check=True)
            os.environ["PYTHONPATH"] = str(tree / "src")
            model, out = (
                tree / f"models/{arguments.model}.safetensors",
                tempfile.mkdtemp(dir=scratch),
            )
            seconds[name].append(run_lamina("predict", model, arguments.scans, "--out", out)[0])
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    rows = [(n, f"{s:.1f}", f"{medians[arguments.commit] / s:.1f}×") for n, s in medians.items()]
    table(["", "Seconds", "Speed"], rows)


if __name__ == "__main__":
    main()
