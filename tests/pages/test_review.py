"""What a reader does in the review page governs the table. Each test has a case to itself."""

import numpy as np
import pytest
from playwright.sync_api import expect

import lamina
from lamina.labelling import review
from tests.formats.cardiac import LONG_AXIS, save_cine, save_stack
from tests.labelling.builders import eventually
from tests.pages.hands import SHAPE, Hand, drawn, go_to, open_case, picture, settle, tool
from tests.report.builders import add_case, cells, names, predictions

VOXEL_ML = 0.02  # 2 × 2 × 5 mm
SPACING = np.diag([-2.0, -2.0, 5.0, 1.0])
LESION = (1, 8, 10, 16, 20)  # on the three middle slices
CAUSE = "The file ends after 40 bytes, so it was cut short when it was copied from the scanner."
LONG = "cardiomyopathy-registry-site-04-participant-000{}-month-6"
MARKUP = '<img src=x onerror="alert(1)"> =1+1 ü'


def lesion():
    mask = np.zeros(SHAPE, np.uint8)
    mask[10:20, 8:16, 1:4] = 1
    return mask


def cohort_of(root, cases, **rows):
    listed = [add_case(root, name, lesion() * 90, lesion(), SPACING) for name in cases]
    return predictions(root, [row | rows.get(row["case"], {}) for row in listed])


@pytest.fixture(scope="module")
def room(tmp_path_factory, serve, visit):
    cases = [*"abcdefghij", LONG.format(1), LONG.format(2), "torn"]
    scores = {"a": {"review_score": 0.2}, "c": {"review_score": 0.9}}
    torn = {"status": "failed", "label": "", "message": CAUSE}
    folder = cohort_of(tmp_path_factory.mktemp("review"), cases, torn=torn, **scores)
    reader = serve(folder, review, reader="AB")
    return visit(reader.url), reader


@pytest.fixture
def page(room):
    page, _ = room
    page.fill("#search", "")
    page.select_option("#status-filter", "")
    tool(page, "pan")
    return page


@pytest.fixture
def stored(room):
    """A case as the folder has it, once the page says that all is saved."""

    def stored(name):
        room[0].wait_for_selector("#saved[data-state=saved]")
        return lamina.open_cohort(room[1].folder)[name]

    return stored


def decide(page, button):
    """Decide the open case, and wait for the next."""
    name = page.inner_text("#name")
    page.wait_for_timeout(450)  # a quicker press would count as a slip
    page.click(button)
    expect(page.locator("#name")).not_to_have_text(name)
    settle(page)


def status(page, name):
    row = page.locator("#list li", has=page.get_by_text(name, exact=True))
    return row.locator(".badge")


