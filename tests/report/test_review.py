import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from lamina.datasets import check, open_dataset
from tests.report.builders import add_case, block, cells, decide, download, names, report

SCRIPT = "<script>window.ran=1</script><img src=x onerror='window.ran=1'><!--"


def queue(root):
    rows = [
        add_case(root, name, block() * (n + 1), block(), review_score=score, reasons=why)
        for n, (name, score, why) in enumerate(
            [("calm", 0.1, ""), ("odd", 0.9, "Too small; In two pieces"), ("fair", 0.5, "")]
        )
    ]
    failed = {
        "case": "torn",
        "image": "torn.nii",
        "status": "failed",
        "message": "It is cut short.",
    }
    return [failed, *rows]


def test_cases_are_queued_by_score_with_reasons_measurements_and_failures(tmp_path, visit):
    page = visit(report(tmp_path, queue(tmp_path)))
    assert names(page) == ["odd", "fair", "calm", "torn"]
    assert page.locator("#reasons li").all_text_contents() == ["Too small", "In two pieces"]
    assert cells(page, "Volume, ml")[0][1] == "0.36"  # 6 × 4 × 3 voxels of 5 mm³
    assert "not a medical device" in page.inner_text("header")
    page.fill("#search", "PIECES")
    assert names(page) == ["odd"]
    page.fill("#search", "")
    page.click("#show-failed")
    assert names(page) == ["torn"]
    assert page.inner_text("#failure") == "It is cut short."
    assert page.is_disabled("#accepted")


def test_decisions_outlive_a_reload_but_not_a_new_mask(tmp_path, visit):
    rows = queue(tmp_path)
    page = visit(report(tmp_path, rows))
    page.fill("#note", "a flap, perhaps")  # the letters of shortcuts
    page.click("#flagged")
    page.keyboard.press("Enter")
    decide(page, "a")
    page.reload()
    assert page.inner_text("#name") == "calm"
    assert page.inner_text("#progress") == "2 of 4 cases reviewed"

    add_case(tmp_path, "fair", block() * 3, block(width=9))
    report(tmp_path, rows)
    page.reload()
    saved = download(page, tmp_path / "review.csv")
    assert [(row["case"], row["decision"], row["note"]) for row in saved] == [
        ("odd", "flagged", "a flap, perhaps")
    ]


def test_the_saved_list_trains_only_on_accepted_and_corrected_masks(tmp_path, visit):
    page = visit(report(tmp_path, queue(tmp_path)))
    decide(page, "f")
    page.keyboard.press("n")
    decide(page, "a")
    download(page, tmp_path / "masks/review.csv")
    fatal = [p for p in check(open_dataset(tmp_path / "masks/review.csv")).problems if p.fatal]
    assert [problem.file.parts[-2:] for problem in fatal] == [("corrected", "odd.nii.gz")]

    add_case(tmp_path / "edited", "odd", block(), block(width=10))
    shutil.copytree(tmp_path / "edited/masks", tmp_path / "masks/corrected")
    dataset = open_dataset(tmp_path / "masks/review.csv")
    sizes = {case.name: np.count_nonzero(dataset.read(case)[1].voxels) for case in dataset.cases}
    assert sizes == {"odd": 10 * 4 * 3, "fair": 6 * 4 * 3}
    assert dataset.description.labels == {1: "first", 2: "second"}


@pytest.mark.parametrize("text", [SCRIPT, "=1+1"], ids=["script", "formula"])
def test_users_text_stays_text(tmp_path, visit, text):
    row = add_case(tmp_path, "a", block(), block(), truth=block(), reasons=text, patient=text)
    page = visit(report(tmp_path, [row | {"case": text}], f'[labels]\n1 = "{text}"'))
    # A case's name is also a file's, so it may have lost some characters.
    (name,) = (case.name for case in open_dataset(tmp_path / "masks").cases)
    assert page.text_content("#name") == name
    assert page.text_content("#reasons") == text
    assert page.locator("#legend > button").text_content() == text
    page.fill("#note", '@SUM(1,2);"=3"')
    page.click("#accepted")
    page.click("#show-summary")
    assert cells(page, "Scores")[0][0] == text
    assert page.evaluate("window.ran") is None
    assert page.locator("img").count() == 0

    (saved,) = download(page, tmp_path / "masks/review.csv")
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in saved.values())
    (case,) = open_dataset(tmp_path / "masks/review.csv").cases
    assert (case.name, case.patient, case.extra["note"]) == (name, text, '@SUM(1,2);"=3"')


def test_the_summary_has_scores_worst_cases_and_agreement(tmp_path, visit):
    rows = [
        add_case(tmp_path, f"w{width}", block(), block(width=width), truth=block(width=6))
        for width in (6, 2, 4)
    ]
    page = visit(report(tmp_path, rows))
    page.click("#show-summary")
    # Dice is 2w / (w + 6): 1, 0.5 and 0.8. A resample can hold any one case three times.
    assert cells(page, "Scores")[0][:3] == ["first", "3", "0.767 (0.500 to 1.000)"]
    assert [row[:2] for row in cells(page, "Worst cases")] == [
        ["w2", "0.500"],
        ["w4", "0.800"],
        ["w6", "1.000"],
    ]
    # The volumes differ by 0, −0.24 and −0.12 ml: a bias of −0.12 and a deviation of 0.12.
    plot = page.locator(".plots section").first
    assert plot.locator(".value").all_text_contents() == ["-0.12", "-0.355", "0.115"]
    lowest = max(plot.locator(".point").all(), key=lambda point: point.bounding_box()["y"])
    lowest.click()
    expect(page.locator("#name")).to_have_text("w2")
