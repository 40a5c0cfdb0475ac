import gzip
import warnings
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from lamina import Geometry, LabelMap, LaminaError, LaminaWarning, read_mask, read_scan
from lamina.core.errors import collect_findings
from lamina.formats import mask_ending, write_mask
from tests.formats.builders import SHAPE, intensities, labels, oblique, save_nifti


def edited(path, voxels=None, affine=None, **fields):
    """A file whose header has these fields, with none of nibabel's repairs."""
    save_nifti(
        path, intensities() if voxels is None else voxels, oblique() if affine is None else affine
    )
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def test_unit_sform_takes_spacing_from_pixdim_and_the_mask_keeps_the_header(tmp_path):
    pixdim = [1, 1.5, 1.25, 10, 1, 1, 1, 1]
    path = edited(tmp_path / "a.nii", affine=np.diag([-1, -1, 1, 1]), pixdim=pixdim)
    with collect_findings() as findings, warnings.catch_warnings(action="error"):
        scan = read_scan(path)
    assert [(one.code, one.severity) for one in findings] == [("spacing_from_pixdim", "note")]
    assert scan.geometry.spacing_mm == (1.5, 1.25, 10)
    assert mask_ending(scan) == ".nii"
    LabelMap(labels(), scan.geometry, scan.source).save(tmp_path / "m.nii.gz")
    before, after = nib.load(path), nib.load(tmp_path / "m.nii.gz")
    for name in ("pixdim", "dim", "srow_x", "srow_y", "srow_z", "sform_code", "qform_code"):
        assert np.array_equal(before.header[name], after.header[name])
    assert after.get_data_dtype() == np.uint8
    assert np.array_equal(after.dataobj, labels())


def test_sform_wins_over_a_qform_that_disagrees_and_both_are_copied(tmp_path):
    image = nib.Nifti1Image(intensities(), oblique())
    image.set_qform(oblique() @ np.diag([-1, 1, 1, 1]), 1, update_affine=False)
    image.set_sform(oblique(), 2)
    nib.save(image, tmp_path / "a.nii")
    with pytest.warns(LaminaWarning, match="disagree"):
        scan = read_scan(tmp_path / "a.nii")
    assert np.allclose(scan.geometry.affine, oblique(), atol=1e-5)
    LabelMap(labels(), scan.geometry, scan.source).save(tmp_path / "m.nii")
    assert np.array_equal(nib.load(tmp_path / "m.nii").get_qform(), image.get_qform())


@pytest.mark.parametrize(("unit", "mm"), [(1, 1000), (2, 1), (3, 0.001), (0, 1), (3 + 8, 0.001)])
def test_units_become_millimetres(tmp_path, unit, mm):
    scan = read_scan(edited(tmp_path / "a.nii", xyzt_units=unit))
    assert np.allclose(scan.geometry.affine[:3], oblique()[:3] * mm, rtol=1e-5)


def test_shear_is_kept(tmp_path):
    affine = oblique()
    affine[:3, 2] += 0.6 * affine[:3, 1]
    LabelMap(labels(), Geometry(SHAPE, affine)).save(tmp_path / "m.nii")
    assert np.allclose(nib.load(tmp_path / "m.nii").affine, affine, atol=1e-5)
    assert np.allclose(read_mask(tmp_path / "m.nii").geometry.affine, affine, atol=1e-5)


def test_a_pixdim_of_zero_is_unknown(tmp_path):
    path = edited(tmp_path / "a.nii", sform_code=0, pixdim=[1, 0.5, 0.25, 0, 0, 0, 0, 0])
    geometry = read_scan(path).geometry
    assert (geometry.spacing_mm, geometry.oriented) == ((0.5, 0.25, None), False)


@pytest.mark.parametrize(("slope", "dtype"), [(2, np.int16), (100, np.int32), (0.5, np.float32)])
def test_scaling_takes_the_smallest_type(tmp_path, slope, dtype):
    scan = read_scan(edited(tmp_path / "a.nii", scl_slope=slope, scl_inter=-24))
    assert scan.voxels.dtype == dtype
    assert np.array_equal(scan.voxels, intensities().astype(float) * slope - 24)


