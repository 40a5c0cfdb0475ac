"""The manual's links lead somewhere, and its reference follows the docstrings."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_manuals_links_and_pictures_exist():
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("models/*.md"), *ROOT.glob("*.md")]
    broken = []
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.slow
def test_the_api_reference_is_what_the_docstrings_say():
    made = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert made == (ROOT / "docs/api.md").read_text("utf-8"), "Run python docs/make_api.py."


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
