"""Terminal output. Markup is off, so that a name such as `[red]` stays as the user wrote it."""

import re
from collections.abc import Iterable, Sequence

_QUOTES = "\"'"
_ARGUMENT = re.compile(r"`([a-z][a-z0-9_]*)=([^`]*)`")


def as_flags(text: str) -> str:
    """Rewrite the Python arguments that a message names as the command's flags.

    Messages are written for Python, with each argument in backticks: `out=` becomes --out,
    `device="cpu"` --device cpu, `resume=True` --resume and `pretrained=False` --no-pretrained.
    """

    def flag(argument: re.Match[str]) -> str:
        name, value = argument[1].replace("_", "-"), argument[2]
        if value == "False":
            return f"--no-{name}"
        if value in ("", "True"):
            return f"--{name}"
        if value[0] in "([":
            return " ".join([f"--{name}", *re.findall(r"[^][(),\s\"']+", value)])
        return f"--{name} {value if ' ' in value else value.strip(_QUOTES)}"

    return _ARGUMENT.sub(flag, text)


def say(text: str, *, error: bool = False) -> None:
    from rich.console import Console

    console = Console(stderr=error, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(as_flags(text))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left")
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*("" if cell is None else as_flags(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(grid)
