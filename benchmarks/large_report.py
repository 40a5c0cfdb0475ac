"""Writing a report of ten times the cases, and using it in Chromium."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.command import run_lamina
from lamina.cli.terminal import table
from lamina.phantoms import write_phantoms

STEPS = 10


def browse(report: Path) -> tuple[float, float]:
    """Seconds until the first case is drawn, and from each case to the next."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        drawn = page.locator("#viewer[aria-busy=false]")
        start = time.perf_counter()
        page.goto(report.as_uri())
        drawn.wait_for()
        opened = time.perf_counter()
        for _ in range(STEPS):
            page.keyboard.press("n")
            drawn.wait_for()
        return opened - start, (time.perf_counter() - opened) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    cases = parser.parse_args().cases
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for patients in (cases // 20, cases // 2):  # of two frames each
            data = write_phantoms(Path(scratch, str(patients)), patients)
            report = Path(scratch, f"report{patients}.html")
            seconds, _, peak_bytes = run_lamina("report", data, "--out", report)
            files = Path(scratch, f"{report.stem}_files").rglob("*")
            sizes = peak_bytes, report.stat().st_size, sum(file.stat().st_size for file in files)
            rows.append(
                [
                    2 * patients,
                    *(f"{each:.2f}" for each in (seconds, *browse(report))),
                    *(f"{size / 1e6:.1f}" for size in sizes),
                ]
            )
    table(["Cases", "Write, s", "Open, s", "Next case, s", "Peak MB", "Page MB", "Folder MB"], rows)


if __name__ == "__main__":
    main()
