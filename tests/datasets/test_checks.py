import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from lamina import LabelMap, LaminaError, read_scan
from lamina.core.labels import count_labels, mirror_pairs
from lamina.datasets import check, open_dataset, open_masks
from tests.datasets.builders import (
    AFFINE,
    blocks,
    messages,
    noise,
    save,
    slicer_segmentation,
    volumes,
)


def test_a_summary_by_hand(tmp_path):
    image = np.full((12, 10, 3), 10, np.int16)
    image[blocks((1, 2)) == 1], image[blocks((1, 2)) == 2] = 100, 300
    save(tmp_path / "images/a.nii", image)
    save(tmp_path / "labels/a.nii", blocks((5, 201)).astype(np.float32))
    findings = check(open_dataset(tmp_path))
    (summary,) = findings.summaries
    assert (summary.shape, summary.extent) == ((3, 10, 12), (3, 4))
    assert summary.spacing_mm == pytest.approx((4, 1.2, 0.8))
    assert summary.label_voxels == {0: 324, 5: 18, 201: 18}
    (values,) = summary.intensity
    assert (values.mean, values.std) == pytest.approx((image.mean(), image.std()))
    assert (values.foreground_low, values.foreground_high) == (100, 300)
    assert (values.foreground_mean, values.foreground_std) == (200, 100)
    assert (findings.problems, findings.description.foreground) == ((), (5, 201))


@given(arrays(np.int32, array_shapes(min_dims=3, max_dims=4, max_side=6)))
def test_counts_equal_numpys(voxels):
    values, counts = np.unique(voxels, return_counts=True)
    assert count_labels(voxels.T[::-1]) == dict(zip(values.tolist(), counts.tolist(), strict=True))


def test_every_problem_is_listed_in_one_pass(tmp_path):
    volumes(tmp_path, "abcdef")
    save(tmp_path / "dataset.toml", '[labels]\n1 = "one"\n2 = "two"')
    save(tmp_path / "images/a.nii.gz", "cut")
    save(tmp_path / "labels/b.nii.gz", blocks((1, 25)))
    save(tmp_path / "labels/c.nii.gz", blocks(), AFFINE * [2, 1, 1, 1])
    save(tmp_path / "images/d.nii.gz", noise(9, (12, 10, 3, 2)))
    findings = check(open_dataset(tmp_path))
    found = {str(p.file.relative_to(tmp_path)): p.message for p in findings.problems if p.fatal}
    assert set(found) == {
        "images/a.nii.gz",
        "labels/b.nii.gz",
        "labels/c.nii.gz",
        "images/d.nii.gz",
    }
    assert all(file in message for file, message in found.items())
    assert "the value 25" in found["labels/b.nii.gz"]
    assert "2 channels, but most have 1" in found["images/d.nii.gz"]
    with pytest.raises(LaminaError, match="the value 25"):
        findings.raise_if_fatal()


def test_only_the_wanted_splits_are_read(tmp_path):
    volumes(tmp_path / "train", "a")
    save(volumes(tmp_path / "test", "b") / "images/b.nii.gz", "cut")
    findings = check(open_dataset(tmp_path), ["train"])
    assert ([summary.name for summary in findings.summaries], findings.problems) == (["a"], ())


