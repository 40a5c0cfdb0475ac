"""Reviews and records in the formats of Lamina 0.1. tests/promises has those that it wrote."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from lamina import LaminaError, open_cohort
from lamina.cohort import open_for_training
from lamina.core.files import digest, write_csv
from lamina.datasets import assign_splits
from tests.prediction.project import Project, noise, read_csv, save, voxels_of

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


def statuses(project):
    return [case.qc_status for case in open_cohort(project.out).cases]


def trained_on(path):
    return {c.name for c in assign_splits(open_for_training(path)).cases if c.split == "train"}


def rewrite_record(project, name, change):
    file = project.out / ".lamina" / f"{name}.json"
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


@pytest.mark.parametrize("digests", [True, False])
def test_an_acceptance_does_not_pass_to_a_newer_mask(project, digests):
    project.predict()
    review = project.review(digests, a="accepted", b="flagged")
    away = review.rename(project.root / "review.csv")
    project.predict("retrained")
    away.rename(review)
    assert statuses(project) == ["unreviewed", "flagged", "unreviewed"]
    project.predict()
    assert statuses(project)[0] == ("accepted" if digests else "unreviewed")


def test_an_acceptance_does_not_pass_to_another_study_even_where_the_masks_are_equal(project):
    other = Project.make(project.root.with_name("other"))
    for study, seed in (project, 1), (other, 2):
        save(study.scans / "a.nii.gz", noise(seed) // 10)  # nothing to find
        study.predict()
    assert (project.out / "a.nii.gz").read_bytes() == (other.out / "a.nii.gz").read_bytes()
    shutil.copy(project.review(a="accepted"), other.out)
    assert (statuses(project)[0], statuses(other)[0]) == ("accepted", "unreviewed")


def test_an_older_review_that_is_saved_again_loses_no_later_decision(project):
    project.predict()
    older = project.review(a="accepted").read_bytes()
    open_cohort(project.out)
    project.review(a="flagged", b="accepted")
    open_cohort(project.out).exclude("c", "artefact")
    (project.out / "review.csv").write_bytes(older)
    assert statuses(project) == ["flagged", "accepted", "excluded"]
    logged = len(open_cohort(project.out).history())
    assert logged == len(open_cohort(project.out).history()) == 4


@pytest.mark.parametrize("decision", ["accepted", "flagged", ""])
def test_a_correction_counts_whatever_the_review_says_of_the_prediction(project, decision):
    project.predict()
    project.draw("corrected/a.nii.gz")
    case = open_cohort(project.review(a=decision))["a"]
    assert case.qc_status == "corrected" and np.array_equal(voxels_of(case.label), noise(99) > 50)


def test_a_review_trains_on_what_was_seen_and_never_on_a_copy_of_a_flagged_mask(project):
    project.predict()
    review = project.review(a="flagged", b="accepted")
    (project.out / "corrected").mkdir()
    shutil.copy(project.out / "a.nii.gz", project.out / "corrected")
    assert trained_on(review) == {"b"} and trained_on(project.out) == {"b", "c"}
    project.draw("corrected/a.nii.gz")
    assert trained_on(review) == {"a", "b"}


def test_a_correction_that_a_review_rejected_waits_for_another(project):
    project.predict()
    project.draw("corrected/a.nii.gz")
    review = project.review(a="flagged", b="accepted")
    rows = read_csv(review)
    rows[0]["rejected"] = f"m{digest([project.out / 'corrected/a.nii.gz'])}"
    write_csv(review, list(rows[0]), rows)
    assert trained_on(review) == {"b"}
    project.draw("corrected/a.nii.gz", seed=7)
    assert trained_on(review) == {"a", "b"}


def test_a_misspelt_decision_is_refused(project):
    project.predict()
    with pytest.raises(LaminaError, match="gives a the decision 'acepted'"):
        open_cohort(project.review(a="acepted"))


def test_what_an_earlier_predict_only_said_in_words_withholds_now(project):
    project.predict()
    said = {
        "a": {"message": "a.nii.gz: it is CT, and the model learned MR. Check its mask with care."},
        "b": {
            "review_score": 0.9,
            "reasons": "The scan is unlike the training scans: it is noisier",
        },
        "c": {
            "review_score": 0.3,
            "reasons": "The scan is unlike the training scans: it is noisier",
        },
    }
    for name, cells in said.items():
        rewrite_record(
            project,
            name,
            lambda new, cells=cells: (
                {key: new[key] for key in ("key", "files", "scan", "format")}
                | {"row": new["row"] | cells}
            ),
        )
    assert statuses(project) == ["withheld", "withheld", "unreviewed"]
    assert project.predict().skipped == 3 and statuses(project)[:2] == ["withheld"] * 2


@pytest.fixture
def undigested(project):
    """A folder whose records know their scans only by path and date."""
    for row in project.predict().rows:
        scan = project.scans / row["label"]
        stamps = [(str(scan.resolve()), scan.stat().st_size, scan.stat().st_mtime_ns)]
        facts = (row["model"], "(None, False, True, 'auto')", "same", row["case"], [scan.name])
        old = {"key": hashlib.sha256(ascii((*facts, stamps)).encode()).hexdigest(), "row": row}
        rewrite_record(project, row["case"], lambda new, old=old: old | {"files": new["files"]})
    (project.out / ".lamina" / "listed").unlink()
    return project


def test_finished_cases_are_skipped_and_typed_cells_kept(undigested):
    undigested.fill("a", eye="OD")
    save(undigested.scans / "c.nii.gz", noise(9))
    assert undigested.predict().skipped == 2 and undigested.rows()["a"]["eye"] == "OD"
    undigested.assert_true()


def test_after_a_move_edited_and_reviewed_masks_are_confirmed_and_kept(undigested):
    work = undigested.draw("a.nii.gz")
    undigested.review(digests=False, b="accepted")
    moved = Project(shutil.copytree(undigested.root, undigested.root.with_name("moved")))
    save(moved.scans / "c.nii.gz", noise(9))
    assert not moved.predict().failures
    assert (moved.out / "a.nii.gz").read_bytes() == work
    assert np.array_equal(voxels_of(moved.out / "c.nii.gz"), noise(9) > 30)
    assert statuses(moved) == ["corrected", "accepted", "unreviewed"]
    assert moved.predict().skipped == 3
