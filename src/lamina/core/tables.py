"""The one parser of tables: CSV as spreadsheets of any locale save it, read into typed values."""

import csv
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import product
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.core.files import from_cell, read_text

MAX_TITLE_ROWS = 30

_SEPARATORS = ",;\t|"
_LAST_LINE = "\uffff"  # an unclosed quote swallows it; csv's strict mode also refuses `"a" ,b`
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how exports stop Excel from dropping leading zeros
_MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "#n/a", "#nv")
)
_TOTAL = re.compile(
    r"(grand |sub ?)?(totals?|totale|totaal|sum|summe|summa|somme|somma|suma|soma|gesamt\w*"
    r"|ergebnis|razem|mean|average|avg|median|mittelwert|moyenne|media|promedio|count|anzahl"
    r"|n(?= ?=)|итого|всего|合计|合計|总计|합계|平均)\b(?![_-]?\d)[^/\\.]*"
)
_SPREAD = re.compile(r"sd|std|stdev|min|max|n")  # below a total; alone, they may be initials


_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009](?=\d{3}(?!\d))")
_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_NUMBER_WITH = {
    point: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+)(?:[{point}]\d*)?|[{point}]\d+)"
        + _EXPONENT
    )
    for point, group in (".,", ",.")
}


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or says that its value is not known."""
    return text.strip().casefold() in _MISSING


def _number_readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that fits it."""
    plain = _GROUPING.sub("", unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-"))
    readings = {
        point: float(plain.replace(group, "").replace(point, "."))
        for point, group in (".,", ",.")
        if len(plain) < 40 and _NUMBER_WITH[point].fullmatch(plain)
    }
    return {point: value for point, value in readings.items() if math.isfinite(value)}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, or None if they prove neither or both."""
    readings = (_number_readings(cell) for cell in cells if "." in cell or "," in cell)
    marks = {mark for one in readings if len(one) == 1 for mark in one}
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, decimal: str | None = ".") -> float:
    """Read a number, with any decimal mark and any grouping of thousands.

    Args:
        text: Such as `1.75E0`, `68,5` or `1 234,5`.
        decimal: The decimal mark for text that could have either, such as `1.234`. None refuses it.

    Example:
        >>> from lamina.core.tables import parse_number
        >>> parse_number("1.234,5"), parse_number("1.234"), parse_number("1.234", decimal=",")
        (1234.5, 1.234, 1234.0)
    """
    readings = _number_readings(text)
    if not readings:
        raise ValueError("it is not a number")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if decimal is None:
        low, high = sorted(readings.values())
        raise ValueError(f"it could mean {low:g} or {high:.0f}; write {low:.4f} or {high:.0f}")
    return readings[decimal]


_CLOCK = re.compile(
    r"(?:,? +|T)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?"
    r" *(?:([ap])\.?m\.?)? *(?:z|utc|[+-]\d\d:?\d\d)?$",
    re.IGNORECASE,
)
# The first letters of each month in English, German, French, Spanish, Italian, Dutch, Portuguese.
_MONTHS = (
    *("jan|jän|ene|gen", "f[eé][bv]", "m[aä]r|mrz|mrt", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[ck]t|ott|out", "nov", "d[eé][cz]|dic"),
)
# With any time after it, or the ".0" of a column that a program took for numbers.
_DICOM_DATE = r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[.,]0+|[ _t]?\d{6}(?:\.\d+)?)?"
_SERIAL_DAYS = range(20_000, 80_000)  # a date in a cell with no date format: 1954 to 2119
_SERIAL_EPOCH = datetime(1899, 12, 30)


def _date_readings(text: str) -> dict[bool, date]:
    """The date that `text` means if its day comes first (True) and if its month does (False)."""
    text = _CLOCK.sub("", text.strip()).casefold()
    orders: dict[bool, Sequence[object]] = {}
    if match := re.fullmatch(_DICOM_DATE, text) or re.fullmatch(
        r"(\d{4})[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)[.日일]?", text
    ):
        orders = dict.fromkeys((True, False), match.groups())
    elif match := re.fullmatch(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?", text):
        first, mark, second, year = match.groups()
        # No country that writes dates with points puts the month first.
        orders = {True: (year, second, first)}
        orders[False] = orders[True] if mark == "." else (year, first, second)
    elif len(numbers := re.findall(r"\d+", text)) == 2 and len(text) < 40:
        words = re.findall(r"[^\W\d]{3,}", text)
        months = [n for n, month in enumerate(_MONTHS, 1) for w in words if re.match(month, w)]
        day, year = sorted(numbers, key=lambda number: len(number) == 4)
        if len(months) == 1 and len(year) in (2, 4):
            orders = dict.fromkeys((True, False), (year, months[0], day))
    readings = {}
    for day_first, parts in orders.items():
        years, months_in, days = (int(str(part)) for part in parts)
        century = 0 if years > 99 else 2000 if years < 69 else 1900
        with suppress(ValueError, OverflowError):
            readings[day_first] = date(century + years, months_in, days)
    return readings


def is_date(text: str) -> bool:
    """Whether `text` is a date, even one whose day and month cannot be told apart."""
    return bool(_date_readings(text))


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether these dates prove that the day comes before the month; None if they prove nothing."""
    orders = {order for one in map(_date_readings, cells) if len(one) == 1 for order in one}
    return orders.pop() if len(orders) == 1 else None


def parse_date(text: str, day_first: bool | None = None) -> date:
    """Read a date, as DICOM, ISO 8601 or a spreadsheet writes it.

    Args:
        text: Such as `20240131`, `31.01.2024`, `1/31/24` or `31-Jan-2024`.
        day_first: How to read text that could be either, such as `01/02/2024`. None refuses it.

    Example:
        >>> from lamina.core.tables import parse_date
        >>> parse_date("1/31/24").isoformat()
        '2024-01-31'
    """
    readings = _date_readings(text)
    if not readings:
        raise ValueError("it is not a date; write it as 2024-01-31")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if day_first is None:
        raise ValueError(f"it could mean {readings[True]} or {readings[False]}; write one of those")
    return readings[day_first]


def _parse_time(text: str, day_first: bool | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError):
        if int(serial := parse_number(text, None)) in _SERIAL_DAYS:
            return _SERIAL_EPOCH + timedelta(seconds=round(serial * 86400))
    day = parse_date(text, day_first)
    hour, minute, second, half = match.groups("0") if (match := _CLOCK.search(text)) else "0000"
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "p")
    return datetime(day.year, day.month, day.day, hours, int(minute), int(second))


