"""Small data sets, written with other libraries than the code under test."""

import nibabel as nib
import numpy as np
from PIL import Image

AFFINE = np.array([[-0.8, 0, 0, 10], [0, -1.2, 0, 20], [0, 0, 4, -5], [0, 0, 0, 1]])
SHAPE = (12, 10, 3)


def noise(seed, shape=SHAPE):
    return np.random.default_rng(seed).integers(0, 200, shape).astype(np.int16)


def blocks(values=(1, 2), shape=SHAPE):
    """A 2 × 3 block of each value in every slice, so 18 voxels of each in the usual shape."""
    mask = np.zeros(shape, np.uint8)
    for place, value in enumerate(values):
        i, j = 1 + 2 * (place % 5), 3 * (place // 5)
        mask[i : i + 2, j : j + 3] = value
    return mask


def save(path, content, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif ".nii" in path.name:
        nib.save(nib.Nifti1Image(content, affine), path)
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        Image.fromarray(content.astype(np.uint8)).save(path)
    return path


def volumes(root, names, values=(1, 2)):
    for seed, name in enumerate(names):
        save(root / "images" / f"{name}.nii.gz", noise(seed))
        save(root / "labels" / f"{name}.nii.gz", blocks(values))
    return root


def touch(root, *names):
    """Files for tests of listings, which read no voxels."""
    for name in names:
        save(root / name, "not read")
    return root


def slicer_segmentation(path, voxels, names, start=(0, 0, 0)):
    """A .seg.nrrd on the grid of AFFINE, cropped to begin at the index `start`."""
    x, y, z = (AFFINE @ [*start, 1])[:3] * [-1, -1, 1]
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 3",
        "space: left-posterior-superior",
        "sizes: {} {} {}".format(*voxels.shape),
        "space directions: (0.8,0,0) (0,1.2,0) (0,0,4)",
        "kinds: domain domain domain",
        "encoding: raw",
        f"space origin: ({x},{y},{z})",
    ]
    for n, (value, name) in enumerate(names.items()):
        fields = {"ID": f"s{n}", "Name": name, "LabelValue": value, "Layer": 0, "Color": "1 0 0"}
        lines += [f"Segment{n}_{key}:={text}" for key, text in fields.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*lines, "", ""]).encode() + voxels.tobytes(order="F"))


def dicom_series(folder, voxels):
    """Axial CT slices with no file endings, on the grid of AFFINE."""
    from pydicom import Dataset
    from pydicom.uid import CTImageStorage, generate_uid

    folder.mkdir(parents=True)
    study, series, frame = (generate_uid(entropy_srcs=[str(folder), key]) for key in "abc")
    for k in range(voxels.shape[2]):
        file = Dataset()
        file.SOPClassUID, file.SOPInstanceUID, file.Modality = (
            CTImageStorage,
            f"{series[:50]}.{k + 1}",
            "CT",
        )
        file.StudyInstanceUID, file.SeriesInstanceUID, file.FrameOfReferenceUID = (
            study,
            series,
            frame,
        )
        file.ImagePositionPatient = [-10, -20, -5 + 4 * k]
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.PixelSpacing, file.SliceThickness = [1.2, 0.8], 4
        file.set_pixel_data(
            voxels[:, :, k].T.copy(), "MONOCHROME2", 16, generate_instance_uid=False
        )
        file.save_as(folder / f"IM{k}", enforce_file_format=True)


def pairs(dataset):
    return {case.name: case.label and case.label.name for case in dataset.cases}


def messages(findings, fatal):
    return "\n".join(problem.message for problem in findings.problems if problem.fatal == fatal)
