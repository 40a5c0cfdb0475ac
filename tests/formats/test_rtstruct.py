"""RT structure sets. Expected pixels come from arithmetic, Matplotlib and plastimatch."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from contourpy import contour_generator
from matplotlib.path import Path as Polygon

from lamina import LabelMap, LaminaError, LaminaWarning, read_mask, read_scan
from lamina.formats import write_mask
from lamina.formats.dicom import contours
from tests.formats.builders import (
    dicom_errors,
    oblique,
    reorder,
    save_nifti,
    save_rtstruct,
    save_series,
    square,
)

SHAPE = (30, 24, 5)
AXIAL = oblique(spacing=(-0.7, -0.9, 2.5), degrees=(0, 0, 0))


def series(folder, affine=AXIAL, **attributes):
    save_series(folder, np.zeros(SHAPE, np.int16), affine, **attributes)
    return read_scan(folder)


def box(left, top, right, bottom):
    inside = np.zeros(SHAPE[:2], bool)
    inside[left:right, top:bottom] = True
    return inside


def target():
    """A ring with an island in its hole, a lone pixel, a corner, and a tumour across them."""
    voxels = np.zeros(SHAPE, np.uint8)
    voxels[:, :, 1:4] = (box(3, 2, 20, 18) ^ box(6, 5, 17, 15) ^ box(9, 8, 12, 11))[..., None]
    voxels[25, 20, 2] = voxels[:2, :3, 0] = voxels[4, 3, 2] = 1
    voxels[4, 3, 1] = voxels[18, 16, 1] = 0
    voxels[15:24, 4:9, 2:] += 2
    return voxels


def test_a_polygon_holds_the_pixels_whose_centres_it_surrounds():
    random = np.random.default_rng(0)
    centres = np.indices(SHAPE[:2]).reshape(2, -1).T
    for _ in range(20):
        angles = np.sort(random.uniform(0, 2 * np.pi, 12))
        points = 12 + random.uniform(3, 20, (12, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        expected = Polygon(points).contains_points(centres).reshape(SHAPE[:2])
        assert np.array_equal(contours.filled([points], SHAPE[:2]), expected)


def test_any_picture_survives_tracing():
    for density in (0.2, 0.5, 0.8):
        inside = np.random.default_rng(1).random(SHAPE[:2]) < density
        pieces = [contours.filled([points], SHAPE[:2]) for points in contours.traced(inside)]
        assert np.array_equal(np.sum(pieces, axis=0), inside)


def test_a_contour_through_centres_holds_them():
    points = np.array([[2, 3], [8, 3], [8, 6], [2, 6]]) + 0.004
    assert np.array_equal(contours.filled([points], SHAPE[:2]), box(2, 3, 9, 7))


@pytest.mark.parametrize("affine", [AXIAL, oblique()])
def test_holes_islands_and_overlaps_are_filled_in_any_storage_order(tmp_path, affine):
    scan = series(tmp_path / "ct", affine)
    ring = [square(3, 2, 20, 18, 1), square(6, 5, 17, 15, 1), square(9, 8, 12, 11, 1)]
    drawn = {"Ring": [*ring, ring[0]], "never drawn": [], "GTV": [square(15, 4, 24, 9, 2)] * 1}
    drawn["GTV"].append(square(15, 4, 24, 9, 1))
    path = save_rtstruct(tmp_path / "RS.dcm", drawn, affine, tmp_path / "ct")
    mask = read_mask(path, like=scan)
    assert mask.names == {1: "Ring", 3: "GTV"} and mask.colours[1] == (255, 0, 0)
    expected = box(3, 2, 20, 18) ^ box(6, 5, 17, 15) ^ box(9, 8, 12, 11)
    assert np.array_equal(mask.inside("Ring")[:, :, 1], expected)
    assert mask.inside("GTV").sum(axis=(0, 1)).tolist() == [0, 45, 45, 0, 0]
    turned = read_scan(
        save_nifti(tmp_path / "ct.nii", *reorder(scan.voxels, affine, (2, 0, 1), (1, 0, 1)))
    )
    assert np.array_equal(read_mask(path, like=turned).slices, mask.slices)


def test_structures_are_chosen_by_name(tmp_path):
    scan = series(tmp_path / "ct")
    names = ["BODY", "Lung_L", "gtv-1", "GTV 2"]
    drawn = {name: [square(2 * n, 0, 2 * n + 2, 5, 1)] for n, name in enumerate(names)}
    path = save_rtstruct(tmp_path / "RS.dcm", drawn, AXIAL, tmp_path / "ct")
    mask = read_mask(path, like=scan, structures=[["tumour", "GTV*"], "lung l"])
    assert mask.names == {1: "tumour", 2: "lung l"}
    assert mask.voxels[:8, 0, 1].tolist() == [0, 0, 2, 2, 1, 1, 1, 1]
    with pytest.raises(LaminaError, match="no structure 'heart'. Choose among 'BODY', 'Lung_L'"):
        read_mask(path, like=scan, structures=["heart"])


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_set_that_is_cut_short_is_never_read_in_part(tmp_path):
    scan = series(tmp_path / "ct")
    drawn = {name: [square(1, 1, 5, 5, k) for k in range(5)] for name in "ab"}
    path = save_rtstruct(tmp_path / "rt/RS.dcm", drawn, AXIAL, tmp_path / "ct")
    assert read_mask(path.parent, like=scan).inside("a").sum() == 80
    whole = path.read_bytes()
    for size in range(200, len(whole), 14):
        path.write_bytes(whole[:size])
        with pytest.raises(LaminaError, match="RS.dcm"):
            read_mask(path, like=scan)


def test_contours_that_do_not_fit_are_never_guessed_at(tmp_path):
    scan = series(tmp_path / "ct")

    def read(*outlines, like=scan):
        return read_mask(
            save_rtstruct(tmp_path / "RS", {"a": outlines}, AXIAL, tmp_path / "ct"), like
        )

    with pytest.raises(LaminaError, match="contours but no grid"):
        read(square(1, 1, 5, 5, 1), like=None)
    with pytest.raises(LaminaError, match="between or across the slices"):
        read(square(1, 1, 5, 5, 1.5))
    with pytest.raises(LaminaError, match="between or across the slices"):
        read(square(1, 1, 5, 5, 1) + np.outer([0, 0, 1, 1], [0, 0, 2]))
    with pytest.raises(LaminaError, match="not a list of points"):
        read(square(1, 1, 5, 5, 1) * 1e7)
    other = series(tmp_path / "b", prefix="B", SeriesInstanceUID="1.9", FrameOfReferenceUID="1.8")
    with pytest.raises(LaminaError, match="was drawn on series"):
        read(square(1, 1, 5, 5, 1), like=other)
    with pytest.warns(LaminaWarning, match="'a' in .* is cut off"):
        assert read(square(-9, 1, 5, 5, 1), square(1, 1, 5, 5, 7)).voxels.sum() == 20
    with pytest.warns(LaminaWarning, match="no contours on neighbouring slices"):
        read(*(square(1, 1, 5, 5, k) for k in (0, 2, 4)))


@pytest.mark.filterwarnings("ignore:.*uneven")
@pytest.mark.parametrize("places", [None, [0, 1, 2, 4, 5]])
def test_ours_is_valid_and_reads_back_with_or_without_its_note(tmp_path, places):
    scan = series(tmp_path / "ct", oblique(), places=places)
    names = {1: "Liver", 2: "GTV_1", 7: "empty"}
    mask = LabelMap(target(), scan.geometry, names=names, overlaps={3: (1, 2)})
    write_mask(mask, path := tmp_path / "a.rtstruct.dcm", like=scan)
    assert dicom_errors(path) == []
    again = read_mask(path)
    assert np.array_equal(again.voxels, target()) and again.names == names
    rt = pydicom.dcmread(path)
    assert [item.RTROIInterpretedType for item in rt.RTROIObservationsSequence] == [
        "ORGAN",
        "GTV",
        "",
    ]
    images = {pydicom.dcmread(f).SOPInstanceUID: f for f in (tmp_path / "ct").iterdir()}
    for contour in rt.ROIContourSequence[0].ContourSequence:
        image = pydicom.dcmread(images[contour.ContourImageSequence[0].ReferencedSOPInstanceUID])
        normal = np.cross(*np.reshape(image.ImageOrientationPatient, (2, 3)))
        offsets = np.reshape(contour.ContourData, (-1, 3)) - image.ImagePositionPatient
        assert np.abs(offsets @ normal).max() < 1e-4
    rt.remove_private_tags()
    rt.save_as(path)
    assert np.array_equal(read_mask(path, like=scan).voxels, target())


@pytest.mark.parametrize("affine", [AXIAL, oblique()])
def test_plastimatch_reads_ours(tmp_path, affine):
    if not shutil.which("plastimatch"):
        pytest.skip("plastimatch is not installed")
    scan = series(tmp_path / "ct", affine)
    mask = LabelMap(target(), scan.geometry, names={1: "ring", 2: "GTV"}, overlaps={3: (1, 2)})
    write_mask(mask, tmp_path / "a.rtstruct.dcm", like=scan)
    save_nifti(tmp_path / "ct.nii", scan.voxels, affine)
    command = "plastimatch convert --input a.rtstruct.dcm --fixed ct.nii --output-prefix parts"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    theirs = read_mask(tmp_path / "parts", like=scan)
    for name in ("ring", "GTV"):
        assert np.array_equal(theirs.inside(name), mask.inside(name))


def test_only_a_still_dicom_series_takes_one(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "ct.nii", target(), AXIAL))
    with pytest.raises(LaminaError, match="an RTSTRUCT refers to a DICOM series"):
        write_mask(LabelMap(target(), scan.geometry), tmp_path / "a.rtstruct.dcm", like=scan)


def outline(left, top, right, bottom):
    return square(left, top, right, bottom, 0)[:, :2]


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([(5, 5, 15, 15), (10, 10, 20, 20)], 175),
        ([(5, 5, 15, 15), (5, 5, 15, 15)], 100),
        ([(5, 5, 15, 15), (5, 5, 8, 8)], 91),  # a hole that touches the outline
        ([(0, 0, 20, 20), (2, 2, 8, 8), (6, 6, 10, 10)], 400 - (36 + 16 - 4)),
        ([(0, 0, 10, 10), (2, 2, 6, 6), (4, 4, 14, 14)], 100 + 100 - 36 - (16 - 4)),
        ([(0, 0, 12, 12), (2, 2, 14, 14), (4, 4, 8, 8)], 144 + 144 - 100 - 16),
        ([(-9, -9, 40, 40), (-5, -5, 3, 3), (50, 50, 60, 60)], 30 * 24 - 9),
    ],
)
def test_only_a_contour_wholly_inside_another_is_a_hole(boxes, expected):
    outlines = [np.roll(outline(*own), n, axis=0) for n, own in enumerate(boxes)]
    assert contours.filled(outlines, SHAPE[:2]).sum() == expected


def test_a_bar_across_a_horseshoe_is_no_hole_though_its_corners_are_inside():
    corners = [(0, 0), (12, 0), (12, 10), (8, 10), (8, 2), (4, 2), (4, 10), (0, 10)]
    outlines = [np.array(corners) - 0.5, outline(2, 5, 10, 7)]
    assert contours.filled(outlines, SHAPE[:2]).sum() == 120 - 32 + 8


def test_contours_that_ask_for_it_cancel_where_they_cross(tmp_path):
    scan = series(tmp_path / "ct")
    drawn = {"a": [square(5, 5, 15, 15, 1), square(10, 10, 20, 20, 1)]}
    rt = pydicom.dcmread(path := save_rtstruct(tmp_path / "RS", drawn, AXIAL, tmp_path / "ct"))
    assert read_mask(path, like=scan).voxels.sum() == 175
    for contour in rt.ROIContourSequence[0].ContourSequence[1:]:
        contour.ContourGeometricType = "CLOSEDPLANAR_XOR"
    rt.save_as(path)
    assert read_mask(path, like=scan).voxels.sum() == 150


@pytest.mark.parametrize(
    ("outlines", "expected"),
    [
        ([[(5, 5), (5, 9), (9, 9), (9, 8), (10, 7), (20, 7), (10, 7), (9, 6), (9, 5)]], 36),
        ([[(5, 5), (9, 5)]], 5),
        ([[(5, 5), (9, 9)], [(2, 2)]], 6),
        ([[(2, 2), (8, 2), (8, 8), (2, 8)], [(3, 3), (7, 3), (7, 7), (3, 7)]], 49 - 9),
    ],
)
def test_parts_one_pixel_wide_survive_tracing_through_centres(outlines, expected):
    assert contours.filled([np.array(own, float) for own in outlines], SHAPE[:2]).sum() == expected


def test_plastimatch_unites_crossing_contours_as_we_do(tmp_path):
    if not shutil.which("plastimatch"):
        pytest.skip("plastimatch is not installed")
    scan = series(tmp_path / "ct")
    drawn = {"a": [square(*own, k) for own in ((5, 5, 15, 15), (10, 9, 22, 20)) for k in (1, 2)]}
    rt = pydicom.dcmread(save_rtstruct(tmp_path / "RS.dcm", drawn, AXIAL, tmp_path / "ct"))
    del rt.ROIContourSequence[0].ContourSequence[0]  # the point
    for contour in rt.ROIContourSequence[0].ContourSequence:
        contour.NumberOfContourPoints = 4
    rt.save_as(tmp_path / "RS.dcm")
    save_nifti(tmp_path / "ct.nii", scan.voxels, AXIAL)
    command = "plastimatch convert --input RS.dcm --fixed ct.nii --output-prefix parts"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    theirs = read_mask(tmp_path / "parts", like=scan).inside("a")
    assert np.array_equal(read_mask(tmp_path / "RS.dcm", like=scan).inside("a"), theirs)


@pytest.mark.parametrize("density", [0.3, 0.5, 0.7, 0.9])
def test_separate_rings_from_another_tracer_give_their_picture(density):
    picture = np.pad(np.random.default_rng(1).random(SHAPE[:2]) < density, 1)
    rings = contour_generator(z=picture.T.astype(float)).lines(0.5)
    assert np.array_equal(contours.filled(rings, picture.shape), picture)
