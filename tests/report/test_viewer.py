import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.report.builders import (
    BLUE,
    YELLOW,
    add_case,
    block,
    cells,
    middle,
    pixels,
    report,
    save,
    screenshot,
    settle,
    where,
)

# The spacing along R, A and S; then the letters at the left and top edges in a radiologist's view.
PLANES = {
    "axial": ((1.0, 1.25, 4.0), "R", "A"),
    "coronal": ((1.0, 4.0, 1.25), "R", "S"),
    "sagittal": ((4.0, 1.0, 1.25), "A", "S"),
}
OPPOSITE = {"R": "L", "A": "P", "S": "I"}


def marker(page, letter):
    """The (row, column) of a side marker within the pane."""
    pane = page.locator("#prediction").bounding_box()
    box = page.locator("#prediction .side").get_by_text(letter, exact=True).bounding_box()
    return np.array([box["y"] - pane["y"], box["x"] - pane["x"]])


def test_side_markers_stand_by_the_anatomy_in_any_plane_and_storage_order(tmp_path, visit):
    """Label 1 lies towards one side of the patient, and label 2, which is bright, to another."""
    random = np.random.default_rng(0)
    rows = []
    for name, (spacing, first, second) in [*PLANES.items()] * 2:
        ras = np.indices((24, 24, 24))
        a, b = ras["RAS".index(first)], ras["RAS".index(second)]
        mask = np.select([(a > 18) & (abs(b - 11) < 3), (b > 18) & (abs(a - 11) < 3)], [1, 2])
        order = np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
        stored = nibabel.Nifti1Image(mask.astype("u1"), np.diag([*spacing, 1])).as_reoriented(order)
        mask = np.asarray(stored.dataobj)
        rows.append(add_case(tmp_path, f"{name}{len(rows)}", mask // 2, mask, stored.affine))
    page = visit(report(tmp_path, rows))
    for _, first, second in [*PLANES.values()] * 2:
        picture = screenshot(page)
        assert page.inner_text("#prediction .side.left") == first
        assert page.inner_text("#prediction .side.top") == second
        for letter, colour in ((first, BLUE), (second, YELLOW)):
            centre = where(picture, colour).mean(axis=0)
            near, far = (np.hypot(*marker(page, x) - centre) for x in (letter, OPPOSITE[letter]))
            assert near < far / 2
        assert picture[tuple(centre.astype(int))].tolist() == [255, 255, 255]
        page.keyboard.press("n")


def test_a_square_in_millimetres_is_drawn_square(tmp_path, visit):
    mask = block((30, 12, 3), width=12)  # 12 × 0.5 mm across, and 4 × 1.5 mm down
    row = add_case(tmp_path, "a", mask, mask, np.diag([-0.5, -1.5, 6, 1]))
    page = visit(report(tmp_path, [row]))
    height, width = np.ptp(where(pixels(page), BLUE), axis=0)
    assert width / height == pytest.approx(1, abs=0.02)
    page.check("#stretch")
    height, width = np.ptp(where(pixels(page), BLUE), axis=0)
    assert width / height == pytest.approx(3, abs=0.1)


def test_wheel_keys_window_and_level_show_true_values(tmp_path, visit):
    image = np.zeros((20, 20, 3), np.int16) + np.int16([-1000, 40, 140])
    row = add_case(tmp_path, "ct", image, block())
    page = visit(report(tmp_path, [row], 'modality = "ct"'))
    assert middle(page) == pytest.approx([127.5] * 3, abs=1)  # the level of soft tissue
    page.hover("#prediction canvas")
    assert " 40 HU " in page.inner_text("#probe")
    page.mouse.wheel(0, 100)
    expect(page.locator("#slice-text")).to_have_text("3 / 3")
    assert middle(page) == pytest.approx([255 * 0.75] * 3, abs=1)
    for _ in range(3):
        page.keyboard.press("ArrowUp")
    expect(page.locator("#slice-text")).to_have_text("1 / 3")
    page.select_option("#preset", label="Lung")
    assert middle(page) == pytest.approx([255 * (0.5 - 400 / 1500)] * 3, abs=1)
    page.fill("#level", "-1000")
    assert middle(page) == pytest.approx([127.5] * 3, abs=1)


def test_each_label_is_outlined_filled_or_hidden_beside_the_truth(tmp_path, visit):
    mask, truth = block(width=4), block(width=8)
    mask[14:18, 14:18] = truth[14:18, 14:18] = 2
    image = np.full(mask.shape, -1000, np.int16)
    row = add_case(tmp_path, "a", image, mask, truth=truth)
    page = visit(report(tmp_path, [row], 'modality = "ct"\n[labels]\n1 = "one"\n2 = "two"'))
    outline = where(pixels(page), BLUE)
    wider = np.ptp(where(pixels(page, "truth"), BLUE)[:, 1]) / np.ptp(outline[:, 1])
    assert wider == pytest.approx(2, abs=0.1)
    inside = tuple(outline.mean(axis=0).astype(int))
    assert not pixels(page)[inside].any()
    page.click("#legend >> text=one")
    assert pixels(page)[inside] == pytest.approx(np.multiply(BLUE, 90 / 255), abs=2)
    page.click("#legend >> text=one")
    picture = pixels(page)
    assert not len(where(picture, BLUE))
    assert len(where(picture, YELLOW))


def test_channels_share_a_mask_and_keep_their_fractions(tmp_path, visit):
    image = np.zeros((20, 20, 3, 2), np.float32) + np.float32([0.25, -0.00125])
    image[0, 0] = [1.5, 0.004]
    page = visit(report(tmp_path, [add_case(tmp_path, "a", image, block())]))
    settle(page)
    page.keyboard.press("ArrowRight")
    assert len(where(pixels(page), BLUE))
    page.hover("#prediction canvas")
    assert page.inner_text("#component-name") == "Channel"
    assert page.inner_text("#probe").startswith("first · value -0.00125 ")


def test_a_colour_picture_keeps_its_colours_and_has_no_sides(tmp_path, visit):
    image = np.zeros((20, 20, 3), np.uint8) + np.uint8([200, 30, 90])
    mask = block((20, 20))
    mask[14:18, 14:18] = 1
    page = visit(report(tmp_path, [add_case(tmp_path, "photo", image, mask, ending=".png")]))
    assert middle(page) == [200, 30, 90]
    assert page.locator(".side:visible").count() == 0
    assert "spacing unknown" in page.inner_text("#grid")
    assert cells(page, "Size, pixels")[0] == ["first", "40"]


def test_uncertainty_is_drawn_where_the_map_has_it(tmp_path, visit):
    mask = block()
    save(tmp_path / "masks/uncertainty/a.nii.gz", mask * 50)
    row = add_case(tmp_path, "a", mask * 0, mask, uncertainty="uncertainty/a.nii.gz")
    page = visit(report(tmp_path, [row]))
    plain = pixels(page)
    page.check("#uncertainty")
    changed = np.argwhere(np.abs(pixels(page) - plain).max(axis=2) > 60)
    outline = where(plain, BLUE)
    assert changed.min(axis=0) == pytest.approx(outline.min(axis=0), abs=3)
    assert changed.max(axis=0) == pytest.approx(outline.max(axis=0), abs=3)


def test_ct_is_known_by_its_air_and_takes_a_typed_window_to_the_next_case(tmp_path, visit):
    image = np.full((20, 20, 3), 100, np.int16)
    image[:3] = -1000
    page = visit(report(tmp_path, [add_case(tmp_path, name, image, block()) for name in "ab"]))
    settle(page)
    page.hover("#prediction canvas")
    expect(page.locator("#probe")).to_contain_text("100 HU")
    assert page.input_value("#preset") == "400 40"
    assert cells(page, "Volume, ml")[0][-1] == "100.0"
    page.fill("#width-text", "2.5")
    page.fill("#level-text", "100.625")
    page.keyboard.press("Enter")
    page.keyboard.press("n")
    assert page.inner_text("#name") == "b"
    assert middle(page) == pytest.approx([255 * 0.25] * 3, abs=1)
    page.fill("#width-text", "-5")
    page.keyboard.press("Enter")
    assert page.input_value("#width-text") == "2.5"
    page.click("#reset")
    assert page.input_value("#width-text") == "400"


def test_zoom_keeps_the_voxel_under_the_pointer(tmp_path, visit):
    mask = block((60, 60, 1), width=50)
    mask[30:34, 50:54] = 2
    page = visit(report(tmp_path, [add_case(tmp_path, "a", mask * 0, mask)]))
    before = where(pixels(page), YELLOW)
    row, column = (before.min(axis=0) + before.max(axis=0)) / 2
    page.hover("#prediction canvas", position={"x": column, "y": row})
    page.keyboard.press("+")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -30)
    page.keyboard.up("Control")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    after = where(pixels(page), YELLOW)
    assert np.ptp(after[:, 1]) / np.ptp(before[:, 1]) == pytest.approx(1.25 * np.exp(0.2), abs=0.1)
    assert (after.min(axis=0) + after.max(axis=0)) / 2 == pytest.approx([row, column], abs=2)


def test_names_decide_what_a_label_is_called_and_coloured(tmp_path, visit):
    truth = block()
    truth[14:18, 14:18] = 2
    row = add_case(tmp_path, "a", truth * 0, np.uint8([0, 2, 1])[truth], truth=truth)
    (tmp_path / "truth/dataset.toml").write_text('[labels]\n1 = "right lung"\n2 = "left lung"')
    page = visit(report(tmp_path, [row], '[labels]\n1 = "left lung"\n2 = "right lung"'))
    right = where(pixels(page), BLUE).mean(axis=0)
    assert right == pytest.approx(where(pixels(page, "truth"), BLUE).mean(axis=0), abs=1)
    page.hover("#prediction canvas", position={"x": right[1], "y": right[0]})
    assert page.inner_text("#probe").startswith("right lung")
    assert [row[1] for row in cells(page, "Against the truth")] == ["1.000", "1.000"]
