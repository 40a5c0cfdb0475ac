"""Where decisions are kept, and which cases they may pass to."""

import shutil

from lamina.report import write_report
from tests.report.builders import add_case, block, decide, decisions, download, report

TORN = {"case": "torn", "image": "torn.nii", "status": "failed", "message": "It is cut short."}
# The keys under which a page of Lamina 0.1.0 keeps the two cases of `study`.
RELEASED = {
    "seen": "lamina-review-9178ad2440e23a7a7f076364b3dcfc05",
    "torn": "lamina-review-9d300f22af84d10d0c50592a65983ed246f4e5a4dc76cfb27da93b2aa0b29efd",
}


def study(root, brightness=1):
    return report(root, [add_case(root, "seen", block() * brightness, block()), TORN])


def test_decisions_follow_a_moved_study_and_never_pass_to_another(tmp_path, visit):
    page = visit(study(tmp_path / "first"))
    decide(page, "a")
    decide(page, "f")
    assert decisions(page) == {"seen": "accepted", "torn": "flagged"}
    assert decisions(visit(study(tmp_path / "second", brightness=2))) == {}
    page.click("#leave-earlier")
    page.reload()
    assert (decisions(page), page.is_hidden("#earlier")) == ({}, True)

    moved = (tmp_path / "first").rename(tmp_path / "moved")
    visit(write_report(moved / "masks", moved / "report.html").page)
    assert decisions(page) == {"seen": "accepted"}
    page.click("#take-earlier")
    assert decisions(page) == {"seen": "accepted", "torn": "flagged"}


def test_what_a_released_page_kept_is_not_lost(tmp_path, visit):
    page = visit(study(tmp_path))
    for key in RELEASED.values():
        page.evaluate("""key => localStorage[key] = '{"decision":"flagged","note":"old"}'""", key)
    page.reload()
    assert (decisions(page), page.input_value("#note")) == ({"seen": "flagged"}, "old")
    page.click("#take-earlier")  # a failed case's may be another study's
    assert decisions(page) == {"seen": "flagged", "torn": "flagged"}


def test_a_saved_review_opens_in_another_browser_and_outlasts_the_next(tmp_path, visit):
    rows = [add_case(tmp_path, name, block(), block()) for name in "xy"]
    page = visit(report(tmp_path, rows))
    decide(page, "f")
    page.fill("#note", "too wide")
    download(page, tmp_path / "masks/review.csv")
    page.evaluate("localStorage.clear()")
    visit(report(tmp_path, rows))
    assert (decisions(page), page.input_value("#note")) == ({"x": "flagged"}, "too wide")

    add_case(tmp_path / "edited", "x", block(), block(width=3))
    shutil.copytree(tmp_path / "edited/masks", tmp_path / "masks/corrected")
    visit(write_report(tmp_path / "masks/review.csv", tmp_path / "again.html").page)
    assert (page.inner_text("#prediction figcaption"), decisions(page)) == ("Correction", {})

    add_case(tmp_path, "x", block(), block(width=9))  # a second model's
    visit(report(tmp_path, rows))
    assert decisions(page) == {}
    page.keyboard.press("n")
    decide(page, "a")
    saved = download(page, tmp_path / "masks/review.csv")
    assert [(row["decision"], row["label"]) for row in saved] == [
        ("flagged", "corrected/x.nii.gz"),
        ("accepted", "y.nii.gz"),
    ]
