"""What the check learns of planes, colours and headers."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lamina import LaminaError
from lamina.core.labels import mirror_pairs
from lamina.datasets import check, open_dataset, open_masks, read_description
from tests.datasets.builders import AFFINE, blocks, messages, noise, save, volumes


def scans_on(root, *affines):
    for n, affine in enumerate(affines):
        save(root / f"images/c{n}.nii", noise(n), affine)
        save(root / f"labels/c{n}.nii", blocks(), affine)
    return open_dataset(root)


def turned(degrees):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    return turn @ AFFINE


def test_volumes_are_surveyed_in_one_plane(tmp_path):
    dataset = scans_on(tmp_path, *(np.diag([x, 2, 2, 1]) for x in (2, 2.4, 2)))
    findings = check(dataset)
    assert (findings.plane, findings.problems) == ("axial", ())
    assert {summary.shape for summary in findings.summaries} == {(3, 10, 12)}
    assert {summary.shape for summary in check(dataset, plane="coronal").summaries} == {(10, 3, 12)}


@pytest.mark.parametrize(("angles", "warned"), [((0, 0, 90), True), ((35, 40, 55), False)])
def test_thick_slices_across_the_usual_ones_get_a_warning(tmp_path, angles, warned):
    findings = check(scans_on(tmp_path, *map(turned, angles)))
    assert [(s.plane, s.thick_sliced) for s in findings.summaries][1:] == [
        ("axial", True),
        ("coronal", True),
    ]
    assert ("c2.nii (coronal): thick slices" in messages(findings, fatal=False)) == warned


def test_thickness_counts_only_slices_that_hold_labels(tmp_path):
    mask = np.zeros((12, 10, 10), np.uint8)
    mask[:, 3:7, ::5] = 1
    save(tmp_path / "images/a.nii", noise(0, mask.shape))
    save(tmp_path / "labels/a.nii", mask)
    (summary,) = check(open_dataset(tmp_path)).summaries
    assert (summary.labelled_slices, summary.thickness) == (2, (4, 12))


def test_a_colourless_photograph_counts_as_colour(tmp_path):
    for n in range(3):
        picture = noise(n)[:, :, [0, 0, 0] if n == 0 else [0, 1, 2]]
        save(tmp_path / f"images/c{n}.png", picture)
        save(tmp_path / f"labels/c{n}.png", blocks()[:, :, 0])
    findings = check(open_dataset(tmp_path))
    assert findings.problems == ()
    assert {(s.channels, s.rgb, len(s.intensity)) for s in findings.summaries} == {(3, True, 3)}


def test_one_setting_gives_a_mask_its_scans_header(tmp_path):
    volumes(tmp_path, "a")
    save(tmp_path / "labels/a.nii.gz", blocks(), np.eye(4))
    assert 'mask_header = "scan"' in messages(check(open_dataset(tmp_path)), fatal=True)
    save(tmp_path / "dataset.toml", 'mask_header = "scan"')
    dataset = open_masks(tmp_path)
    mask = dataset.read_mask(dataset.cases[0])
    assert np.array_equal(mask.voxels, blocks()) and np.allclose(mask.geometry.affine, AFFINE)


@pytest.mark.parametrize(("affine", "said"), [(AFFINE, False), (np.diag([1, 1, 4, 1]), True)])
def test_the_order_taken_for_a_mask_is_said_where_it_matters(tmp_path, affine, said):
    save(tmp_path / "images/a.nii", noise(0), affine)
    save(tmp_path / "labels/a.nii", blocks(), None)
    warnings = messages(check(open_dataset(tmp_path)), fatal=False)
    assert ("took the order in which the scan is stored" in warnings) == said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spacing_mm = [1,5, 2]", "decimal comma"),
        ("spacing_mm = [0,5]", "decimal comma"),
        ("spacing_mm = [1,5;1,5]", "decimal comma"),
        ("spacing_mm = [1,5,1,5]", "decimal comma"),
        ("modality = \u201cmr\u201d", "Quotes must be straight"),
    ],
)
def test_a_description_as_people_type_it(tmp_path, text, cause):
    with pytest.raises(LaminaError, match=cause):
        read_description(save(tmp_path / "dataset.toml", text))


@pytest.mark.parametrize("text", ["[1,1,5]", "[1, 1, 5]", "[1.0,1.0, 5]"])
def test_commas_of_one_kind_part_numbers(tmp_path, text):
    assert read_description(save(tmp_path / "a.toml", f"spacing_mm = {text}")).spacing_mm == (
        1,
        1,
        5,
    )


def test_sides_are_found_in_names_without_spaces():
    names = ["leftkidney", "rightkidney", "lungleft", "LUNGRIGHT", "LFemur", "RFemur"]
    names += ["leftventricle", "rightventricle", "LVMyo", "RVMyo"]
    assert mirror_pairs(dict(enumerate(names, 1))) == ((1, 2), (3, 4), (5, 6))