@dataclass(eq=False)
class Table:
    """A table that was read.

    Attributes:
        path: Its file.
        headings: The header's cells, as they were typed.
        columns: The column that each heading means. Unknown headings are kept, in lower case.
        separator: What stands between its cells.
        rows: The rows that hold anything, less `totals`.
        totals: The rows of sums and means that a person added.
    """

    path: Path
    headings: list[str]
    columns: list[str]
    separator: str = ","
    rows: list["Row"] = field(default_factory=list)
    totals: list["Row"] = field(default_factory=list)
    _decimal_marks: dict[str | None, str | None] = field(default_factory=dict, repr=False)
    _day_first: dict[str, bool | None] = field(default_factory=dict, repr=False)

    def decimal_mark(self, column: str | None = None) -> str | None:
        """The decimal mark that a column's numbers prove, or failing that the whole table's."""
        if column not in self._decimal_marks:
            keys = self.columns if column is None else [column]
            mark = decimal_mark(row.get(key, "") for row in self.rows for key in keys)
            self._decimal_marks[column] = mark or (column and self.decimal_mark()) or None
        return self._decimal_marks[column]

    def day_first(self, column: str) -> bool | None:
        """Whether a column's dates prove that the day comes first."""
        if column not in self._day_first:
            self._day_first[column] = day_comes_first(row.get(column, "") for row in self.rows)
        return self._day_first[column]


class CellError(LaminaError):
    """A cell that does not hold what its column needs. `cause` says why, without saying where."""

    cause = ""


