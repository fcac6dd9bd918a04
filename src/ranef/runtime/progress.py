"""One status line on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable
from typing import ClassVar, Self

QUIET_SECONDS = 2.0
BAR = 24


class Progress:
    """Counts steps, with a bar if their total is known. Silent at first, and if nobody watches."""

    listener: ClassVar[Callable[[str, float | None], None] | None] = None
    """In a process that works for the page, this hears each step: the task, and its share done."""

    def __init__(self, task: str, total: int | None = None) -> None:
        self._start = time.monotonic()
        self.prefix = self._line = ""
        self.begin(task, total)

    def begin(self, task: str, total: int | None = None) -> None:
        """Go on to another part of the work."""
        self._task, self._total, self._steps = task, total, 0

    def step(self, count: int = 1) -> None:
        self._steps += count
        share = min(self._steps / self._total, 1.0) if self._total else None
        if (listener := Progress.listener) is not None:
            listener(f"{self.prefix}{self._task}", share)
        seconds = time.monotonic() - self._start
        if seconds > QUIET_SECONDS and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            state = f"step {self._steps}"
            if share is not None:
                state = f"[{'#' * round(BAR * share):-<{BAR}}] {share:.0%}"
            line = f"{self.prefix}{self._task}: {state}, {seconds:.0f} s".ljust(len(self._line))
            if line != self._line:
                self._line = line
                print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line:
            print(f"\r{' ' * len(self._line)}\r", end="", file=sys.stderr, flush=True)
