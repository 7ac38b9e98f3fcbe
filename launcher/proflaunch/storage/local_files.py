"""The subset of fsspec's interface that we use, for local disks. It avoids importing fsspec, which takes 0.1 s."""

import glob
import os
from collections import deque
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
        below = (f"{folder.rstrip('/')}/{name}" for folder, _, names in os.walk(path) for name in names)
        found = {}
        for file in [path] if os.path.isfile(path) else below:
            try:
                found[file] = {"size": os.stat(file).st_size}
            except OSError:  # a broken link, or a draft that another node just renamed
                found[file] = {"size": 0}
        return found

    def find_through_links(self, path: str) -> dict[str, int]:
        """Returns each file's size. Links come last, so that one such as `latest` adds nothing a second time."""
        found: dict[str, int] = {}
        root = os.path.realpath(path)
        seen: set[tuple[str, str]] = set()
        links = deque([path])
        while links:
            pending = [(links[0], os.path.realpath(links.popleft()))]
            while pending:
                name, real = pending.pop()
                is_folder = os.path.isdir(name)
                # The suffix counts, since a cache may keep a file under its hash and link the real name to that.
                identity = real, "" if is_folder else os.path.splitext(name)[1]
                if identity in seen or (real != root and root.startswith(os.path.join(real, ""))):
                    continue  # a link to a folder above would bring in everything beside this one
                seen.add(identity)
                if not is_folder:
                    found[name] = 0  # stays 0 for a broken link
                with suppress(OSError):
                    if not is_folder:
                        found[name] = os.path.getsize(name)
                    for entry in sorted(os.scandir(name), key=lambda each: each.name) if is_folder else ():
                        if entry.is_symlink():
                            links.append(entry.path)
                        else:
                            pending.append((entry.path, os.path.join(real, entry.name)))
        return found

    def cat_file(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def pipe_file(self, path: str, content: bytes) -> None:
        Path(path).write_bytes(content)
