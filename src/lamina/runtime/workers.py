"""Worker processes that each call one function, on one core, for a parent that started them.

`multiprocessing` would run the user's script again in each worker on Windows and macOS, unless the
script guards against that, and its workers outlive a parent that is killed. These import only
Lamina, and end when their pipe closes.
"""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import IO, Any

from lamina.core.errors import LaminaWarning
from lamina.runtime.machine import import_nibabel_alone, keep_freed_memory, without_collection

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_busy = threading.Lock()


class WorkerLostError(Exception):
    """A worker could not start, was killed, or raised an error."""


class Worker:
    """A Python process. `begin` gives it a function, and `call` has that applied to a value.

    One thread may wait in those while another calls `stop`. All values travel by pickle. It imports
    any `modules` at once, so that it is ready sooner when the function comes.
    """

    def __init__(self, *modules: str) -> None:
        paths = os.pathsep.join(path for path in sys.path if path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": paths},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._sending = threading.Lock()

    def begin(self, function: Callable[[Any], Any]) -> None:
        """Send the function, and wait until the worker is ready."""
        self.call(function)

    def call(self, value: Any) -> tuple[Any, list[str]]:
        """The function's result, and the warnings that it gave."""
        try:
            self._send(pickle.dumps(value))
            return pickle.load(self.process.stdout)  # type: ignore[arg-type]
        except Exception as error:  # pickle's errors share no other base
            raise WorkerLostError from error

    def stop(self) -> None:
        """End the process, as soon as it is outside any `uninterrupted` block."""
        with suppress(OSError, ValueError):
            self._send(None)
        self.process.wait()

    def close(self) -> None:
        """Release the pipes of a worker that has stopped."""
        with suppress(OSError):
            self.process.__exit__(None, None, None)

    def _send(self, message: bytes | None) -> None:
        assert self.process.stdin is not None
        with self._sending:
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """In a worker, a block that `Worker.stop` waits for."""
    with _busy:
        yield


def serve() -> None:
    """The main function of a worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is the parent's to handle
    # The pipes leave the standard streams. A library may print, and on Windows one that loads
    # while a thread reads the standard input may hang.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    messages: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, messages), daemon=True).start()
    try:
        keep_freed_memory()
        with without_collection():
            import_nibabel_alone()
            for module in sys.argv[1:]:
                importlib.import_module(module)
            function = pickle.loads(messages.get())
        reply: tuple[Any, list[str]] = None, []
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = function(pickle.loads(messages.get()))
            reply = result, [str(w.message) for w in caught or () if w.category is LaminaWarning]
    finally:
        os._exit(1)


def _listen(requests: IO[bytes], messages: SimpleQueue[bytes]) -> None:
    """Pass requests on, until the parent says stop or is gone."""
    try:
        while (message := pickle.load(requests)) is not None:
            messages.put(message)
        _busy.acquire()
    finally:
        os._exit(0)
