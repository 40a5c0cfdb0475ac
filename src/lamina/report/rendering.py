"""The HTML file, with its styles and scripts inside it."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files as resources
from importlib.resources.abc import Traversable
from pathlib import Path

from lamina import __version__, files

_ASSETS = resources("lamina.report") / "assets"


def render(out: Path, report: Mapping[str, object], blocks: Iterable[tuple[str, object]]) -> None:
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {
        "default": vars,
        "allow_nan": False,
        "separators": (",", ":"),
    }
    template = environment.from_string((_ASSETS / "page.html").read_text(encoding="utf-8"))
    stream = template.stream(
        report=report,
        blocks=blocks,
        styles=(_ASSETS / "page.css").read_text(encoding="utf-8"),
        modules=dict(_modules(_ASSETS / "scripts", "lamina")),
        version=__version__,
    )
    with files.atomic(out) as scratch:
        stream.dump(str(scratch), encoding="utf-8", errors="replace")


def _modules(folder: Traversable, name: str) -> Iterator[tuple[str, str]]:
    """The import map. A page opened from disk may import no file, so each module is a data URL."""
    for child in sorted(folder.iterdir(), key=lambda child: child.name):
        own = f"{name}/{child.name}"
        if child.is_dir():
            yield from _modules(child, own)
        elif own.endswith(".js"):
            source = child.read_bytes() + f"//# sourceURL={own}".encode()
            yield own, f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
