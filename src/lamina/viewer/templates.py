"""Where the viewer's HTML, styles and scripts lie, and the Jinja templates that include them."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

ASSETS = Path(__file__).with_name("assets")


def templates(*folders: Path) -> "jinja2.Environment":
    """The templates in `folders`, which may include the viewer's own."""
    import jinja2

    loader = jinja2.FileSystemLoader([*folders, ASSETS])
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
