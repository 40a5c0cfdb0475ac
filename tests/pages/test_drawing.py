import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.labelling.builders import (
    SHAPE,
    UNDRAWN,
    Hand,
    fine_brush,
    picture,
    rows,
    saved,
    scans,
    stored,
)
from tests.report.builders import _rgb as rgb
from tests.report.builders import add_case, predictions


def test_from_naming_to_a_finished_slice_with_each_tool(tmp_path, serve, visit):
    reader = serve(scans(tmp_path, "a", description=None))
    page = visit(reader.url)
    page.keyboard.type("<b>wall</b>\npool")
    page.click("#save-names")
    expect(page.locator("#palette button").first).to_have_text("<b>wall</b>1")
    page.wait_for_selector("#viewer[aria-busy=false]")
    hand, boxes = Hand(page), []

    def check(*more, index=1, rest=UNDRAWN):
        boxes.extend(more)
        saved(page)
        assert np.array_equal(stored(reader.folder)[index], picture(*boxes, rest=rest))

    hand.click((2, 3), (8, 3), (8, 7), (2, 7), (2, 3))
    check((1, 3, 2, 7, 8))
    hand.drag((2, 9), (4, 9), (6, 9), (6, 12), (4, 12), (2, 12))
    check((1, 9, 2, 12, 6))
    fine_brush(page)
    hand.drag((11.5, 2.5), (16.5, 2.5), (16.5, 6.5), (11.5, 6.5), (11.5, 2.5))
    page.keyboard.type("g2")
    hand.click((13.5, 4.5))
    check((1, 2, 11, 7, 17), (2, 3, 12, 6, 16))
    page.check("#protect")
    page.keyboard.press("b")
    hand.drag((0.5, 4.5), (9.5, 4.5))
    check((2, 4, 0, 5, 2), (2, 4, 8, 5, 10))
    hand.drag((5.5, 6.5), (5.5, 7.5), button="right")
    page.keyboard.press("i")
    hand.click((3.5, 10.5), (13.5, 4.5))
    check((0, 6, 5, 8, 6), (0, 9, 2, 12, 6), (1, 3, 12, 6, 16))
    page.keyboard.press("Control+z")
    check((2, 3, 12, 6, 16))
    page.keyboard.press("Control+Shift+z")
    check((1, 3, 12, 6, 16))
    page.keyboard.press("Enter")
    expect(page.locator("#slice-text")).to_have_text("1 / 3")
    expect(page.locator("#reason")).to_contain_text("central slice")
    check(rest=0)
    page.keyboard.press("Shift+C")
    expect(page.locator("#slice-state")).to_have_text("begun")
    page.click("#accepted")
    expect(page.locator("#accepted")).to_have_attribute("aria-pressed", "true")
    check(index=0, rest=0)
    assert not stored(reader.folder)[2].any()
    page.keyboard.type("fblurred <i>\n")
    saved(page)
    assert [rows(reader.folder)["a"][key] for key in ("decision", "note")] == [
        "flagged",
        "blurred <i>",
    ]
    page.click("#show-versions")
    page.click("#versions button >> nth=0")
    expect(page.locator("#slice-state")).to_have_text("begun")
    assert (stored(reader.folder)[2] == UNDRAWN).all()


def test_a_proposal_looks_unlike_a_drawing_and_is_kept_by_finishing(tmp_path, serve, visit):
    proposed = picture((1, 4, 4, 12, 16), rest=0)
    mask = np.stack([proposed] * 3).T.astype(np.uint8)
    reader = serve(predictions(tmp_path, [add_case(tmp_path, "a", np.zeros(SHAPE, "u1"), mask)]))
    page = visit(reader.url)
    hand = Hand(page)
    page.fill("#level-text", "100")  # so that the scan is black
    page.keyboard.press("Escape")

    def look():
        (left, top), (right, bottom) = hand.at((5, 3.5)), hand.at((15, 8))
        clip = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        seen = rgb(page.screenshot(clip=clip))
        return (seen[..., 2] > 150).any(axis=0).mean(), seen[-1].any()

    share, filled = look()
    assert 0.2 < share < 0.8 and not filled
    page.keyboard.press("Shift+Enter")
    saved(page)
    assert look() == (1, True)
    assert np.array_equal(stored(reader.folder), [picture(), proposed, picture()])
    expect(page.locator("#match b")).to_have_text("1.00")


def test_layers_are_traced_in_turn_and_corrected_by_dragging_with_a_pen(tmp_path, serve, visit):
    (tmp_path / "eyes").mkdir()
    Image.fromarray(np.eye(40, 60, dtype=np.uint8)).save(tmp_path / "eyes/a.png")
    toml = 'background = [0, 8]\nlayers = [5, 3]\n[labels]\n5 = "NFL"\n3 = "RPE"\n9 = "fluid"\n'
    (tmp_path / "eyes/dataset.toml").write_text(toml)
    reader = serve(tmp_path / "eyes")
    page = visit(reader.url)
    page.uncheck("#deepen")
    hand = Hand(page, (60, 40))

    def mask():
        saved(page)
        return np.array(Image.open(reader.folder / "labels/a.png"))

    for depth in (10, 18, 30):
        hand.drag((0.5, depth), (59.5, depth))
    expected = np.repeat([0, 5, 3, 8], [10, 8, 12, 10])[:, None].repeat(60, axis=1)
    assert np.array_equal(mask(), expected)
    fine_brush(page)
    page.keyboard.press("3")
    hand.click((25.5, 20.5))
    page.keyboard.press("y")
    devices = page.context.new_cdp_session(page)
    for kind, point in [("Pressed", (20.5, 22)), ("Moved", (29.5, 22)), ("Released", (29.5, 22))]:
        x, y = hand.at(point)
        pen = {"pointerType": "pen", "button": "left", "buttons": int(kind != "Released")}
        devices.send("Input.dispatchMouseEvent", {"type": f"mouse{kind}", "x": x, "y": y} | pen)
    expected[18:22, 20:30], expected[20, 25] = 5, 9
    assert np.array_equal(mask(), expected)
