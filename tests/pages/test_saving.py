"""Nothing that was called saved is lost, and the page says what was not."""

import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from tests.labelling.builders import Hand, fine_brush, full_disk, picture, saved, scans, stored

FIRST, SECOND = (1, 2, 2, 3, 3), (1, 5, 5, 6, 6)


def begin(page):
    fine_brush(page)
    return Hand(page)


def unsaved(page, cause):
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator("#unsaved")).to_contain_text("Not saved: 1 change, to slice 2 of a.")
    expect(page.locator("#unsaved")).to_contain_text(cause)


def test_a_full_disk_a_lost_connection_and_a_reload(tmp_path, serve, visit, monkeypatch):
    reader = serve(scans(tmp_path, "a"))
    page = visit(reader.url)
    hand = begin(page)
    with full_disk(monkeypatch):
        hand.click((2.5, 2.5))
        unsaved(page, "No space left")
    saved(page)
    assert np.array_equal(stored(reader.folder)[1], picture(FIRST))
    page.context.set_offline(True)
    hand.click((5.5, 5.5))
    unsaved(page, "does not answer")
    page.route("**/api/edit", lambda route: route.abort())
    page.context.set_offline(False)
    page.reload()
    unsaved(page, "does not answer")
    assert np.array_equal(stored(reader.folder)[1], picture(FIRST))
    page.unroute("**/api/edit")
    saved(page)
    expect(page.locator("#unsaved")).to_be_hidden()
    assert np.array_equal(stored(reader.folder)[1], picture(FIRST, SECOND))


def test_a_second_tab_adds_to_the_first_and_never_overwrites_it(tmp_path, serve, visit):
    reader = serve(scans(tmp_path, "a"))
    first = visit(reader.url)
    second = visit(first.url)
    second.route("**/api/slice", lambda route: route.abort())  # so that it stays out of date
    begin(first).click((2.5, 2.5))
    saved(first)
    hand = begin(second)
    second.keyboard.press("2")
    hand.click((2.5, 2.5), (5.5, 5.5))
    expect(second.locator("#refused")).to_contain_text("Not saved: a change to slice 2 of a.")
    saved(second)
    assert np.array_equal(stored(reader.folder)[1], picture(FIRST, (2, *SECOND[1:])))
    first.mouse.move(*hand.at((5.5, 5.5)))
    expect(first.locator("#probe")).to_contain_text("second")


def test_a_killed_server_is_started_again(tmp_path, serve, visit):
    command = [sys.executable, "-m", "lamina", "label", scans(tmp_path, "a"), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = visit(server.stdout.readline().split()[-1])
            hand = begin(page)
            hand.click((2.5, 2.5))
            saved(page)
        finally:
            server.kill()
    hand.click((5.5, 5.5))
    unsaved(page, "does not answer")
    assert np.array_equal(stored(tmp_path / "scans-labelled")[1], picture(FIRST))
    reader = serve(tmp_path / "scans")
    unsaved(page, "Open the new address")
    again = visit(reader.url)
    expect(again.locator("#slice-state")).to_have_text("begun")
    saved(again)
    assert np.array_equal(stored(reader.folder)[1], picture(FIRST, SECOND))