def test_the_queue_is_worst_first_and_cuts_nothing(page):
    assert names(page)[:3] == ["torn", "c", "a"]
    expect(page.locator("#list li:first-child")).to_contain_text(CAUSE)
    page.fill("#search", "registry")
    assert names(page) == [LONG.format(1), LONG.format(2)]
    open_case(page, LONG.format(2))
    is_cut = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).length"
    assert page.locator("#list, #list button, #name, .title").evaluate_all(is_cut) == 0
    for part in ("#accepted", "#excluded", "#note", "#tools [value=pan]", "#slice", "#tables"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollHeight") == 650
    page.fill("#search", "")
    page.select_option("#status-filter", "failed")
    assert names(page) == ["torn"]


def test_a_failed_case_can_be_excluded_but_not_accepted(page, stored):
    open_case(page, "torn")
    expect(page.locator("#findings")).to_contain_text(CAUSE)
    assert page.is_disabled("#accepted")
    page.click("#excluded")
    page.keyboard.press("Enter")  # an exclusion needs a reason
    page.keyboard.type("no copy\n")
    expect(status(page, "torn")).to_have_text("excluded")
    assert (stored("torn").note, stored("torn").reader) == ("no copy", "AB")


def test_numbers_follow_an_edit_and_accept_keeps_the_correction(page, room, stored):
    open_case(page, "a")
    volume = page.locator("#tables tbody td").first
    expect(volume).to_have_text(f"{240 * VOXEL_ML:.1f}")
    tool(page, "polygon", 1)
    Hand(page).rectangle(16, 10, 21, 20)
    expect(volume).to_have_text(f"{290 * VOXEL_ML:.1f}")
    decide(page, "#accepted")
    assert stored("a").qc_status == "corrected"
    row = next(r for r in lamina.measure(room[1].folder).rows if (r.case, r.label) == ("a", 1))
    assert row.volume_ml == pytest.approx(290 * VOXEL_ML)


def test_undo_after_accept_takes_back_the_decision_and_no_stroke(page, room, stored):
    open_case(page, "b")
    tool(page, "brush", 2, size=1)
    Hand(page).click((2.5, 2.5))
    open_case(page, "c")
    decide(page, "#accepted")
    assert stored("c").qc_status == "accepted"
    page.keyboard.press("Control+z")
    expect(page.locator("#notice")).to_contain_text("Undone: the change to the decision on c")
    assert page.inner_text("#name") == "c"
    assert (stored("c").qc_status, stored("b").qc_status) == ("unreviewed", "corrected")
    page.keyboard.press("Control+z")
    expect(page.locator("#notice")).to_contain_text("slice 3 of b")
    assert np.array_equal(drawn(page, room[1]), picture(LESION, rest=0))


@pytest.mark.parametrize("hide", ["#masks", "#modes [value=off]", "#palette .mode >> nth=0"])
def test_hidden_labels_are_shown_before_a_case_is_accepted(page, stored, hide):
    open_case(page, "d")
    page.click("#modes [value=fill]")
    page.click(hide)
    page.wait_for_timeout(450)
    page.click("#accepted")
    expect(page.locator("#notice")).to_contain_text("Some labels were hidden")
    assert page.is_checked("#masks") and not page.locator(".mode[data-mode=off]").count()
    assert stored("d").qc_status == "unreviewed"


def test_typing_never_decides_a_case(page, room, stored):
    open_case(page, "e")
    page.wait_for_timeout(450)
    page.keyboard.type("all fine\n")
    page.click("#excluded")
    page.keyboard.press("Escape")
    page.keyboard.type(" a flaw\n")
    page.focus("#accepted")
    page.keyboard.type("all fine\n")
    page.focus("#order")
    page.select_option("#order", "given")
    page.keyboard.type("af")
    assert page.inner_text("#name") == "e" and not page.locator("dialog[open]").count()
    assert stored("e").qc_status == "unreviewed"
    assert np.array_equal(drawn(page, room[1]), picture(LESION, rest=0))


def test_a_flag_and_a_note_are_logged_under_the_readers_name_as_text(page, stored):
    open_case(page, "f")
    held = []
    page.route("**/api/reader", lambda route: held.append(route), times=1)
    page.fill("#reader", "Dr Ü")
    page.keyboard.press("Enter")
    page.keyboard.press("Control+Shift+Enter")
    page.wait_for_timeout(500)  # in which the flag could overtake the name
    eventually(lambda: page.wait_for_timeout(50) or held, 60)  # routes run only in the page's calls
    held[0].continue_()
    page.keyboard.type(MARKUP)
    open_case(page, "g")
    case = stored("f")
    assert (case.qc_status, case.note, case.reader) == ("flagged", MARKUP, "Dr Ü")
    assert stored("g").note == page.input_value("#note") == ""
    page.fill("#search", "onerror")
    assert names(page) == ["f"]
    expect(page.locator("#list")).to_contain_text(MARKUP)
    open_case(page, "f")
    expect(page.locator("#held")).to_contain_text("flagged")
    assert not page.locator("img").count()


def test_a_second_tab_loses_no_note_and_accepts_no_mask_that_it_has_not_shown(
    page, room, visit, stored
):
    open_case(page, "h")
    other = visit(page.url)
    other.route("**/api/status", lambda route: route.abort())  # so that it stays out of date
    page.fill("#note", "apex doubtful")
    tool(page, "brush", 2, size=1)
    Hand(page).click((2.5, 2.5))
    assert stored("h").note == "apex doubtful"
    other.fill("#note", "ask the site")
    other.keyboard.press("Control+Enter")
    expect(other.locator("#refused")).to_contain_text("the decision on h")
    other.close()
    assert "apex doubtful" in stored("h").note and "ask the site" in stored("h").note
    assert stored("h").decision is None
    expect(page.locator("#note")).to_have_value(stored("h").note)


def test_the_prediction_is_restored_from_the_versions(page, room):
    open_case(page, "i")
    tool(page, "piece")
    Hand(page).click((15, 12))
    expect(page.locator("#notice")).to_have_text("Removed 240 voxels of first.")
    page.click("#show-versions")
    page.locator("#versions li", has_text="prediction").locator("button").click()
    expect(page.locator("#tables tbody td").first).to_have_text(f"{240 * VOXEL_ML:.1f}")
    assert np.array_equal(drawn(page, room[1]), picture(LESION, rest=0))


def test_the_reader_chooses_the_frames_and_an_edit_never_moves_them(tmp_path, serve, visit):
    """The cavity is a cone, scaled in width from frame to frame."""
    widths = (16, 14, 11, 8, 9, 12, 14, 15)
    cine = np.zeros((*SHAPE[:2], 9, len(widths)), np.uint8)
    for frame, width in enumerate(widths):
        for index, height in enumerate((4, 8, 12, 14, 14, 14, 6), 1):
            cine[10 : 10 + width, 8 : 8 + height, index, frame] = 1
    row = add_case(tmp_path, "cine", cine * 90, cine, SPACING)
    folder = predictions(tmp_path, [row], '[labels]\n1 = "left ventricle"')
    page = visit(serve(folder, review).url)
    fraction = page.locator("#tables tr", has_text="Ejection fraction").locator("td").first
    expect(fraction).to_have_text("50.0")
    go_to(page, 5, "component")
    page.click("#choose-es")
    expect(fraction).to_have_text("25.0")
    expect(page.locator("#phases")).to_contain_text("End-systole: frame 6")
    go_to(page, 7, "component")
    tool(page, "polygon", 1)
    Hand(page).rectangle(1, 1, 31, 39)  # now the largest frame by far
    expect(page.locator("#case-status")).to_contain_text("corrected")
    expect(page.locator("#numbers")).to_have_attribute("aria-busy", "false")
    assert cells(page, "Cardiac function")[3][1] == "25.0"
    (heart,) = lamina.measure(folder).heart
    assert (heart.ed_frame, heart.es_frame) == (1, 6)
    assert heart.lv_ejection_fraction_percent == pytest.approx(25)
    page.close()


def test_a_dragged_boundary_changes_only_its_two_layers(tmp_path, serve, visit):
    mask = np.repeat(np.uint8([0, 1, 2, 3, 0]), [8, 6, 8, 10, 8])[None].repeat(60, axis=0)
    row = add_case(tmp_path, "eye", mask * 60, mask, ending=".png")
    toml = 'modality = "oct"\nspacing_mm = [0.01, 0.01]\nlayers = [1, 2, 3]\n'
    folder = predictions(tmp_path, [row], f'{toml}[labels]\n1 = "NFL"\n2 = "INL"\n3 = "RPE"')
    page = visit(serve(folder, review).url)
    page.uncheck("#deepen")
    tool(page, "boundary")
    Hand(page, (60, 40)).drag((0.5, 16), (59.5, 16))
    expect(page.locator("#tables td")).to_have_text(["80.0", "60.0", "100.0", "240.0"])
    expect(page.locator("#maps")).to_contain_text("240 µm")
    page.close()


@pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")
def test_another_series_is_chosen_and_a_structure_is_added(project, serve, visit):
    (project.root / "heart").write_text('[1101, "LV"]')
    save_stack(project.root / "export")
    save_cine(project.root / "export", 3, [0], plane=LONG_AXIS, SeriesDescription="4ch")
    project.predict("heart", project.root / "export")
    page = visit(serve(project.out, review).url)
    page.click("#series-list :text('4ch')")
    page.click("#question-yes")
    expect(page.locator("#series-list [aria-pressed=true]")).to_contain_text("4ch")
    assert page.is_hidden("#slice")  # that view has one slice
    page.click("#rename")
    page.click("#add-name")
    page.keyboard.type("thrombus")
    page.click("#save-names")
    expect(page.locator("#palette [value]")).to_have_text(["LV1", "thrombus2", "background0"])
    page.close()


def test_a_second_reading_shows_nothing_of_the_first(tmp_path, serve, visit):
    folder = cohort_of(tmp_path, "ab")
    first = lamina.open_cohort(folder)
    first.edit("a", ([2], [2], [2]), 2, reader="AB")
    first.flag("a", "the first reader's doubt", reader="AB")
    reader = serve(folder, review, reader="CD", second_reading=True)
    page = visit(reader.url)
    open_case(page, "a")
    assert page.is_visible("#second-reading")
    assert "doubt" not in page.content() and page.inner_text("#case-status") == "Unreviewed"
    assert np.array_equal(drawn(page, reader), picture(LESION, rest=0))
    decide(page, "#accepted")
    assert lamina.open_cohort(folder)["a"].qc_status == "flagged"
    assert lamina.open_cohort(folder, second_reading=True)["a"].reader == "CD"
    page.close()