def test_a_duplicate_is_found_in_another_type_and_storage_order(tmp_path):
    volumes(tmp_path / "train", "ab")
    flipped = AFFINE @ [[-1, 0, 0, 11], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    save(tmp_path / "val/images/copy.nii", noise(1)[::-1].astype(np.float32), flipped)
    save(tmp_path / "val/labels/copy.nii", blocks())
    findings = check(open_dataset(tmp_path))
    (problem,) = findings.problems
    assert all(part in problem.message for part in ("b.nii.gz", "copy.nii", "in train and valid"))
    assert findings.leaks == ("b",)


def test_blank_slices_are_constant_but_not_duplicates(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/{name}.png", np.full((12, 10), 7))
        save(tmp_path / f"labels/{name}.png", blocks()[:, :, 0])
    (problem,) = check(open_dataset(tmp_path)).problems
    assert "constant" in problem.message and not problem.fatal


@pytest.mark.parametrize("value", [10, 255])
def test_a_mask_blurred_by_resizing(tmp_path, value):
    disc = (np.hypot(*(np.indices((24, 24)) - 11.3)) < 8).astype(np.uint8) * value
    save(tmp_path / "images/a.png", noise(0, (40, 40)))
    save(
        tmp_path / "labels/a.png", np.array(Image.fromarray(disc).resize((40, 40), Image.BILINEAR))
    )
    assert "blurred" in messages(check(open_dataset(tmp_path)), fatal=True)


def test_colour_masks_with_a_white_background(tmp_path):
    palette = np.array([[255, 255, 255], [255, 0, 0], [0, 128, 0]])
    save(tmp_path / "images/a.png", noise(0, (12, 10, 3)))
    save(tmp_path / "labels/a.png", palette[blocks()[:, :, 0]])
    assert "background = [255]" in messages(check(open_dataset(tmp_path)), fatal=False)
    save(tmp_path / "dataset.toml", 'background = ["#FFFFFF"]\n[labels]\n"#ff0000" = "disc"')
    assert 'the value "#008000"' in messages(check(open_dataset(tmp_path)), fatal=True)
    save(tmp_path / "dataset.toml", (tmp_path / "dataset.toml").read_text() + '\n"#008000" = "cup"')
    findings = check(open_dataset(tmp_path))
    assert (findings.problems, findings.summaries[0].rgb, findings.summaries[0].channels) == (
        (),
        True,
        3,
    )


def test_a_cine_with_a_4d_mask_has_frames(tmp_path):
    save(tmp_path / "images/a.nii", noise(0, (12, 10, 3, 4)))
    save(tmp_path / "labels/a.nii", blocks(shape=(12, 10, 3, 4)))
    (summary,) = check(open_dataset(tmp_path)).summaries
    assert (summary.frames, summary.channels, summary.label_voxels[1]) == (4, 1, 4 * 18)
    save(tmp_path / "labels/a.nii", blocks(shape=(12, 10, 3, 2)))
    assert "has 2 frames" in messages(check(open_dataset(tmp_path)), fatal=True)


def test_channels_are_realigned_or_refused(tmp_path):
    save(tmp_path / "t1.nii", noise(0))
    save(tmp_path / "t2.nii", noise(1).transpose(1, 0, 2), AFFINE[:, [1, 0, 2, 3]])
    save(tmp_path / "cases.csv", "image,label\nt1.nii|t2.nii,")
    dataset = open_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.read_scan(dataset.cases[0]).voxels[..., 1], noise(1))
    save(tmp_path / "t2.nii", noise(1), AFFINE * [1, 1, 2, 1])
    with pytest.raises(LaminaError, match=r"t2.nii .* is not on the grid"):
        dataset.read_scan(dataset.cases[0])


def test_the_descriptions_spacing_reaches_scan_and_mask(tmp_path):
    save(tmp_path / "images/a.png", noise(0, (12, 10)))
    save(tmp_path / "labels/a.png", blocks()[:, :, 0])
    save(tmp_path / "dataset.toml", 'modality = "oct"\nspacing_mm = [0.011, 0.004]')
    dataset = open_dataset(tmp_path)
    scan, mask = dataset.read(dataset.cases[0])
    assert scan.modality == "oct"
    for item in (scan, mask, dataset.read_mask(dataset.cases[0])):
        assert item.geometry.slices_spacing_mm == (None, 0.004, 0.011)


def test_segments_that_are_numbered_differently_from_file_to_file(tmp_path):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"images/{name}.nii", noise(seed))
    slicer_segmentation(tmp_path / "labels/a.seg.nrrd", blocks((1, 2)), {1: "liver", 2: "spleen"})
    cropped = blocks((2, 1))[1:6, :4]
    slicer_segmentation(
        tmp_path / "labels/b.seg.nrrd", cropped, {2: "Liver", 1: "spleen"}, (1, 0, 0)
    )
    assert "number the segments by name" in messages(check(open_dataset(tmp_path)), fatal=True)

    save(tmp_path / "dataset.toml", '[labels]\n1 = "liver"\n2 = "spleen"')
    dataset = open_dataset(tmp_path)
    assert check(dataset).problems == ()
    for case in dataset.cases:
        np.testing.assert_array_equal(dataset.read_mask(case).voxels, blocks((1, 2)))

    slicer_segmentation(tmp_path / "labels/a.seg.nrrd", blocks((1, 2)), {1: "liver", 2: "vein"})
    assert "the segment 'vein'" in messages(check(dataset), fatal=True)


