"""How scans and results show themselves: data frames, notebook tables and figures."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.files import atomic
from lamina.core.palette import Colour

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Cells = Mapping[str, object]  # one row of a flat table

FIGURE_ENDINGS = (".pdf", ".svg", ".png", ".tif", ".tiff")
ONE_COLUMN_INCHES, TWO_COLUMNS_INCHES = 88 / 25.4, 180 / 25.4
# Okabe and Ito's colours, for colour-blind readers, after a grey.
COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_SHOWN_ROWS = 12
_PANEL_INCHES, _PANELS_IN_A_ROW = 2.2, 4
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


class Panel(NamedTuple):
    """One slice to draw.

    Attributes:
        title: What stands above it.
        image: Its intensities as [row, column], with any colours last. None gives black.
        regions: Where each structure lies, as booleans, by its name and colour.
        shape: Its numbers of rows and columns.
        aspect: A pixel's height over its width.
    """

    title: str
    image: np.ndarray | None
    regions: Mapping[tuple[str, Colour], np.ndarray]
    shape: tuple[int, ...]
    aspect: float


def slices_figure(panels: Sequence[Panel]) -> "Figure":
    """Slices side by side in true proportions, with their structures outlined and a legend."""
    from matplotlib.patches import Patch

    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    tallness = np.clip(max(p.shape[0] * p.aspect / p.shape[1] for p in panels), 0.3, 1.5)
    width = _PANEL_INCHES * max(columns, 1.8)
    legend = list(dict.fromkeys(key for panel in panels for key in panel.regions))
    per_line = max(2, columns)
    height = rows * (width / columns * tallness + 0.25) + 0.2 * math.ceil(len(legend) / per_line)
    with journal_figure(width, height) as figure:
        for number, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), panel)
        if legend:
            handles = [Patch(color=f"#{bytes(colour).hex()}") for _, colour in legend]
            names = [name for name, _ in legend]
            figure.legend(handles, names, loc="outside lower center", ncols=per_line)
    return figure


def _draw(axes: Any, panel: Panel) -> None:
    image = np.zeros(panel.shape) if panel.image is None else panel.image.astype(np.float32)
    low, high = np.percentile(image, [0.5, 99.5])
    axes.imshow(((image - low) / (high - low or 1)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    for (_, colour), inside in panel.regions.items():
        tint = np.divide([*colour, 255 if panel.image is None else 50], 255)
        axes.imshow(inside[..., None] * tint, interpolation="nearest")
        down, across = (np.arange(-1, size + 1) for size in panel.shape)
        axes.contour(across, down, np.pad(inside, 1), [0.5], colors=[tint[:3]], linewidths=0.7)
    height, width = panel.shape
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), aspect=panel.aspect)
    axes.set_title(panel.title)
    axes.set_axis_off()


def html_figure(figure: "Figure", caption: str) -> str:
    """A figure below its caption, for a notebook."""
    figure.savefig(picture := BytesIO(), format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<p>{escape(caption)}</p><img alt="" src="{source}">'


def check_figure_ending(path: Path) -> None:
    """Refuse a name whose ending is not that of a figure."""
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
