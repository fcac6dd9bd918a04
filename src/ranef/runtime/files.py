"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ranef.errors import RanefError

Location = str | os.PathLike[str]


def local_path(location: Location) -> Path:
    if not isinstance(location, str | os.PathLike) or "\0" in str(location):
        raise RanefError(f"{location!r} is not a file's path. Give one, such as 'model.ranef'.")
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)


def writable_path(location: Location) -> Path:
    """Refuse a place that cannot take a file, before the work that would fill it."""
    path = Path(os.path.realpath(local_path(location)))
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path's raises for a long name)
        raise RanefError(f"Cannot write {str(location)!r}: it is not a file. Give a file's name.")
    if not os.access(path.parent, os.W_OK):
        raise RanefError(
            f"Cannot write {str(location)!r}. Choose an existing folder where you may write."
        )
    return path


@contextmanager
def replacing(location: Location) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file once the block ends without an error."""
    path = writable_path(location)
    draft = path.with_name(f".ranef-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise RanefError(
            f"Cannot write {str(location)!r}: {error.strerror}. Nothing was changed. "
            "Choose another name, or a folder with room."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()
