"""The HTML file, with its styles and scripts inside it."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from lamina import __version__
from lamina.core import files

if TYPE_CHECKING:
    import jinja2

ASSETS = Path(__file__).with_name("assets")


def templates(*folders: Path) -> "jinja2.Environment":
    """The report's templates, and those in `folders`, which may include them."""
    import jinja2

    loader = jinja2.FileSystemLoader([*folders, ASSETS])
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(out: Path, report: Mapping[str, object], blocks: Iterable[tuple[str, object]]) -> None:
    environment = templates()
    environment.policies["json.dumps_kwargs"] = {
        "default": vars,
        "allow_nan": False,
        "separators": (",", ":"),
    }
    stream = environment.get_template("page.html").stream(
        report=report,
        blocks=blocks,
        modules=dict(_modules(ASSETS / "scripts", "lamina")),
        version=__version__,
    )
    with files.atomic(out) as scratch:
        stream.dump(str(scratch), encoding="utf-8", errors="replace")


def _modules(folder: Path, name: str) -> Iterator[tuple[str, str]]:
    """The import map. A page opened from disk may import no file, so each module is a data URL."""
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        own = f"{name}/{child.name}"
        if child.is_dir():
            yield from _modules(child, own)
        elif own.endswith(".js"):
            source = child.read_bytes() + f"//# sourceURL={own}".encode()
            yield own, f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
