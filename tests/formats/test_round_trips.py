"""One anatomy gives one result, whatever its format and its order of storage."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lamina import Geometry, LabelMap, LaminaError, LaminaWarning, Scan, read_mask, read_scan
from lamina.formats import mask_ending, write_mask, write_scan
from tests.formats import builders
from tests.formats.builders import ORDERS, SHAPE, intensities, labels, load_itk, oblique, reorder

VOLUMES = (".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha")


def save(path, voxels, affine):
    if path.suffix == ".gz":
        return builders.save_nifti(path, voxels, affine)
    if path.suffix:
        return builders.save_itk(path, voxels, affine)
    return builders.save_series(path, voxels, affine)[0].parent


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ""])
@pytest.mark.slow
def test_48_storage_orders_give_the_same_slices_and_one_mask_in_the_world(tmp_path, ending):
    voxels, affine = intensities(), oblique()
    # The phantom is axial and stored as radiologists view it, so its slices are its transpose.
    marked = np.zeros(SHAPE[::-1], np.uint8)
    marked[1, 2, 7] = 9
    for number, order in enumerate(ORDERS):
        scan = read_scan(save(tmp_path / f"{number}{ending}", *reorder(voxels, affine, *order)))
        assert np.array_equal(scan.slices, voxels.T)
        assert scan.geometry.slices_spacing_mm == pytest.approx((2.5, 0.9, 0.7), abs=1e-5)
        out = tmp_path / f"mask{mask_ending(scan)}"
        LabelMap(scan.geometry.from_slices(marked), scan.geometry, scan.source).save(out)
        written, to_world = load_itk(out)
        (index,) = np.argwhere(written == 9)
        assert np.allclose(to_world @ [*index, 1], affine @ [7, 2, 1, 1], atol=1e-3)


@given(
    ending=st.sampled_from(VOLUMES),
    order=st.sampled_from(ORDERS),
    degrees=st.tuples(*[st.integers(-180, 180)] * 3),
    spacing=st.tuples(*[st.sampled_from([0.004, 0.35, 1.5, 8])] * 3),
    values=st.lists(st.integers(-5, 2**25), min_size=3, max_size=3, unique=True),
)
def test_masks_come_back_as_written(tmp_path_factory, ending, order, degrees, spacing, values):
    voxels = np.select([labels() == old for old in (5, 100, 201)], values)
    voxels, affine = reorder(voxels, oblique(spacing, degrees), *order)
    mask = LabelMap(voxels, Geometry(voxels.shape, affine))
    mask.save(path := tmp_path_factory.mktemp("trip") / f"m{ending}")
    assert np.array_equal(read_mask(path, like=mask).voxels, voxels)
    by_itk, to_world = load_itk(path)
    assert np.array_equal(by_itk, voxels)
    assert np.allclose(to_world, affine, atol=1e-3)


@pytest.mark.parametrize("ending", VOLUMES)
@pytest.mark.parametrize(
    "spacing", [(None, None, None), (0.0118, 0.0039, None), (0.01, 0.02, 0.005)]
)
def test_unknown_spacing_the_eye_and_names_survive(tmp_path, ending, spacing):
    names = {5: "ПЭС\\n", 100: "a: b\nc = d", 201: "=1+1"}
    mask = LabelMap(labels(), Geometry.unoriented(SHAPE, spacing), laterality="left", names=names)
    mask.save(tmp_path / f"m{ending}")
    back = read_mask(tmp_path / f"m{ending}")
    assert back.geometry.spacing_mm == pytest.approx(spacing)
    assert (back.geometry.oriented, back.laterality, back.names) == (False, "left", names)
    assert np.array_equal(back.slices, labels().T)


@pytest.mark.parametrize("ending", VOLUMES)
@pytest.mark.parametrize("offsets", [(0, 2, 6, 8, 10), (0, 1.3, 5.1, 7.7, 10)])
def test_an_uneven_mask_is_resampled_for_others_and_exact_for_us(tmp_path, ending, offsets):
    geometry = Geometry(SHAPE, oblique(), slice_offsets_mm=offsets)
    voxels = np.broadcast_to(np.arange(1, 6, dtype=np.uint8), SHAPE)
    with pytest.warns(LaminaWarning, match="resampled"):
        LabelMap(voxels, geometry).save(path := tmp_path / f"m{ending}")
    by_itk, affine = load_itk(path)
    for k in range(by_itk.shape[2]):
        distances = np.abs(np.array(offsets) - k * np.linalg.norm(affine[:3, 2]))
        assert distances[by_itk[0, 0, k] - 1] < distances.min() + 0.05
    back = read_mask(path)
    assert back.geometry.slice_offsets_mm == pytest.approx(offsets)
    assert np.array_equal(back.voxels, voxels)
    # An editor drops the note, and the mask still finds its series.
    edited = builders.save_itk(tmp_path / "edited.nrrd", by_itk, affine)
    assert np.array_equal(read_mask(edited, like=back).voxels, voxels)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ".tif", ".npy"])
@pytest.mark.parametrize("shape", [SHAPE, (*SHAPE, 2), (*SHAPE, 3), (3, 4, 3), (11, 9, 1)])
def test_scans_come_back_as_written(tmp_path, ending, shape):
    voxels = intensities(shape) / np.float32(7)
    write_scan(Scan(voxels, Geometry.unoriented(shape[:3])), tmp_path / f"a{ending}")
    back = read_scan(tmp_path / f"a{ending}")
    assert (back.voxels.dtype, back.rgb) == (np.float32, False)
    assert np.array_equal(back.voxels, voxels)


def test_threads_do_not_disturb_each_other(tmp_path):
    def trip(seed):
        ending = [".nii.gz", ".nrrd", ".mha", ""][seed % 4]
        scan = read_scan(paths[seed])
        mask = LabelMap((scan.voxels > 500).view(np.uint8), scan.geometry, scan.source)
        write_mask(mask, out := tmp_path / f"m{seed}{ending or '.dcm'}")
        return np.array_equal(read_mask(out, scan).voxels, intensities(seed=seed) > 500)

    endings = [".nii.gz", ".nrrd", ".mha", ""] * 4
    paths = [
        save(tmp_path / f"{n}{e}", intensities(seed=n), oblique()) for n, e in enumerate(endings)
    ]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(trip, range(16)))


@pytest.mark.parametrize("name", ["m.jpg", "m.png", "m.dcm"])
def test_a_format_that_cannot_hold_the_mask_is_refused_and_leaves_nothing(tmp_path, name):
    with pytest.raises(LaminaError, match=name):
        LabelMap(labels(), Geometry(SHAPE, oblique())).save(tmp_path / name)
    assert not list(tmp_path.iterdir())
