"""Share pieces of work among this machine's threads, or among a Dask cluster's workers."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from ranef.errors import RanefError
from ranef.runtime.progress import Progress
from ranef.runtime.threads import one_blas_thread, run_in_steps

type Work[Piece, Part] = Callable[[Piece], Iterable[Part]]

_CLIENT: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def using(client: Any) -> Iterator[None]:
    """In this block, refits, `fit_each` and passes over streamed data run on a Dask cluster.

    Args:
        client: a `distributed.Client`, whose workers have this version of ranef; or None for here.
    """
    if client is not None and not (
        hasattr(client, "submit") and getattr(client, "status", "") == "running"
    ):
        raise RanefError(
            "using takes an open Dask client, as in `with ranef.using(distributed.Client()):`."
        )
    token = _CLIENT.set(client)
    try:
        yield
    finally:
        _CLIENT.reset(token)


def on_cluster() -> bool:
    return _CLIENT.get() is not None


def in_pieces[Piece, Part: Sized](
    task: str, work: Work[Piece, Part], pieces: Sequence[Piece], total: int, threaded: bool = True
) -> list[Part]:
    """All that `work` yields for each piece, in order. The parts' lengths add up to `total`.

    `work` must depend on its piece alone, so that neither the place nor a retry changes anything.
    """
    found: list[list[Part]] = [[] for _ in pieces]

    def job(number: int) -> Iterator[int]:
        with np.errstate(all="ignore"):
            for part in work(pieces[number]):
                found[number].append(part)
                yield len(part)

    with Progress(task, total) as progress:
        if on_cluster():
            found = _remotely(_CLIENT.get(), work, pieces, progress)
        else:
            with one_blas_thread():
                run_in_steps(list(map(job, range(len(pieces)))), progress.step, threaded)
    return [part for own in found for part in own]


def compute(task: str, lazy: Any) -> Any:
    """A Dask collection's value, from the cluster in use or else from Dask's own choice."""
    from dask.callbacks import Callback

    with Progress(task) as progress, Callback(posttask=lambda *_: progress.step()):
        return lazy.compute(scheduler=_CLIENT.get())


def _remotely[Piece, Part: Sized](
    client: Any, work: Work[Piece, Part], pieces: Sequence[Piece], progress: Progress
) -> list[list[Part]]:
    """`work` is sent once, as a task's result: scattered data would be lost with its worker."""
    import cloudpickle
    from distributed import KilledWorker, as_completed

    shared = client.submit(_Shared, cloudpickle.dumps(work), pure=False)
    futures = [client.submit(_whole, shared, _Sealed(piece), pure=False) for piece in pieces]
    try:
        for _, parts in as_completed(futures, loop=client.loop, with_results=True):
            progress.step(sum(map(len, parts)))
        return list(client.gather(futures))
    except KilledWorker:
        raise RanefError(
            "A piece of the work stopped several workers in turn. Give them more memory."
        ) from None
    finally:
        client.cancel([shared, *futures])


class _Sealed:
    """Dask would search a plain list or tuple for tasks, and rebuild it."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _Shared:
    """Work that passes between workers as the bytes it came in.

    One worker may send it on while a task there fills its caches. Pickling it then can fail, and
    Dask would wait for ever.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[object, ...]:
        return _Shared, (self._content,)

    @cached_property
    def work(self) -> Any:
        return pickle.loads(self._content)


def _whole(shared: _Shared, piece: _Sealed) -> list[Any]:
    with one_blas_thread(), np.errstate(all="ignore"):
        return list(shared.work(piece.content))
