"""Writing files so that a crash loses nothing and users' text stays text."""

import csv
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lamina.errors import LaminaError

PARTIAL_PREFIX = ".partial-"
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with `path`'s ending, which replaces `path` only once it is whole."""
    tail = path.name[-56:]  # so that a name of the greatest length still fits with the prefix
    scratch = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{tail}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise LaminaError(
            f"{path} could not be written: {error.strerror or error}. "
            "Free some space or choose another place; any earlier file is unchanged."
        ) from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    """Write strict JSON: a number that is not known must be None, not NaN."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def as_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def from_cell(cell: str) -> str:
    """Undo `as_cell`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a table. A missing or None value is an empty cell."""
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_cell, columns))
        writer.writerows([as_cell(row.get(column)) for column in columns] for row in rows)
