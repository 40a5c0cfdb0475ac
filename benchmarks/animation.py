"""The README's animation: `lamina label` on phantoms, with a model that really learns.

    python -m benchmarks.animation docs/label.gif

The mouse follows the true outlines. The waits for the model are left out.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from contourpy import contour_generator
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

from lamina.datasets import open_dataset
from lamina.demo import SETTINGS
from lamina.labelling import label
from lamina.phantoms import write_phantoms

STRUCTURES = ((1,), (2, 3), (3,))  # a ring is drawn as its outer edge, and then its cavity
SLICES = 4
SIZE = {"width": 1120, "height": 720}


class Film:
    def __init__(self, page, truth):
        self.page, self.truth, self.frames, self.milliseconds = page, truth, [], []

    def shoot(self, milliseconds):
        self.frames.append(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"))
        self.milliseconds.append(milliseconds)

    def outline(self, key, pause):
        """Drag around a structure of the slice on the screen, if it is there."""
        page, name = self.page, self.page.inner_text("#name")
        _, mask = self.truth.read(next(case for case in self.truth.cases if case.name == name))
        inside = np.isin(mask.slices[int(page.input_value("#slice"))], STRUCTURES[key - 1])
        if not inside.any():
            return
        points = max(contour_generator(z=ndimage.binary_fill_holes(inside)).lines(0.5), key=len)
        box, (_, down, across) = (
            page.locator("#prediction").bounding_box(),
            mask.geometry.slices_spacing_mm,
        )
        pane, size_mm = (
            np.array([box["width"], box["height"]]),
            np.multiply(inside.shape[::-1], (across, down)),
        )
        scale = min(pane / size_mm)
        points = (
            [box["x"], box["y"]]
            + pane / 2
            + ((points + 0.5) * (across, down) - size_mm / 2) * scale
        )
        page.keyboard.press(str(key))
        page.mouse.move(*points[0])
        page.mouse.down()
        for part in np.array_split(points[:: len(points) // 24 + 1], 2):
            for point in part:
                page.mouse.move(*point)
            self.shoot(pause)
        page.mouse.up()

    def go_on(self, steps):
        """Finish the slice, and wait for the model to learn for so many more steps."""
        page = self.page
        page.wait_for_selector("#saved[data-state=saved]")
        self.shoot(700)
        page.click("#finish-next")
        count = "fetch('api/status', {method: 'POST', body: '{}'}).then((r) => r.json())"
        target = page.evaluate(count)["training"]["steps"] + steps
        while page.evaluate(count)["training"]["steps"] < target:
            page.wait_for_timeout(2000)
        page.wait_for_selector("figcaption:text('Dashed')")
        page.mouse.move(0, 0)
        self.shoot(1600)


def main(out):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        truth = open_dataset(write_phantoms(Path(folder, "phantoms"), 6))
        scans = shutil.copytree(truth.root / "images", Path(folder, "scans"))
        with label(scans, config=SETTINGS, pretrained=False) as served:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport=SIZE)
            page.set_default_timeout(600_000)
            page.goto(served.address)
            page.wait_for_selector("#viewer[aria-busy=false]")
            film = Film(page, truth)
            page.keyboard.type("\n".join(truth.description.labels.values()))
            page.select_option("#modality", "mr")
            film.shoot(1400)
            page.click("#save-names")
            page.wait_for_selector("#palette :text('myocardium')")
            page.uncheck("#closeup")
            for count in range(SLICES):
                for key in (1, 2, 3) if count == 0 else (1,) if count == 1 else ():
                    film.outline(key, 300)
                film.go_on(110 if count == 0 else 30)
    method, dither = Image.Quantize.MAXCOVERAGE, Image.Dither.NONE
    palette = Image.fromarray(np.vstack(film.frames[::3])).quantize(255, method)
    first, *rest = (frame.quantize(palette=palette, dither=dither) for frame in film.frames)
    first.save(out, save_all=True, append_images=rest, duration=film.milliseconds, loop=0)


if __name__ == "__main__":
    main(sys.argv[1])
