import io
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut

from lamina import LaminaError, LaminaWarning, read_scan
from lamina.formats import find_scans, mask_ending
from tests.formats.builders import SHAPE, intensities, oblique, save_enhanced, save_series


def tilted():
    affine = oblique()
    affine[:3, 2] += 0.5 * affine[:3, 1]
    return affine


def test_a_series_is_named_by_its_folder_its_zip_or_any_file(tmp_path):
    paths = save_series(folder := tmp_path / "study" / "liver", intensities(), oblique())
    for name in ("DICOMDIR", "notes.txt", ".DS_Store", "._IM0", "VERSION"):
        (folder / name).write_bytes(b"not a slice")
    shutil.copy(paths[0], folder / "IM0 copy")
    archive = shutil.make_archive(tmp_path / "upload", "zip", tmp_path / "study")
    for path in (folder, folder.parent, paths[3], archive):
        scan = read_scan(path)
        assert (scan.voxels.dtype, scan.modality, mask_ending(scan)) == (np.int16, "ct", ".nii.gz")
        assert np.array_equal(scan.voxels, intensities())
        assert np.allclose(scan.geometry.affine, oblique(), atol=1e-5)
    found = [(scan.name, scan.path) for scan in find_scans(tmp_path)]
    assert found == [("upload", tmp_path / "upload.zip"), ("liver", folder)]


