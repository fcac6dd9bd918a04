"""Run independent pieces of work on Python threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Piece = TypeVar("Piece")
Result = TypeVar("Result")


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
