"""Public scans, each checked against a second library."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from lamina import LaminaWarning, read_mask, read_scan
from lamina.core import palette
from lamina.formats import write_mask
from lamina.formats.heidelberg import read_device_lines
from tests.formats.builders import load_itk, slicer_segments
from tests.formats.test_seg import errors

pytestmark = pytest.mark.real_data


@pytest.fixture
def samples(shared):
    return shared / "samples"


@pytest.mark.parametrize(
    "name",
    [
        "ct-dicom-jpeg2000",
        "ct-dicom-seg/ct-3slice",
        "ct-dicom-seg/liver_spine_seg.nrrd",
        "ct-nifti/abdomen.nii.gz",
        "slicer-nrrd/CTChest4.nrrd",
    ],
)
def test_volumes_agree_with_itk(samples, name):
    path = samples / name
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    voxels, affine = load_itk(files)
    scan = read_scan(path)
    assert np.array_equal(scan.voxels, voxels)
    assert np.allclose(scan.geometry.affine, affine, atol=1e-3)


def test_acdc_spacing_is_its_pixdim(shared):
    path = shared / "acdc/patient001/patient001_frame01.nii.gz"
    with pytest.warns(LaminaWarning, match="pixdim"):
        assert read_scan(path).geometry.spacing_mm == nib.load(path).header.get_zooms()


def test_the_liver_seg_equals_its_nrrd_and_is_valid_when_written_again(samples, tmp_path):
    scan = read_scan(samples / "ct-dicom-seg/ct-3slice")
    mask = read_mask(samples / "ct-dicom-seg/liver.dcm", like=scan)
    assert np.array_equal(mask.voxels, load_itk(samples / "ct-dicom-seg/liver_seg.nrrd")[0])
    assert mask.names == {1: "Liver"}
    write_mask(mask, tmp_path / "liver.dcm", like=scan)
    assert errors(tmp_path / "liver.dcm") == []


def test_slicer_segments_have_their_names_and_sides(samples):
    path = samples / "slicer-nrrd/Segmentation.seg.nrrd"
    mask = read_mask(path, like=read_scan(samples / "slicer-nrrd/CTChest4.nrrd"))
    assert np.array_equal(mask.voxels, load_itk(path)[0])
    columns = {
        name: np.nonzero(mask.slices == value)[2].mean() for value, name in mask.names.items()
    }
    assert columns["right lung"] < columns["left lung"]  # as radiologists view it


@pytest.mark.parametrize("name", ["CT", "MR_T1"])
def test_an_rtstruct_matches_its_reference_voxel_for_voxel(samples, name):
    scan = read_scan(samples / f"rtstruct/{name}/image")
    mask = read_mask(samples / f"rtstruct/{name}/mask/RS.dcm", like=scan)
    reference = read_mask(samples / f"rtstruct/{name}_mask.nii.gz", like=scan)
    assert mask.voxels.any() and np.array_equal(mask.voxels, reference.voxels)


def test_slicers_overlapping_layers_come_back_as_they_were(samples, tmp_path):
    path = samples / "slicer-nrrd/SegmentationOverlapping.seg.nrrd"
    read_mask(path).save(tmp_path / "again.seg.nrrd")
    theirs, ours = slicer_segments(path), slicer_segments(tmp_path / "again.seg.nrrd")
    assert (theirs["overlapping sphere"] & theirs["ribs"]).any() and list(ours) == list(theirs)
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.parametrize(
    "name",
    ["oct-heidelberg/macula-line.vol", "oct-heidelberg/circle.vol", "oct-synthetic/volume.vol"],
)
def test_vol_files_agree_with_eyepy(samples, name):
    eyepy = pytest.importorskip("eyepy")
    reader = eyepy.io.HeVolReader(samples / name)
    fields, scan = reader.parsed_file, read_scan(samples / name)
    raw = np.stack([bscan.data for bscan in fields.bscans])
    assert np.abs(scan.slices - eyepy.core.utils.from_vol_intensity(raw).astype(int)).max() <= 1
    between = fields.distance if fields.n_bscans > 1 else None
    assert scan.geometry.spacing_mm == pytest.approx((fields.scale_x, fields.scale_y, between))
    assert scan.laterality == {"OD": "right", "OS": "left"}.get(fields.scan_position, "right")
    for number, line in enumerate(("ILM", "BM") if "heidelberg" in name else ()):
        rows = read_device_lines(samples / name)[line]
        assert np.array_equal(rows, reader.layers[number], equal_nan=True)


def test_the_xml_export_agrees_with_eyepy(samples):
    folder = samples / "oct-synthetic/xml-export"
    volume = pytest.importorskip("eyepy").import_heyex_xml(folder)
    scan = read_scan(folder / "test_dummy.xml")
    assert np.array_equal(scan.slices, volume.data)
    assert scan.geometry.spacing_mm == pytest.approx(
        (volume.scale_x, volume.scale_y, volume.scale_z)
    )


def test_colour_masks_keep_every_colour(samples):
    paths = sorted((samples / "oct-colour-masks/labels").iterdir())
    assert len(paths) == 6
    for path in paths:
        mask = read_mask(path, like=read_scan(path.parents[1] / "images" / path.name))
        with Image.open(path) as image:
            assert np.array_equal(palette.to_rgb(mask.slices[0]), image.convert("RGB"))
