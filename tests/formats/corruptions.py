"""Read damaged copies of a file of each format, under a cap on memory and time.

`python -m tests.formats.corruptions FOLDER COUNT` prints a line of JSON for each copy.
"""

import json
import resource
import shutil
import signal
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from pydicom import uid

from lamina import LabelMap, LaminaError, read_mask, read_scan
from lamina.formats import find_scans
from tests.formats import builders
from tests.formats.builders import intensities, labels, oblique

MEMORY_BYTES = 3 * 2**30
CPU_SECONDS = 10  # for each file


def originals(folder):
    """(the file to damage, the path to read, its reader) for each format."""
    scans, masks = [], []
    for name in ("a.nii", "a.nii.gz"):
        scans.append(builders.save_nifti(folder / name, intensities(), oblique()))
    for name in ("a.nrrd", "a.nhdr", "a.mha", "a.mhd"):
        scans.append(builders.save_itk(folder / name, intensities(), oblique()))
    first, *rest = map(Image.fromarray, labels().T.copy())
    for name in ("a.png", "a.jpg", "a.bmp"):
        rest[0].convert("RGB").save(folder / name)
        scans.append(folder / name)
    first.save(folder / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    np.savez_compressed(folder / "a.npz", image=intensities())
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("image", data=intensities(), compression="gzip")
    scans += [folder / name for name in ("lzw.tif", "a.npz", "a.h5")]
    scans.append(builders.save_vol(folder / "a.vol", labels().T / 255, np.ones((5, 2, 11))))
    scans.append(builders.save_xml(folder / "a.xml", labels().T.copy()))
    scans.append(builders.save_e2e(folder / "a.e2e", intensities().T[:2]))
    scans.append(builders.save_enhanced(folder / "enhanced.dcm", intensities(), oblique()))
    cases = []
    for syntax in (None, uid.RLELossless, uid.JPEGLSLossless):
        edit = syntax and (lambda dataset, _, syntax=syntax: dataset.compress(syntax))
        series = folder / f"series{len(cases)}"
        paths = builders.save_series(series, intensities(), oblique(), edit=edit)
        cases.append((paths[2], series, read_scan))
    scans.append(Path(shutil.make_archive(folder / "a", "zip", folder / "series0")))
    scan = read_scan(folder / "series0")
    for name in ("m.dcm", "m.seg.nrrd", "m.nii", "m.tif", "m.npy"):
        LabelMap(labels(), scan.geometry, scan.source, names={5: "liver"}).save(folder / name)
        masks.append(folder / name)
    cases += [(path, path, read_scan) for path in scans]
    return cases + [(path, path, lambda path: read_mask(path, like=scan)) for path in masks]


def damage(content, rng):
    content = bytearray(content)
    # Half of the damage falls near the start, where most headers are.
    reach = min(len(content), rng.choice([400, len(content)]))
    at = rng.integers(reach)
    match rng.integers(5):
        case 0:
            del content[rng.integers(len(content)) :]
        case 1:
            for at in rng.integers(reach, size=rng.integers(1, 8)):
                content[at] ^= 1 << rng.integers(8)
        case 2:
            content[at : at + 4] = [b"\xff\xff\xff\x7f", bytes(4), b"9999", b"\xff" * 4][at % 4]
        case 3:
            content[at:at] = rng.bytes(rng.integers(1, 30))
        case _:
            del content[at : at + rng.integers(1, 30)]
    return content


def main(folder, count):
    warnings.simplefilter("ignore")
    cases = originals(folder)
    for _, path, read in cases:
        read(path)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for seed in range(count):
        file, path, read = cases[seed % len(cases)]
        whole = file.read_bytes()
        file.write_bytes(damage(whole, np.random.default_rng(seed)))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # which ends the process
        refusal = None
        try:
            find_scans(path)
            read(path)
        except LaminaError as error:
            refusal = str(error)
        print(json.dumps({"seed": seed, "path": str(path), "refusal": refusal}), flush=True)  # noqa: T201
        file.write_bytes(whole)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
