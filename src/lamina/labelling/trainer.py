"""The process that trains, as the server sees it. Nothing that it does can hold up a drawing."""

import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from threading import Lock, Thread

from lamina.labelling.messages import News, Order, Progress, Setup
from lamina.labelling.worker import work


class Trainer:
    """Only the latest order of each kind counts. `listen` is called, in a thread, with any news."""

    def __init__(self, setup: Setup, listen: Callable[[News], None]) -> None:
        self.setup, self.listen, self.progress = setup, listen, Progress("off")
        self.process: BaseProcess | None = None
        self._orders: dict[type, Order] = {}
        self._queue: SimpleQueue[type | None] = SimpleQueue()
        self._lock = Lock()

    def start(self) -> None:
        """Start it, or start it afresh. It goes on from the model that it last wrote."""
        with self._lock:
            self.stop()
            context = multiprocessing.get_context("spawn")
            own, other = context.Pipe()
            self.progress, self._queue = Progress("starting"), SimpleQueue()
            process = context.Process(target=work, args=(other, self.setup), daemon=True)
            process.start()
            other.close()
            self.process = process
            for kind in list(self._orders):
                self._queue.put(kind)
            Thread(target=self._send, args=(own, self._queue), daemon=True).start()
            Thread(target=self._receive, args=(own, process), daemon=True).start()

    def tell(self, order: Order) -> None:
        if self._orders.get(type(order)) != order:
            self._orders[type(order)] = order
            self._queue.put(type(order))

    def stop(self) -> None:
        process, self.process = self.process, None
        self._queue.put(None)
        if process:
            process.kill()  # its model file is only ever replaced whole
            process.join()

    def _send(self, pipe: Connection, queue: SimpleQueue[type | None]) -> None:
        with suppress(OSError):
            for kind in iter(queue.get, None):
                pipe.send(self._orders[kind])

    def _receive(self, pipe: Connection, process: BaseProcess) -> None:
        with suppress(EOFError, OSError):
            while True:
                news = pipe.recv()
                if isinstance(news, Progress):
                    self.progress = news
                self.listen(news)
        if self.process is process:
            message = "Its process ended, perhaps for lack of memory. The terminal may say more."
            self.progress = Progress("failed", message)
