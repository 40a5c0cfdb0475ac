"""Each tool does what the hand meant. The tests share one tab, and each has a case to itself."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.labelling.builders import dice
from tests.pages.hands import SHAPE, UNDRAWN, Hand, drawn, go_to, open_case, picture, settle, tool
from tests.report.builders import TWO_LABELS, save

NAMES = "abcdefghijklmnop"


def scan():
    """Dark, with a bright block in rows 8 to 15 and columns 10 to 19."""
    voxels = np.full(SHAPE, 10, np.uint8)
    voxels[10:20, 8:16] = 200
    return voxels


@pytest.fixture(scope="module")
def studio(tmp_path_factory, serve, visit):
    data = tmp_path_factory.mktemp("drawing") / "scans"
    for name in NAMES:
        save(data / f"{name}.nii.gz", scan())
    save(data / "cine.nii.gz", np.stack([scan()] * 6, axis=3))
    (data / "dataset.toml").write_text(TWO_LABELS)
    reader = serve(data)
    return visit(reader.url), reader, iter(NAMES)


@pytest.fixture
def desk(studio):
    """The page at the middle slice of a case on which nothing is drawn, with the polygon tool."""
    page, reader, names = studio
    open_case(page, next(names))
    tool(page, "polygon", 1)
    page.uncheck("#protect")
    page.uncheck("#limit")
    return page, Hand(page), lambda *given, **more: drawn(page, reader, *given, **more)


def test_polygon_lasso_brush_fill_and_eraser_with_undo(desk):
    page, hand, mask = desk
    boxes = []

    def check(*more):
        boxes.extend(more)
        assert np.array_equal(mask(), picture(*boxes))

    hand.rectangle(3, 2, 7, 8)
    check((1, 3, 2, 7, 8))
    hand.drag((2, 9), (4, 9), (6, 9), (6, 12), (4, 12), (2, 12))
    check((1, 9, 2, 12, 6))
    tool(page, "brush", size=1)
    hand.drag((11.5, 2.5), (16.5, 2.5), (16.5, 6.5), (11.5, 6.5), (11.5, 2.5))
    tool(page, "fill", 2)
    hand.click((13.5, 4.5))
    check((1, 2, 11, 7, 17), (2, 3, 12, 6, 16))
    page.check("#protect")
    page.keyboard.press("b")
    hand.drag((0.5, 4.5), (9.5, 4.5))
    check((2, 4, 0, 5, 2), (2, 4, 8, 5, 10))
    hand.drag((5.5, 5.5), (5.5, 6.5), button="right")
    check((0, 5, 5, 7, 6))
    go_to(page, 0)
    page.keyboard.press("Control+z")
    expect(page.locator("#notice")).to_contain_text("Undone: the change to slice 3")
    check((1, 5, 5, 7, 6))
    assert page.inner_text("#slice-text") == "3 / 5"
    page.keyboard.press("Control+Shift+z")
    expect(page.locator("#notice")).to_contain_text("Redone")
    check((0, 5, 5, 7, 6))


def test_a_stroke_is_saved_though_the_browser_sends_no_pointerup(desk):
    page, hand, mask = desk
    tool(page, "brush", size=1)
    swallow = "t => addEventListener(t, e => e.stopPropagation(), {capture: true, once: true})"
    for kind in ("pointerup", "lostpointercapture"):
        page.evaluate(swallow, kind)
    hand.drag((2.5, 2.5), (6.5, 2.5), button="right")
    page.mouse.move(*hand.at((6.5, 9.5)))
    assert np.array_equal(mask(), picture((0, 2, 2, 3, 7)))


def test_a_brush_is_as_wide_as_its_size(desk):
    page, hand, mask = desk
    for size, left in ((1, 2), (2, 7), (3, 13), (4, 20), (6, 30)):
        tool(page, "brush", size=size)
        hand.click((left + 0.3, 20.3))
        painted = np.argwhere(mask()[:, left - 2 - size // 6 : left + 4] == 1)
        assert (np.ptp(painted, axis=0) + 1).tolist() == [size, size]


def test_a_brush_keeps_to_its_range_of_values(desk):
    page, hand, mask = desk
    tool(page, "brush", size=5)
    page.keyboard.down("Alt")
    hand.click((15, 12))
    page.keyboard.up("Alt")
    assert 10 < float(page.input_value("#limit-low")) < 200 < float(page.input_value("#limit-high"))
    tool(page, "brush", size=30)
    hand.drag((5, 12), (30, 12))
    assert np.array_equal(mask(), picture((1, 8, 10, 16, 20)))


@pytest.mark.parametrize("drift", [-2, 3])
def test_a_lasso_that_overshoots_leaves_no_slit(desk, drift):
    _, hand, mask = desk
    turns = np.linspace(0, 1.25, 26)
    radii = 11 + drift * np.clip(turns - 0.9, 0, 0.2) / 0.2
    path = 16 + radii * np.array([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
    hand.drag(*path.T)
    labels = mask()
    assert (labels[np.hypot(*(np.indices(labels.shape) - 15.5)) < 8.5] == 1).all()
    for row in labels == 1:
        assert np.count_nonzero(np.diff(row)) <= 2


def test_fill_stays_inside_an_outline_with_a_gap_and_never_floods_the_slice(desk):
    page, hand, mask = desk
    tool(page, "brush", size=1)
    hand.drag((17.5, 6.5), (25.5, 6.5), (25.5, 22.5), (5.5, 22.5), (5.5, 6.5), (13.5, 6.5))
    tool(page, "fill")
    hand.click((35, 28))
    expect(page.locator("#notice")).to_contain_text("no closed outline")
    hand.click((15, 14))
    labels, expected = mask(), picture((1, 6, 5, 23, 26))
    labels[6, 14:17] = 1  # the gap itself may go either way
    assert np.array_equal(labels, expected)


def test_finishing_closes_an_open_polygon_and_goes_to_the_neighbour(desk):
    page, hand, mask = desk
    hand.click((2, 3), (8, 3), (8, 7), (2, 7))
    page.click("#finish-after")
    expect(page.locator("#slice-text")).to_have_text("4 / 5")
    assert np.array_equal(mask(), picture((1, 3, 2, 7, 8), rest=0))
    page.wait_for_selector("#finish-before:enabled")
    page.keyboard.press("Shift+ArrowUp")
    expect(page.locator("#slice-text")).to_have_text("3 / 5")
    assert not mask(3).any()
    expect(page.locator("#strip .finished")).to_have_count(2)


def test_copy_keeps_the_structures_that_are_drawn(desk):
    page, hand, mask = desk
    hand.rectangle(3, 2, 9, 12)
    go_to(page, 3)
    page.keyboard.press("2")
    hand.rectangle(6, 8, 20, 20)
    page.keyboard.press("Alt+ArrowUp")
    expected = picture((1, 3, 2, 9, 12), (2, 6, 8, 20, 20))
    page.mouse.move(*hand.at((3.5, 4.5)))
    expect(page.locator("#probe")).to_contain_text("first")
    assert np.array_equal(mask(3), expected)


def test_a_fill_between_slices_is_a_proposal_until_it_is_kept(desk):
    page, hand, mask = desk
    block = (1, 8, 10, 16, 20)
    for index in (0, 4):
        go_to(page, index)
        hand.rectangle(*block[1:])
    go_to(page, 2)
    tool(page, "between")
    page.click("#fill-slices")
    expect(page.locator("#prediction figcaption")).to_have_text("Dashed: fill")
    assert (mask() == UNDRAWN).all()
    page.click("#accepted")
    expect(page.locator("#notice")).to_contain_text("Keep or discard the fill")
    tool(page, "eraser", size=1)
    hand.click((12.5, 10.5))  # a correction of the fill outlasts keeping it
    settle(page)
    page.click("#keep-fill")
    expect(page.locator("#question")).to_contain_text("not yet looked at 2 of its 3 slices")
    page.click("#question .cancel")
    assert (mask(1) == UNDRAWN).all()
    for index in (1, 3):
        go_to(page, index)
    page.click("#keep-fill")
    expect(page.locator("#fill-waits")).to_be_hidden()
    expect(page.locator("#notice")).to_have_text("The fill is kept.")
    assert all(dice(mask(n) == 1, picture(block) == 1) > 0.9 for n in (1, 2, 3))
    assert mask(2)[10, 11:14].tolist() == [1, 0, 1]


def test_nothing_unseen_is_finished(desk):
    page, hand, mask = desk
    for index in (1, 3):
        go_to(page, index)
        hand.rectangle(2, 2, 6, 6)
    go_to(page, 2)
    tool(page, "between")
    page.click("#fill-slices")
    expect(page.locator("#fill-waits")).to_be_visible()
    settle(page)
    page.mouse.move(*hand.at((35, 28)))
    for _ in range(5):
        page.keyboard.press("+")
    page.click("#modes [value=off]")
    for cause in ("labels were hidden", "off the screen"):
        page.click("#finish")
        expect(page.locator("#notice")).to_contain_text(cause)
        assert (mask() == UNDRAWN).all()
    page.click("#finish")
    assert np.array_equal(mask(), picture((1, 2, 2, 6, 6), rest=0))


def test_pieces_are_removed_or_kept_through_the_slices_and_edges_are_smoothed(desk):
    page, hand, mask = desk
    organ, stray, other = (1, 8, 10, 20, 24), (1, 2, 2, 5, 5), (1, 24, 30, 28, 34)
    for index in (1, 2):
        go_to(page, index)
        for box in (organ, stray, other):
            hand.rectangle(*box[1:])
    tool(page, "piece")
    hand.click((3, 3))
    expect(page.locator("#notice")).to_have_text("Removed 18 voxels of first.")
    assert np.array_equal(mask(1) == 1, picture(organ, other) == 1)
    page.click("#piece-action [value=keep]")
    hand.click((15, 15))
    expect(page.locator("#notice")).to_have_text("Removed 32 voxels of first.")
    assert np.array_equal(mask(1) == 1, picture(organ) == 1)
    page.click("#piece-action [value=remove]")
    tool(page, "brush", size=1)
    hand.drag((23.5, 14.5), (29.5, 14.5))
    tool(page, "smooth")
    page.click("#smooth")
    expect(page.locator("#notice")).to_contain_text("Smoothing first changed")
    labels = mask()
    assert (labels[10:18, 12:22] == 1).all() and not (labels[:, 26:] == 1).any()


def test_typed_words_and_a_playing_cine_finish_nothing(desk):
    page, _, mask = desk
    page.keyboard.type("copy is fine\n")
    assert (mask() == UNDRAWN).all()
    assert page.inner_text("#case-status") == "New"
    open_case(page, "cine")
    page.click("#play")
    page.click("#finish")
    expect(page.locator("#notice")).to_contain_text("The cine was playing")
    assert page.inner_text("#play") == "Play"
    assert all((mask(component=frame) == UNDRAWN).all() for frame in range(6))


def test_structures_are_named_reordered_added_late_and_removed(tmp_path, serve, visit):
    save(tmp_path / "scans/a.nii.gz", scan())
    reader = serve(tmp_path / "scans")
    page = visit(reader.url)
    chips = page.locator("#palette [value]")

    def edit(*names):
        with page.expect_navigation():
            page.click("#save-names")
            if len(names) < chips.count() - 1:
                page.click("#question-yes")
        expect(chips).to_have_text(
            [*(f"{name}{n + 1}" for n, name in enumerate(names)), "background0"]
        )
        settle(page)

    page.keyboard.type("<b>wall</b>\npool")
    edit("<b>wall</b>", "pool")
    hand = Hand(page)
    hand.rectangle(2, 2, 6, 6)
    page.keyboard.press("2")
    hand.rectangle(10, 10, 16, 16)
    page.click("#finish")
    page.click("#rename")
    page.click("#names li:last-child [title='Move up']")
    page.click("#add-name")
    page.keyboard.type("late")
    edit("pool", "<b>wall</b>", "late")
    expect(page.locator("#slice-state")).to_have_text("still to draw: late")
    page.click("#rename")
    page.click("#names li:nth-child(2) [title=Remove]")
    edit("pool", "late")
    assert np.array_equal(drawn(page, reader), picture((2, 10, 10, 16, 16), rest=0))


def test_layers_are_traced_dragged_with_a_pen_and_close_over_an_island(tmp_path, serve, visit):
    (tmp_path / "eyes").mkdir()
    Image.fromarray(np.eye(40, 60, dtype=np.uint8)).save(tmp_path / "eyes/a.png")
    toml = 'background = [0, 8]\nlayers = [5, 3]\n[labels]\n5 = "NFL"\n3 = "RPE"\n9 = "fluid"\n'
    (tmp_path / "eyes/dataset.toml").write_text(toml)
    reader = serve(tmp_path / "eyes")
    page = visit(reader.url)
    page.uncheck("#deepen")
    hand = Hand(page, (60, 40))

    def mask():
        return drawn(page, reader, 0, (60, 40))

    for depth in (10, 18, 30):
        hand.drag((0.5, depth), (59.5, depth))
    expected = np.repeat([0, 5, 3, 8], [10, 8, 12, 10])[:, None].repeat(60, axis=1)
    assert np.array_equal(mask(), expected)
    tool(page, "brush", 3, size=1)
    hand.click((25.5, 20.5), (45.5, 24.5))
    tool(page, "piece")
    hand.click((45.5, 24.5))
    settle(page)
    page.keyboard.press("y")
    devices = page.context.new_cdp_session(page)
    for kind, point in [("Pressed", (20.5, 22)), ("Moved", (29.5, 22)), ("Released", (29.5, 22))]:
        x, y = hand.at(point)
        pen = {"pointerType": "pen", "button": "left", "buttons": int(kind != "Released")}
        devices.send("Input.dispatchMouseEvent", {"type": f"mouse{kind}", "x": x, "y": y} | pen)
    expected[18:22, 20:30], expected[20, 25] = 5, 9
    assert np.array_equal(mask(), expected)
