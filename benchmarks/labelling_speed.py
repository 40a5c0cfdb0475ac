"""How long a person waits in `lamina label`, in Chromium and with training running.

    python -m benchmarks.labelling_speed DATA [--scans 2000]

The folder holds that many copies of DATA's training scans. Run it on an idle machine.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.reader import Reader
from lamina.cli.terminal import table
from lamina.datasets import assign_splits, open_dataset, write_description

# Milliseconds from a key to its slice, and from a move of the mouse to the end of the next frame.
CHANGE_SLICE = """async (key) => {
  const viewer = document.getElementById("viewer"), start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  while (viewer.ariaBusy === "true") await new Promise((next) => setTimeout(next, 1));
  return performance.now() - start;
}"""
TIME_STROKES = """() => {
  window.strokes = [];
  addEventListener("pointermove", () => {
    const start = performance.now();
    requestAnimationFrame(() => strokes.push(performance.now() - start));
  });
}"""


def wait_for(condition, reader):
    """The seconds of the wall, and those of the trainer's CPU."""

    def clocks():
        return np.array([time.monotonic(), reader.ask("status")["training"]["cpu_seconds"]])

    start = clocks()
    while not condition():
        time.sleep(0.5)
    return "{:.1f} s ({:.0f} s of the trainer's CPU)".format(*clocks() - start)


def measure(page, reader, dataset, cases):
    truth = [dataset.read(case)[1].slices for case in cases[:2]]
    first, second = ({"case": n, "slice": len(own) // 2} for n, own in enumerate(truth))
    reader.draw(truth[0][first["slice"]], **first)
    yield "First proposal", wait_for(lambda: "proposal" in reader.look(**second), reader)
    # Half of a slice is corrected, and must show in its neighbour.
    beside = second | {"slice": second["slice"] + 1}
    before = reader.look(**beside)["proposal"]
    half = truth[1][second["slice"]].astype(int)
    half[len(half) // 2 :] = reader.ask("overview")["undrawn"]
    reader.draw(half, **second)
    steps = reader.ask("status")["training"]["steps"]

    def has_changed():
        nonlocal before
        learned = reader.ask("status")["training"]["steps"] >= steps + 20
        now = reader.look(**beside)["proposal"]
        changed, before = learned and not np.array_equal(now, before), now
        return changed

    yield "A correction, to a proposal 20 steps later", wait_for(has_changed, reader)
    changes = [page.evaluate(CHANGE_SLICE, key) for key in ["ArrowUp", "ArrowDown"] * 10]
    yield "A change of slice, median", f"{np.median(changes):.0f} ms"
    page.keyboard.press("b")
    page.mouse.move(600, 300)
    page.mouse.down()
    page.evaluate(TIME_STROKES)
    page.mouse.move(700, 400, steps=30)
    page.mouse.up()
    yield "A stroke, to its drawing, median", f"{np.median(page.evaluate('strokes')):.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scans", type=int, default=2000)
    options = parser.parse_args()
    dataset = assign_splits(open_dataset(options.data))
    cases = [case for case in dataset.cases if case.split == "train"]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        scans = Path(folder, "scans")
        write_description(dataset.description, scans / "dataset.toml")
        for n in range(options.scans):
            file = cases[n % len(cases)].file
            shutil.copy(file, scans / f"{n:04}{''.join(file.suffixes)}")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        command, start = [sys.executable, "-m", "lamina", "label", scans], time.monotonic()
        with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE) as server:
            try:
                address = server.stdout.readline().split()[-1].decode()
                page.goto(address)
                page.wait_for_selector("#viewer[aria-busy=false]")
                rows = [(f"Opening {options.scans:,} scans", f"{time.monotonic() - start:.1f} s")]
                page.goto("about:blank")
                waits = measure(page, Reader(address), dataset, cases)
                rows += [next(waits), next(waits)]  # while no tab asks for other proposals
                page.goto(address)
                page.wait_for_selector("#viewer[aria-busy=false]")
                table(("Wait", "Time"), [*rows, *waits])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