class Row(dict[str, str]):
    """One row's cells by their columns. Its typed values follow the notation of its whole table.

    Attributes:
        line: The line of the file on which the row starts.
        cells: Every cell in order, even those of columns with no heading or a repeated one.
        table: The table that it belongs to. A row can also stand alone.
    """

    line = 0
    cells: Sequence[str] = ()
    table: Table | None = None

    def number(self, column: str, unit: str = "") -> float | None:
        """The number in a column, which may be followed by its `unit`. None if it is missing."""
        text = self.get(column, "")
        if is_missing(text):
            return None
        bare = re.sub(rf" ?{re.escape(unit)}$", "", text.strip(), flags=re.IGNORECASE)
        mark = self.table.decimal_mark(column) if self.table else None
        # Commas between the cells mean points in the numbers, but not that 1,234 is a thousand.
        if mark is None and "," not in bare and not (self.table and self.table.separator == ";"):
            mark = "."
        try:
            return parse_number(bare, mark)
        except ValueError as error:
            raise self._refusal(column, error) from None

    def time(self, column: str) -> datetime | None:
        """The date and time in a column: midnight if it has no time. None if it is missing."""
        text = self.get(column, "")
        if is_missing(text):
            return None
        try:
            return _parse_time(text.strip(), self.table.day_first(column) if self.table else None)
        except ValueError as error:
            raise self._refusal(column, error) from None

    def date(self, column: str) -> date | None:
        """The date in a column. None if it is missing."""
        moment = self.time(column)
        return moment and moment.date()

    def _refusal(self, column: str, cause: ValueError) -> CellError:
        where = f"{self.table.path}, line {self.line}: " if self.table else ""
        error = CellError(f"{where}{column} is {self[column]!r:.40}, and {cause}.")
        error.cause = str(cause)
        return error


def column_key(heading: str) -> str:
    """A heading as a column's name: `Height (cm)` gives `height_cm`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading).casefold()))


def id_key(text: str) -> str:
    """What an identifier keeps through a spreadsheet, which turns `007` into `7` or `7.0`."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return match[1] if (match := re.fullmatch(r"0*(\d+)(?:[.,]0{1,2})?", plain)) else plain


def same_id(first: str, second: str) -> bool:
    """Whether two identifiers are the same, but for what a spreadsheet changes."""
    return id_key(first) == id_key(second)


def read_table(
    path: Path,
    columns: Collection[str] = (),
    required: Collection[str] = (),
    synonyms: Mapping[str, str] | None = None,
) -> Table:
    """Read a table. Its header is the line, near the top, that names the most known columns.

    Args:
        path: A file of Unicode text, with commas, semicolons, tabs or bars between its cells.
        columns: The columns that the caller knows. Headings match them whatever their letter case,
            spaces and punctuation.
        required: Those of them that the table must have.
        synonyms: The column that each other heading means, unless the table has that column too.

    Example:
        >>> from pathlib import Path
        >>> from lamina.core.tables import read_table
        >>> _ = Path("weights.csv").write_text("Study 7\\nCase;Weight (kg)\\na;68,5\\nMean;68,5")
        >>> table = read_table(Path("weights.csv"), ("case", "weight_kg"))
        >>> [(row["case"], row.number("weight_kg")) for row in table.rows]
        [('a', 68.5)]
    """
    names = _ColumnNames({*columns, *required}, synonyms or {})
    lines = [f"{line}\n" for line in (*read_text(path).split("\n"), _LAST_LINE)]
    start, separator, headings = _find_header(path, lines, names, required)
    table = Table(path, headings, names.of(headings), separator)
    for name in sorted(names.known):
        if table.columns.count(name) > 1:
            raise LaminaError(f"{path} has two columns named {name}. Remove one.")
    _, *records = _records(lines, start, None, separator)
    if not records or records.pop()[1] != [_LAST_LINE]:
        line = max(n for n, _ in _records(lines, start, None, separator))
        raise LaminaError(f"{path} has a cell with no end, from line {line}: an unclosed quote.")
    width, rows = len(headings), []
    for line, cells in records:
        if any(cells[width:]):
            raise LaminaError(
                f"{path}, line {line}, has more cells than the header. "
                f"Put quotes around any cell that holds {separator!r}."
            )
        cells = (cells + [""] * width)[:width]
        if any(cells) and cells != headings:
            row = Row()
            for column, cell in zip(table.columns, cells, strict=True):
                if column and not row.get(column):
                    row[column] = cell
            row.line, row.cells, row.table = line, cells, table
            rows.append(row)
    table.rows, table.totals = _split_off_totals(rows, required)
    return table


