from collections import Counter

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial.distance import cdist

from lamina import Geometry, LabelMap, LaminaError
from lamina.core.description import Description
from lamina.scoring import overlap, statistics
from lamina.scoring.case_scores import score_case
from tests.scoring.masks import block


def score(prediction, truth, geometry=None, protocol="standard", tolerance=None, **described):
    geometry = geometry or Geometry(truth.shape[:3], np.diag([1.0, 2.0, 5.0, 1.0]))
    masks = LabelMap(prediction, geometry), LabelMap(truth, geometry)
    return score_case(*masks, Description(**described), protocol, tolerance=tolerance).rows


def blobs(seed, shape):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return (field > np.quantile(field, 0.9)).astype(np.uint8)


def test_overlap_by_hand():
    (row,) = score(block((2, 8), (2, 6), (1, 3)), block((4, 8), (2, 6), (1, 4)))
    assert (row.predicted_voxels, row.true_voxels, row.shared_voxels) == (48, 48, 32)
    assert (row.dice, row.iou, row.recall) == pytest.approx((2 / 3, 1 / 2, 2 / 3))
    assert row.pixel_accuracy == pytest.approx(1 - 32 / (16 * 14 * 6))
    assert overlap.dice(np.array([1, 1, 0], bool), np.array([0, 1, 0], bool)) == 2 / 3
    assert overlap.iou(np.zeros(3, bool), np.zeros(3, bool)) is None


def test_two_voxels_are_as_far_apart_as_pythagoras_says():
    (row,) = score(block((1, 2), (1, 2), (1, 2)), block((4, 5), (3, 4), (1, 2)), tolerance=4.9)
    assert (row.hd95, row.mean_surface_distance, row.surface_dice, row.unit) == (5, 5, 0, "mm")


def test_census_matches_plain_counting_across_chunks(monkeypatch):
    monkeypatch.setattr(overlap, "_CHUNK_VOXELS", 300)
    values = np.array([0, -3, 7, 2**24 + 5])
    a, b = (values[blobs(n, (9, 12, 11)) + 2 * blobs(n + 5, (9, 12, 11))] for n in (0, 1))
    found = overlap.count_overlap(a, b)
    assert found.pairs == Counter(zip(a.ravel().tolist(), b.ravel().tolist(), strict=True))
    for value, box in found.boxes.items():
        assert box == ndimage.find_objects(((a == value) | (b == value)).astype(int))[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(50, 44, 12), (90, 70)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.slow
def test_matches_monai(shape, order):
    import torch
    from monai import metrics

    spacing = (0.7, 1.3, 4.0)[: len(shape)]
    masks = [np.asarray(blobs(seed, shape), order=order) for seed in (1, 2)]
    masks[1][shape[0] // 3 :] = 0  # so that some voxels are far from the other border
    grid = Geometry.unoriented((*shape, 1)[:3], spacing)
    (row,) = score(*map(np.atleast_3d, masks), grid, tolerance=2.5)
    tensors = [torch.from_numpy(mask.copy())[None, None].float() for mask in masks]
    options = {"include_background": True, "spacing": spacing}
    expected = (
        metrics.compute_dice(*tensors),
        metrics.compute_iou(*tensors),
        metrics.compute_hausdorff_distance(*tensors, percentile=95, **options),
        metrics.compute_average_surface_distance(*tensors, symmetric=True, **options),
        metrics.compute_surface_dice(*tensors, [2.5], **options),
    )
    found = (row.dice, row.iou, row.hd95, row.mean_surface_distance, row.surface_dice)
    assert found == pytest.approx([value.item() for value in expected], rel=1e-5)


@pytest.mark.parametrize("offsets", [None, (0, 2, 4, 6, 15, 17, 19, 21)])
@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_sheared_and_uneven_grids_match_every_pair_of_points(offsets, protocol):
    masks = [blobs(seed, (30, 24, 8)) for seed in (3, 4)]
    for mask in masks:
        mask[:, :, 0] = 0
    affine = np.array([[0.8, 0, 0, 9], [0, 1.1, 1.8, -4], [0, 0, 2.4, 2], [0, 0, 0, 1]])
    points = [np.argwhere(m > ndimage.binary_erosion(m)).astype(float) for m in masks]
    if protocol == "standard":
        for side in points if offsets else ():
            side[:, 2] = np.array(offsets)[side[:, 2].astype(int)] / 3
        points = [side @ affine[:3, :3].T for side in points]
    there, back = (cdist(*points).min(axis=axis) for axis in (1, 0))
    (row,) = score(*masks, Geometry((30, 24, 8), affine, slice_offsets_mm=offsets), protocol)
    directed = max(np.percentile(there, 95), np.percentile(back, 95))
    pooled = np.percentile([*there, *back], 95)
    assert row.hd95 == pytest.approx(directed if protocol == "standard" else pooled)
    assert row.mean_surface_distance == pytest.approx(np.mean([*there, *back]))


def test_empty_masks_in_both_protocols():
    organ, empty = block((2, 5), (2, 5), (1, 3)), block(label=0)

    def brief(*arguments, **options):
        return [(row.outcome, row.dice, row.hd95) for row in score(*arguments, **options)]

    assert brief(empty, organ) == [("missed", 0, pytest.approx(np.linalg.norm([16, 28, 30])))]
    assert brief(organ, empty) == [("spurious", 0, None)]
    assert brief(empty, empty) == []
    assert brief(empty, organ, protocol="paper") == [("missed", 0, 0)]
    assert brief(organ, empty, protocol="paper") == [("spurious", 1, 0)]


def test_background_and_ignored_voxels_count_for_nothing():
    truth = block((2, 6), (2, 6), (1, 3)) + block((10, 16), label=255) + block((8, 10), label=8)
    prediction = block((2, 6), (2, 6), (1, 3)) + block((12, 16))
    (row,) = score(prediction, truth, background=(0, 8), ignore=255)
    assert (row.label, row.dice, row.hd95, row.pixel_accuracy) == (1, 1, 0, 1)


def test_frames_are_scored_apart():
    a, b = block((2, 6), (2, 6), (1, 3)), block((4, 8), (2, 6), (1, 3))
    rows = score(np.stack([a, a], 3), np.stack([a, b], 3))
    assert [(row.frame, row.dice) for row in rows] == [(1, 1), (2, 0.5)]
    with pytest.raises(LaminaError, match="2 frames"):
        score(np.stack([a, a], 3), a)


def test_intervals_resample_patients_not_rows():
    values = np.random.default_rng(0).normal(size=60)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    once = statistics.interval(values, range(60))
    assert once == pytest.approx(tuple(expected), abs=0.02)
    assert statistics.interval(values.repeat(9), np.arange(60).repeat(9)) == pytest.approx(once)
    assert statistics.interval([1, 2], ["a", "a"]) is None


def test_the_paired_test_by_hand_and_against_student():
    gains = dict(enumerate([3, 2, 1, -1]))  # of 16 sign patterns, the sums ±7, ±5 and ±5 reach 5
    assert statistics.paired_test(gains, dict.fromkeys(range(9), 0)) == (6 / 16, 1.25, 4)
    assert statistics.paired_difference({"a": 1}, {"a": 0}) == (1, None, 1, 1)
    a, b = np.random.default_rng(1).normal([[0.3], [0]], size=(2, 60))
    expected = stats.ttest_rel(a, b)
    found = statistics.paired_difference(dict(enumerate(a)), dict(enumerate(b)))
    assert found.p_value == pytest.approx(expected.pvalue, abs=0.01)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.03)


def test_holm_by_hand():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert statistics.holm([0.7, 0.6]) == [1, 1]
