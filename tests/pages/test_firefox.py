"""The main path of each page, in Firefox."""

import shutil

import numpy as np
import pytest

import lamina
from lamina.labelling import review
from lamina.outlining import sam
from lamina.report import write_report
from tests.labelling.builders import dice
from tests.pages.firefox import firefox
from tests.pages.hands import SHAPE, picture
from tests.pages.test_box import ORGAN, Threshold
from tests.pages.test_review import cohort_of, lesion
from tests.report.builders import TWO_LABELS, save

pytestmark = [pytest.mark.slow, pytest.mark.browser]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if (program := shutil.which("firefox-esr")) is None:
        pytest.skip("firefox-esr is not on PATH")
    with firefox(program, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def begin(tab, address):
    """Open a page. Gives a function that drags through points [column, row] of the slice."""
    tab.command("Navigate", url=address)
    tab.settle()
    tab.click("#closeup")
    middle, pane = tab.box("#prediction")
    size = np.array(SHAPE[:2])

    def drag(*points, **options):
        tab.drag(*(middle + (point - size / 2) * min(pane / size) for point in points), **options)

    return drag


def test_a_box_a_polygon_and_the_fill_between_them(tab, tmp_path, serve, monkeypatch):
    monkeypatch.setattr(sam, "BoxSegmenter", Threshold)
    monkeypatch.setattr(sam, "weights_folder", lambda *_: tmp_path)
    Threshold.may_answer.set()
    save(tmp_path / "scans/a.nii.gz", lesion() * 200)
    (tmp_path / "scans/dataset.toml").write_text(TWO_LABELS)
    reader = serve(tmp_path / "scans")
    drag = begin(tab, f"{reader.url}#0-own-0-1")
    tab.click("#tools [value=box]")
    drag((7, 5), (15, 12), (23, 19))
    tab.wait("#hint", "Click what is missing")
    tab.press("Shift+ArrowDown")
    tab.wait("#slice-text", "3 / 5")
    tab.press("ArrowDown", "p")
    tab.wait("#slice-text", "4 / 5")
    for corner in [(10, 8), (20, 8), (20, 16), (10, 16), (10, 8)]:
        drag(corner)
    tab.click("#tools [value=between]")
    tab.click("#fill-slices")
    tab.wait("#fill-seen", "1 of 1")
    tab.settle()
    tab.click("#keep-fill")
    tab.wait("#notice", "The fill is kept")
    masks = [reader.look(case="a", slice=n)["drawn"].reshape(SHAPE[1::-1]) for n in (1, 2, 3)]
    assert np.array_equal(masks[0], picture(ORGAN, rest=0))
    assert all(dice(mask == 1, picture(ORGAN) == 1) > 0.9 for mask in masks)


def test_a_case_is_corrected_noted_accepted_and_reported(tab, tmp_path, serve):
    folder = cohort_of(tmp_path, "ab")
    drag = begin(tab, serve(folder, review, reader="AB").url)
    tab.wait("#tables td", "4.8")
    tab.press("b")
    drag((5, 12), (15, 12), (25, 12), button=2)  # a brush of 5 erases 5 × 10 voxels of 0.02 ml
    tab.wait("#tables td", "3.8")
    tab.click("#note")
    tab.press(*"thin", "Control+Enter")
    tab.wait("#name", "b")
    case = lamina.open_cohort(folder)["a"]
    assert (case.qc_status, case.decision, case.note) == ("corrected", "accepted", "thin")

    tab.command("Navigate", url=write_report(folder, tmp_path / "report.html").page.as_uri())
    tab.wait("#viewer[aria-busy=false]")
    tab.press("n")
    tab.wait("#reading", "thin")
    assert tab.read("#tables td") == "3.8"
    tab.wait("#viewer[aria-busy=false]")
    tab.drag(tab.box("#prediction")[0])
    assert tab.read("#probe").startswith("value 90")  # erased, on the scan
