"""`Measurements`: the tables as files, as data frames, and as a notebook shows them."""

import re
from collections import Counter, UserString
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from lamina.cohort import STATUSES
from lamina.core.display import Cells, chosen_table, counted, html_table, save_figure, to_frame
from lamina.core.errors import Finding, LaminaError
from lamina.core.files import write_csv, write_text
from lamina.measures import figures, methods, rows
from lamina.measures.dictionary import DICTIONARY_COLUMNS, dictionary_rows
from lamina.measures.rows import ResultRow, Tables, Visit

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TABLES: dict[str, type[ResultRow]] = {
    "rows": rows.Region,
    "curves": rows.Region,
    "channels": rows.ChannelIntensity,
    "heart": rows.HeartFunction,
    "thickness": rows.Thickness,
    "fluid": rows.Fluid,
    "etdrs": rows.Sector,
    "agreement": rows.Agreement,
    "failed": rows.FailedCase,
    "segments": rows.WallSegment,
    "visits": Visit,
    "lesions": rows.Lesion,
    "readers": rows.ReaderAgreement,
    "cases": rows.CaseStatus,
}
# A folder that held a cases.csv would pass for a data set.
_FILE_NAMES = {name: name for name in TABLES} | {"rows": "structures", "cases": "scans"}
_DICTIONARY, _METHODS, _FIGURES = "dictionary.csv", "methods.md", "figures"

_STATUS_COLUMNS = ("qc_status", "findings", "reader", "reader_note")
_OCCASION = ("visit", "condition")  # covariates, in the tables that have no such column
_NOT_COLUMNS = {
    "covariates",
    "points",
    "values",
    "changes",
    "held_back",
    "checks",
    "routine_events",
}
_SIGNED_NUMBER = re.compile(r"[+-][\d.,]+([eE][+-]?\d+)?")


@dataclass(frozen=True, repr=False)
class Measurements(Tables):
    """What `measure` returns: tables of frozen rows, in which None is a number that is not known.

    The tables are `visits` (the one to analyse), `rows` (each case and label), `heart`, `segments`,
    `curves`, `thickness`, `etdrs`, `fluid`, `lesions`, `channels`, `agreement`, `readers`, `failed`
    and `cases`. Each row has a `qc_status`, `findings`, a `reader` and a `reader_note`.

    Example:
        >>> result = lamina.measure("data")
        >>> result
        <Measurements of 20 cases in 10 visits: 20 unreviewed>
        >>> [file.name for file in result.write("results")][-3:]
        ['dictionary.csv', 'methods.md', 'figures']
    """

    def __repr__(self) -> str:
        return f"<Measurements of {self.summary}>"

    def _repr_html_(self) -> str:
        wanted = ("patient", "visit", "eye", "condition", "qc_status", *figures.headline(self))
        cells = [{key: own.get(key) for key in wanted} for own in self._flat("visits")[1]]
        return html_table(cells, self.summary)

    @property
    def summary(self) -> str:
        """The numbers of cases and visits, and of the cases with each status."""
        counts = Counter(case.qc_status for case in self.cases)
        statuses = ", ".join(f"{counts[s]} {s}" for s in reversed(STATUSES) if counts[s])
        visits = {(row.patient, row.visit, row.visit_number) for row in self.visits}
        return f"{counted(len(self.cases), 'case')} in {counted(len(visits), 'visit')}: {statuses}"

    @property
    def methods(self) -> str:
        """A paragraph for a paper, in Markdown: the model, the definitions and the counts."""
        return methods.methods_text(self)

    def to_frame(self, table: str = "visits") -> "DataFrame":
        """One table as a pandas data frame, with the columns of its CSV file.

        Args:
            table: Its name, such as `visits`, `rows`, `heart` or `lesions`.
        """
        names = {file: name for name, file in _FILE_NAMES.items()} | {n: n for n in TABLES}
        columns, cells = self._flat(chosen_table(table, names))
        return to_frame(cells, columns)

    def plot(self, figure: str | None = None) -> "Figure":
        """One of the figures of `write`, as a matplotlib figure.

        Args:
            figure: `sizes`, `curves`, `bulls-eye`, `etdrs`, `agreement`, `readers`, `overlay` or
                `flow`. By default the first of these that the tables allow.
        """
        for name in [figure] if figure else figures.FIGURES:
            if drawn := chosen_table(name, figures.FIGURES)(self):
                return drawn
        raise LaminaError(f"These tables have nothing for the figure {figure!r}.")

    def write_csv(self, path: str | Path) -> list[Path]:
        """Write `rows` to `path`, and each other table that has rows to `NAME-TABLE.csv`.

        Args:
            path: The main table's file.
        """
        path = Path(path)
        others = (name for name in TABLES if name not in ("rows", "cases"))
        files = {"rows": path} | {n: path.with_name(f"{path.stem}-{n}.csv") for n in others}
        return [files[name] for name in self._write_tables(files)]

    def write(self, folder: str | Path) -> list[Path]:
        """Write a results folder: the tables, `dictionary.csv`, `methods.md` and `figures/`.

        Args:
            folder: A new folder, or one that this has written before.
        """
        folder = Path(folder)
        check_results_folder(folder)
        files = {name: folder / f"{file}.csv" for name, file in _FILE_NAMES.items()}
        present = [name for name in TABLES if name == "rows" or getattr(self, name)]
        # The dictionary marks the folder as Lamina's, so it comes first.
        described = {files[name].name: self._columns(name) for name in present}
        write_csv(folder / _DICTIONARY, DICTIONARY_COLUMNS, dictionary_rows(described, self))
        written = [files[name] for name in self._write_tables(files)]
        drawn = []
        for name, draw in figures.FIGURES.items():
            drawn += [name] if (figure := draw(self)) else []
            for file in (folder / _FIGURES / f"{name}{ending}" for ending in (".svg", ".png")):
                if figure:
                    save_figure(figure, file)
                else:
                    file.unlink(missing_ok=True)  # an earlier run's would pass for this run's
        write_text(folder / _METHODS, methods.methods_text(self, drawn))
        return [*written, folder / _DICTIONARY, folder / _METHODS, folder / _FIGURES]

    def _write_tables(self, files: Mapping[str, Path]) -> list[str]:
        """Write the tables that have rows, and remove what an earlier run left of the others."""
        written = []
        for name, file in files.items():
            columns, cells = self._flat(name)
            if cells or name == "rows":
                write_csv(
                    file, columns, ({k: _as_cell(v) for k, v in own.items()} for own in cells)
                )
                written.append(name)
            elif _starts_with(file, ",".join(_own_columns(TABLES[name])[:7])):
                file.unlink()
        return written

    def _columns(self, table: str) -> list[str]:
        own: Sequence[ResultRow] = getattr(self, table)
        fixed, wide = [*_own_columns(TABLES[table]), *_STATUS_COLUMNS], _wide_columns(own)
        return [*fixed, *_covariate_columns(own, [*fixed, *wide]).values(), *wide]

    def _flat(self, table: str) -> tuple[list[str], list[Cells]]:
        """A table's columns, and its rows as plain cells."""
        own: Sequence[ResultRow] = getattr(self, table)
        fixed = [*_own_columns(TABLES[table]), *_STATUS_COLUMNS]
        headings = _covariate_columns(own, [*fixed, *_wide_columns(own)])
        return self._columns(table), [dict(_cells(row, fixed, headings)) for row in own]


