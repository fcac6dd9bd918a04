"""Make memory go far, and refuse work that cannot fit in it before that starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from ranef.errors import DataError

ALWAYS_AVAILABLE = 2**28


def available_bytes() -> int:
    import psutil

    return psutil.virtual_memory().available


@cache
def reuse_freed_memory() -> None:
    """Spare a search the page faults of fresh arrays at each step: a tenth of a large fit's time.

    Once glibc has freed a block of up to 32 MiB, it keeps twice that for reuse. See mallopt(3).
    """
    np.empty(31 * 2**20, np.uint8)


def require_memory(numbers: float, purpose: str, remedy: str) -> None:
    """Raise unless that many 8-byte numbers fit in the memory that is free."""
    needed = 8 * numbers
    if needed > ALWAYS_AVAILABLE and needed > (free := available_bytes()):
        raise DataError(
            f"Not enough memory: {purpose} would take about {needed / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB is free. {remedy}"
        )


@contextmanager
def reporting_memory() -> Iterator[None]:
    """For the shortages that no check foresaw."""
    try:
        yield
    except MemoryError:
        raise DataError("The fit ran out of memory. Use fewer rows, columns or groups.") from None
