"""The analyses on disk: a folder each, named by us and never by a request."""

import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from threading import RLock
from typing import Any

from ranef.app.records import VERSION, Analysis, Kept
from ranef.errors import RanefError
from ranef.runtime.files import replacing

MANIFEST = "analysis.json"
ID = re.compile("[0-9a-f]{16}")


class MissingError(RanefError):
    """No such analysis or model."""


def new_id() -> str:
    return secrets.token_hex(8)


class Store:
    def __init__(self, root: Path) -> None:
        self.root, self._lock = root, RLock()
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise RanefError(
                f"Cannot keep analyses in {str(root)!r}: {error.strerror}. Choose another --folder."
            ) from None

    def folder(self, key: str) -> Path:
        if not (ID.fullmatch(key) and (self.root / key / MANIFEST).is_file()):
            raise MissingError("There is no such analysis. It may have been deleted.")
        return self.root / key

    def listing(self) -> list[dict[str, Any]]:
        """The newest first. One that cannot be read is listed too, and says why when opened."""
        found = []
        for key in (path.parent.name for path in self.root.glob(f"*/{MANIFEST}")):
            try:
                analysis = self.read(key)
                found.append({"id": key, "name": analysis.name, "created": analysis.created})
            except MissingError:
                continue
            except RanefError:
                found.append({"id": key, "name": "Unreadable analysis", "created": ""})
        return sorted(found, key=lambda own: own["created"], reverse=True)

    @contextmanager
    def creating(self, file_name: str) -> Iterator[tuple[str, Path]]:
        """Its id, and where to put its data. It exists once the block ends without an error."""
        name = PureWindowsPath(file_name).name[-150:] or "data.txt"  # either kind of slash
        suffix = Path(name).suffix.lower()
        if not re.fullmatch(r"\.[a-z0-9]{1,9}", suffix):
            suffix = ".txt"
        folder = self.root / (key := new_id())
        folder.mkdir(0o700)
        try:
            yield key, folder / f"data{suffix}"
            created = datetime.now(UTC).isoformat()
            _write(
                folder,
                Analysis(
                    name=Path(name).stem or name, created=created, file_name=name, suffix=suffix
                ),
            )
        except BaseException:
            shutil.rmtree(folder)
            raise

    def read(self, key: str) -> Analysis:
        path = self.folder(key) / MANIFEST
        try:
            with self._lock:
                content = json.loads(path.read_bytes())
            if content["version"] > VERSION:
                raise RanefError("A newer ranef saved this analysis. Upgrade ranef to open it.")
            return Analysis.model_validate(content)
        except OSError, ValueError, LookupError, TypeError:
            raise RanefError(
                f"This analysis is damaged. Its files are still in the folder {key}."
            ) from None

    @contextmanager
    def changing(self, key: str) -> Iterator[Analysis]:
        with self._lock:
            yield (analysis := self.read(key))
            _write(self.folder(key), analysis)

    def delete(self, key: str) -> None:
        with self._lock:
            shutil.rmtree(self.folder(key))

    def data(self, key: str) -> Path:
        return self.folder(key) / f"data{self.read(key).suffix}"

    def model_file(self, key: str, model: Kept, suffix: str = ".ranef") -> Path:
        return self.folder(key) / f"{model.id}{suffix}"


def find(analysis: Analysis, model: str) -> Kept:
    for own in analysis.models:
        if own.id == model:
            return own
    raise MissingError("There is no such model. It may have been deleted.")


def _write(folder: Path, analysis: Analysis) -> None:
    with replacing(folder / MANIFEST) as stream:
        stream.write(json.dumps(analysis.model_dump(), indent=1).encode())