@pytest.mark.parametrize("zipped", [False, True])
def test_each_series_is_a_case_and_localizers_are_left_out(tmp_path, zipped):
    folder = tmp_path / "exam"
    save_series(folder, intensities(seed=0), oblique(), SeriesDescription="../a b")
    other = {"SeriesInstanceUID": "1.2.9", "SeriesNumber": 3}
    save_series(folder, intensities(seed=1), oblique(), prefix="X", **other)
    scout = {"SeriesInstanceUID": "1.2.8", "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    save_series(folder, intensities((7, 7, 2)), oblique(), prefix="A", **scout)
    save_series(folder, intensities((7, 7, 1)), oblique(degrees=(90, 0, 0)), prefix="B")
    path = shutil.make_archive(folder, "zip", folder) if zipped else folder
    with pytest.warns(LaminaWarning, match="localizer"):
        found = find_scans(path)
        for seed, scan in enumerate(found):
            assert np.array_equal(read_scan(scan.path).voxels, intensities(seed=seed))
        with pytest.raises(LaminaError, match="holds 2 series"):
            read_scan(path)
    assert [scan.name for scan in found] == ["exam_2_a_b", "exam_3"]


def test_gantry_tilt_is_shear(tmp_path):
    save_series(tmp_path / "a", intensities(), tilted())
    save_enhanced(tmp_path / "b.dcm", intensities(), tilted(), slopes=[1, 2, 3, 4, 0.5])
    for name, slopes in (("a", 1), ("b.dcm", [1, 2, 3, 4, 0.5])):
        scan = read_scan(tmp_path / name)
        assert np.allclose(scan.geometry.affine, tilted(), atol=1e-5)
        assert np.array_equal(scan.voxels, intensities() * np.array(slopes))


def test_a_gap_is_named_and_each_slice_stays_in_place(tmp_path):
    places = [0, 1, 3, 4, 5]
    paths = save_series(tmp_path, intensities(), tilted(), places)
    with pytest.warns(LaminaWarning, match=f"{paths[1].name} and {paths[2].name} .slices 2 and 3"):
        geometry = read_scan(tmp_path).geometry
    expected = [(tilted() @ [4, 2, place, 1])[:3] for place in places]
    assert np.allclose(geometry.positions([[4, 2, k] for k in range(5)]), expected, atol=1e-4)


def test_slopes_differ_by_slice_and_monochrome1_changes_no_value(tmp_path):
    slopes = [1, 40, 0.25, 2, 1]

    def edit(dataset, k):
        dataset.RescaleSlope, dataset.RescaleIntercept = slopes[k], -1024
        dataset.PhotometricInterpretation = "MONOCHROME1"

    save_series(tmp_path, intensities(), oblique(), edit=edit)
    scan = read_scan(tmp_path)
    assert scan.voxels.dtype == np.float32
    assert np.array_equal(scan.voxels, intensities() * np.array(slopes) - 1024)


@pytest.mark.parametrize(
    "syntax",
    [
        "RLELossless",
        "JPEGLSLossless",
        "JPEG2000Lossless",
        "JPEGLosslessSV1",
        "DeflatedExplicitVRLittleEndian",
        "ImplicitVRLittleEndian",
    ],
)
def test_compressed_pixels(tmp_path, syntax):
    voxels = (intensities((40, 36, 3)) + 1000).astype(np.uint16)

    def edit(dataset, k):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, -1000
        if syntax in ("RLELossless", "JPEGLSLossless"):
            return dataset.compress(getattr(uid, syntax))
        if syntax == "JPEG2000Lossless":
            Image.fromarray(dataset.pixel_array).save(
                stream := io.BytesIO(), "JPEG2000", no_jp2=True
            )
            dataset.PixelData = encapsulate([stream.getvalue()])
        if syntax == "JPEGLosslessSV1":
            image = sitk.GetImageFromArray(dataset.pixel_array)
            sitk.WriteImage(image, tmp_path / "itk.dcm", useCompression=True, compressor="JPEG")
            dataset.PixelData = pydicom.dcmread(tmp_path / "itk.dcm").PixelData
        dataset.file_meta.TransferSyntaxUID = getattr(uid, syntax)

    save_series(tmp_path / "a", voxels, oblique(), edit=edit)
    scan = read_scan(tmp_path / "a")
    assert scan.voxels.dtype == np.int16
    assert np.array_equal(scan.voxels, intensities((40, 36, 3)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "J2K_pixelrep_mismatch",  # signed CT values, compressed as if unsigned
        "JPEGLSNearLossless_16",
        "JPGExtended",
        "GDCMJ2K_TextGBR",
        "SC_rgb_jpeg_dcmtk",
        "MR_small_bigendian",
    ],
)
def test_files_from_other_encoders(tmp_path, name):
    file = shutil.copy(get_testdata_file(f"{name}.dcm", download=False), tmp_path)
    if name in ("JPGExtended", "GDCMJ2K_TextGBR"):  # pydicom's plug-ins here cannot decode these
        expected = sitk.GetArrayFromImage(sitk.ReadImage(file))[0]
    else:
        dataset = pydicom.dcmread(file)
        expected = apply_modality_lut(dataset.pixel_array, dataset)
    assert np.array_equal(read_scan(file).voxels[:, :, 0], expected.swapaxes(0, 1))


def test_pixels_that_cannot_be_decoded_are_refused_with_the_true_cause(tmp_path):
    dataset = pydicom.dcmread(save_series(tmp_path / "a", intensities(), oblique())[0])
    noise = Image.fromarray(dataset.pixel_array.astype(np.uint16))
    noise.save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
    dataset.PixelData = encapsulate([stream.getvalue()[:-60]])
    for syntax, cause in ((uid.JPEG2000Lossless, "damaged"), (uid.MPEG4HP41, "encoded as MPEG-4")):
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(tmp_path / "b.dcm")
        with pytest.raises(LaminaError, match=f"b.dcm.*{cause}"):
            read_scan(tmp_path / "b.dcm")


def test_repeated_positions_are_frames_in_order_of_time(tmp_path):
    cine = intensities((*SHAPE, 3))
    for time, prefix in enumerate("CAB"):
        paths = save_series(
            tmp_path, cine[..., time], oblique(), prefix=prefix, TriggerTime=40 * time
        )
    assert np.array_equal(read_scan(tmp_path).voxels, cine)
    paths[2].unlink()
    with pytest.raises(LaminaError, match="2 images at some positions"):
        read_scan(tmp_path)


@pytest.mark.parametrize("keep_bytes", [-20, -300])
def test_a_slice_cut_short_is_refused_by_name(tmp_path, keep_bytes):
    paths = save_series(tmp_path, intensities(), oblique())
    paths[-1].write_bytes(paths[-1].read_bytes()[:keep_bytes])
    with pytest.raises(LaminaError, match=f"{paths[-1].name}.*cut short"):
        read_scan(tmp_path)


def test_an_image_with_no_position_is_a_picture(tmp_path):
    def edit(dataset, k):
        del dataset.ImagePositionPatient
        dataset.Modality, dataset.ImageLaterality = "OPT", "L"

    paths = save_series(tmp_path, intensities(), oblique(), edit=edit)
    assert len(find_scans(tmp_path)) == 5
    scan = read_scan(paths[2])
    assert np.array_equal(scan.slices[0], intensities()[:, :, 2].T)
    assert scan.geometry.spacing_mm == pytest.approx((0.7, 0.9, None))
    assert (scan.modality, scan.laterality) == ("oct", "left")
