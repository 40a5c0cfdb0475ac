"""A mask lands on the organ that it was drawn on, or is refused by name."""

import warnings
from collections import Counter

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from lamina import Geometry, LabelMap, LaminaError, LaminaWarning, Scan, read_mask, read_scan
from lamina.formats import write_mask
from tests.formats import builders
from tests.formats.builders import ORDERS, SHAPE, labels, oblique, reorder, save_itk, save_nifti

POSES = [(0, 0, 0), (90, 0, 0), (0, 90, 0), (12, -20, 8), (50, 35, -110), (180, 0, 45)]
SPACINGS = [(0.7, 0.9, 2.5), (1, 1, 1), (1.2, 1, 1)]


def save_bare_nrrd(path, voxels, _):
    nrrd.write(str(path), np.array(voxels))


def save_bare_metaimage(path, voxels, _):
    sizes, kind = " ".join(map(str, voxels.shape)), {1: "UCHAR", 2: "SHORT"}[voxels.itemsize]
    header = f"NDims = 3\nDimSize = {sizes}\nElementType = MET_{kind}\nElementDataFile = LOCAL\n"
    path.write_bytes(header.encode() + voxels.tobytes("F"))


def save_numbered_series(path, voxels, affine):
    """Numbered in stored order, which is against the order of positions half of the time."""

    def number(dataset, k):
        dataset.InstanceNumber = k + 1

    builders.save_series(path, voxels, affine, edit=number)


def save_by_lamina(path, voxels, affine):
    LabelMap(voxels, Geometry(voxels.shape, affine)).save(path)


ORIENTED = {
    "a.nii.gz": save_nifti,
    "a.nrrd": save_itk,
    "a.mhd": save_itk,
    "series": save_numbered_series,
    "enhanced.dcm": builders.save_enhanced,
}
FORMLESS = {
    "bare.nii": lambda path, voxels, _: save_nifti(path, voxels, None),
    "bare.nrrd": save_bare_nrrd,
    "bare.mha": save_bare_metaimage,
    "bare.gipl": save_itk,
    "bare.tif": lambda path, voxels, _: tifffile.imwrite(path, voxels.T, photometric="minisblack"),
    "bare.npy": lambda path, voxels, _: np.save(path, voxels.T),
}
NIBABEL = {"nibabel.npz": lambda path, voxels, _: np.savez(path, label=voxels)}
OWN = {f"own{ending}": save_by_lamina for ending in (".seg.nrrd", ".tif", ".npy")}


def pair(folder, scan_name, mask_name, random):
    """One trial. The scan shows each label as 7 times its value."""
    phantom = np.pad(labels(), [(0, 0), (0, random.choice([0, 2])), (0, random.choice([0, 6]))])
    affine = oblique(SPACINGS[random.integers(3)], POSES[random.integers(6)])
    stored = reorder(phantom, affine, *ORDERS[random.integers(48)])
    savers = ORIENTED | FORMLESS | NIBABEL | OWN
    savers[scan_name](folder / scan_name, stored[0] * np.int16(7), stored[1])
    if scan_name == "enhanced.dcm" and mask_name in FORMLESS | NIBABEL:
        # A program that shows the frames as the file has them.
        stored = (
            stored[0][:, :, np.random.default_rng(2).permutation(stored[0].shape[2])],
            stored[1],
        )
    if scan_name in ORIENTED and mask_name in ORIENTED | OWN:
        stored = reorder(phantom, affine, *ORDERS[random.integers(48)])
    (folder / "mask").mkdir()
    savers[mask_name](path := folder / "mask" / mask_name, *stored)
    scan = read_scan(folder / scan_name)
    try:
        mask = read_mask(path, like=scan)
    except LaminaError as error:
        assert str(path) in str(error)
        return "refused"
    assert np.array_equal(mask.voxels * np.int16(7), scan.voxels), (scan_name, mask_name)
    return "landed"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scan_name", ORIENTED | FORMLESS)
@pytest.mark.slow
def test_every_pairing_lands_on_the_organ_or_is_refused_by_name(tmp_path, scan_name):
    random, outcomes = np.random.default_rng(list(scan_name.encode())), Counter()
    dicom = scan_name in ("series", "enhanced.dcm")
    if scan_name in ORIENTED:
        masks = [*ORIENTED, *FORMLESS, *OWN, *NIBABEL]
    else:  # a program that draws on a bare stack keeps its order, and may add a header
        masks = [*FORMLESS, "a.nii.gz", "a.nrrd", "a.mhd"]
    if dicom:  # nibabel does not load DICOM
        masks.remove("nibabel.npz")
    for trial, mask_name in enumerate(masks * 4):
        (folder := tmp_path / str(trial)).mkdir()
        outcome = pair(folder, scan_name, mask_name, random)
        in_doubt = mask_name.endswith(("bare.npy", "bare.tif", ".npz")) or (
            dicom and mask_name in FORMLESS
        )
        assert outcome == "landed" or in_doubt, mask_name
        outcomes[outcome] += in_doubt
    assert outcomes["landed"] or scan_name == "enhanced.dcm"


