"""What the server of `lamina label` and `lamina review` costs, through the page's own routes.

    python -m benchmarks.drawing strokes [--size 512 512 300] [--ending .nii.gz]
    python -m benchmarks.drawing kills [--kills 20]
    python -m benchmarks.drawing boxes [--weights FOLDER]

The scans are made here. Times are by the clock, so run it on an idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count
from pathlib import Path
from threading import Timer

import nibabel
import numpy as np

import lamina
from benchmarks.reader import Reader
from lamina.cli.terminal import table
from lamina.core.files import write_csv
from lamina.datasets import open_dataset

UNDRAWN = 255
ORGANS = '[labels]\n1 = "liver"\n2 = "spleen"\n'
# The command, with no training, and with masks written so often that kills fall into the writing.
SERVER = """if True:
    import sys
    from lamina.labelling import label, review
    from lamina.labelling.cohort_store import CohortStore, Store
    command, data, pause, weights = sys.argv[1:]
    if pause:
        Store.pause_seconds = CohortStore.pause_seconds = float(pause)
    start, options = (label, {"train": False}) if command == "label" else (review, {})
    with start(data, box_weights=weights, **options) as served:
        print(served.address, flush=True)
        sys.stdin.read()
"""


@contextmanager
def server(command, data, pause="", weights=""):
    arguments = [sys.executable, "-c", SERVER, command, data, str(pause), weights]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not (address := process.stdout.readline().decode().strip()):
            raise SystemExit("The server did not start.")
        reader = Reader(address)
        reader.process = process
        yield reader


def save(file, voxels):
    file.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-0.8, -0.8, 1.5, 1])), file)


def organs(shape, index):
    """A slice [row, column] with two ragged organs, which change from slice to slice."""
    rows, columns = np.ogrid[: shape[1], : shape[0]]
    labels = np.zeros(shape[1::-1], np.uint8)
    for value, centre, radius in ((1, (0.45, 0.35), 0.2), (2, (0.6, 0.75), 0.09)):
        down, across = rows / shape[1] - centre[0], columns / shape[0] - centre[1]
        ragged = 1 + 0.1 * np.sin(7 * np.arctan2(down, across) + index / 5)
        labels[np.hypot(down, across) < radius * ragged] = value
    return labels


def write_ct(folder, shape, ending=".nii.gz"):
    noise = np.random.default_rng(0).integers(-20, 20, shape[:2], np.int16)
    slices = [
        noise + np.array([-100, 90, 60], np.int16)[organs(shape, k).T] for k in range(shape[2])
    ]
    save(folder / f"ct{ending}", np.stack(slices, axis=2))
    (folder / "dataset.toml").write_text(ORGANS)
    return folder


def write_cohort(folder, mask):
    """A folder of predictions, whose one case is called ct."""
    save(folder / "scans/ct.nii.gz", mask.astype(np.int16))
    save(folder / "masks/ct.nii.gz", mask)
    row = {"case": "ct", "image": "../scans/ct.nii.gz", "label": "ct.nii.gz", "status": "ok"}
    write_csv(folder / "masks/cases.csv", [*row, "review_score"], [row])
    (folder / "masks/dataset.toml").write_text(ORGANS)
    return folder / "masks"


def milliseconds(action):
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def spread(times):
    median, most = np.percentile(times, (50, 95))
    return f"median {median:.0f} ms, 95% within {most:.0f} ms, longest {max(times):.0f} ms"


def time_strokes(reader, shape, before):
    """Strokes of 40 × 40 voxels, with pauses in which the server begins to write the mask."""
    times = []
    reader.ask("open", case="ct")
    for n in range(60):
        first = (n // 30 * 45) * shape[0]
        runs = [[first + row * shape[0], 40, before, 2] for row in range(40)]
        body = {"id": str(n), "case": "ct", "slice": n % 30 * shape[2] // 30, "runs": runs}
        times.append(milliseconds(lambda body=body: reader.ask("edit", **body)))
        time.sleep(1.8 if n % 20 == 19 else 0.05)
    return spread(times)


def strokes(folder, options):
    shape = tuple(options.size)
    for own in ((*shape[:2], max(30, shape[2] // 10)), shape):
        data = write_ct(folder / str(own[2]) / "scans", own, options.ending)
        with server("label", data) as reader:
            yield f"A stroke on {own[2]} slices", time_strokes(reader, own, UNDRAWN)
    with server("label", data) as reader:
        for index in range(shape[2]):
            reader.draw(organs(shape, index), case="ct", slice=index)
            reader.ask("versions", case="ct")  # writes the mask, as a pause would
    files = list((data.parent / "scans-labelled/versions/ct").iterdir())
    size = sum(file.stat().st_size for file in files) / 1e6
    yield f"Versions, after finishing {shape[2]} slices", f"{size:.1f} MB in {len(files)} files"
    mask = np.stack([organs(shape, k).T for k in range(shape[2])], axis=2)
    masks = write_cohort(folder / "review", mask)
    with server("review", masks) as reader:
        yield f"A stroke on {shape[2]} slices, in a review", time_strokes(reader, shape, 0)


def kill_at_random(folder, command, kills, shape=(128, 128, 40)):
    """How many strokes the server called saved, and how many of them were then missing.

    The stroke that a kill leaves unanswered is sent again after the restart, as the page does.
    """
    random, numbers = np.random.default_rng(0), count()
    if command == "label":
        data, rest = write_ct(folder / "scans", shape), UNDRAWN
    else:
        data, rest = write_cohort(folder, np.zeros(shape, np.uint8)), 0
    expected = np.full((shape[2], shape[0] * shape[1]), rest)
    saved, lost, waiting = 0, 0, None

    def stroke():
        """It often paints over an earlier one, so that a replay out of turn would show."""
        index, first = int(random.integers(shape[2])), 8 * int(random.integers(20))
        before = int(expected[index, first])
        runs = [[first, 8, before, 2 if before == 1 else 1]]
        return {"id": str(next(numbers)), "case": "ct", "slice": index, "runs": runs}

    def send(reader, body):
        reader.ask("edit", **body)
        ((first, length, _, value),) = body["runs"]
        expected[body["slice"], first : first + length] = value

    for life in range(kills + 1):
        with server(command, data, pause=0.01) as reader:
            send(reader, waiting or stroke())
            saved += 1
            seen = [reader.look(case="ct", slice=n)["drawn"] for n in range(shape[2])]
            lost += np.count_nonzero(seen != expected) // 8
            if life < kills:
                Timer(random.uniform(0.05, 1.5), reader.process.kill).start()
                with suppress(OSError, HTTPException):
                    while True:
                        send(reader, waiting := stroke())
                        saved += 1
                        time.sleep(random.uniform(0, 0.05))
    if command == "label":
        dataset = open_dataset(folder / "scans-labelled")
        mask = dataset.read_mask(dataset.cases[0])
    else:
        mask = lamina.open_cohort(data).read_mask("ct")
    return saved, lost + np.count_nonzero(mask.slices.reshape(expected.shape) != expected) // 8


def kills(folder, options):
    for command in ("label", "review"):
        saved, lost = kill_at_random(folder / command, command, options.kills)
        yield f"{options.kills} kills of `{command}`", f"{lost} of {saved} saved strokes lost"


def boxes(folder, options):
    data = write_ct(folder / "scans", (512, 512, 12))
    with server("label", data, weights=options.weights) as reader, ThreadPoolExecutor(1) as pool:
        reader.ask("open", case="ct")
        box, outlines, clicks, looks = {"case": "ct", "box": [115, 65, 345, 295]}, [], [], []
        first = milliseconds(lambda: reader.ask("box", **box))
        yield "The first box, with loading", f"{first:.0f} ms"
        for index in range(1, 9):
            ask = {**box, "slice": index}
            outlines.append(milliseconds(lambda ask=ask: reader.ask("box", **ask)))
            for own in ([[230, 180, True]], [[230, 180, True], [120, 70, False]]):
                ask = {**ask, "clicks": own}
                clicks.append(milliseconds(lambda ask=ask: reader.ask("box", **ask)))
        for index in range(9, 12):
            outline = pool.submit(reader.ask, "box", **box, slice=index)
            while not outline.done():
                looks.append(milliseconds(lambda: reader.ask("slice", case="ct")))
        yield "A box", spread(outlines)
        yield "A further click", spread(clicks)
        yield "A slice, while a box is outlined", spread(looks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (strokes, kills, boxes)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--size", type=int, nargs=3, default=[512, 512, 300])
    parser.add_argument("--ending", default=".nii.gz")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--weights", default="", help="by default, those downloaded earlier")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table(("What", "Result"), list(parts[options.part](Path(folder), options)))


if __name__ == "__main__":
    main()
