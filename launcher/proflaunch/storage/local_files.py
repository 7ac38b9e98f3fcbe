"""The subset of fsspec's interface that we use, for local disks. It avoids importing fsspec, which takes 0.1 s."""

import glob
import os
from contextlib import suppress
from pathlib import Path


class LocalFiles:
    protocol = "file"
    exists = staticmethod(os.path.exists)
    isdir = staticmethod(os.path.isdir)
    size = staticmethod(os.path.getsize)
    makedirs = staticmethod(os.makedirs)
    rm_file = staticmethod(os.unlink)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LocalFiles)

    def __hash__(self) -> int:
        return hash(self.protocol)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def find(self, path: str, detail: bool) -> dict[str, dict[str, int]]:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        found = {}
        for file in [path] if os.path.isfile(path) else below:
            found[file] = {"size": 0}  # stays 0 for a broken link, or a draft that another node just renamed
            with suppress(OSError):
                found[file]["size"] = os.path.getsize(file)
        return found

    def cat_file(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def pipe_file(self, path: str, content: bytes) -> None:
        Path(path).write_bytes(content)
