"""Tables of cases, in the form that the readers of prediction folders take."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lamina.datasets.case import CASE_COLUMNS as CASE_COLUMNS  # MOVED
from lamina.datasets.layouts.cases_csv import read_cases_table


class Table(NamedTuple):
    header: list[str]
    columns: list[str]
    rows: list[tuple[int, list[str]]]


def read_table(path: Path) -> Table:
    table = read_cases_table(path)
    return Table(table.headings, table.columns, [(r.line, list(r.cells)) for r in table.rows])


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    return ((row.line, row) for row in read_cases_table(path).rows)
