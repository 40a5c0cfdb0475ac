"""The process that trains: it takes turns at learning and at proposing, until the server ends."""

import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Event, Thread
from time import monotonic, process_time
from typing import TYPE_CHECKING, Any

from lamina.core.errors import LaminaError
from lamina.labelling.messages import Focus, Lesson, News, Progress, Setup, Shortlist, State

if TYPE_CHECKING:
    from lamina.labelling.proposer import Proposer
    from lamina.labelling.student import Student

ROUND_SECONDS = 6.0  # of learning, between one proposal and the next
_PROPOSING_SHARE, _LONGEST = 0.2, 18.0  # where proposing is slow, rounds grow up to this
_LOOKING_SHARE = 0.15  # of a round, for slices that are not on the screen
_READING_SHARE = 0.2  # of the time, at most, for masks that keep changing


def work(pipe: Connection, setup: Setup) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server stops it
    warnings.simplefilter("ignore")  # about masks that are still being drawn
    orders: dict[type, Any] = {}
    arrived = Event()

    def receive() -> None:
        with suppress(EOFError, OSError):
            while True:
                order = pipe.recv()
                orders[type(order)] = order
                arrived.set()
        os._exit(0)  # the server is gone, however it ended

    Thread(target=receive, daemon=True).start()
    from lamina.labelling.proposer import Proposer
    from lamina.labelling.student import Student
    from lamina.runtime.machine import keep_freed_memory

    keep_freed_memory()
    worker = None
    while True:
        arrived.clear()
        try:
            worker = worker or Worker(Student(setup), Proposer(pipe.send), orders, pipe.send)
            busy = Lesson in orders and worker.turn()
        except LaminaError as error:
            pipe.send(Progress("failed", str(error)))
            busy = False
        if not busy:
            arrived.wait()


class Worker:
    def __init__(
        self,
        student: "Student",
        proposer: "Proposer",
        orders: dict[type, Any],
        send: Callable[[News], None],
    ) -> None:
        self.student, self.proposer, self.orders, self.send = student, proposer, orders, send
        self.lesson: Lesson | None = None
        self.next_reading = self.learned_seconds = 0.0
        self.round_seconds = ROUND_SECONDS
        self.said: tuple[State, int] | None = None

    def turn(self) -> bool:
        """Do the most pressing thing. Returns whether there may be more to do."""
        student, proposer, lesson = self.student, self.proposer, self.orders[Lesson]
        if proposer.model is None and (model := student.stored_model()):
            proposer.use(model, 0)
        if proposer.propose_shown(lesson.dataset, self.orders.get(Focus)):
            return True
        if lesson is not self.lesson and (student.is_idle or monotonic() > self.next_reading):
            self._read(lesson)
        if student.is_idle:
            self._say("settled" if student.learner else "waiting")
            return self._look(lesson)
        self._say("learning")
        start = monotonic()
        student.step()
        self.learned_seconds += monotonic() - start
        if student.is_idle or (
            self.learned_seconds > self.round_seconds and student.is_presentable
        ):
            self._end_round(lesson)
        return True

    def _read(self, lesson: Lesson) -> None:
        start = monotonic()
        self.said = None
        self.student.read(lesson)
        self.lesson = lesson
        self.next_reading = start + min((monotonic() - start) / _READING_SHARE, 2 * ROUND_SECONDS)

    def _end_round(self, lesson: Lesson) -> None:
        start = monotonic()
        self.proposer.use(self.student.publish(), self.student.steps)
        self.proposer.propose_shown(lesson.dataset, self.orders.get(Focus))
        stop = monotonic() + _LOOKING_SHARE * ROUND_SECONDS
        while self._look(lesson) and monotonic() < stop:
            pass
        wanted = (monotonic() - start) / _PROPOSING_SHARE
        self.learned_seconds, self.round_seconds = 0.0, min(max(wanted, ROUND_SECONDS), _LONGEST)

    def _look(self, lesson: Lesson) -> bool:
        """At more of the open case, and at a case that might be next."""
        rest = self.proposer.propose_rest(lesson.dataset, self.orders.get(Focus))
        return self.proposer.scout(lesson.dataset, self.orders.get(Shortlist)) or rest

    def _say(self, state: State) -> None:
        steps = self.student.steps
        if self.said != (state, steps // 10):
            self.said = state, steps // 10
            self.send(Progress(state, self.student.trouble, steps, process_time()))