def scan_of(tmp_path, voxels, affine):
    return read_scan(save_nifti(tmp_path / "scan.nii", voxels * np.int16(7), affine))


@pytest.mark.parametrize("order", ORDERS[::5])
def test_a_picture_lies_on_a_lone_slice_as_it_is_stored(tmp_path, order):
    voxels, affine = reorder(labels()[:, :, 1:2], oblique(), *order)
    scan = scan_of(tmp_path, voxels, affine)
    Image.fromarray(voxels.squeeze().T.copy()).save(tmp_path / "m.png")
    mask = read_mask(tmp_path / "m.png", like=scan, header="scan")
    assert np.array_equal(mask.voxels, voxels)
    with warnings.catch_warnings(action="ignore"):
        mask.save(tmp_path / "own.png")
    assert np.array_equal(Image.open(tmp_path / "own.png"), labels()[:, :, 1].T)
    assert np.array_equal(read_mask(tmp_path / "own.png", like=scan).voxels, voxels)


# RAS, so that the radiological view is the stored order with rows and columns reversed.
RAS = np.diag([0.7, 0.9, 2.5, 1])
PLAIN_SAVERS = {
    ".png": lambda path, slices: Image.fromarray(slices[0]).save(path),
    ".tif": lambda path, slices: tifffile.imwrite(path, slices, photometric="minisblack"),
    ".npy": np.save,
}


@pytest.mark.parametrize("ending", PLAIN_SAVERS)
@pytest.mark.parametrize("header", ["scan", "radiological"])
def test_a_mask_that_fits_mirrored_too_waits_for_the_setting(tmp_path, ending, header):
    voxels = labels()[:, :, 1:2]
    scan = scan_of(tmp_path, voxels, RAS)
    shown = voxels.T if header == "scan" else voxels[::-1, ::-1].T
    PLAIN_SAVERS[ending](path := tmp_path / f"m{ending}", np.ascontiguousarray(shown))
    for like in scan, read_mask(tmp_path / "scan.nii"):
        with pytest.raises(LaminaError, match=r'two ways.*mask_header = "scan".*"radiological"'):
            read_mask(path, like=like)
        assert np.array_equal(read_mask(path, like=like, header=header).voxels, voxels)


