"""Small files made by other libraries or by hand. Phantoms are asymmetric, anisotropic, oblique."""

import itertools
import shutil
import struct
import subprocess

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial.transform import Rotation

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
SHAPE = (11, 9, 5)  # a slice's pixels do not fill whole bytes
ORDERS = list(itertools.product(itertools.permutations(range(3)), np.ndindex(2, 2, 2)))


def oblique(spacing=(0.7, 0.9, 2.5), degrees=(12, -20, 8)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = (31.5, -12.25, 7)
    return LPS @ affine


def intensities(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(-1000, 2000, shape).astype(np.int16)


def labels(shape=SHAPE):
    voxels = np.zeros(shape, np.uint8)
    voxels[1:5, 1:4, 1:4], voxels[6:10, 2:8, 1], voxels[2:4, 5:8, 3] = 5, 100, 201
    return voxels


def reorder(voxels, affine, axes, flips):
    """The same anatomy in another storage order."""
    moved = affine[:, [*axes, 3]].copy()
    voxels = voxels.transpose(axes)
    for axis in np.flatnonzero(flips):
        moved[:, 3] += moved[:, axis] * (voxels.shape[axis] - 1)
        moved[:, axis] *= -1
    return np.flip(voxels, tuple(np.flatnonzero(flips))), moved


def save_nifti(path, voxels, affine):
    nib.save(nib.Nifti1Image(voxels, affine), path)
    return path


def save_itk(path, voxels, affine, compress=True):
    image = sitk.GetImageFromArray(voxels.swapaxes(0, 2), isVector=voxels.ndim == 4)
    lps = LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(lps[:3, 3])
    image.SetDirection((lps[:3, :3] / spacing).ravel())
    sitk.WriteImage(image, path, useCompression=compress)
    return path


def load_itk(path):
    """voxels[i, j, k] and the RAS affine, as ITK reads them."""
    image = sitk.ReadImage(path)
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image).swapaxes(0, 2), LPS @ affine


def slicer_segments(path):
    """Each segment of a .seg.nrrd by its name, as pynrrd reads it."""
    voxels, header = nrrd.read(str(path))
    layers = voxels if voxels.ndim == 4 else voxels[None]
    prefixes = [key.removesuffix("Name") for key in header if key.endswith("_Name")]
    return {
        header[f"{p}Name"]: layers[int(header[f"{p}Layer"])] == int(header[f"{p}LabelValue"])
        for p in prefixes
    }


def save_layers(path, segments, affine):
    """Boolean `segments` by name, each in a layer of its own, as Slicer stores overlaps."""
    lps = LPS @ affine
    header = {
        "space": "left-posterior-superior",
        "space directions": [[np.nan] * 3, *lps[:3, :3].T],
        "space origin": lps[:3, 3],
        "kinds": ["list", "domain", "domain", "domain"],
    }
    for n, name in enumerate(segments):
        keys = {"ID": f"s{n}", "Name": name, "Layer": n, "LabelValue": 1}
        header |= {f"Segment{n}_{key}": value for key, value in keys.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    nrrd.write(str(path), np.stack(list(segments.values())).astype(np.uint8), header)
    return path


def dicom_errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("dicom3tools is not installed")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert said
    return [line for line in said.splitlines() if "Error" in line]


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def decimals(numbers):
    return [f"{number:.7f}" for number in np.ravel(numbers)]


def _image(pixels, name, **attributes):
    """pixels[..., row, column] in a file whose UIDs follow from `name`."""
    dataset = item(
        SOPClassUID=uid.CTImageStorage,
        StudyInstanceUID="1.2.3.1",
        FrameOfReferenceUID="1.2.3.2",
        SeriesInstanceUID="1.2.3.3",
        Modality="CT",
        PatientName="Phantom^Synthetic",
        PatientID="7",
        StudyID="1",
        StudyDate="20200101",
        StudyTime="120000",
        SeriesNumber=2,
    )
    pixels = np.ascontiguousarray(pixels)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[name, str(attributes)])
    dataset.update(attributes)
    return dataset


def save_image(path, pixels, position, **attributes):
    """An axial image, 5 mm thick, unless `attributes` say otherwise."""
    plane = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    attributes = plane | {"SliceThickness": 5} | attributes
    if position is not None:
        # Only the part along the normal counts, so that one position serves any plane.
        normal = np.cross(*np.reshape(attributes["ImageOrientationPatient"], (2, 3)))
        attributes["ImagePositionPatient"] = decimals(np.abs(normal) * position)
    path.parent.mkdir(parents=True, exist_ok=True)
    _image(pixels.astype(np.int16), path.name, **attributes).save_as(path, enforce_file_format=True)
    return path


def _plane(affine, k):
    lps = LPS @ affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    return {
        "ImageOrientationPatient": decimals((lps[:3, :2] / spacing).T),
        "PixelSpacing": decimals(spacing[::-1]),
        "ImagePositionPatient": decimals((lps @ [0, 0, k, 1])[:3]),
    }


def save_series(folder, voxels, affine, places=None, prefix="IM", edit=None, **attributes):
    """Slice k lies at index places[k]. Names are out of order, and the thickness tag is wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    names = np.random.default_rng(1).permutation(voxels.shape[2])
    paths = [folder / f"{prefix}{name}" for name in names]
    for k, path in enumerate(paths):
        plane = _plane(affine, places[k] if places else k)
        dataset = _image(voxels[:, :, k].T, path.name, SliceThickness=9, **plane, **attributes)
        if edit:
            edit(dataset, k)
        dataset.file_meta.MediaStorageSOPClassUID = uid.CTImageStorage
        dataset.file_meta.MediaStorageSOPInstanceUID = "1.2.3.4"
        dataset.preamble = bytes(128)
        dataset.save_as(path)
    return paths


def square(left, top, right, bottom, k):
    """The corners, as indices, of a contour around the pixels [left:right, top:bottom, k]."""
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return np.array([(i - 0.5, j - 0.5, k) for i, j in corners])


def save_rtstruct(path, drawn, affine, series):
    """The contours of each name in `drawn`, given as indices, on the series in a folder."""
    images = [pydicom.dcmread(file) for file in series.iterdir() if file.name[:2] != "RS"]
    space = images[0].FrameOfReferenceUID
    source = item(SeriesInstanceUID=images[0].SeriesInstanceUID)
    study = item(RTReferencedSeriesSequence=[source])
    rt = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=space)
            for n, name in enumerate(drawn, 1)
        ],
        ROIContourSequence=[],
    )
    for n, outlines in reversed(list(enumerate(drawn.values(), 1))):
        own = [item(ContourGeometricType="POINT", ContourData=[0, 0, 0])]
        for points in outlines:
            numbers = [f"{x:.2f}" for x in nib.affines.apply_affine(LPS @ affine, points).ravel()]
            own.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=numbers))
        rt.ROIContourSequence.append(
            item(ReferencedROINumber=n, ROIDisplayColor=[255, 0, 0], ContourSequence=own)
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    rt.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def save_enhanced(path, voxels, affine, slopes=None):
    """One file, with its frames out of order."""
    order = np.random.default_rng(2).permutation(voxels.shape[2])
    plane = _plane(affine, 0)
    dataset = _image(voxels.T[order], path.name, SOPClassUID=uid.EnhancedCTImageStorage)
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=plane["PixelSpacing"])],
            PlaneOrientationSequence=[
                item(ImageOrientationPatient=plane["ImageOrientationPatient"])
            ],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=_plane(affine, k)["ImagePositionPatient"])
            ],
            PixelValueTransformationSequence=[
                item(RescaleSlope=slopes[k] if slopes else 1, RescaleIntercept=0)
            ],
        )
        for k in order
    ]
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_vol(path, raw, lines, eye=b"OS", pattern=3, distance=0.12):
    """A Spectralis export of raw[slice, row, column] and lines[slice, line, column]."""
    count, rows, columns = raw.shape
    header_bytes = 256 + lines[0].size * 4
    fields = (columns, count, rows, 0.0118, distance, 0.0039, 4, 4, eye, pattern, header_bytes)
    content = struct.pack("<12s3I3d2I28x4s8xiI", b"HSF-OCT-103", *fields).ljust(2048 + 16, b"\0")
    for k in range(count):
        ends = (1, 5 - k * distance, 7, 5 - k * distance)
        header = struct.pack("<12sI4d2I", b"HSF-BS-103", header_bytes, *ends, len(lines[k]), 256)
        content += header.ljust(256, b"\0") + np.append(lines[k], raw[k]).astype("<f4").tobytes()
    path.write_bytes(content)
    return path


def save_xml(path, slices, step_mm=0.25):
    """A Spectralis XML export, in the code page of a German Windows."""
    from PIL import Image

    images = ""
    for k, picture in enumerate(slices):
        Image.fromarray(picture).convert("RGB").save(path.with_name(f"B{k}.tif"))
        y = 5 - k * step_mm
        images += (
            "<Image><ImageType><Type>OCT</Type></ImageType><OphthalmicAcquisitionContext>"
            f"<Width>{picture.shape[1]}</Width><Height>{picture.shape[0]}</Height>"
            "<ScaleX>0.0118</ScaleX><ScaleY>0.0039</ScaleY>"
            f"<Start><Coord><X>1</X><Y>{y}</Y></Coord></Start>"
            f"<End><Coord><X>7</X><Y>{y}</Y></Coord></End></OphthalmicAcquisitionContext>"
            f"<ImageData><ExamURL>file:///C:\\Export\\B{k}.tif</ExamURL></ImageData>"
            "<Segmentation><SegLine><Name>ILM</Name>"
            f"<Array>3e+038{f' {k}.5' * (picture.shape[1] - 1)}</Array></SegLine></Segmentation>"
            "</Image>"
        )
    series = f"<Series><Laterality>L</Laterality>{images}</Series>"
    patient = f"<Patient><LastName>Ü</LastName><Study>{series}</Study></Patient>"
    text = f"<HEDX><BODY>{patient}</BODY></HEDX>"
    path.write_bytes(text.encode("cp1252"))
    return path


def save_e2e(path, *series):
    """An E2E archive of right eyes, each series the device's 16-bit words[slice, row, column]."""
    records = []
    for number, words in enumerate(series, 1):
        records.append((number, -1, 11, bytes(14) + b"R" + bytes(12)))
        for k, picture in enumerate(words):
            size = struct.pack("<5I", picture.nbytes, 35652097, picture.size, *picture.shape)
            facts = struct.pack("<3I", 0, *picture.shape).ljust(428, b"\0")
            records.append((number, 2 * k, 10004, facts))
            records.append((number, 2 * k, 2**30, size + picture.astype("<u2").tobytes()))
    index, body = b"", b""
    for number, part, kind, content in records:
        start = 36 + 2 * 52 + 44 * len(records) + len(body)
        entry = struct.pack(
            "<4I4i2H2I", 0, start, len(content), 0, 1, 1, number, part, 1, 0, kind, 0
        )
        index += entry
        body += b"MDbData".ljust(16, b"\0") + entry + content
    header = struct.pack("<12sI20x4I", b"MDbDir", 100, len(records), 0, 0, 0)
    path.write_bytes(b"CMDb".ljust(36, b"\0") + 2 * header + index + body)
    return path
