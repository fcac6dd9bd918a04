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


@contextmanager
def replacing(location: Location) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file once the block ends without an error."""
    path = Path(location).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise RanefError(f"Cannot write {str(location)!r}: it is not a file. Give a file's name.")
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
            "Choose an existing folder with room, where you may write."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()
