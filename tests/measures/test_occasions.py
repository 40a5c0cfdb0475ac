"""Parts are joined, conditions get a row each, and only true repeats are averaged."""

import numpy as np
import pytest

from lamina import measure
from lamina.measures.occasions import in_order
from tests.measures.ventricles import STEPS, VOXEL_ML, cine, lv_ml, stack, study
from tests.scoring.masks import block, save_nifti

BEAT = cine(26, 20)
LESION = '[labels]\n1 = "lesion"'


def lesion(width, shape=(16, 14, 6)):
    return block((2, 2 + width), (2, 7), (1, 3), shape=shape)  # 10 voxels for each of its width


def sizes(visits):
    return [round(row.values["lesion_volume_ml"] / VOXEL_ML / 10, 6) for row in visits]


@pytest.mark.parametrize("cuts", [[(0, 6), (6, 12)], [(8, 12), (0, 3), (3, 8)], [(0, 7), (5, 12)]])
def test_parts_of_a_stack_give_the_whole_heart(tmp_path, cuts):
    parts = {f"s{n}": (BEAT[:, :, a:b], "P", a) for n, (a, b) in enumerate(cuts)}
    parts["s0"] = (np.pad(parts["s0"][0], ((0, 8), (0, 0), (0, 0), (0, 0))), *parts["s0"][1:])
    (visit,) = measure(study(tmp_path, parts, "patient")).visits
    assert (visit.qc_status, len(visit.cases)) == ("unreviewed", len(cuts))
    found = visit.values["lv_edv_ml"], visit.values["lv_esv_ml"]
    assert found == pytest.approx((lv_ml(stack(26)), lv_ml(stack(20))))


def test_a_part_that_is_stored_backwards_is_joined_too(tmp_path):
    root = study(tmp_path, {"a": (BEAT[:, :, :6], "P"), "b": (BEAT[:, :, 6:], "P", 6)}, "patient")
    affine = np.diag([*STEPS, 1.0])
    affine[2, 2:] = -8, 88
    save_nifti(root / "b.nii", BEAT[:, :, :5:-1], affine=affine)
    assert measure(root).visits[0].values["lv_edv_ml"] == pytest.approx(lv_ml(stack(26)))


@pytest.mark.parametrize("rest", [(BEAT[:, :, 9:], "P", 9), (BEAT[:, :, 8:, [0, 1, 0]], "P", 8)])
def test_parts_that_do_not_fit_give_no_number(tmp_path, rest):
    visits = measure(study(tmp_path, {"a": (BEAT[:, :, :8], "P"), "b": rest}, "patient")).visits
    assert all(not row.values and row.findings[0].code == "stack_in_parts" for row in visits)


def test_an_organ_in_two_scans_counts_once_and_whole(tmp_path):
    liver = block((2, 9), (2, 9), (1, 11), shape=(16, 14, 12))
    parts = {"a": (liver[..., :6], "P"), "b": (liver[..., 6:], "P", 6)}
    (visit,) = measure(study(tmp_path, parts, "patient", '[labels]\n1 = "liver"')).visits
    assert visit.values == {"liver_volume_ml": pytest.approx(490 * VOXEL_ML)}


def test_a_heart_that_moved_between_two_scans_is_not_one_long_heart(tmp_path):
    masks = {"a": (BEAT[:, :, :10], "P"), "b": (BEAT[:, :, :10], "P", 6)}
    for visit in measure(study(tmp_path, masks, "patient")).visits:
        assert visit.values.get("lv_edv_ml") in (None, pytest.approx(lv_ml(stack(26))))


@pytest.mark.parametrize(
    ("column", "cells", "names"),
    [
        ("visit_day", ("0", "180"), "ab"),
        ("date", ("2024-01-31", "2024-02-01"), "ab"),
        ("visit,visit_day", ("V1,0", "V1,3"), "ab"),
        ("condition", ("fed", "fasted"), "ab"),
        ("phase", ("arterial", "portal"), "ab"),
        ("phase", ("ED", "ES"), "ab"),
        ("state", ("cold", "warm"), "ab"),
        ("kind", ("rest", "stress"), "ab"),
        ("site", ("x", "x"), ("a_supine", "a_prone")),
        ("site", ("x", "x"), ("a_frame01", "a_frame09")),
    ],
)
def test_scans_that_differ_get_a_row_each(tmp_path, column, cells, names):
    masks = {
        name: (lesion(n), f"P,{cell}") for name, n, cell in zip(names, (2, 4), cells, strict=True)
    }
    assert sizes(measure(study(tmp_path, masks, f"patient,{column}", LESION)).visits) == [2, 4]