class _ColumnNames:
    """Gives each heading the column that it means."""

    def __init__(self, known: set[str], synonyms: Mapping[str, str]) -> None:
        self.known = known | set(synonyms.values())
        self._known = {self._letters(name): name for name in self.known}
        self._synonyms = {self._letters(name): column for name, column in synonyms.items()}

    def of(self, headings: Sequence[str]) -> list[str]:
        letters = [self._letters(heading) for heading in headings]
        columns = [self._known.get(key, "") for key in letters]
        for n, key in enumerate(letters):
            if not columns[n] and key in self._synonyms and self._synonyms[key] not in columns:
                columns[n] = self._synonyms[key]
        return [c or " ".join(h.casefold().split()) for c, h in zip(columns, headings, strict=True)]

    @staticmethod
    def _letters(heading: str) -> str:
        return column_key(heading).replace("_", "").replace("center", "centre")


def _records(
    lines: Sequence[str], start: int, stop: int | None, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, with the line on which it starts."""
    reader = csv.reader(lines[start:stop], delimiter=separator, skipinitialspace=True)
    line = start + 1
    with suppress(csv.Error):
        for cells in reader:
            yield line, [_cleaned(cell) for cell in cells]
            line = start + reader.line_num + 1


def _cleaned(cell: str) -> str:
    cell = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    return match[1] if (match := _KEPT_AS_TEXT.fullmatch(cell)) else from_cell(cell)


def _find_header(
    path: Path, lines: Sequence[str], names: _ColumnNames, required: Collection[str]
) -> tuple[int, str, list[str]]:
    """The index of the header's line, the separator, and the headings."""
    best, best_rank = None, (0, 0)
    for start, separator in product(range(min(MAX_TITLE_ROWS, len(lines) - 1)), _SEPARATORS):
        # A heading may be wrapped over a few lines.
        _, headings = next(_records(lines, start, start + 8, separator), (0, []))
        columns = names.of(headings)
        texts = sum(bool(h) and not _number_readings(h) for h in headings)
        known = len(names.known.intersection(columns))
        # Among equals the first counts, but a title has fewer cells than a header.
        rank = (known, texts if known else min(texts, 2))
        if rank > best_rank and set(required) <= set(columns):
            best, best_rank = (start, separator, headings), rank
    if best is None:
        wanted = f"no column named {' and '.join(required)}" if required else "no header"
        raise LaminaError(
            f"{path} has {wanted}; it starts with {lines[0][:60].strip()!r}. Give it a header "
            f"such as {','.join(required) or 'case,value'}, with commas, semicolons or tabs "
            "between the cells."
        )
    return best


def _split_off_totals(rows: list[Row], required: Collection[str]) -> tuple[list[Row], list[Row]]:
    """Rows of data, and the sums and means below or between them."""
    data: list[Row] = []
    totals: list[Row] = []
    for row in rows:
        words = [cell.casefold() for cell in row.cells if cell and not _is_figure(cell)]
        if len(words) > 1:  # such as "Total, 12 scans", where a file would be named
            first = next(filter(None, row.cells))
            is_total = bool(_TOTAL.fullmatch(first.casefold())) and bool(required)
            is_total = is_total and all(row.get(key, "") in ("", first) for key in required)
            is_total = is_total and not any(re.search(r"[/\\]|\.[a-z]", word) for word in words)
        elif words:
            below_a_total = bool(totals and totals[-1].line > data[-1].line)
            is_total = bool(
                _TOTAL.fullmatch(words[0]) or (below_a_total and _SPREAD.fullmatch(words[0]))
            )
            is_total = is_total and words[0] == next(filter(None, row.cells)).casefold()
        else:
            is_total = row is rows[-1] and bool(required) and not any(map(row.get, required))
        (totals if is_total and data else data).append(row)
    return data, totals


def _is_figure(cell: str) -> bool:
    """Whether a cell is a number, or a formula or its error."""
    if cell[0].isalpha():
        return is_missing(cell)
    return cell[0] in "=#" or is_missing(cell) or bool(_number_readings(cell.rstrip("% ")))
