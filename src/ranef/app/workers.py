"""Processes that do the work, so that a cancelled or failed job takes nothing else with it."""

import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection
from threading import Event, Lock, Thread
from typing import Any, NamedTuple

from ranef.errors import RanefError, heard
from ranef.runtime.progress import Progress

POLL, BETWEEN_REPORTS = 0.05, 0.15
"""Seconds."""


class CancelledError(RanefError):
    def __init__(self) -> None:
        super().__init__("Cancelled.")


@dataclass
class Job:
    label: str
    analysis: str = ""
    task: str = "Waiting for other work"
    share: float | None = None
    started: float = field(default_factory=time.monotonic)
    cancelled: Event = field(default_factory=Event)


class Done(NamedTuple):
    value: Any
    warnings: list[str]


class Worker:
    """One job at a time. Cancelling it kills the process, and another takes its place."""

    def __init__(self) -> None:
        self._turn, self._closed = Lock(), False
        self._start()

    def run(self, job: Job, name: str, *arguments: object) -> Done:
        """Call that function of `tasks`."""
        with self._waiting(job):
            if not self._process.is_alive():
                self._replace()
            job.task = ""
            try:
                self._pipe.send((name, arguments))
                return self._listen(job)
            except EOFError, OSError:
                self._replace()
                raise RanefError(
                    "The work stopped without an answer, most likely for lack of memory. Use "
                    "fewer rows, terms or draws."
                ) from None

    def close(self) -> None:
        self._closed = True
        self._process.kill()

    @contextmanager
    def _waiting(self, job: Job) -> Iterator[None]:
        while not self._turn.acquire(timeout=POLL):
            if job.cancelled.is_set():
                raise CancelledError
        try:
            if self._closed:
                raise CancelledError
            yield
        finally:
            self._turn.release()

    def _listen(self, job: Job) -> Done:
        while not job.cancelled.is_set():
            if self._pipe.poll(POLL):
                match self._pipe.recv():
                    case Done() as done:
                        return done
                    case RanefError() as error:
                        raise error
                    case (task, share):
                        job.task, job.share = task, share
        self._replace()
        raise CancelledError

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def _replace(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        if not self._closed:
            self._start()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to act on
    Thread(target=_end_with_server, daemon=True).start()
    tasks, sending, last = import_module("ranef.app.tasks"), Lock(), 0.0

    def tell(task: str, share: float | None) -> None:
        nonlocal last
        with sending:
            if time.monotonic() - last > BETWEEN_REPORTS:
                last = time.monotonic()
                pipe.send((task, share))

    Progress.listener = tell
    with suppress(EOFError, BrokenPipeError):
        while True:
            name, arguments = pipe.recv()
            pipe.send(_outcome(getattr(tasks, name), arguments))


def _outcome(task: Any, arguments: tuple[object, ...]) -> Done | RanefError:
    try:
        with heard(silently=True) as said:
            return Done(task(*arguments), list(dict.fromkeys(said)))
    except RanefError as error:
        return error
    except MemoryError:
        return RanefError("There is not enough memory. Use fewer rows, columns or groups.")
    except Exception as error:
        traceback.print_exc()
        return RanefError(
            f"ranef met a fault of its own ({type(error).__name__}). The details are in its "
            "terminal."
        )


def _end_with_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(0)
