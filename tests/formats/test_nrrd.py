"""NRRD, Slicer segmentations and MetaImage."""

import bz2

import numpy as np
import pytest
import SimpleITK as sitk

from lamina import Geometry, LabelMap, LaminaError, Scan, read_mask, read_scan
from tests.formats.builders import LPS, SHAPE, intensities, labels, oblique, save_itk


def save_nrrd(path, content, **fields):
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in fields.items()]
    path.write_bytes("\r\n".join(["NRRD0004", *lines, "", ""]).encode() + content)
    return path


def save_segments(path, voxels, affine, segments):
    """As Slicer does it, with ITK. A fourth axis holds layers."""
    image = sitk.ReadImage(save_itk(path, voxels, affine))
    for number, segment in enumerate(segments):
        for key, value in {"ID": f"Segment_{number}", **segment}.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path)
    return path


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shape", [SHAPE, (*SHAPE, 2)])
def test_what_itk_writes(tmp_path, ending, compress, shape):
    scan = read_scan(save_itk(tmp_path / f"a{ending}", intensities(shape), oblique(), compress))
    assert np.array_equal(scan.voxels, intensities(shape))
    assert np.allclose(scan.geometry.affine, oblique())


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_two_and_four_axes_from_itk(tmp_path, ending):
    flat = sitk.GetImageFromArray(intensities()[:, :, 0].T)
    flat.SetSpacing((0.5, 0.25))
    sitk.WriteImage(flat, tmp_path / f"flat{ending}")
    scan = read_scan(tmp_path / f"flat{ending}")
    assert scan.geometry.spacing_mm == (0.5, 0.25, None)
    assert np.array_equal(scan.voxels, intensities()[:, :, :1])
    frames = [save_itk(tmp_path / f"{n}.mha", intensities(seed=n), oblique()) for n in range(2)]
    sitk.WriteImage(sitk.JoinSeries(*map(sitk.ReadImage, frames)), tmp_path / f"cine{ending}")
    scan = read_scan(tmp_path / f"cine{ending}")
    assert np.array_equal(scan.voxels[..., 1], intensities(seed=1))
    assert np.allclose(scan.geometry.affine, oblique())


@pytest.mark.parametrize(
    ("space", "signs"),
    [("RAS", (1, 1, 1)), ("left-anterior-superior", (-1, 1, 1)), ("LPS", (-1, -1, 1))],
)
def test_spaces_units_and_byte_order(tmp_path, space, signs):
    path = save_nrrd(
        tmp_path / "a.nrrd",
        bz2.compress(intensities().astype(">i2").tobytes("F")),
        type="short",
        sizes="11 9 5",
        encoding="bzip2",
        endian="big",
        space=space,
        space_directions="(10, 0, 0) (0,20,0) (0,0,30)",
        space_units='"um" "um" "um"',
    )
    scan = read_scan(path)
    assert np.array_equal(scan.voxels, intensities())
    assert np.allclose(np.diag(scan.geometry.affine)[:3], np.multiply(signs, (0.01, 0.02, 0.03)))


def test_spacing_that_a_file_lacks_is_unknown(tmp_path):
    fields = {"type": "uchar", "sizes": "2 1 2", "encoding": "ascii"}
    bare = read_scan(save_nrrd(tmp_path / "a.nrrd", b"1 2\n3 4", **fields))
    assert (bare.slices.tolist(), bare.geometry.unit) == ([[[1, 2]], [[3, 4]]], "px")
    part = read_scan(save_nrrd(tmp_path / "a.nrrd", b"1 2 3 4", spacings="2 3 nan", **fields))
    assert part.geometry.spacing_mm == (2, 3, None)
    (tmp_path / "a.mha").write_bytes(
        b"NDims = 3\nDimSize = 2 1 2\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n1234"
    )
    assert read_scan(tmp_path / "a.mha").geometry.spacing_mm == (None, None, None)


def test_a_cropped_segmentation_is_laid_into_its_scan(tmp_path):
    shift = np.eye(4)
    shift[:3, 3] = 1
    segments = [{"Name": "liver", "LabelValue": 5, "Layer": 0, "Color": "1 0.2 0"}]
    part = (labels() * (labels() == 5))[1:6, 1:5, 1:4]
    path = save_segments(tmp_path / "a.seg.nrrd", part, oblique() @ shift, segments)
    mask = read_mask(path, like=Scan(intensities(), Geometry(SHAPE, oblique())))
    assert np.array_equal(mask.voxels, 5 * (labels() == 5))
    assert (mask.names, mask.colours) == ({5: "liver"}, {5: (255, 51, 0)})
    shift[:3, 3] = (0.4, 0, 0)
    with pytest.raises(LaminaError, match="not on the grid"):
        read_mask(path, like=Scan(intensities(), Geometry(SHAPE, oblique() @ shift)))


@pytest.mark.parametrize("modern", [True, False])
def test_layers_merge_and_an_overlap_gets_a_value(tmp_path, modern):
    layers = np.stack([labels() == 5, labels() == 100], -1).astype(np.uint8)
    segments = [
        {"Name": name} | ({"LabelValue": 1, "Layer": layer} if modern else {})
        for layer, name in enumerate(["liver", "tumour"])
    ]
    mask = read_mask(save_segments(tmp_path / "a.seg.nrrd", layers, oblique(), segments))
    assert mask.names == {1: "liver", 2: "tumour"}
    assert np.array_equal(mask.voxels, layers @ [1, 2])
    layers[2, 2, 2] = 1
    mask = read_mask(save_segments(tmp_path / "a.seg.nrrd", layers, oblique(), segments))
    assert mask.overlaps == {3: (1, 2)} and np.array_equal(mask.voxels, layers @ [1, 2])


def test_written_segments_have_slicers_keys(tmp_path):
    geometry = Geometry(SHAPE, oblique())
    mask = LabelMap(
        labels(), geometry, names={0: "air", 100: "spleen"}, colours={100: (255, 0, 51)}
    )
    mask.save(tmp_path / "a.seg.nrrd")
    image = sitk.ReadImage(tmp_path / "a.seg.nrrd")
    assert image.GetOrigin() == pytest.approx((LPS @ oblique())[:3, 3])
    assert [image.GetMetaData(f"Segment{n}_LabelValue") for n in range(3)] == ["5", "100", "201"]
    assert image.GetMetaData("Segment1_Name") == "spleen"
    assert [float(part) for part in image.GetMetaData("Segment1_Color").split()] == [1, 0, 0.2]
