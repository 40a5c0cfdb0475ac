"""Links between the manual's pages lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_manuals_links_and_pictures_exist():
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("models/*.md"), ROOT / "README.md"]
    broken = []
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
