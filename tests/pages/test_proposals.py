"""A model's proposal is saved only as it is shown. The tests make the proposals themselves."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from lamina.labelling import session
from lamina.labelling.suggestions import Proposals
from lamina.labelling.training_process import Proposal
from tests.labelling.builders import UNDRAWN, rows, stored
from tests.pages.hands import SHAPE, Hand, drawn, open_case, picture, tool
from tests.report.builders import TWO_LABELS, save

ORGAN, STRAY = (1, 8, 10, 16, 20), (2, 28, 35, 31, 39)
DEPTHS = dict.fromkeys("abcd", 1) | dict.fromkeys("ef", 3)


@pytest.fixture(scope="module")
def studio(tmp_path_factory, serve, visit):
    data, proposals = tmp_path_factory.mktemp("proposals") / "scans", Proposals(UNDRAWN)
    for name, slices in DEPTHS.items():
        save(data / f"{name}.nii.gz", np.zeros((*SHAPE[:2], slices), np.uint8))
    (data / "dataset.toml").write_text(TWO_LABELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "Proposals", lambda _: proposals)
        reader = serve(data)
    page = visit(reader.url)

    def begin(name):
        """Open a case, and only then let its proposal come."""
        open_case(page, name)
        page.check("#proposals")
        tool(page, "polygon", 1)
        labels = np.dstack([picture(ORGAN, STRAY, rest=0).T] * DEPTHS[name]).astype(np.uint8)
        proposals.add(Proposal(name, (*labels.shape, 1), 0, (slice(None),) * 3, labels, {}))
        expect(page.locator("#prediction figcaption")).to_have_text("Dashed: proposed")
        return Hand(page)

    def author(name):
        stored(reader, name)
        return rows(reader.folder)[name].get("made_by") or "person"

    mask = lambda: drawn(page, reader, 0)  # noqa: E731
    return SimpleNamespace(page=page, begin=begin, mask=mask, author=author)


def test_a_proposal_off_the_screen_is_shown_before_it_is_finished(studio):
    page, hand = studio.page, studio.begin("a")
    page.mouse.move(*hand.at((12, 10)))
    for _ in range(4):
        page.keyboard.press("+")
    page.click("#finish")
    expect(page.locator("#notice")).to_contain_text("off the screen")
    assert (studio.mask() == UNDRAWN).all()
    page.click("#finish")
    assert np.array_equal(studio.mask(), picture(ORGAN, STRAY, rest=0))


def test_a_mask_that_is_drawn_with_proposals_off_is_the_readers_own(studio):
    page, hand = studio.page, studio.begin("b")
    page.uncheck("#proposals")
    hand.rectangle(2, 2, 6, 6)
    page.click("#finish")
    assert np.array_equal(studio.mask(), picture((1, 2, 2, 6, 6), rest=0))
    assert studio.author("b") == "person"


def test_accept_asks_when_proposals_are_off_and_takes_them_when_they_are_on(studio):
    page, hand = studio.page, studio.begin("c")
    hand.rectangle(2, 2, 6, 6)
    page.uncheck("#proposals")
    page.click("#accepted")
    expect(page.locator("#question")).to_contain_text("proposals are switched off")
    page.click("#question .cancel")
    assert np.array_equal(studio.mask(), picture((1, 2, 2, 6, 6)))
    page.check("#proposals")
    page.click("#accepted")
    expect(page.locator("#case-status")).to_have_text("accepted")
    assert np.array_equal(studio.mask(), picture((1, 2, 2, 6, 6), ORGAN, STRAY, rest=0))
    assert studio.author("c") == "corrected"


@pytest.mark.parametrize(
    ("name", "button", "kept"), [("e", "other", ()), ("f", "yes", (ORGAN, STRAY))]
)
def test_unseen_proposals_are_accepted_only_on_request(studio, name, button, kept):
    page, hand = studio.page, studio.begin(name)
    hand.rectangle(2, 2, 6, 6)
    page.click("#accepted")
    page.click(f"#question-{button}")
    expect(page.locator("#case-status")).to_have_text("accepted")
    assert np.array_equal(studio.mask(), picture(*kept, rest=0))  # the slice before the drawn one


def test_a_proposed_piece_is_overruled_with_a_click(studio):
    page, hand = studio.page, studio.begin("d")
    tool(page, "piece")
    hand.click((37, 29))
    page.click("#finish")
    assert np.array_equal(studio.mask(), picture(ORGAN, rest=0))
