"""Writing files so that a crash loses nothing and users' text stays text."""

import csv
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from lamina.core.errors import LaminaError

PARTIAL_PREFIX = ".partial-"
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_URI = "file:"
# What a cell cannot hold plainly: bytes that are no text, the bar between channels, a backslash
# (read as Windows' slash), control characters, and a space at the end.
_NOT_PLAIN = re.compile(r"[\ud800-\udfff|\\\x00-\x1f]|\s$|^file:")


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


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` once it is whole. No file is ever replaced."""
    scratch = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name[-56:]}")
    try:
        scratch.mkdir(parents=True)
        try:
            yield scratch
            for written in scratch.iterdir():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                path.rmdir()
            scratch.rename(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise LaminaError(
            f"{path} could not be written: {error.strerror or error}. "
            "Choose a new or empty folder, on a drive with free space."
        ) from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8. The bytes of a file name that are no text come out as escapes."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """Write strict JSON: a number that is not known must be None, not NaN."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def as_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def from_cell(cell: str) -> str:
    """Undo `as_cell`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_csv(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    headings: Sequence[str] | None = None,
) -> None:
    """Write a table, under the columns' own names or `headings`. None is an empty cell."""
    with (
        atomic(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_cell, headings or columns))
        writer.writerows([as_cell(row.get(column)) for column in columns] for row in rows)


def path_as_cell(path: Path, folder: Path) -> str:
    """`path` as a table in `folder` names it: relative, and as a `file:` URI if it is not plain."""
    # The file itself may be a link whose target has another ending.
    file = path.parent if os.path.isfile(path.parent) else path  # noqa: PTH113 (never raises)
    whole = Path(os.path.realpath(file.parent), file.name, path.relative_to(file))
    with suppress(ValueError):  # no relative path leads to another Windows drive
        whole = Path(os.path.relpath(whole, os.path.realpath(folder)))
    text = whole.as_posix()
    if _NOT_PLAIN.search(text):
        return _URI + quote(os.fsencode(text))
    # A leading "=" or "-" would be taken for a formula.
    return text if text[0].isalnum() or text[0] in "._" else f"./{text}"


def path_from_cell(cell: str, folder: Path) -> Path:
    """Undo `path_as_cell`. Windows' backslashes are read too."""
    cell = cell.strip()
    if cell.startswith(_URI):
        return folder / os.fsdecode(unquote_to_bytes(cell.removeprefix(_URI)))
    return folder / cell.replace("\\", "/")


def digest(files: Iterable[Path]) -> str:
    """Identifies the content of `files`, in this order, whatever their names and dates.

    A folder stands for the names and the content of its visible files.
    """
    total = hashlib.sha256()
    for file in files:
        if file.is_dir():
            inside = sorted(file.glob("[!.]*"))
            total.update(ascii(([path.name for path in inside], digest(inside))).encode())
            continue
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]
