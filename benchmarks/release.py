"""The whole `predict` command, from start-up to the last file, beside that of an earlier commit.

Each side runs its own code and its own shipped model, on one thread, and the CPU time counts.
The scans are made from the ones that you give:

    cines  a DICOM cine, copied for each of --counts patients. The largest count also runs on
           --cores cores, which needs an idle machine.
    retina a folder of Spectralis B-scans as pictures, of which 49 become one volume.
    ct     a CT of 512 × 512, whose slices are repeated to make 300. It needs --earlier-model,
           which the earlier commit trained, and --model, its copy from `lamina quantise`.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
import warnings
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.command import Cost, run_lamina
from lamina.cli.terminal import table

ROOT = Path(__file__).parents[1]
MODELS = {"cines": "cardiac-mri", "retina": "retina-oct", "ct": None}


def write_cines(source: Path, folder: Path, count: int) -> Path:
    """An export of `count` patients, each with the cine in `source` and UIDs of its own."""
    import pydicom
    from pydicom.uid import generate_uid

    warnings.simplefilter("ignore")  # of values that the standard forbids and scanners write
    contents = []
    for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents += [archive.read(each) for each in archive.infolist() if not each.is_dir()]
        elif file.is_file():
            contents.append(file.read_bytes())
    images = [pydicom.dcmread(io.BytesIO(each)) for each in contents if each[128:132] == b"DICM"]
    for patient in range(count):
        study, series, home = generate_uid(), generate_uid(), folder / f"patient{patient:03}"
        home.mkdir(parents=True)
        for number, image in enumerate(images):
            image.PatientID = image.PatientName = home.name
            image.StudyInstanceUID, image.SeriesInstanceUID = study, series
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            image.PixelData = bytes([patient % 256, 0]) + image.PixelData[2:]  # so no two are equal
            image.save_as(home / f"{number:04}.dcm")
    return folder


def write_retina(source: Path, folder: Path, count: int) -> Path:
    import nibabel as nib
    import numpy as np
    from PIL import Image

    pictures = [np.asarray(Image.open(file).convert("L")) for file in sorted(source.iterdir())]
    slices = [np.pad(each, [(0, 0), (0, 512)], "reflect")[:, :512] for each in pictures[:count]]
    image = nib.Nifti1Image(np.stack(slices).T, np.diag([-0.01133, -0.00387, 0.12, 1]))
    nib.save(image, file := folder.with_suffix(".nii"))
    return file


def write_ct(source: Path, folder: Path, count: int) -> Path:
    import nibabel as nib
    import numpy as np

    image = nib.load(source)
    places = np.arange(count) * image.shape[2] // count
    longer = nib.Nifti1Image(np.asarray(image.dataobj)[:, :, places], None, image.header)
    nib.save(longer, file := folder.with_suffix(".nii.gz"))
    return file


WRITERS = {
    "cines": (write_cines, (1, 2, 20)),
    "retina": (write_retina, (49,)),
    "ct": (write_ct, (300,)),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commit")
    parser.add_argument("work", choices=WRITERS)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--model", help="this code's, in place of the shipped one")
    parser.add_argument("--earlier-model")
    parser.add_argument("--counts", type=int, nargs="+", help="of cines, B-scans or slices")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    flags = parser.parse_args()
    write, counts = WRITERS[flags.work]
    models = [given or MODELS[flags.work] for given in (flags.earlier_model, flags.model)]
    if None in models:
        parser.error("No model for CT is shipped. Give --earlier-model and --model.")

    with tempfile.TemporaryDirectory() as scratch:
        earlier, rows = Path(scratch, "earlier"), []
        earlier.mkdir()
        archive = subprocess.check_output(["git", "archive", flags.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        for tree in earlier, ROOT:
            subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "src"], check=True)

        def predict(side: int, scans: Path, threads: int = 1) -> Cost:
            words = "predict", models[side], scans, "--out", tempfile.mkdtemp(dir=scratch)
            return run_lamina(*words, tree=(earlier, ROOT)[side], threads=threads)

        for count in sorted(flags.counts or counts):
            with ProcessPoolExecutor(1) as other:  # whose memory is not counted as the commands'
                scans = other.submit(write, flags.scans, Path(scratch, str(count)), count).result()
            pairs = [(predict(0, scans), predict(1, scans)) for _ in range(flags.repeats)]
            old, new = (_median(costs) for costs in zip(*pairs, strict=True))
            times = (f"{cost.cpu_seconds:.2f}" for cost in (old, new))
            peaks = (f"{cost.peak_bytes / 1e6:,.0f}" for cost in (old, new))
            rows.append((count, *times, f"{old.cpu_seconds / new.cpu_seconds:.2f}×", *peaks))
        before = f"{flags.commit}: CPU s", "Now: CPU s"
        table(["Count", *before, "Speed", f"{flags.commit}: peak MB", "Now: peak MB"], rows)
        if flags.work == "cines" and flags.cores > 1:
            several = _median([predict(1, scans, flags.cores) for _ in range(flags.repeats)])
            print(
                f"{count} cines take {new.seconds:.1f} s on one core and {several.seconds:.1f} s "
                f"on {flags.cores} ({several.cpu_seconds:.1f} s of CPU time): "
                f"{new.seconds / several.seconds:.2f}×."
            )


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


if __name__ == "__main__":
    main()