def check_results_folder(folder: Path) -> None:
    """Refuse a folder in which `Measurements.write` would replace a file that is not its own."""
    if folder.is_file():
        raise LaminaError(f"{folder} is a file. Give `out=` a folder, or `csv=` a file.")
    if _starts_with(folder / _DICTIONARY, ",".join(DICTIONARY_COLUMNS[:2])):
        return
    names = (*(f"{name}.csv" for name in _FILE_NAMES.values()), _DICTIONARY, _METHODS)
    drawn = (f"{_FIGURES}/{name}{end}" for name in figures.FIGURES for end in (".svg", ".png"))
    for file in (folder / name for name in (*names, *drawn)):
        if file.exists():
            raise LaminaError(f"{file} is not Lamina's, and is kept. Give `out=` another folder.")


def is_results_figure(file: Path | None) -> bool:
    """Whether a picture is a figure of a results folder, which may lie among masks."""
    return bool(file and file.parent.name == _FIGURES and (file.parents[1] / _DICTIONARY).exists())


def findings_text(findings: Sequence[Finding]) -> str:
    """Each finding's code, to filter by, and its sentence."""
    texts = (f.message if f.code == "warning" else f"{f.code}: {f.message}" for f in findings)
    return " | ".join(texts)


def _starts_with(file: Path, heading: str) -> bool:
    """Whether a table has these first columns, also after a spreadsheet has saved it."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(len(heading) + 3).removeprefix(b"\xef\xbb\xbf")
    return start.replace(b";", b",").startswith(heading.encode())


def _own_columns(kind: type[ResultRow]) -> list[str]:
    shared = {*_STATUS_COLUMNS, *_NOT_COLUMNS}
    return [column.name for column in fields(kind) if column.name not in shared]


def _wide_columns(table: Sequence[ResultRow]) -> list[str]:
    """The measurements of the visits, and after them all their changes."""
    visits = [row for row in table if isinstance(row, Visit)]
    keys = dict.fromkeys(key for row in visits for key in (*row.values, *row.held_back))
    later = [row for row in visits if (row.visit_number or 0) > 1]
    changed = {key for row in later for key in (*row.values, *row.held_back)}
    return [*keys, *(f"{key}_change" for key in keys if key in changed)]


def _covariate_columns(table: Sequence[ResultRow], taken: Sequence[str]) -> dict[str, str]:
    """The heading of each covariate. A user's column named like one of Lamina's gets `user_`."""
    keys = dict.fromkeys(key for row in table for key in row.covariates)
    ours = {*taken, *(column for kind in TABLES.values() for column in _own_columns(kind))}
    return {
        key: key if key in _OCCASION or key not in ours else f"user_{key}"
        for key in keys
        if not (key in _OCCASION and key in taken)
    }


def _cells(
    row: ResultRow, columns: Sequence[str], headings: Mapping[str, str]
) -> Iterator[tuple[str, object]]:
    for column in columns:
        value = getattr(row, column)
        if column == "findings":
            value = findings_text(value)
        yield column, "|".join(value) if isinstance(value, tuple) else value
    yield from ((headings[key], cell) for key, cell in row.covariates.items() if key in headings)
    if isinstance(row, Visit):
        yield from row.values.items()
        yield from ((f"{key}_change", change) for key, change in row.changes.items())


def _as_cell(value: object) -> object:
    """Six significant digits. A user's -1.5 is no formula, and gets no apostrophe."""
    if isinstance(value, float):
        return float(f"{value:.6g}") + 0.0
    is_number = isinstance(value, str) and _SIGNED_NUMBER.fullmatch(value)
    return UserString(value) if is_number else value
