"""Dice against the number of slices drawn in `lamina label`, with its picker or at random.

    python -m benchmarks.labelling DATA [--slices 40] [--minutes 20] [--random] [--cpu-clock]

The server gets only DATA's training scans. A stand-in reader finishes each slice from the true
mask, through the server's own routes, at an even pace over the first three quarters of the time.
The model file is copied as it then stands, and the copies are scored on the validation patients.
"""

import argparse
import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import lamina
from benchmarks.reader import Reader
from lamina.core.files import write_csv
from lamina.datasets import assign_splits, open_dataset, write_description
from lamina.labelling import label

DRAWING_SHARE = 0.75


class Sitting:
    """The clock is the wall's, or the trainer's CPU time, which other programs do not disturb."""

    def __init__(self, reader, cpu_clock):
        self.reader, self.cpu_clock, self.began = reader, cpu_clock, time.monotonic()
        self.now, self.status = 0.0, {}

    def wait(self, until):
        idle = 0
        while True:
            self.status = self.reader.ask("status")
            training = self.status["training"]
            if training["state"] == "failed":
                raise SystemExit(training["message"])
            self.now = training["cpu_seconds"] if self.cpu_clock else time.monotonic() - self.began
            idle = idle + 1 if training["state"] in ("waiting", "settled") else 0
            if self.now >= until or (self.cpu_clock and idle > 30):
                return
            time.sleep(1)


def without_masks(dataset, cases, folder):
    rows = [
        {"case": case.name, "image": "|".join(str(f.resolve()) for f in case.images)}
        | {"patient": case.patient}
        for case in cases
    ]
    write_csv(folder / "cases.csv", ("case", "image", "patient"), rows)
    write_description(dataset.description, folder / "dataset.toml")
    return folder


def random_places(reader, cases, seed):
    random, taken = np.random.default_rng(seed), set()
    while True:
        name = list(cases)[random.integers(len(cases))]
        index = int(random.integers(reader.ask("open", case=name)["stack"]["slices"]))
        if (name, index) not in taken:
            taken.add((name, index))
            yield {"case": name, "plane": None, "component": 0, "slice": index}


def sit(dataset, scratch, options):
    """For each point of the curve: the slices, the seconds, the page's match and the model."""
    cases = {case.name: case for case in dataset.cases if case.split == "train"}
    points, seconds = [], 60 * options.minutes
    with label(without_masks(dataset, cases.values(), scratch / "scans")) as served:
        reader = Reader(served.address)
        sitting = Sitting(reader, options.cpu_clock)
        picked = iter(lambda: reader.ask("next")["place"], None)
        places = random_places(reader, cases, options.seed) if options.random else picked
        for count, place in zip(range(1, options.slices + 1), places, strict=False):
            _, mask = dataset.read(cases[place["case"]])
            slices = mask.cut_in(place["plane"]).slices_4d
            reader.draw(slices[place["slice"], ..., place["component"]], **place)
            last = count == options.slices
            sitting.wait(seconds if last else seconds * DRAWING_SHARE * count / options.slices)
            steps, name = sitting.status["training"]["steps"], place["case"]
            print(f"{sitting.now:5.0f} s, {steps} steps: {name}, {place['slice']} of {len(slices)}")
            if (last or count in options.points) and served.model.exists():
                copy = shutil.copy(served.model, scratch / f"{count}.safetensors")
                match = [None, *sitting.status["match"]["curve"]][-1]
                points.append((count, sitting.now, match, copy))
    return points


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--slices", type=int, default=40)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--points", type=int, nargs="*", default=[5, 10, 20, 30])
    parser.add_argument("--random", action="store_true", help="in place of Lamina's picker")
    parser.add_argument("--cpu-clock", action="store_true", help="count the trainer's CPU time")
    parser.add_argument("--seed", type=int, default=0, help="of the random slices")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        points = sit(assign_splits(open_dataset(options.data)), Path(folder), options)
        print("slices  seconds  match in the page  validation Dice")
        for count, seconds, match, model in points:
            masks = Path(folder, f"masks-{count}")
            lamina.predict(model, options.data, masks, split="valid")
            dice = lamina.evaluate(masks, options.data).mean["dice"]
            shown = "" if match is None else f"{match:.3f}"
            print(f"{count:6} {seconds:8.0f} {shown:>18} {dice:16.3f}")


if __name__ == "__main__":
    main()
