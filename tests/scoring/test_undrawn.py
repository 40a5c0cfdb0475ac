"""What the truth states wins, and what it leaves undrawn counts nowhere."""

import numpy as np
import pytest
import SimpleITK as sitk

from lamina import evaluate, measure
from tests.scoring.masks import bands, block, save_nifti, save_png

CUBE = block((2, 8), (2, 8), (1, 5))
TWO = CUBE + block((10, 14), (2, 6), (1, 3), label=8)


def folders(root, predicted, true, described="", own=""):
    for name, voxels, text in (("out", predicted, own), ("true", true, described)):
        if voxels.ndim == 2:
            save_png(root / name / "a.png", voxels)
        else:
            save_nifti(root / name / "a.nii", voxels, (1, 1, 10))
        (root / name / "dataset.toml").write_text(text)
    return root / "out", root / "true"


def points(out, true):
    rows = measure(out, truth=true).agreement
    return {(row.quantity, row.label): row.points[0][1:] for row in rows}


@pytest.mark.parametrize("own", ["background = [0, 8]", "ignore = 8"])
@pytest.mark.parametrize("stated", ["background = [0]\n", '[labels]\n1 = "a"\n8 = "b"'])
def test_the_predictions_cannot_hide_a_true_label(tmp_path, own, stated):
    stated = stated + "ignore = 255" if "labels" not in stated and "ignore" in own else stated
    out, true = folders(tmp_path, CUBE, TWO, stated, own)
    assert evaluate(out, true).mean["dice"] == 0.5
    assert points(out, true)["volume_ml", 8] == pytest.approx((0, 0.32))


def test_names_decide_whatever_the_order_of_drawing(tmp_path):
    def segments(path, names):
        values = {1: names.index("liver") + 1, 8: names.index("spleen") + 1}
        image = sitk.GetImageFromArray(
            sum(np.uint8(new) * (old == TWO) for old, new in values.items())
        )
        for n, name in enumerate(names):
            for key, text in {"ID": name, "Name": name, "LabelValue": n + 1, "Layer": 0}.items():
                image.SetMetaData(f"Segment{n}_{key}", str(text))
        image.SetOrigin((5, 5, 5))
        path.parent.mkdir(exist_ok=True)
        sitk.WriteImage(image, str(path))

    for case, step in (("a", 1), ("b", -1)):
        segments(tmp_path / f"true/{case}.seg.nrrd", ["liver", "spleen"][::step])
        segments(tmp_path / f"out/{case}.seg.nrrd", ["spleen", "liver"][::step])
    scores = evaluate(tmp_path / "out", tmp_path / "true")
    assert {(row.name, row.true_voxels, row.dice) for row in scores.rows} == {
        ("liver", 144, 1),
        ("spleen", 32, 1),
    }
    assert len({(row.label, row.name) for row in scores.rows}) == 2
    agreement = measure(tmp_path / "out", truth=tmp_path / "true").agreement
    assert {row.name: [point[1:] for point in row.points] for row in agreement} == {
        "liver": [pytest.approx((0.144, 0.144))] * 2,
        "spleen": [pytest.approx((0.032, 0.032))] * 2,
    }


@pytest.mark.parametrize("blank", [0, 255])
def test_a_cine_counts_only_in_its_drawn_frames(tmp_path, blank):
    cine = np.stack([block((1, 1 + n), (2, 8), (1, 5)) for n in (12, 10, 7, 4, 2)], axis=3)
    true = np.where([0, 1, 0, 1, 0], cine, blank).astype(np.uint8)
    cine, true = (own[..., [0, 1, 2, 3, 4, 0]].repeat(3, 0).repeat(3, 1) for own in (cine, true))
    out, true = folders(tmp_path, cine, true, 'ignore = 255\n[labels]\n1 = "LV"')
    for protocol in ("standard", "paper"):
        scores = evaluate(out, true, protocol)
        assert [(row.frame, row.dice) for row in scores.rows] == [(2, 1), (4, 1)]
        assert scores.mean["pixel_accuracy"] == 1
        assert any("4 frames of a" in note for note in scores.notes)
    found = points(out, true)
    assert found["lv_ejection_fraction_percent", None] == pytest.approx((60, 60))
    assert ("volume_ml", 1) not in found


def test_a_truth_that_is_empty_throughout_still_counts(tmp_path):
    cine = np.stack([CUBE, CUBE], axis=3)
    rows = evaluate(*folders(tmp_path, cine, 0 * cine)).rows
    assert [row.outcome for row in rows] == ["spurious"] * 2


def test_the_faces_of_a_lone_drawn_slice_are_no_border(tmp_path):
    true = np.full((16, 14, 6), 255, np.uint8)
    true[:, :, 2] = block((2, 13), (2, 13))[:, :, 2]
    (row,) = evaluate(*folders(tmp_path, block((3, 12), (3, 12)), true, "ignore = 255")).rows
    # Two squares a pixel apart, with outlines of 32 and 40 pixels; 4 of these are corners.
    assert row.mean_surface_distance == pytest.approx((68 + 4 * 2**0.5) / 72)


def test_only_sizes_that_are_drawn_whole_are_compared(tmp_path):
    true, predicted = TWO.copy(), TWO.copy()
    true[:, :, 4:], predicted[10:14, 8:12, 5] = 255, 8
    out, true = folders(tmp_path, predicted, true, "ignore = 255")
    assert points(out, true) == {("volume_ml", 8): pytest.approx((0.32, 0.32))}
    assert [row.partly_drawn for row in measure(true).rows] == [True, False]
    assert "only partly drawn" in measure(out, truth=true).notes[-1]


@pytest.mark.parametrize("blank", [0, 255])
def test_thickness_is_compared_in_the_columns_that_were_drawn(tmp_path, blank):
    predicted = np.hstack([bands(5, 9, 15, 20), bands(2, 12, 15, 28)])
    true = np.hstack([bands(5, 9, 15, 20), np.full((30, 12), blank)])
    out, true = folders(tmp_path, predicted, true, "layers = [1, 2, 3]\nignore = 255")
    found = points(out, true)
    assert (found["thickness_px", 1], found["thickness_px", None]) == ((4, 4), (15, 15))
    assert measure(out, truth=true).thickness[0].thickness_px == 7
