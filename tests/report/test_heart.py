import numpy as np
import pytest
from playwright.sync_api import expect

import lamina
from lamina.report import write_report
from tests.report.builders import BLUE, add_case, block, cells, pixels, predictions, where

VENTRICLE = '[labels]\n1 = "left ventricle"'


@pytest.fixture(scope="module")
def hearts(tmp_path_factory):
    """A cine, a pair of frames, and a pair whose predictions are empty."""
    root = tmp_path_factory.mktemp("hearts")
    cine = np.stack([block(width=width) for width in (8, 6, 4, 7)], axis=3)
    rows = [add_case(root, "cine", cine, cine, truth=cine)]
    for patient, kept in (("pair", 1), ("empty", 0)):
        for phase, width in (("ED", 10), ("ES", 3)):
            mask = block(width=width)
            rows += [add_case(root, f"{patient}_{phase}", mask, mask * kept, truth=mask)]
    cohort = lamina.open_cohort(predictions(root, rows, VENTRICLE))
    for row in rows:  # or the checks would withhold such tiny hearts
        cohort.accept(row["case"])
    return write_report(cohort.folder, root / "report.html", root / "truth").page


def test_a_cine_steps_and_plays_beside_its_curve(hearts, visit):
    page = visit(hearts)
    before = np.ptp(where(pixels(page), BLUE)[:, 1])
    assert ["Ejection fraction, %", "50.0", "50.0"] in cells(page, "Cardiac function")
    axis = page.locator("#curves .x-axis text")
    assert axis.all_text_contents() == ["1", "2", "3", "4", "Frame"]
    assert "Volume (ml)" in page.text_content("#curves .y-axis")
    axis.nth(2).click()
    expect(page.locator("#component-text")).to_have_text("3 / 4")
    assert np.ptp(where(pixels(page), BLUE)[:, 1]) / before == pytest.approx(0.5, abs=0.03)
    page.mouse.move(0, 0)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#curves .readout span")).to_have_text(
        ["Frame 4", "left ventricle 0.42 ml"]
    )
    expect(page.locator("#component-text")).to_have_text("4 / 4")

    page.evaluate("""() => {
        const text = document.getElementById("component-text");
        window.seen = [text.value[0]];
        // A frame is drawn again whenever its pane changes size.
        const note = () => seen.at(-1) === text.value[0] || seen.push(text.value[0]);
        new MutationObserver(note).observe(text, { childList: true });
    }""")
    page.keyboard.press("Space")
    page.evaluate("new Promise(done => setInterval(() => seen.length > 5 && done(), 50))")
    page.click("text=Pause")
    assert page.evaluate("seen")[:6] == [*"412341"]
    assert page.inner_text("#play") == "Play"


def test_a_point_opens_its_own_phase_and_an_empty_heart_is_named(hearts, visit):
    page = visit(hearts)
    for quantity, study, case, frame in (
        ("LV end-systolic volume", "pair", "pair_ES", None),
        ("LV end-diastolic volume", "pair", "pair_ED", None),
        ("LV end-systolic volume", "cine", "cine", "3 / 4"),
    ):
        page.click("#show-summary")
        plot = page.locator(".plots section", has=page.locator("h3", has_text=quantity))
        assert "n = 2 of 3" in plot.inner_text()
        assert "empty" in plot.locator(".left-out").inner_text()
        plot.locator(".point", has_text=study).click()
        assert page.inner_text("#name") == case
        if frame:
            expect(page.locator("#component-text")).to_have_text(frame)

    page.click("#list .name >> text=pair_ED")
    page.click("#tables :text('Open pair_ES')")
    assert page.inner_text("#name") == "pair_ES"
    page.click("#show-summary")
    assert cells(page, "Measurements")[0][1] == "2 of 3"
    page.locator("section", has_text="Hearts with missing numbers").locator("button").click()
    assert page.inner_text("#name") == "empty_ED"
    assert "No numbers" in page.inner_text("#tables")
    assert "only background" in page.inner_text("#findings")
