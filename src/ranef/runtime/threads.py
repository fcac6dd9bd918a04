"""Run independent pieces of work on Python threads."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock, Thread
from typing import Any

import numba

LONG_WORK = 2_000_000
WORTH_THREADS = 20_000
"""Rows times columns. A smaller fit is mostly Python, and threads would only queue for its lock."""


def thread_count() -> int:
    """The cores this process may use, or NUMBA_NUM_THREADS if that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)


def run_all[Piece, Result](
    work: Callable[[Piece], Result], pieces: Sequence[Piece]
) -> list[Result]:
    """Map `work` over `pieces`, in order. No thread outlives the call, so forking stays safe."""
    workers = min(thread_count(), len(pieces))
    if workers <= 1:
        return [work(piece) for piece in pieces]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, pieces))


def run_in_waves[Piece, Result](
    work: Callable[[Piece], Result], pieces: Sequence[Piece], size: int | None = None
) -> Iterator[Result]:
    """Likewise, for results too large to hold all at once. A wave has `size`, or one a thread."""
    size = size or thread_count()
    for first in range(0, len(pieces), size):
        yield from run_all(work, pieces[first : first + size])


def run_in_steps(
    jobs: Sequence[Iterable[int]], advance: Callable[[int], None], threaded: bool = True
) -> None:
    """Run jobs that yield how much they have just done. Ctrl-C or an error ends all at a yield."""
    stopping, reporting = Event(), Lock()

    def run(job: Iterable[int]) -> None:
        try:
            for amount in () if stopping.is_set() else job:
                with reporting:
                    advance(amount)
                if stopping.is_set():
                    return
        finally:
            if isinstance(job, Generator):  # its `with` blocks must end on this thread
                job.close()

    if (workers := min(thread_count(), len(jobs))) <= 1 or not threaded:
        for job in jobs:
            run(job)
        return
    with ThreadPoolExecutor(workers) as pool:
        try:
            waiting = {pool.submit(run, job) for job in jobs}
            while waiting:
                done, waiting = wait(waiting, 0.2, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            stopping.set()


class _BlasLimit:
    """BLAS's thread count belongs to the process, so the last user to leave restores it."""

    lock, users = Lock(), 0
    limiter: Any = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work on threads of our own. BLAS would compete, and round differently with each count."""
    with _BlasLimit.lock:
        if not _BlasLimit.users:
            _BlasLimit.limiter = _controller().limit(limits=1, user_api="blas")
        _BlasLimit.users += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.users -= 1
            if not _BlasLimit.users:
                _BlasLimit.limiter.restore_original_limits()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def interruptibly[Result](size: float, work: Callable[..., Result], *arguments: object) -> Result:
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
