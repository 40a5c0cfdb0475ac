"""One command at a time in a folder. The system frees the lock when its process ends."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lamina.core.errors import LaminaError

LOCK_FILE = ".lamina.lock"
# Apart from the lock, because Windows lets nobody read a locked file.
_HOLDER_FILE = ".lamina.holder"
_PATIENCE_SECONDS = 0.3  # outlasts a reader's look at the lock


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