def test_repeats_are_averaged_unless_they_cover_another_place(tmp_path):
    masks = {"a": (lesion(2), "P,5,x"), "b": (lesion(4), "P,,y", 1), "c": (lesion(9), "P,5,x", 40)}
    visits = measure(study(tmp_path, masks, "patient,visit_day,operator", LESION)).visits
    assert sizes(visits) == [3, 9] and "Means of 2" in visits[0].note
    assert visits[0].covariates["operator"] == "x|y"


def test_a_condition_changes_against_itself(tmp_path):
    cells = ["V1,rest", "V1,stress", "V2,stress", "V2,rest"]
    masks = {
        f"c{n}": (lesion(w), f"P,{own}")
        for n, (w, own) in enumerate(zip((2, 5, 9, 3), cells, strict=True))
    }
    visits = measure(study(tmp_path, masks, "patient,visit,condition", LESION)).visits
    changes = {row.condition: row.changes["lesion_volume_ml"] / VOXEL_ML for row in visits[2:]}
    assert changes == pytest.approx({"stress": 40, "rest": 10})
    assert [row.visit_number for row in visits] == [1, 1, 2, 2]


def test_two_structures_of_one_name_both_count(tmp_path):
    voxels = lesion(2) + block((9, 13), (2, 7), (1, 3), label=2)
    root = study(tmp_path, {"a": voxels}, labels='[labels]\n1 = "Lesion"\n2 = "lesion"')
    assert sizes(measure(root).visits) == [6]


@pytest.mark.parametrize(
    ("column", "cells", "days"),
    [
        ("visit_day", ("20240201", "20240131"), [0, 1]),
        ("visit", ("2024-03-01", "2024-02-28"), [0, 2]),
        ("visit", ("13/04/2024", "03/04/2024"), [0, 10]),
        ("visit", ("Day 14", "day -7"), [0, 21]),
        ("visit,visit_day", ("V2,-999", "V1,0"), [0, None]),
        ("visit,date", ("V2,1900-01-01", "V1,2024-01-01"), [0, None]),
    ],
)
def test_true_days_and_order(tmp_path, column, cells, days):
    masks = {
        name: (lesion(n), f"P,{cell}") for name, n, cell in zip("ab", (4, 2), cells, strict=True)
    }
    visits = measure(study(tmp_path, masks, f"patient,{column}", LESION)).visits
    assert sizes(visits) == [2, 4] and [row.days_since_first for row in visits] == days


@pytest.mark.parametrize(
    "visits",
    [
        "baseline, week 2, Month 1, w12, 1 year, final",
        "Screening, BL, 3M, 6 months, 1.5 years, EOT",
        "V1, v2, Visit 3, V10",
        "2, 10",
        "T0, T1, T2",
        "pre, post",
        "V1, V2, follow-up",
        "pre-op, post-op",
        "baseline, follow-up 1, FU2",
        "first, 2nd, third",
        "Visit I, Visit II, Visit IV",
        "C1D1, C1D15, C2D1",
        "ses-M00, ses-M06, ses-M12",
        "Dec 2023, January 2024, Apr 2024",
        "2019-12-31, 20200101, 2 Jan 2020",
        "S-ffffffff rest, S-00000000 stress",
    ],
)
def test_names_put_visits_in_order(visits):
    names = visits.split(", ")
    order = in_order([(name, None) for name in reversed(names)])
    assert order.known and [name for name, _ in order.visits] == names


@pytest.mark.parametrize(
    "visits",
    [
        "a, b",
        "visit 3, week 2",
        "S-00000001, S-00000002",
        "baseline, x",
        "pre, post, month 3",
        "baseline, EOT, follow-up",
    ],
)
def test_other_names_do_not(visits):
    assert not in_order([(name, None) for name in visits.split(", ")]).known
