"""CPU time to index a hospital's DICOM export, and to read a cine, beside an earlier commit.

The export is made of cardiac studies with headers as long as a scanner's. Each side runs in a
process of its own, and imports are left out of the times.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom.data import get_testdata_file

from lamina.cli.terminal import table

ROOT = Path(__file__).parents[1]
SLICES, PHASES = 10, 20
LAYOUTS = {
    "a folder for each study": "{study}/IM{slice}{phase:02}",
    "a series for each slice": "{study}/SE{slice}/IM{phase}.dcm",
    "one flat folder": "{study}-{slice}-{phase}.dcm",
}
NEEDED = ("SOPClassUID", "Modality", "SeriesNumber", "StudyDate", "ImageOrientationPatient")
WORKER = """
import json, sys, time, zlib
import lamina.formats.dicom
from lamina.formats import find_scans, read_scan
start = time.process_time()
found = find_scans(sys.argv[1])
indexed = time.process_time()
digest = zlib.crc32(read_scan(found[0].path).voxels.tobytes())
scans = [[scan.name, str(scan.path)] for scan in found]
print(json.dumps([indexed - start, time.process_time() - indexed, [scans, digest]]))
"""


def make_export(root: Path, studies: int, layout: str, short: bool) -> None:
    """Copies of one slice of a cine, in which placeholders of the same length are replaced."""
    image = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False))
    if short:
        for element in list(image.elements()):
            if element.tag.group != 0x0028 and element.tag not in map(pydicom.tag.Tag, NEEDED):
                del image[element.tag]
    for element in () if short else range(0x10, 0x70):
        image.private_block(0x0029, "MAKER", create=True).add_new(element, "DS", element)
    image.PatientID, image.StudyInstanceUID = "P777777", "1.2.777777"
    image.SeriesInstanceUID = "1.2.777777.888" if "SE" in layout else "1.2.777777.1"
    image.ImagePositionPatient, image.SliceThickness = [0, 0, "888"], 8
    for phase in range(PHASES):
        image.SOPInstanceUID = f"1.2.777777.888.{phase}"
        image.add_new("PixelData", "OW", np.full((64, 64), phase, "<i2").tobytes())
        image.TriggerTime, image.InstanceNumber = 45 * phase, phase + 1
        image.save_as(stream := io.BytesIO())
        for study, k in np.ndindex(studies, SLICES):
            path = root / layout.format(study=study, slice=k, phase=phase)
            path.parent.mkdir(parents=True, exist_ok=True)
            content = stream.getvalue().replace(b"777777", b"%d" % (100_000 + study))
            path.write_bytes(content.replace(b"888", b"%d" % (100 + 8 * k)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--short", action="store_true", help="headers of 25 attributes, not 170")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", arguments.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        for name, layout in LAYOUTS.items():
            with tempfile.TemporaryDirectory() as export:
                studies = arguments.files // (SLICES * PHASES)
                make_export(Path(export), studies, layout, arguments.short)
                earlier, now = (_run(tree, export) for tree in (Path(scratch), ROOT))
            if earlier[2] != now[2]:
                raise SystemExit(f"The two disagree on the scans of {name}.")
            for step, before, after in zip(("index", "read one"), earlier, now, strict=False):
                rows.append((name, step, f"{before:.2f}", f"{after:.2f}", f"{before / after:.1f}×"))
    table(["Export", "Step", f"{arguments.commit}, s", "This code, s", "Speed"], rows)


def _run(tree: Path, export: str) -> list:
    environment = os.environ | {"PYTHONPATH": str(tree / "src"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", WORKER, export]
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    main()