def test_a_tiff_of_the_first_release_is_known_and_lands_in_place(tmp_path):
    scan, path = scan_of(tmp_path, labels(), RAS), tmp_path / "m.tif"
    settings = {"photometric": "minisblack", "compression": "zlib", "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(path, labels()[::-1, ::-1].T, **settings)
    assert np.array_equal(read_mask(path, like=scan).voxels, labels())
    # Today's writer keeps a stack with no orientation as it is, so that file must not look alike.
    LabelMap(labels(), Geometry.unoriented(SHAPE)).save(path)
    with pytest.raises(LaminaError, match="two ways"):
        read_mask(path, like=scan)


def test_a_mask_that_fits_only_in_radiological_view_is_laid_so(tmp_path):
    voxels, affine = reorder(labels(), RAS, (0, 2, 1), (0, 0, 0))
    np.save(path := tmp_path / "m.npy", labels()[::-1, ::-1].T)
    assert np.array_equal(read_mask(path, like=scan_of(tmp_path, voxels, affine)).voxels, voxels)


def test_the_order_taken_is_told_only_where_it_is_not_the_standard_view(tmp_path):
    path = save_nifti(tmp_path / "m.nii", labels(), None)
    for signs, told in ((-1, -1), False), ((1, 1), True):
        scan = scan_of(tmp_path, labels(), np.diag([*signs, 2, 1]))
        assert bool(read_mask(path, like=scan).source.order_taken) == told
    with pytest.warns(LaminaWarning, match="radiological view"):
        write_mask(read_mask(path), tmp_path / "m.npy", like=scan)
    assert np.array_equal(np.load(tmp_path / "m.npy"), labels()[::-1, ::-1].T)


def test_laminas_mask_of_a_stack_stays_in_place_when_nibabel_reorients_it(tmp_path):
    mask = LabelMap(labels(), Geometry.unoriented(SHAPE))
    mask.save(tmp_path / "m.nii")
    nib.save(nib.as_closest_canonical(nib.load(tmp_path / "m.nii")), tmp_path / "turned.nii")
    assert np.array_equal(read_mask(tmp_path / "turned.nii", like=mask).voxels, labels())


def test_an_array_that_fits_both_ways_is_refused_until_the_user_vouches_for_it(tmp_path):
    voxels = labels((11, 9, 11))
    scan = scan_of(tmp_path, voxels, oblique())
    np.save(path := tmp_path / "m.npy", voxels.T)
    with pytest.raises(LaminaError, match=r"m\.npy fits .* in two ways"):
        read_mask(path, like=scan)
    assert np.array_equal(read_mask(path, like=scan, header="scan").voxels, voxels)


def test_a_stack_on_a_series_numbered_against_its_positions_is_refused(tmp_path):
    save_numbered_series(tmp_path / "ct", *reorder(labels(), oblique(), (0, 1, 2), (0, 0, 1)))
    scan = read_scan(tmp_path / "ct")
    np.save(path := tmp_path / "m.npy", labels().T)
    with pytest.raises(LaminaError, match="different orders"):
        read_mask(path, like=scan)
    assert np.array_equal(read_mask(path, like=scan, header="scan").voxels, scan.voxels)


@pytest.mark.parametrize("name", ["m.nii", "m.seg.nrrd", "m.mha"])
@pytest.mark.parametrize("lost", [(1, 1, 1), (-1, -1, 1), (-0.7, -0.9, 2.5)])
def test_a_lost_header_is_named_and_one_setting_takes_the_scans(tmp_path, name, lost):
    shifted = np.diag([*lost, 1.0])
    shifted[:3, 3] = np.multiply(lost, (1, 1, 0))  # so that a cropped mask would fit, moved
    for affine in oblique(), shifted:
        scan = scan_of(tmp_path, labels(), affine)
        path = save_itk(tmp_path / name, labels(), np.diag([*lost, 1.0]))
        with pytest.raises(LaminaError, match=r'mask\'s header looks lost.*mask_header = "scan"'):
            read_mask(path, like=scan)
        assert np.array_equal(read_mask(path, like=scan, header="scan").voxels, labels())


def test_the_scans_header_never_replaces_a_true_one_that_runs_another_way(tmp_path):
    scan = scan_of(tmp_path, labels(), oblique())
    voxels, affine = reorder(labels(), oblique(), (0, 1, 2), (1, 0, 0))
    path = save_nifti(tmp_path / "m.nii", voxels, affine)
    assert np.array_equal(read_mask(path, like=scan, header="scan").voxels, labels())
    affine[:3, 3] += 5
    with pytest.raises(LaminaError, match="Resample"):
        read_mask(save_nifti(path, voxels, affine), like=scan, header="scan")


@pytest.mark.parametrize(("times", "centre"), [(2, 0.5), (2, 0), (3, 1), (4, 1.5)])
def test_a_segmentation_on_thicker_slices_keeps_its_volume(tmp_path, times, centre):
    """Thick slice k is centred on thin slice k × times + centre."""
    thin, random = np.repeat(labels(), times, axis=2), np.random.default_rng(times)
    thicken = np.diag([1.0, 1, times, 1])
    thicken[2, 3] = centre
    for _ in range(6):
        voxels, affine = reorder(thin, oblique(), *ORDERS[random.integers(48)])
        thick = reorder(labels(), oblique() @ thicken, *ORDERS[random.integers(48)])
        path = save_itk(tmp_path / "m.seg.nrrd", *thick)
        with pytest.warns(LaminaWarning, match=f"Each fills {times}"):
            mask = read_mask(path, like=Scan(voxels, Geometry(voxels.shape, affine)))
        assert np.array_equal(mask.voxels, voxels)


@pytest.mark.parametrize("times", [0.5, 1.5, 2.5])
def test_slices_that_are_no_whole_number_of_the_scans_are_refused(tmp_path, times):
    path = save_itk(tmp_path / "m.seg.nrrd", labels(), oblique() @ np.diag([1, 1, times, 1]))
    with pytest.raises(LaminaError, match="not on the grid"):
        read_mask(path, like=scan_of(tmp_path, labels((*SHAPE[:2], 20)), oblique()))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2"])
def test_labels_come_back_from_under_nibabels_scale_factor(tmp_path, dtype):
    for voxels in labels(), labels() % 4:
        nib.save(nib.Nifti1Image(voxels * 1.0, np.eye(4), dtype=dtype), path := tmp_path / "m.nii")
        assert nib.load(path).dataobj.slope != 1
        assert np.array_equal(read_mask(path).voxels, voxels)
    for voxels in labels() / 201, labels() * 2.0:  # fractions, and labels that 8 bits cannot hold
        nib.save(nib.Nifti1Image(voxels, np.eye(4), dtype="u1"), path)
        with pytest.raises(LaminaError, match="fractions"):
            read_mask(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("thickness", "filled"), [(2.5, [0, 2, 4]), (5, [0, 1, 2, 3, 4, 5])])
def test_a_seg_on_every_other_slice_fills_the_rest_only_if_it_is_that_thick(
    tmp_path, thickness, filled
):
    drawn = np.repeat(labels()[:, :, 1:2] == 5, 3, axis=2).astype(np.uint8)
    paths = builders.save_series(tmp_path / "ct", drawn, oblique(), places=[0, 2, 4])
    write_mask(read_mask(paths[0]), path := tmp_path / "m.dcm", like=read_scan(paths[0]))
    seg = pydicom.dcmread(path)
    seg.remove_private_tags()  # as another program would have written it
    (measures,) = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    measures.SliceThickness = thickness
    measures.pop("SpacingBetweenSlices", None)
    seg.save_as(path)
    mask = read_mask(path, like=scan_of(tmp_path, labels((*SHAPE[:2], 8)), oblique()))
    assert np.flatnonzero(mask.voxels.any(axis=(0, 1))).tolist() == filled
