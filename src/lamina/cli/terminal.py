"""Terminal output. Markup is off, so that a name such as `[red]` stays as the user wrote it."""

from collections.abc import Iterable, Sequence


def say(text: str, *, error: bool = False) -> None:
    from rich.console import Console

    Console(stderr=error, markup=False, highlight=False, emoji=False, soft_wrap=True).print(text)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left")
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*("" if cell is None else str(cell) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(grid)
