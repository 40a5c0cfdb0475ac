"""Write stored-beb942c.tar.xz: what a user of Lamina 0.1.0 (commit beb942c) has on disk.

Run it with that commit's `src` on PYTHONPATH, and Chromium on PATH. Never run it with later code:
the archive is evidence only because the release wrote it.
"""

import contextlib
import shutil
import tarfile
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from playwright.sync_api import sync_playwright

import lamina
from lamina.cli import run
from lamina.datasets import read_description, write_description
from lamina.phantoms import write_phantoms
from lamina.training.watcher import Watcher

ARCHIVE = Path(__file__).resolve().with_name("stored-beb942c.tar.xz")
TINY = {
    "network": "unet",
    "network_options": {"widths": [8, 8, 8]},
    "patch": [32, 32],
    "batch": 4,
    "learning_rate": 0.02,
    "validations": 2,
}
EVERY_KEY = """
modality = "oct"
spacing_mm = [0.01133, 0.00387]
background = [0, 8]
ignore = 255
layers = [1, 2]
mirror_pairs = [[3, 4]]

[labels]
1 = "NFL"
2 = 'couche "plexiforme" interne é'
3 = "left cyst"
4 = "right cyst"
"#ff0000" = "fluid"
"""


class StopHalfway(Watcher):
    def advance(self, stage, share, status=""):
        if stage == "Training" and share > 0.5:
            raise KeyboardInterrupt


def command(line):
    if status := run(line.split()):
        raise SystemExit(f"`lamina {line}` ended with {status}")


def review(folder):
    """Accept one case and flag the next in the real page, then correct the flagged mask."""
    command(f"report {folder} --out report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.goto(Path("report.html").resolve().as_uri())
        flagged = page.inner_text("#name")
        page.fill("#note", '=apex missed; "basal", née')
        page.click("#flagged")
        for _ in range(3):
            page.click("#accepted")
        with page.expect_download() as saved:
            page.click("#save")
        saved.value.save_as(folder / "review.csv")
    Path("report.html").unlink()
    # As an editor does: the same grid, other voxels, and none of Lamina's header extensions.
    truth = nibabel.load(f"data/labels/{flagged}.nii.gz")
    (folder / "corrected").mkdir()
    corrected = nibabel.Nifti1Image(np.asarray(truth.dataobj), truth.affine)
    nibabel.save(corrected, folder / "corrected" / f"{flagged}.nii.gz")


def write():
    write_phantoms("data", patients=4, size=(40, 32, 3))
    lamina.train("data", "run", epochs=120, config=TINY, device="cpu")
    with contextlib.suppress(KeyboardInterrupt):
        lamina.train("data", "stopped", epochs=6, config=TINY, watcher=StopHalfway())
    command("export run --out model.onnx")
    command("predict run data --out masks --uncertainty --precision float32")
    command("predict run data --out slicer --split valid --format nrrd --precision float32")
    command("predict run data --out reviewed --split train --precision float32")
    review(Path("reviewed"))
    command("measure masks --csv results/volumes.csv")
    command("evaluate masks data --json results/scores.json")
    Path("typed.toml").write_text(EVERY_KEY, "utf-8")
    write_description(read_description(Path("typed.toml")), Path("written.toml"))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
