"""Tables that come in parts, and may be larger than memory. Each part is an Arrow table."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ranef.errors import DataError, RanefError
from ranef.runtime.cluster import compute, in_pieces
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress
from ranef.table.factor import spelled_among
from ranef.table.files.file import File
from ranef.table.files.folder import Dataset, RowGroup, read_groups

PART_ROWS = 2**20
PIECES = 32
"""The runs of parts that threads or workers share. It is fixed, so that they change no digit."""


class Fold[Result](NamedTuple):
    """Work on each part, and merge the results in order. `merge` leaves its arguments alone."""

    task: str
    work: Callable[[Any], Result]
    merge: Callable[[Result, Result], Result]

    def on(self, table: Any, start: str) -> Result:
        try:
            return self.work(table)
        except DataError as error:
            raise type(error)(f"{error} Rows count from {start} here.") from None


class Partitions(ABC):
    names: list[str]

    @property
    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def _fold[Result](self, names: Sequence[str], fold: Fold[Result]) -> Result: ...

    @abstractmethod
    def _collect(self, names: Sequence[str]) -> Any: ...

    def has(self, name: str) -> bool:
        if self._counts[name] > 1:
            raise DataError(f"The data has several columns named {name!r}. Rename them.")
        return name in self._counts

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.names)

    def fold[Result](self, names: Sequence[str], fold: Fold[Result]) -> Result:
        """Over parts with these columns. The table must have a row."""
        with _explaining():
            return self._fold(names, fold)

    def collect(self, names: Sequence[str]) -> Any:
        """These columns, whole."""
        remedy = "Use a sample of the groups. Only a linear model's fit can do without its rows."
        purpose = f"holding {self.length:,} rows"
        require_memory(self.length * (3.0 * len(names) + 10), purpose, remedy)
        with _explaining():
            return self._collect(names)


def partitions_of(data: Any) -> Partitions | None:
    """For Parquet files, a polars LazyFrame or a Dask frame."""
    if isinstance(data, Partitions):
        return data
    if isinstance(data, str | os.PathLike | File):
        dataset = (data if isinstance(data, File) else File(data)).dataset()
        return None if dataset is None else _Parquet(dataset)
    if hasattr(type(data), "sink_parquet"):
        return _Lazy(data)
    return (
        _Dask(data) if hasattr(type(data), "to_delayed") and hasattr(type(data), "merge") else None
    )


@contextmanager
def _explaining() -> Iterator[None]:
    """The rows come from a user's query or files, which can fail in any way."""
    try:
        yield
    except RanefError, MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read the data: {reason}. Check the files or the query.") from error


class _Parquet(Partitions):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.names = dataset, list(dataset.types)
        self._groups = dataset.groups
        self._ends = np.cumsum([0, *(own.length for own in self._groups)])

    @property
    def length(self) -> int:
        return int(self._ends[-1])

    def has(self, name: str) -> bool:
        return spelled_among(name, self._counts) in self._counts

    def _collect(self, names: Sequence[str]) -> Any:
        return read_groups(self._fields(names), self._groups)

    def _fold[Result](self, names: Sequence[str], fold: Fold[Result]) -> Result:
        firsts = np.unique(self._ends[:-1] // PART_ROWS, return_index=True)[1].tolist()
        parts = [self._groups[a:b] for a, b in zip(firsts, [*firsts[1:], None], strict=True)]
        size, work = -(-len(parts) // PIECES), partial(_fold_groups, self._fields(names), fold)
        pieces = [parts[first : first + size] for first in range(0, len(parts), size)]
        found = in_pieces(fold.task, work, pieces, len(parts))
        return reduce(fold.merge, (own for (own,) in found if own is not None))

    def _fields(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: self._dataset.field(spelled_among(name, self._counts)) for name in names}


def _fold_groups[Result](
    fields: dict[str, Any], fold: Fold[Result], parts: Sequence[Sequence[RowGroup]]
) -> Iterator[list[Result | None]]:
    """A mark for each part, of which the last is the result."""
    found: list[Result] = []
    for groups in parts:
        if found:
            yield [None]
        start = f"row {groups[0].first:,} of {groups[0].name!r}"
        found = [reduce(fold.merge, [*found, fold.on(read_groups(fields, groups), start)])]
    yield [found[0]]


class _Lazy(Partitions):
    """Its query runs again for each pass, on this machine."""

    def __init__(self, frame: Any) -> None:
        import polars as pl

        # polars numbers a Categorical's levels as it meets them. Only an Enum has a chosen order.
        self._frame = frame.with_columns(pl.col(pl.Categorical).cast(pl.String))
        with _explaining():
            self.names = frame.collect_schema().names()

    @cached_property
    def length(self) -> int:
        import polars as pl

        with _explaining():
            return int(self._frame.select(pl.len()).collect(engine="streaming").item())

    def _collect(self, names: Sequence[str]) -> Any:
        return self._select(names).collect(engine="streaming").to_arrow()

    def _fold[Result](self, names: Sequence[str], fold: Fold[Result]) -> Result:
        def results(progress: Progress) -> Iterator[Result]:
            first = 1
            for part in self._select(names).collect_batches(chunk_size=PART_ROWS):
                yield fold.on(part.to_arrow(), f"row {first:,}")
                progress.step(len(part))
                first += len(part)

        with Progress(fold.task, self.length) as progress:
            return reduce(fold.merge, results(progress))

    def _select(self, names: Iterable[str]) -> Any:
        """By place, because polars reads some names as patterns."""
        import polars as pl

        return self._frame.select(pl.nth(list(map(self.names.index, names))))


class _Dask(Partitions):
    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, list(map(str, frame.columns))

    @cached_property
    def length(self) -> int:
        with _explaining():
            return int(compute("Counting rows", self._frame.shape[0]))

    def _collect(self, names: Sequence[str]) -> Any:
        import pyarrow as pa

        parts = self._fold(names, Fold("Reading", lambda part: [part], list.__add__))
        return pa.concat_tables(parts, promote_options="permissive")

    def _fold[Result](self, names: Sequence[str], fold: Fold[Result]) -> Result:
        """Neighbours are merged in a tree."""
        from dask import delayed

        parts = self._frame[[self._frame.columns[self.names.index(n)] for n in names]].to_delayed()
        shared = delayed(partial(_on_partition, fold))
        found = [shared(part, number) for number, part in enumerate(parts)]
        while len(found) > 1:
            pairs = zip(found[::2], found[1::2], strict=False)
            found = [delayed(fold.merge)(*pair) for pair in pairs] + found[len(found) // 2 * 2 :]
        result: Result = compute(fold.task, found[0])
        return result


def _on_partition[Result](fold: Fold[Result], frame: Any, number: int) -> Result:
    import pyarrow as pa

    table = pa.Table.from_pandas(frame, preserve_index=False)
    return fold.on(table, f"the start of partition {number}")
