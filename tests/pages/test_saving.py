"""Nothing that was called saved is lost, and the page says what was not."""

import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.labelling.builders import full_disk
from tests.pages.hands import SHAPE, Hand, drawn, picture, settle, tool
from tests.report.builders import TWO_LABELS, save

FIRST, SECOND, THIRD = (1, 2, 2, 3, 3), (1, 5, 5, 6, 6), (1, 8, 8, 9, 9)


@pytest.fixture
def scans(tmp_path, context):
    save(tmp_path / "scans/a.nii.gz", np.zeros(SHAPE, np.uint8))
    (tmp_path / "scans/dataset.toml").write_text(TWO_LABELS)
    yield tmp_path / "scans"
    for page in context.pages:
        page.close()


def begin(page):
    tool(page, "brush", size=1)
    return Hand(page)


def unsaved(page, cause):
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator("#unsaved")).to_contain_text("Not saved: 1 change, to slice 3 of a.")
    expect(page.locator("#unsaved")).to_contain_text(cause)


def test_a_full_disk_a_lost_connection_and_a_reload(scans, serve, visit, monkeypatch):
    reader = serve(scans)
    page = visit(reader.url)
    hand = begin(page)
    with full_disk(monkeypatch):
        hand.click((2.5, 2.5))
        unsaved(page, "No space left")
    assert np.array_equal(drawn(page, reader), picture(FIRST))
    page.route("**/api/edit", lambda route: route.abort())
    hand.click((5.5, 5.5))
    unsaved(page, "does not answer")
    page.reload()
    unsaved(page, "does not answer")
    page.unroute("**/api/edit")
    assert np.array_equal(drawn(page, reader), picture(FIRST, SECOND))
    expect(page.locator("#unsaved")).to_be_hidden()


def test_a_second_tab_adds_to_the_first_and_never_overwrites_it(scans, serve, visit):
    reader = serve(scans)
    first = visit(reader.url)
    second = visit(first.url)
    second.route("**/api/status", lambda route: route.abort())  # so that it stays out of date
    begin(first).click((2.5, 2.5))
    settle(first)
    hand = begin(second)
    second.keyboard.press("2")
    hand.click((5.5, 5.5), (2.5, 2.5))
    expect(second.locator("#refused")).to_contain_text("Not saved: a change to slice 3 of a.")
    assert np.array_equal(drawn(second, reader), picture(FIRST, (2, *SECOND[1:])))
    first.mouse.move(*hand.at((5.5, 5.5)))
    expect(first.locator("#probe")).to_contain_text("second")


def test_strokes_wait_for_a_killed_server_and_are_applied_once(scans, serve, visit):
    command = [sys.executable, "-m", "lamina", "label", scans, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            old = visit(server.stdout.readline().split()[-1])
            hand = begin(old)
            hand.click((2.5, 2.5))
            settle(old)
        finally:
            server.kill()
    hand.click((5.5, 5.5))
    unsaved(old, "does not answer")
    reader = serve(scans)
    unsaved(old, "Open the new address")
    new = visit(reader.url)
    assert np.array_equal(drawn(new, reader), picture(FIRST, SECOND))

    # The old tab still holds its stroke, and offers it again along with one more.
    tool(new, "undraw", size=1)
    Hand(new).click((5.5, 5.5))
    settle(new)
    hand.click((8.5, 8.5))
    new.mouse.move(*hand.at((8.5, 8.5)))
    expect(new.locator("#probe")).to_contain_text("first")
    assert np.array_equal(drawn(new, reader), picture(FIRST, THIRD))
