"""The README's animation: a kidney from five boxes and the fill between them, in `lamina label`.

    python -m benchmarks.animation ../shared/data/samples/ct-nifti/abdomen.nii.gz docs/label.gif

The scan is TotalSegmentator's example CT (Wasserthal et al., Apache-2.0). The outlines are the box
tool's own, so its weights must be on this machine. The waits for them are left out.
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import Page, sync_playwright

from lamina.labelling import label

SIZE = {"width": 1280, "height": 620}
COLUMNS, ROWS = 122, 101
# Loose boxes around the right kidney, by slice: (left, top) and (right, bottom).
BOXES = {
    88: ((31, 50), (54, 74)),
    80: ((27, 46), (54, 74)),
    73: ((28, 46), (45, 68)),
    68: ((31, 50), (41, 64)),
    97: ((35, 54), (55, 76)),
}
CROSSHAIR = (38, 64)
ARROW = np.array([(0, 0), (0, 17), (4, 13), (7, 20), (10, 19), (7, 12), (12, 12)])


class Film:
    """Screenshots, with the pointer that a screenshot lacks, and how long each is shown."""

    def __init__(self, page: Page) -> None:
        self.page, self.frames, self.milliseconds = page, [], []
        self.pointer = np.array([-50.0, -50.0])

    def shoot(self, milliseconds: int) -> None:
        frame = Image.open(io.BytesIO(self.page.screenshot())).convert("RGB")
        ImageDraw.Draw(frame).polygon((ARROW + self.pointer).ravel().tolist(), "white", "black")
        self.frames.append(frame)
        self.milliseconds.append(milliseconds)

    def settle(self) -> None:
        self.page.wait_for_selector("#viewer[aria-busy=false] #panes:not(.working)")
        self.page.wait_for_timeout(1500)  # for the other planes, and the marks under the slider

    def point_at(self, voxel: np.ndarray) -> None:
        box = self.page.locator("#prediction").bounding_box()
        pane, size = np.array([box["width"], box["height"]]), np.array([COLUMNS, ROWS])
        self.pointer = [box["x"], box["y"]] + pane / 2 + (voxel - size / 2) * min(pane / size)
        self.page.mouse.move(*self.pointer)

    def press(self, selector: str) -> None:
        box = self.page.locator(selector).bounding_box()
        self.pointer = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
        self.shoot(600)
        self.page.click(selector)
        self.settle()

    def go_to(self, index: int) -> None:
        self.page.locator("#slice").fill(str(index))
        self.settle()

    def drag_box(self, corners: np.ndarray, steps: int) -> None:
        first, *later = np.linspace(*corners, steps + 1)
        self.point_at(first)
        self.page.mouse.down()
        for point in later:
            self.point_at(point)
            self.shoot(130)
        self.page.mouse.up()
        self.page.wait_for_selector("#hint:text('Click what is missing')")
        self.settle()

    def save(self, out: Path) -> None:
        """One palette serves all frames: even greys for the scan, and the page's own colours."""
        pixels = np.vstack(self.frames[::4]).reshape(-1, 1, 3)
        coloured = Image.fromarray(pixels[np.ptp(pixels, axis=(1, 2)) > 3])
        ways = (Image.Quantize.MEDIANCUT, Image.Quantize.MAXCOVERAGE)
        colours = [value for way in ways for value in coloured.quantize(80, way).getpalette()]
        palette = Image.new("P", (1, 1))
        palette.putpalette([*np.repeat(range(0, 256, 5), 3).tolist(), *colours])
        first, *rest = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in self.frames)
        first.save(out, save_all=True, append_images=rest, duration=self.milliseconds, loop=0)


def draw_kidney(film: Film) -> None:
    page = film.page
    page.uncheck("#closeup")
    film.go_to(next(iter(BOXES)))
    film.point_at(np.array(CROSSHAIR))
    page.keyboard.down("Shift")
    film.point_at(np.array(CROSSHAIR) + 0.5)
    page.keyboard.up("Shift")
    film.settle()
    film.press("#tools [value=box]")
    for number, (index, corners) in enumerate(BOXES.items()):
        film.go_to(index)
        film.drag_box(np.array(corners), 3 if number else 6)
        film.shoot(700 if number else 1400)
    film.press("#tools [value=between]")
    film.press("#fill-slices")
    film.shoot(1800)
    film.press("#keep-fill")
    page.click("#question-yes")
    film.settle()
    film.shoot(3000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        (scans := Path(folder, "scans")).mkdir()
        shutil.copy(options.scan, scans)
        (scans / "dataset.toml").write_text('[labels]\n1 = "right kidney"\n')
        with label(scans, train=False) as served:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
            )
            film = Film(browser.new_page(viewport=SIZE))
            film.page.set_default_timeout(300_000)
            film.page.goto(served.address)
            film.settle()
            draw_kidney(film)
    film.save(options.out)


if __name__ == "__main__":
    main()
