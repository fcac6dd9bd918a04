"""The errors and warnings that users see, and the phrases they share."""

import difflib
import inspect
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral


class RanefError(Exception):
    """Something in the user's input prevents an answer. The message gives the remedy."""


class FormulaError(RanefError):
    """The formula cannot be read, or does not describe a model."""


class DataError(RanefError):
    """The data cannot support the model."""


class RanefWarning(UserWarning):
    """There is an answer, but it needs care."""


_LISTENER: ContextVar[tuple[list[str], bool]] = ContextVar("listener")


@contextmanager
def heard(silently: bool = False) -> Iterator[list[str]]:
    """This thread's warnings. They are raised too, unless this or an outer block is silent."""
    (outer, quiet), said = _LISTENER.get(([], False)), list[str]()
    token = _LISTENER.set((said, silently or quiet))
    try:
        yield said
    finally:
        _LISTENER.reset(token)
        outer += said * (not silently)


def warn(message: str) -> None:
    """Warn, blaming the line that called the package."""
    said, silently = _LISTENER.get(([], False))
    said.append(message)
    if silently:
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("ranef."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RanefWarning, stacklevel=level)


def listing(items: Sequence[object], most: int = 6, last: str = "and") -> str:
    """Spell items as 'a', 'b' and 'c', abridging a long list."""
    shown = [repr(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def counted(count: int, noun: str) -> str:
    """Spell '1 row' or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest choice; empty if none is close."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of `choices`."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        valid = listing(list(choices), most=len(choices), last="or")
        raise RanefError(f"{argument} cannot be {value!r}. Use {valid}.")


def whole(name: str, value: object, least: int, most: int = 2**128) -> int:
    """Refuse an option that is not a whole number in this range."""
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    span = f"from {least} to {most:,}" if most < 2**64 else f"{least} or more"
    raise RanefError(f"{name} cannot be {value!r}. Use a whole number, {span}.")
