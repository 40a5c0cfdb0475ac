"""What results share to show themselves: data frames, notebook tables and journal figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina.core.errors import LaminaError
from lamina.core.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Cells = Mapping[str, object]  # one row of a flat table

FIGURE_ENDINGS = (".pdf", ".svg", ".png", ".tif", ".tiff")
ONE_COLUMN_INCHES, TWO_COLUMNS_INCHES = 88 / 25.4, 180 / 25.4
# Okabe and Ito's colours, for colour-blind readers, after a grey.
COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_SHOWN_ROWS = 12
_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names may hold dollar signs
    "pdf.fonttype": 42,  # text stays text, as publishers ask
    "svg.fonttype": "none",
    "svg.hashsalt": "lamina",  # the same figure gives the same file
}


def chosen_table(name: str, tables: Mapping[str, Any]) -> Any:
    """The entry of `tables` that a user asked for, or a refusal that lists them."""
    if name not in tables:
        raise LaminaError(f"There is no {name!r} here. Choose among {', '.join(tables)}.")
    return tables[name]


def to_frame(rows: Sequence[Cells], columns: Sequence[str] | None = None) -> "DataFrame":
    """A pandas data frame of flat rows."""
    try:
        import pandas
    except ImportError:
        raise LaminaError("A data frame needs pandas. Run: pip install pandas") from None
    return pandas.DataFrame(list(rows), columns=columns)


def html_table(rows: Sequence[Cells], caption: str = "") -> str:
    """The first rows as a table for a notebook, without the columns that are empty throughout."""
    shown = rows[:_SHOWN_ROWS]
    columns = list(dict.fromkeys(k for row in shown for k, v in row.items() if v not in (None, "")))
    if len(rows) > len(shown):
        caption = f"{caption} ({len(shown)} of {len(rows)} rows)".strip()
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(_text(row.get(c)))}</td>" for c in columns) + "</tr>"
        for row in shown
    )
    return f"<table><caption>{escape(caption)}</caption><tr>{head}</tr>{body}</table>"


def _text(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def with_interval(value: float | None, ends: Sequence[float] | None, form: str = ".3f") -> str:
    """A number, with its interval in brackets."""
    if value is None:
        return "–"
    return f"{value:{form}}" + (f" [{ends[0]:{form}}, {ends[1]:{form}}]" if ends else "")


def counted(count: int, noun: str) -> str:
    """`1 scan`, `2 scans`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def journal_figure(width_inches: float, height_inches: float) -> Iterator["Figure"]:
    """A new figure to draw in. It belongs to no window, and a notebook shows it as it is."""
    from io import BytesIO

    from matplotlib import rc_context
    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(picture := BytesIO(), format="png", dpi=130)
            return picture.getvalue()

    with rc_context(_STYLE):
        figure = Shown(figsize=(width_inches, height_inches), layout="constrained")
        yield figure
        figure.draw_without_rendering()  # ticks are made late, and must get this style too


def check_figure_ending(path: Path) -> None:
    if path.suffix.lower() not in FIGURE_ENDINGS:
        raise LaminaError(
            f"{path} cannot be the figure. End its name in {', '.join(FIGURE_ENDINGS)}."
        )


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure in the format of its ending: with editable text, or at 300 dpi."""
    from matplotlib import rc_context

    check_figure_ending(path)
    options: dict[str, Any] = {}
    if path.suffix.lower() in (".tif", ".tiff"):
        options = {"pil_kwargs": {"compression": "tiff_lzw"}}
    elif path.suffix.lower() == ".svg":
        options = {"metadata": {"Date": None}}
    with rc_context(_STYLE), atomic(path) as scratch:
        figure.savefig(scratch, dpi=300, **options)
