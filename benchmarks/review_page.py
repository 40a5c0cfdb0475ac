"""The review page in Chromium, on a laptop's screen: opening a long queue, and following an edit.

    python -m benchmarks.review_page --cases 2000 hearts-masks/ b-scan-masks/

The queue is of phantoms. Edits are timed on copies of the given folders, which `predict` wrote,
from the release of the mouse until the new numbers are on the screen.
"""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

import lamina
from lamina.cli.terminal import table
from lamina.labelling import review
from lamina.phantoms import write_phantoms

LAPTOP = {"width": 1366, "height": 650}
STROKES = 8
CASES_EDITED = 3
SETTLED = "body:has(#numbers[aria-busy=false] section) #viewer[aria-busy=false]"
# Sets `delay` to the milliseconds from the next release until the numbers are painted.
STOPWATCH = """() => {
  window.delay = new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const numbers = document.getElementById("numbers");
    const observer = new MutationObserver(() => {
      if (numbers.ariaBusy === "true") return;
      observer.disconnect();
      requestAnimationFrame(() => resolve(performance.now() - timeStamp));
    });
    observer.observe(numbers, { attributeFilter: ["aria-busy"] });
  }, { once: true, capture: true }));
}"""


@contextmanager
def opened(browser: Browser, folder: Path) -> Iterator[tuple[Page, float, float]]:
    """The page, and the seconds until the server listens and until the first case is shown."""
    with browser.new_page(viewport=LAPTOP) as page:
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        with review(folder) as served:
            listening = time.perf_counter() - start
            page.goto(served.address)
            page.wait_for_selector("#viewer[aria-busy=false]", state="attached")
            yield page, listening, time.perf_counter() - start


def predict_phantoms(cases: int, scratch: Path) -> Path:
    scans = write_phantoms(scratch / f"phantoms{cases}", cases // 2, size=(48, 40, 4)) / "images"
    with warnings.catch_warnings(action="ignore"):  # of the phantoms' coarse pixels
        return lamina.predict("cardiac-mri", scans, scratch / f"masks{cases}").folder


def time_queue(browser: Browser, folder: Path) -> list[object]:
    with opened(browser, folder) as (page, listening, shown):
        return [page.locator("#list li").count(), f"{listening:.2f}", f"{shown:.2f}"]


def time_edits(browser: Browser, folder: Path) -> Iterator[list[object]]:
    # Beside the folder, since it names its scans by relative paths.
    with tempfile.TemporaryDirectory(dir=folder.resolve().parent) as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        with opened(browser, Path(copy)) as (page, _, _):
            page.keyboard.press("b")
            rows = page.locator("#list li:not([data-status=failed]) .name").all()
            for row in rows[:CASES_EDITED]:
                row.click()
                page.locator("#name").get_by_text(row.inner_text(), exact=True).wait_for()
                page.wait_for_selector(SETTLED)
                delays = [time_stroke(page, number) for number in range(STROKES)]
                scrolls = page.evaluate("document.documentElement.scrollHeight > innerHeight")
                figures = (f"{ms:.0f}" for ms in (statistics.median(delays), max(delays)))
                yield [row.inner_text(), page.inner_text("#grid"), *figures, scrolls]


def time_stroke(page: Page, number: int) -> float:
    box = page.locator("#prediction").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] * (0.2 + 0.6 * number / STROKES)
    page.keyboard.press(str(1 + number % 2))
    page.mouse.move(x - 150, y)
    page.mouse.down()
    page.mouse.move(x + 150, y, steps=4)
    page.evaluate(STOPWATCH)
    page.mouse.up()
    delay = page.evaluate("window.delay")
    page.wait_for_timeout(500)
    return delay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--cases", type=int, default=2000, help="phantoms to predict, or 0")
    parser.add_argument("--queue", type=Path, action="append", default=[], help="a folder to open")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        sizes = (max(options.cases // 10, 6), options.cases) if options.cases else ()
        queues = [*(predict_phantoms(cases, Path(scratch)) for cases in sizes), *options.queue]
        if rows := [time_queue(browser, folder) for folder in queues]:
            table(["Cases", "Server listens, s", "First case shown, s"], rows)
        if rows := [row for folder in options.folders for row in time_edits(browser, folder)]:
            table(["Case", "Grid", "Median, ms", "Slowest, ms", "Page scrolls"], rows)


if __name__ == "__main__":
    main()
