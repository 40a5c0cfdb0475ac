import shutil

import pytest

from lamina import LaminaError, LaminaWarning
from lamina.cohort.forms import review_forms
from lamina.core.files import write_csv
from lamina.datasets import assign_splits, open_dataset, open_masks
from tests.prediction.project import Project, noise, read_csv, save

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def without_digests(review):
    rows = read_csv(review)
    write_csv(review, [column for column in rows[0] if column != "digest"], rows)


def states(path):
    return {case.name: (case.author, case.flagged) for case in open_dataset(path).cases}


def trained_on(path):
    return {c.name for c in assign_splits(open_dataset(path)).cases if c.split == "train"}


@pytest.mark.parametrize("digests", [True, False])
def test_a_decision_is_refused_on_a_newer_mask(project, digests):
    project.predict()
    review = project.review(a="accepted")
    digests or without_digests(review)
    assert states(review) == {"a": ("accepted", False)}
    away = review.rename(project.root / "review.csv")
    project.predict("retrained")
    with pytest.raises(LaminaError, match=r"line 2: the decision was made on another mask"):
        open_dataset(away.rename(review))
    with pytest.warns(LaminaWarning, match="1 decision"):
        assert review_forms(open_masks(project.out))["a"].decision == ""


def test_a_decision_is_refused_in_another_study_even_where_the_masks_are_equal(project):
    other = Project.make(project.root.with_name("other"))
    for study, seed in (project, 1), (other, 2):
        save(study.scans / "a.nii.gz", noise(seed) // 10)  # nothing to find
        (study.scans / "b.nii.gz").write_bytes(bytes([seed]))
        study.predict()
    assert (project.out / "a.nii.gz").read_bytes() == (other.out / "a.nii.gz").read_bytes()
    with pytest.raises(LaminaError, match="another scan"):
        open_dataset(shutil.copy(project.review(a="accepted"), other.out))
    failed = [review_forms(open_masks(study.out))["b"].digest for study in (project, other)]
    assert failed[0] != failed[1]


def test_a_review_knows_what_the_table_says_of_its_cases(project):
    project.predict()
    review = project.review(a="accepted", b="flagged")
    project.fill("b", eye="OS", phase="ES", centre_column="2", centre_slice="1", patient="p")
    case = open_dataset(review).cases[1]
    assert (case.eye, case.phase, case.centre, case.patient) == ("left", "es", (2, 1), "p")


def test_corrections_train_and_a_model_s_masks_never_validate(project):
    project.predict()
    project.draw("c.nii.gz")
    project.draw("corrected/b.nii.gz")
    review = project.review(a="accepted", b="flagged", c="accepted")
    assert [author for author, _ in states(review).values()] == ["accepted", *["corrected"] * 2]
    cases = assign_splits(open_dataset(review)).cases
    assert [case.split for case in cases] == ["train"] * 3


def test_a_flagged_mask_is_never_trained_on_wherever_it_is_copied(project):
    project.predict()
    review = project.review(a="flagged", b="accepted")
    (project.out / "corrected").mkdir()
    shutil.copy(project.out / "a.nii.gz", project.out / "corrected")
    assert trained_on(review) == {"b"} and trained_on(project.out) == {"b", "c"}


def test_a_correction_that_is_flagged_again_waits_for_another(project):
    project.predict()
    project.draw("corrected/a.nii.gz")
    review = project.review(a="flagged", b="accepted")
    assert trained_on(review) == {"a", "b"}
    assert trained_on(project.review(review, a="flagged")) == {"b"}
    # Nor does a later review of the predictions bring it back.
    assert trained_on(project.review(c="accepted")) == {"b", "c"}
    assert trained_on(project.review(a="flagged")) == {"b", "c"}
    project.draw("corrected/a.nii.gz", seed=7)
    assert trained_on(review) == {"a", "b", "c"}


def test_a_correction_flagged_again_without_a_digest_is_not_trained_on(project):
    project.predict()
    project.draw("corrected/a.nii.gz")
    review = project.review(project.review(a="flagged", b="accepted"), a="flagged")
    without_digests(review)
    assert trained_on(review) == {"b"}


def test_corrections_stay_with_their_labels_and_their_scan(project):
    project.predict()
    project.draw("corrected/a.nii.gz")
    with pytest.raises(LaminaError, match="other labels"):
        project.predict("spleen")
    save(project.scans / "a.nii.gz", noise(8))
    with pytest.raises(LaminaError, match="drawn on a scan that has changed"):
        project.predict()
