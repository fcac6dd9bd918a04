"""Reports and tables as files. Users' text stays text in each."""

from collections.abc import Callable
from importlib import import_module

from ranef.errors import RanefError, listing
from ranef.report.blocks import Report
from ranef.runtime.files import Location, local_path, writable_path

REPORTS = {".html": "web", ".htm": "web", ".docx": "word"}


def suffix_among(path: Location, suffixes: list[str]) -> str:
    """Refuses a path before the work that would fill it."""
    if (suffix := local_path(path).suffix.lower()) not in suffixes:
        raise RanefError(
            f"Cannot tell the format of {str(path)!r}. End its name with "
            f"{listing(suffixes, 9, 'or')}."
        )
    writable_path(path)
    return suffix


def writer(path: Location) -> Callable[[Report], bytes]:
    found: Callable[[Report], bytes] = import_module(
        f"{__name__}.{REPORTS[suffix_among(path, list(REPORTS))]}"
    ).spell
    return found