def test_nifti_2_big_endian_with_a_trailing_axis(tmp_path):
    header = nib.Nifti2Header(endianness=">")
    header.set_data_dtype(np.int16)
    nib.save(nib.Nifti2Image(intensities()[..., None], oblique(), header), tmp_path / "a.nii.gz")
    scan = read_scan(tmp_path / "a.nii.gz")
    assert scan.voxels.dtype == np.int16
    assert np.array_equal(scan.voxels, intensities())
    LabelMap(labels(), scan.geometry, scan.source).save(tmp_path / "m.nii")
    assert np.array_equal(nib.load(tmp_path / "m.nii").dataobj, labels()[..., None])


def test_a_cine_takes_a_mask_per_frame_or_one_for_all_channels(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "a.nii", intensities((*SHAPE, 3)), oblique()))
    assert np.array_equal(scan.voxels, intensities((*SHAPE, 3)))
    for voxels in (labels(), np.stack([labels(), labels()[::-1], 0 * labels()], -1)):
        LabelMap(voxels, scan.geometry, scan.source).save(tmp_path / "m.nii")
        assert np.array_equal(nib.load(tmp_path / "m.nii").get_fdata(), voxels)


def test_a_mask_moved_to_another_grid_does_not_keep_its_old_header(tmp_path):
    flipped = oblique() @ [[-1, 0, 0, SHAPE[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    scan = read_scan(save_nifti(tmp_path / "a.nii", intensities(), flipped))
    mask = read_mask(save_nifti(tmp_path / "m.nii", labels(), oblique()), like=scan)
    write_mask(mask, tmp_path / "out.nii")
    written = nib.load(tmp_path / "out.nii")
    assert np.allclose(written.affine, flipped, atol=1e-4)
    assert np.array_equal(written.dataobj, labels()[::-1])


def test_a_mask_on_another_grid_is_refused_with_both(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "a.nii", intensities(), oblique()))
    path = save_nifti(tmp_path / "m.nii", labels(), oblique((0.7, 0.9, 3)))
    with pytest.raises(LaminaError, match=r"m\.nii.*× 3 mm.*a\.nii.*× 2\.5 mm"):
        read_mask(path, like=scan)


def test_values_that_are_not_finite_are_filled_and_counted(tmp_path):
    voxels = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)
    voxels[3, 3, :3] = np.nan, np.inf, -np.inf
    with pytest.warns(LaminaWarning, match="has 3 NaN"):
        scan = read_scan(save_nifti(tmp_path / "a.nii", voxels, oblique()))
    assert scan.voxels[3, 3, :3].tolist() == [0, voxels.size - 1, 0]


def test_cut_and_absurd_files_are_refused(tmp_path):
    content = edited(tmp_path / "a.nii").read_bytes()
    (tmp_path / "cut.nii").write_bytes(content[:-10])
    (tmp_path / "cut.nii.gz").write_bytes(gzip.compress(content)[:-40])
    for name in ("cut.nii", "cut.nii.gz"):
        with pytest.raises(LaminaError, match=f"{name}.*cut short"):
            read_scan(tmp_path / name)
    with pytest.raises(LaminaError, match=r"30000 × 30000 × 30000.*limit"):
        read_scan(edited(tmp_path / "a.nii", dim=[3, 30000, 30000, 30000, 1, 1, 1, 1]))


def test_a_stale_note_does_not_hide_new_spacing(tmp_path):
    mask = LabelMap(labels(), Geometry.unoriented(SHAPE))
    replace(mask, laterality="left").save(tmp_path / "m.nii")
    image = nib.load(tmp_path / "m.nii")
    nib.save(nib.Nifti1Image(labels(), oblique(), image.header), tmp_path / "placed.nii")
    assert read_mask(tmp_path / "placed.nii").geometry.spacing_mm == pytest.approx((0.7, 0.9, 2.5))


def test_a_volume_is_read_without_a_second_copy(tmp_path):
    import tracemalloc

    path = save_nifti(tmp_path / "a.nii.gz", np.zeros((512, 512, 64), np.int16), oblique())
    tracemalloc.start()
    scan = read_scan(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * scan.voxels.nbytes == 1.6 * 2**25
