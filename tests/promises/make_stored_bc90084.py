"""Write stored-bc90084.tar.xz: what a user of commit bc90084 has on disk.

Run it with that commit's root and `src` on PYTHONPATH, and Chromium on PATH. Never run it with
later code: the archive is evidence only because that commit wrote it.
"""

import contextlib
import http.client
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import nibabel
import numpy as np
from playwright.sync_api import sync_playwright
from pydicom import uid

import lamina
from lamina.cli import run
from lamina.labelling import label
from lamina.phantoms import write_phantoms
from tests.conftest import LOOPBACK_ONLY
from tests.formats.builders import decimals, save_image
from tests.formats.cardiac import SHORT_AXIS

ARCHIVE = Path(__file__).resolve().with_name("stored-bc90084.tar.xz")
TINY = {
    "network": "unet",
    "network_options": {"widths": [8, 8, 8]},
    "patch": [32, 32],
    "batch": 4,
    "learning_rate": 0.02,
    "validations": 2,
}
UNDRAWN = 255


def command(line):
    if status := run(line.split()):
        raise SystemExit(f"`lamina {line}` ended with {status}")


@contextlib.contextmanager
def report_of(folder):
    """Gives the real report's page, and saves its review into the folder afterwards."""
    command(f"report {folder} --out report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=LOOPBACK_ONLY
        )
        page = browser.new_context(offline=True).new_page()
        page.goto(Path("report.html").resolve().as_uri())
        page.wait_for_timeout(1500)
        yield page
        with page.expect_download() as saved:
            page.click("#save")
        saved.value.save_as(folder / "review.csv")
    Path("report.html").unlink()


def review(folder):
    """Flag two cases, accept one and note one. Then correct the first."""
    with report_of(folder) as page:
        corrected = page.inner_text("#name")
        for note in '=apex missed; "basal", née', "":
            page.click("#flagged")
            page.fill("#note", note)
            page.press("#note", "Enter")
            page.wait_for_timeout(1500)
        page.click("#accepted")
        page.wait_for_timeout(1500)
        page.fill("#note", "ask the cardiologist")
    truth = nibabel.load(f"data/labels/{corrected}.nii.gz")
    (folder / "corrected").mkdir()
    nibabel.save(
        nibabel.Nifti1Image(np.asarray(truth.dataobj), truth.affine),
        folder / "corrected" / f"{corrected}.nii.gz",
    )


@contextlib.contextmanager
def page_of(data):
    """Gives `ask(action, **body)`, which calls the drawing page's routes."""
    with label(data, train=False) as served:
        address = urlsplit(served.address)

        def ask(action, **body):
            link = http.client.HTTPConnection("127.0.0.1", address.port)
            link.request("POST", f"{address.path}api/{action}", json.dumps(body))
            answer = link.getresponse()
            text = answer.read()
            assert answer.status == 200, text
            return json.loads(text)

        yield ask


def correct_predictions():
    """Case 0 is accepted; 1 has a stroke; 2 is edited and accepted; 3 is flagged; 4 has a note;
    and 5 has a stroke of a new structure."""
    with page_of("masks") as ask:
        names = ["right ventricle", "myocardium", "left ventricle"]
        structures = [{"name": name, "value": value} for value, name in enumerate(names, 1)]
        ask("name", structures=[*structures, {"name": "thrombus"}])
        for case, value in (1, 3), (2, 1), (5, 4):
            ask("edit", case=case, slice=1, runs=[[0, 10, UNDRAWN, value]])
        for case in 0, 2:
            ask("slice", case=case, slice=1)
            ask("decide", case=case, decision="accepted")
        ask("decide", case=3, decision="flagged", note="motion")
        ask("decide", case=4, note="née Müller")


def draw_scans():
    Path("scans").mkdir()
    for name in "phantom01_frame01", "phantom02_frame01":
        shutil.copy(f"data/images/{name}.nii.gz", "scans")
    with page_of("scans") as ask:
        ask("name", structures=[{"name": "liver"}])
        for k in range(3):
            runs = [[0, 300, UNDRAWN, 0], [300, 100, UNDRAWN, 1], [400, 880, UNDRAWN, 0]]
            ask("edit", case=0, slice=k, runs=runs)
        ask("decide", case=0, decision="accepted", note="clear")
        ask("edit", case=1, slice=0, runs=[[300, 50, UNDRAWN, 1]])


def export_cine(patient, folder, series_per_slice):
    """A phantom's two frames as a DICOM cine, in files whose names are out of order."""
    frames = [lamina.read_scan(f"data/images/{patient}_frame0{n}.nii.gz") for n in (1, 2)]
    between, down, across = frames[0].geometry.slices_spacing_mm
    for frame, scan in enumerate(frames):
        for k, pixels in enumerate(scan.slices):
            number = 10 + k * series_per_slice
            save_image(
                folder / f"IM{(7 * (2 * k + frame)) % 11}",
                pixels.clip(0).astype(np.int16),
                None,
                SOPClassUID=uid.MRImageStorage,
                Modality="MR",
                PatientID=f"MRN-{patient}",
                StudyDate="20200301",
                StudyInstanceUID=uid.generate_uid(entropy_srcs=[patient]),
                SeriesInstanceUID=uid.generate_uid(entropy_srcs=[patient, str(number)]),
                SeriesNumber=number,
                SeriesDescription="cine sax",
                ImageOrientationPatient=decimals(SHORT_AXIS),
                ImagePositionPatient=decimals(between * k * np.cross(*SHORT_AXIS)),
                PixelSpacing=decimals([down, across]),
                SliceThickness=8,
                TriggerTime=300 * frame,
            )


def review_dicom():
    """One series, a series for each slice, and a zip: all three are accepted in the real page."""
    export_cine("phantom01", Path("export/one"), series_per_slice=False)
    export_cine("phantom02", Path("export/several"), series_per_slice=True)
    export_cine("phantom03", Path("zipped"), series_per_slice=False)
    shutil.make_archive("export/three", "zip", "zipped")
    shutil.rmtree("zipped")
    command("predict run export --out cines --precision float32")
    with report_of(Path("cines")) as page:
        for _ in range(3):
            page.click("#accepted")
            page.wait_for_timeout(1500)


def write():
    write_phantoms("data", patients=4, size=(40, 32, 3))
    lamina.train("data", "run", epochs=120, config=TINY, device="cpu")
    Path("tiny.toml").write_text(
        'network = "unet"\npatch = [32, 32]\nbatch = 4\nlearning_rate = 0.02\nvalidations = 2\n'
        "[network_options]\nwidths = [8, 8, 8]\n"
    )
    command("train data --out folds --folds 2 --epochs 60 --config tiny.toml --device cpu")
    command("export run --out model.onnx")
    for folder in "masks", "reviewed":
        command(f"predict run data --out {folder} --precision float32")
    command("predict folds data/images/phantom01_frame01.nii.gz --out ensemble --precision float32")
    review(Path("reviewed"))
    review_dicom()
    correct_predictions()
    draw_scans()
    command("measure cines/review.csv --csv results/cines.csv")
    command("evaluate folds/out-of-fold data --json results/out-of-fold.json")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
