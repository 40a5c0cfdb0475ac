"""Writing files safely: a crash or another program loses nothing, and text stays text."""

import csv
import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes

from lamina.core.errors import LaminaError, warn

PARTIAL_PREFIX = ".partial-"
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_URI = "file:"
# What a cell cannot hold plainly: bytes that are no text, the bar between channels, a backslash
# (read as Windows' slash), control characters, and a space at the end.
_NOT_PLAIN = re.compile(r"[\ud800-\udfff|\\\x00-\x1f]|\s$|^file:")


# The pauses between tries. A virus scanner or a sync client holds a new file for a moment.
RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.6)
MAX_TEXT_BYTES = 64 * 2**20  # a table of some 400,000 cases
WINDOWS_MAX_PATH = 259  # characters, unless long paths are enabled

_Result = TypeVar("_Result")

LOCK_FILE = ".lamina.lock"
# Apart from the lock, because Windows lets nobody read a locked file.
_HOLDER_FILE = ".lamina.holder"
_PATIENCE_SECONDS = 0.3  # outlasts a reader's look at the lock


class FileHeldError(LaminaError):
    """A file cannot be read or changed because another program has it open, as Windows enforces."""


def retry_while_held(path: Path, action: Callable[[], _Result]) -> _Result:
    """Do `action` to `path`, trying again for two seconds while another program holds it."""
    for pause in (*RETRY_SECONDS, None):
        try:
            return action()
        except OSError as error:
            # A file that is open on a Windows share gives EBUSY on a Mac or Linux.
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
            if pause is not None:
                time.sleep(pause)
    raise FileHeldError(
        f"{path} is open in another program, such as Excel, or is protected. It is unchanged. "
        "Close it there, and try again."
    )


@contextmanager
def unless_held() -> Iterator[None]:
    """Go on, with a warning, if a file is held. For files that are written again later."""
    try:
        yield
    except FileHeldError as error:
        held = str(error).removesuffix(" It is unchanged. Close it there, and try again.")
        warn(f"{held} It is out of date until it is closed and written again.", "file_held")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with `path`'s ending, which replaces `path` only once it is whole."""
    scratch = _scratch_for(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            retry_while_held(path, lambda: _flush(scratch))
            retry_while_held(path, lambda: scratch.replace(path))
        finally:
            with suppress(OSError):
                scratch.unlink()
    except OSError as error:
        fix = "Free some space or choose another place; any earlier file is unchanged."
        raise _unwritable(path, scratch, error, fix) from error


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `path` once it is whole. No file is ever replaced."""
    scratch = _scratch_for(path)
    try:
        scratch.mkdir(parents=True)
        try:
            yield scratch
            for written in scratch.iterdir():
                retry_while_held(path, partial(_flush, written))
            with suppress(FileNotFoundError):
                if all(is_litter(file.name) for file in path.iterdir()):
                    retry_while_held(path, lambda: shutil.rmtree(path))
                else:
                    path.rmdir()
            retry_while_held(path, lambda: scratch.rename(path))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        fix = "Choose a new or empty folder, on a drive with free space."
        raise _unwritable(path, scratch, error, fix) from error


def is_litter(name: str) -> bool:
    """Whether Finder, Explorer or Office made this file, by merely showing a folder or a file."""
    made = (".ds_store", "thumbs.db", "desktop.ini", "__macosx", "icon\r", "$recycle.bin")
    return name.startswith(("._", "~$", ".~lock.")) or name.lower() in made


def _scratch_for(path: Path) -> Path:
    """No longer than a long name itself, so that whatever path is allowed can be written."""
    return path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name[-20:]}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _unwritable(path: Path, scratch: Path, error: OSError, fix: str) -> LaminaError:
    length = max(len(str(one.absolute())) for one in (path, scratch))
    # Windows reports a path that is too long as one that does not exist.
    if length > WINDOWS_MAX_PATH and error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
        fix = (
            f"Its path needs {length} characters, and Windows allows {WINDOWS_MAX_PATH} unless "
            "long paths are enabled. Choose a folder nearer the top of the drive."
        )
    return LaminaError(f"{path} could not be written: {error.strerror or error}. {fix}")


def read_text(path: Path) -> str:
    """The text of a table or a settings file, in UTF-8 or UTF-16, with any line endings."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise LaminaError(
                f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a table or "
                "settings. Check that it is the right file."
            )
        content = retry_while_held(path, path.read_bytes)
    except OSError as error:
        raise LaminaError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    fix = 'Save it as UTF-8 text ("CSV UTF-8" in a spreadsheet).'
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")):
        raise LaminaError(f"{path} is a workbook or a document, whatever its name says. {fix}")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LaminaError(f"{path} is not UTF-8 text, as line {line} shows. {fix}") from None
    return re.sub(r"\r+\n|\r", "\n", text)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file in one step, or leave it as it was."""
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
    if len(cell) > 2 and cell[0] == cell[-1] == '"':  # as Explorer's "Copy as path" gives it
        cell = cell[1:-1]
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
            inside = sorted(path for path in file.glob("[!.]*") if not is_litter(path.name))
            total.update(ascii(([path.name for path in inside], digest(inside))).encode())
            continue
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]


@contextmanager
def lock_folder(folder: Path, command: str) -> Iterator[None]:
    """Make `folder` if need be, and keep other commands out of it, or refuse.

    Under torchrun the leader holds it for all, through an `ExitStack`:
    `processes.first(lambda: stack.enter_context(lock_folder(folder, "train")))`.

    Args:
        folder: The folder to write into. If it is new and stays empty, it is removed again.
        command: What another command is told holds it, such as "train".
    """
    from filelock import FileLock, Timeout

    lock, new = FileLock(folder / LOCK_FILE), not os.path.lexists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=_PATIENCE_SECONDS)
    except Timeout:
        raise LaminaError(f"{_in_use(folder)}, or give `out=` another folder.") from None
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise LaminaError(
            f"{folder} cannot be written to: {cause}. Give `out=` another folder."
        ) from None
    try:
        with suppress(OSError):
            holder = f"`lamina {command}` (process {os.getpid()} on {socket.gethostname()})"
            (folder / _HOLDER_FILE).write_text(holder, encoding="utf-8")
        yield
    finally:
        with suppress(OSError):
            (folder / _HOLDER_FILE).unlink()
            if new and list(folder.iterdir()) == [folder / LOCK_FILE]:
                (folder / LOCK_FILE).unlink()
                folder.rmdir()
        lock.release()


def refuse_if_locked(folder: Path) -> None:
    """Refuse to read a folder while a command writes into it. A read-only folder passes."""
    if not (folder / _HOLDER_FILE).exists():
        return
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / LOCK_FILE, timeout=_PATIENCE_SECONDS):
            pass
    except Timeout:
        raise LaminaError(f"{_in_use(folder)}.") from None
    except OSError:
        pass


def _in_use(folder: Path) -> str:
    holder = ""
    with suppress(OSError):
        holder = (folder / _HOLDER_FILE).read_text("utf-8", "replace")[:200]
    return f"{folder} is in use by {holder or 'another command'}. Wait for it to finish"
