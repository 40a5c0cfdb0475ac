"""Tables as the page shows them: text only, so that its script holds no units or rounding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from lamina.core.description import Description

UNKNOWN = "–"


@dataclass(frozen=True)
class TextRow:
    """`label` puts that label's colour before the row, and `case` makes it a link."""

    cells: Sequence[str]
    label: int | None = None
    case: str | None = None


@dataclass(frozen=True)
class TextTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[TextRow]
    note: str = ""
    bulls_eye: Mapping[str, object] | None = None


def table(
    title: str, columns: Sequence[str], rows: Iterable[TextRow], *notes: str
) -> list[TextTable]:
    """The table without the columns in which nothing is known; no table if that is all of them."""
    rows = list(rows)
    kept = [n for n in range(len(columns)) if any(row.cells[n] != UNKNOWN for row in rows)]
    if len(kept) < 2:
        return []
    rows = [TextRow([row.cells[n] for n in kept], row.label, row.case) for row in rows]
    note = " ".join(dict.fromkeys(filter(None, map(sentence, notes))))
    return [TextTable(title, [columns[n] for n in kept], rows, note)]


def number(value: float | None, decimals: int | None = None) -> str:
    """Without `decimals`, one for everyday sizes and more for small ones."""
    if value is None:
        return UNKNOWN
    if decimals is None:
        size = abs(value)
        decimals = 0 if size >= 1000 or size == 0 else 1 if size >= 1 else 2 if size >= 0.1 else 4
    return f"{value:z,.{decimals}f}".replace("-", "−")


def distance_unit(unit: str, description: Description) -> tuple[float, str]:
    """The factor for distances in `unit`, and their name after it: a retina is told in microns."""
    return (1000, "µm") if unit == "mm" and description.modality == "oct" else (1, unit)


def sentence(text: str) -> str:
    return text if not text or text.endswith(".") else f"{text[0].upper()}{text[1:]}."
