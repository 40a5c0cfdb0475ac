from dataclasses import replace
from pathlib import Path

import pytest

from lamina import LaminaError, LaminaWarning
from lamina.core.description import Description
from lamina.datasets import Case, Dataset, assign_splits


def dataset(splits, scans=3):
    cases = [
        Case(f"{n}_{k}", (Path(f"{n}_{k}"),), Path(f"{n}_{k}_gt"), f"p{n}", split)
        for n, split in enumerate(splits)
        for k in range(scans)
    ]
    return Dataset(Path("data"), "cases.csv", Description(), tuple(cases))


def patients(data, split):
    return {case.patient for case in data.cases if case.split == split}


def test_five_folds_validate_each_patient_once_and_leave_the_test_cases():
    data = dataset(["test"] * 2 + ["valid"] + ["train"] * 9)
    validated = []
    for fold in range(5):
        divided = assign_splits(data, fold=fold)
        assert patients(divided, "test") == {"p0", "p1"}
        assert (len(patients(divided, "train")), len(patients(divided, "valid"))) == (8, 2)
        validated += patients(divided, "valid")
    assert sorted(validated) == sorted(f"p{n}" for n in range(2, 12))


def test_given_splits_stand():
    data = dataset(["train", "valid", "test"])
    assert assign_splits(data, seed=5) == data


def test_the_split_follows_the_seed_and_not_the_order_of_rows():
    data = dataset([None] * 20)
    backwards = Dataset(data.root, data.layout, data.description, data.cases[::-1])
    held_out = patients(assign_splits(data), "valid")
    assert held_out == patients(assign_splits(backwards), "valid")
    assert held_out != patients(assign_splits(data, seed=1), "valid")


def test_a_case_with_no_split_follows_its_patient_and_one_with_no_mask_is_not_trained_on():
    data = dataset(["train", "valid", "test"], scans=1)
    more = (Case("x", (Path("x"),), Path("y"), "p2"), Case("z", (Path("z"),), None, "p0", "train"))
    data = Dataset(data.root, data.layout, data.description, data.cases + more)
    assert [case.split for case in assign_splits(data).cases[3:]] == ["test", None]


def test_two_patients_give_one_each():
    with pytest.warns(LaminaWarning, match="only 2 patients"):
        divided = assign_splits(dataset(["train", "train"]))
    assert len(patients(divided, "train")) == len(patients(divided, "valid")) == 1


def test_one_patient_is_not_divided():
    with pytest.warns(LaminaWarning, match="none is held out"):
        divided = assign_splits(dataset([None, "test"]))
    assert (patients(divided, "train"), patients(divided, "valid")) == ({"p0"}, set())


@pytest.mark.parametrize(("count", "fold"), [(9, 5), (9, -1), (3, 3)])
def test_a_fold_that_does_not_exist(count, fold):
    with pytest.raises(LaminaError, match=f"no fold {fold}"):
        assign_splits(dataset([None] * count), fold=fold)


def made(data, patient, **facts):
    """`data` with these facts for the first mask of `patient`."""
    first = next(case for case in data.cases if case.patient == patient)
    return replace(data, cases=tuple(replace(c, **facts) if c is first else c for c in data.cases))


@pytest.mark.parametrize("author", ["corrected", "accepted", "model"])
def test_a_patient_whose_mask_began_as_a_models_trains_in_every_fold(author):
    data = made(dataset([None] * 7), "p3", author=author)
    folds = [assign_splits(data, fold=fold) for fold in range(5)]
    assert all("p3" in patients(fold, "train") - patients(fold, "valid") for fold in folds)
    assert sum(len(patients(fold, "valid")) for fold in folds) == 6
    unaware = [assign_splits(data, fold=fold, by_author=False) for fold in range(5)]
    assert sum("p3" in patients(fold, "valid") for fold in unaware) == 1


def test_a_correction_leaves_validation_but_never_the_test_split():
    data = dataset(["train", "valid", "valid", "test"])
    data = made(made(data, "p1", author="corrected"), "p3", author="corrected")
    with pytest.warns(LaminaWarning) as said:
        divided = assign_splits(data)
    assert [patients(divided, s) for s in ("train", "valid", "test")] == [
        {"p0", "p1"},
        {"p2"},
        {"p3"},
    ]
    assert "but they train" in str(said[0].message) and "3_0 are not" in str(said[1].message)


def test_a_review_alone_trains_on_all_but_its_flagged_masks():
    data = dataset(["train"] * 3, scans=1)
    data = made(made(data, "p0", author="accepted"), "p1", author="corrected")
    with pytest.warns(LaminaWarning, match="all of them train"):
        divided = assign_splits(made(data, "p2", author="corrected", flagged=True))
    assert [case.split for case in divided.cases] == ["train", "train", None]
