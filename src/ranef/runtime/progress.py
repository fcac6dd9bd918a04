"""One status line on standard error, for work that turns out to be long."""

import sys
import time
from typing import Self

QUIET_SECONDS = 2.0


class Progress:
    """Counts steps. Silent at first, and wherever nobody is watching."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._start = time.monotonic()
        self._steps = 0
        self._width = 0

    def step(self) -> None:
        self._steps += 1
        seconds = time.monotonic() - self._start
        if seconds > QUIET_SECONDS and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            line = f"{self._task}: step {self._steps}, {seconds:.0f} s"
            self._width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
