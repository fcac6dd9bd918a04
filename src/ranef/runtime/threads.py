"""Run independent pieces of work on Python threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Thread
from typing import TypeVar

import numba

Piece = TypeVar("Piece")
Result = TypeVar("Result")

LONG_WORK = 2_000_000


def thread_count() -> int:
    """The cores this process may use, or NUMBA_NUM_THREADS if that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)


def run_all(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Map `work` over `pieces`, in order. No thread outlives the call, so forking stays safe."""
    workers = min(thread_count(), len(pieces))
    if workers <= 1:
        return [work(piece) for piece in pieces]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, pieces))


def interruptibly(size: float, work: Callable[..., Result], *arguments: object) -> Result:
    """Run a kernel over that many numbers. A long one gets a thread, so Ctrl-C need not wait."""
    if size < LONG_WORK:
        return work(*arguments)
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    while not wait([outcome], timeout=0.2).done:  # on Windows, only a timed wait sees Ctrl-C
        pass
    return outcome.result()
