"""Files and folders on any file system that fsspec knows."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from proflaunch.errors import UsageError


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str

    @classmethod
    def of(cls, url: str | Path) -> "Location":
        if "://" not in str(url):
            return cls(LocalFileSystem(), os.path.abspath(os.path.expanduser(url)))
        try:
            return cls(*fsspec.core.url_to_fs(str(url)))
        except (ImportError, ValueError) as error:
            raise UsageError(f"{url}: {error}") from error

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        if not self.is_local:
            return str(self.fs.unstrip_protocol(self.path))
        relative = os.path.relpath(self.path)
        return self.path if relative.startswith("..") else relative

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def size(self) -> int:
        return int(self.fs.size(self.path))

    def matches(self) -> list["Location"]:
        """What this location names when read as a glob."""
        return [Location(self.fs, path) for path in sorted(self.fs.glob(self.path))]

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by its path from here."""
        found = self.fs.find(self.path, detail=True)
        return {posixpath.relpath(path, self.path): int(found[path]["size"] or 0) for path in sorted(found)}

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], open(self.path, "rb") if self.is_local else self.fs.open(self.path, "rb"))

    def read(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def write(self, content: bytes) -> None:
        self._make_parent()
        self.fs.pipe_file(self.path, content)

    def copy_from(self, source: Path) -> None:
        self._make_parent()
        self.fs.put_file(str(source), self.path)

    def _make_parent(self) -> None:
        if self.is_local:  # on an object store this would create a mistyped bucket
            os.makedirs(self.parent.path, exist_ok=True)
