"""Folders that Lamina 0.1 wrote, whose records hold no digest of their scans."""

import hashlib
import json
import shutil

import pytest

from tests.prediction.project import Project, noise, save


@pytest.fixture
def old(project):
    for row in project.predict().rows:
        scan, file = project.scans / row["label"], project.out / ".lamina" / f"{row['case']}.json"
        stamps = [(str(scan.resolve()), scan.stat().st_size, scan.stat().st_mtime_ns)]
        facts = (row["model"], "(None, False, True, 'auto')", "same", row["case"], [scan.name])
        key = hashlib.sha256(ascii((*facts, stamps)).encode()).hexdigest()
        files = json.loads(file.read_text())["files"]
        file.write_text(json.dumps({"key": key, "row": row, "files": files}))
    (project.out / ".lamina" / "listed").unlink()
    return project


def test_finished_cases_are_skipped_and_typed_cells_kept(old):
    old.fill("a", eye="OD")
    save(old.scans / "c.nii.gz", noise(9))
    assert old.predict().skipped == 2 and old.rows()["a"]["eye"] == "OD"
    old.assert_true()


def test_after_a_move_edited_and_reviewed_masks_are_confirmed_and_kept(old):
    work, review = old.draw("a.nii.gz"), old.review(b="accepted").read_bytes()
    moved = Project(shutil.copytree(old.root, old.root.with_name("moved")))
    save(moved.scans / "c.nii.gz", noise(9))
    before = (moved.out / "c.nii.gz").read_bytes()
    assert [row["case"] for row in moved.predict().failures] == ["c"]
    kept = [(moved.out / name).read_bytes() for name in ("a.nii.gz", "review.csv", "c.nii.gz")]
    assert kept == [work, review, before]
    assert moved.predict().skipped == 2
