import pytest

from lamina import measure
from lamina.measures import agreement
from tests.scoring.masks import block, save_nifti


def test_icc_matches_the_example_of_shrout_and_fleiss():
    judges = [9, 6, 8, 7, 10, 6], [2, 1, 4, 1, 5, 2], [5, 3, 6, 2, 6, 4], [8, 2, 8, 6, 9, 7]
    assert agreement.icc(*judges) == pytest.approx(0.29, abs=0.005)
    assert agreement.icc([1, 2, 3], [1, 2, 3]) == 1
    assert agreement.icc([4, 4], [4, 4]) is None


def test_bias_and_limits_by_hand():
    assert agreement.limits([11, 22, 33], [10, 20, 30]) == pytest.approx((2 - 1.96, 2 + 1.96))
    assert agreement.limits([1], [2]) is None


def test_volumes_and_ejection_fractions_against_the_truth(tmp_path):
    sizes = {"1_frame01": (10, 10), "1_frame09": (5, 4), "2_frame01": (8, 10), "2_frame07": (4, 5)}
    for name, (predicted, true) in sizes.items():
        for path, size in ((f"out/patient00{name}", predicted), (f"true/patient00{name}_gt", true)):
            voxels = block((0, size), (1, 11), (1, 5), label=3)
            save_nifti(tmp_path / f"{path}.nii", voxels, (2, 5, 10))
    save_nifti(tmp_path / "out/patient003_frame01.nii", voxels)
    result = measure(tmp_path / "out", truth=tmp_path / "true")
    found = {(row.quantity, row.label): row for row in result.agreement}
    volume, ejection = found["volume_ml", 3], found["lv_ejection_fraction_percent", None]
    assert (volume.count, volume.bias, volume.mean_absolute_error) == pytest.approx((4, -2, 4))
    assert [point[1:] for point in ejection.points] == [(50, pytest.approx(60)), (50, 50)]
    assert "patient003_frame01" in result.notes[-1]


def test_a_missed_label_counts_as_no_volume(tmp_path):
    cube = block((1, 11), (1, 11), (1, 2))
    predicted = save_nifti(tmp_path / "a.nii", cube * 0)
    (row,) = measure(predicted, truth=save_nifti(tmp_path / "b.nii", cube)).agreement
    assert row.bias == pytest.approx(-0.1)
