"""No slip of the hand decides a case that nobody looked at."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.report.builders import add_case, block, decide, decisions, names, report, settle


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    root = tmp_path_factory.mktemp("four")
    image = np.full((20, 20, 3), -1000, np.int16)
    return report(
        root, [add_case(root, name, image, block()) for name in "wxyz"], 'modality = "ct"'
    )


def test_a_note_typed_after_a_flag_stays_with_the_flagged_case(four, visit):
    page = visit(four)
    page.select_option("#filter", "open")
    page.keyboard.press("f")
    page.keyboard.type("apex and a flap")
    assert (page.inner_text("#name"), names(page)) == ("w", ["x", "y", "z"])
    page.keyboard.press("Enter")
    assert (page.inner_text("#name"), page.input_value("#note")) == ("x", "")
    page.dblclick("#flagged")
    page.keyboard.type("base")
    page.select_option("#filter", "all")
    assert decisions(page) == {"w": "flagged", "x": "flagged"}
    assert page.input_value("#note") == "base"
    page.keyboard.press("Escape")
    page.keyboard.press("p")
    assert page.input_value("#note") == "apex and a flap"


def test_words_typed_outside_the_note_go_into_it_and_decide_nothing(four, visit):
    page = visit(four)
    for words in ("bad area", "a large gap", "appears off", "nasal half", "after all"):
        settle(page)
        page.keyboard.type(words)
        assert (page.inner_text("#name"), page.input_value("#note")) == ("w", words)
        assert (decisions(page), page.is_checked("#masks")) == ({}, True)
        page.fill("#note", "")
        page.keyboard.press("Escape")


def test_a_double_click_a_double_tap_or_a_held_key_accepts_one_case(four, visit):
    page = visit(four)

    def hold(key):
        page.wait_for_selector("#accepted:enabled")
        page.focus("#accepted")
        for _ in range(2):  # the second is a repeat, which comes once the next case could be taken
            page.keyboard.down(key)
            page.wait_for_selector("#accepted:enabled")
            page.focus("#accepted")
        page.keyboard.up(key)

    page.hover("#accepted:enabled")
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.wait_for_selector("#accepted:enabled")
    assert list(decisions(page)) == ["w"]
    hold("Enter")
    assert list(decisions(page)) == ["w", "x"]
    hold("a")
    assert list(decisions(page)) == ["w", "x", "y"]
    page.evaluate("[0, 1].map(() => document.getElementById('accepted').click())")
    assert list(decisions(page)) == [*"wxyz"]  # the second press did not take the first back


def test_a_dropdown_neither_keeps_the_arrows_nor_passes_on_letters(four, visit):
    page = visit(four)
    settle(page)
    page.focus("#preset")
    page.select_option("#preset", label="Lung")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#slice-text")).to_have_text("3 / 3")
    page.focus("#preset")
    page.dispatch_event("#preset", "pointerdown")  # opened, and closed with nothing chosen
    page.keyboard.press("ArrowUp")
    expect(page.locator("#slice-text")).to_have_text("2 / 3")
    assert page.input_value("#width-text") == "1500"

    page.focus("#preset")  # as with Tab
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert page.input_value("#width-text") == "80"
    page.focus("#filter")
    page.keyboard.press("f")
    assert page.input_value("#filter") == "flagged"
    assert page.inner_text("#progress") == "0 of 4 cases reviewed"
    page.keyboard.press("Escape")
    decide(page, "f")
    assert decisions(page) == {"w": "flagged"}