def test_a_predicted_nifti_keeps_its_values_under_new_names(tmp_path):
    scan = read_scan(save(tmp_path / "images/a.nii", noise(0)))
    LabelMap(blocks(), scan.geometry, names={1: "one", 2: "two"}).save(tmp_path / "labels/a.nii")
    save(tmp_path / "dataset.toml", '[labels]\n1 = "un"\n2 = "deux"')
    dataset = open_dataset(tmp_path)
    mask = dataset.read_mask(dataset.cases[0])
    np.testing.assert_array_equal(mask.voxels, blocks())
    assert mask.names == {1: "un", 2: "deux"}


def test_segment_names_complete_the_description(tmp_path):
    save(tmp_path / "images/a.nii", np.where(blocks(), 40, -1000).astype(np.int16))
    slicer_segmentation(tmp_path / "labels/a.seg.nrrd", blocks(), {1: "Kidney_R", 2: "Kidney_L"})
    described = check(open_dataset(tmp_path)).description
    assert described.labels == {1: "Kidney_R", 2: "Kidney_L"}
    assert (described.mirror_pairs, described.modality) == (((2, 1),), "ct")


@pytest.mark.parametrize(
    ("names", "paired"),
    [
        (("left kidney", "Right Kidney"), True),
        (("rib_left_4", "rib_right_4"), True),
        (("LeftLung", "RightLung"), True),
        (("Left-Lateral-Ventricle", "Right-Lateral-Ventricle"), True),
        (("left ventricle", "right ventricle"), False),
        (("left kidney", "right lung"), False),
        (("cleft", "cright"), False),
    ],
)
def test_names_that_say_left_and_right(names, paired):
    assert mirror_pairs(dict(enumerate(names, 1))) == (((1, 2),) if paired else ())


def test_warnings_about_spacing_and_labels(tmp_path):
    volumes(tmp_path, "abc")
    save(tmp_path / "dataset.toml", '[labels]\n1 = "one"\n2 = "two"\n3 = "rare"')
    save(tmp_path / "images/d.nii", noise(7), AFFINE * [10, 10, 10, 1])
    save(tmp_path / "labels/d.nii", blocks(()), AFFINE * [10, 10, 10, 1])
    findings = check(open_dataset(tmp_path))
    findings.raise_if_fatal()
    for part in ("d.nii has pixels of 8 mm", "d.nii holds only background", "label 3 (rare)"):
        assert part in messages(findings, fatal=False)


def test_masks_with_nothing_in_them(tmp_path):
    findings = check(open_dataset(volumes(tmp_path, "ab", values=())))
    assert "hold only background" in messages(findings, fatal=True)


@pytest.mark.real_data
def test_the_colour_mask_sample_passes_as_it_is(shared):
    findings = check(open_dataset(shared / "samples/oct-colour-masks"))
    assert (findings.problems, len(findings.summaries)) == ((), 6)
    assert len(findings.description.foreground) == 8  # NR206 has eight layers


def test_a_scan_given_as_a_mask(tmp_path):
    scan = np.random.default_rng(0).integers(0, 200, (12, 10, 3), np.uint8)
    save(tmp_path / "images/a.nii", blocks())
    save(tmp_path / "labels/a.nii", scan)
    assert "looks like a scan" in messages(check(open_dataset(tmp_path)), fatal=True)
    masks = open_masks(tmp_path / "labels")
    with pytest.raises(LaminaError, match="looks like a scan"):
        masks.read_mask(masks.cases[0])
