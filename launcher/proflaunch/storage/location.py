"""Files and folders on any file system that fsspec knows. Every remote call has a deadline."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, TypeVar

from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.storage.credentials import scrub
from proflaunch.storage.drafts import draft_name
from proflaunch.storage.local_files import LocalFiles
from proflaunch.storage.retry import Deadline, StorageError, with_retries
from proflaunch.storage.stores import AZURE, Store, azure_container_exists, open_url, store_of, upload_to_azure

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 60.0
_BLOCK_BYTES = 8 << 20
_LEADS_OUT = re.compile(r"^/|(^|/)\.\.(/|$)|\0")


def stays_inside(name: str) -> bool:
    return not _LEADS_OUT.search(name)


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str
    timeout_s: float = field(default=DEFAULT_TIMEOUT_S, compare=False)  # for which nothing may move

    @classmethod
    def of(cls, url: str | Path, timeout_s: float = DEFAULT_TIMEOUT_S) -> "Location":
        if "://" not in (path := str(url).removeprefix("file://")):
            if half_url := re.match(r"(\w{2,}):/+(.*)", path):
                raise UsageError(f"{path} would be a local folder. Did you mean {half_url[1]}://{half_url[2]}?")
            return cls(LocalFiles(), os.path.abspath(os.path.expanduser(path)), timeout_s)
        return cls(*open_url(str(url)), timeout_s)

    def __truediv__(self, name: str) -> "Location":
        """Never leaves this folder, whatever a manifest, a record or an object on a store is named."""
        if not stays_inside(name):
            raise ProflaunchError(f"{self} names the file {name!r}, which is outside it.")
        return Location(self.fs, posixpath.join(self.path, name), self.timeout_s)

    def __str__(self) -> str:
        if not self.is_local:
            return scrub(self.fs.unstrip_protocol(self.path))
        relative = os.path.relpath(self.path)
        shown = self.path if relative.startswith("..") else relative
        return shown.encode(errors="replace").decode()  # a name need not be UTF-8, and our JSON must

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFiles)

    @property
    def store(self) -> Store | None:
        return store_of(self.fs.protocol if isinstance(self.fs.protocol, str) else self.fs.protocol[0])

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def _is_azure_container(self) -> bool:
        return self.store is AZURE and "/" not in self.path

    def exists(self) -> bool:
        if self._is_azure_container:
            return self.ask(lambda container: azure_container_exists(self.fs, container))
        return bool(self.ask(self.fs.exists))

    def is_folder(self) -> bool:
        return self.exists() if self._is_azure_container else bool(self.ask(self.fs.isdir))

    def is_plain_file(self) -> bool:
        """Not a link or a pipe, so it is safe to look into before its folder has been checked."""
        return os.path.isfile(self.path) and not os.path.islink(self.path) if self.is_local else self.exists()

    def size(self) -> int:
        return int(self.ask(self.fs.size))

    def matches(self) -> list["Location"]:
        """What this location names when read as a glob."""
        return [replace(self, path=path) for path in sorted(self.ask(self.fs.glob))]

    def files(self) -> dict[str, int]:
        """The size of every file below this folder, by its path from here."""
        found = self.ask(self.fs.find, detail=True)
        return {self._way_to(path): int(found[path]["size"] or 0) for path in sorted(found)}

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        # Only an object store is sure to serve ranges.
        return io.BufferedReader(_Ranges(self), _BLOCK_BYTES) if self.store else self.ask(self.fs.open, "rb")

    def read(self) -> bytes:
        return bytes(self.ask(self.fs.cat_file))

    def write(self, content: bytes) -> None:
        self._make_parent()
        if self.is_local:
            self.ask(self.fs.pipe_file, content)
        else:
            deadline = self._deadline()
            with_retries(lambda: self._pipe(content, deadline), self, deadline)

    def publish(self, content: bytes) -> None:
        """Writes so that a reader sees all of the content or none."""
        with self._draft() as draft:
            draft.write(content)

    def create(self, content: bytes) -> None:
        """Publishes unless the file exists. Of two that try at once, one wins, where the store can see to that."""
        if self.exists():
            return
        try:
            if self.is_local:
                with self._draft(os.link) as draft:
                    draft.write(content)
            else:
                deadline = self._deadline()
                with_retries(lambda: self._pipe(content, deadline, mode="create"), self, deadline, tries=1)
        except OSError:  # it exists after all, or hard links or conditional writes are not supported
            if not self.exists():
                self.publish(content)

    def copy_from(self, source: Path, on_progress: Callable[[int], None] = lambda _bytes: None) -> None:
        """Uploads in bounded memory, and checks that all arrived. `on_progress` gets the bytes sent so far."""
        deadline = self._deadline()

        def moved(sent: int) -> None:
            deadline.renew()
            on_progress(sent)

        def send(draft: Location) -> None:
            if self.store is AZURE:
                with source.open("rb") as file:
                    draft._send_blocks(file, moved, deadline)
            else:
                draft._put(source, moved)

        with self._draft() as draft:
            draft._make_parent()
            with_retries(lambda: send(draft), self, deadline, **({"tries": 1} if self.is_local else {}))
        if (arrived := self.size()) != (sent := source.stat().st_size):
            raise StorageError(f"{self}: {arrived} bytes arrived of {sent}.")

    def remove(self) -> None:
        self.ask(self.fs.rm_file)

    def ask(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Calls one of the file system's methods on this path."""
        if self.is_local:
            return call(self.path, *arguments, **options)
        return with_retries(lambda: call(self.path, *arguments, **options), self, self._deadline())

    def _way_to(self, path: str) -> str:
        below = path.removeprefix(f"{self.path}/")  # relpath is slow, and a large run has many files
        return below if below != path else posixpath.relpath(path, self.path)

    def _deadline(self) -> Deadline:
        return Deadline(self.timeout_s)

    def _pipe(self, content: bytes, deadline: Deadline, **options: str) -> None:
        if self.store is AZURE:
            self._send_blocks(io.BytesIO(content), lambda _bytes: deadline.renew(), deadline, **options)
        else:
            self.fs.pipe_file(self.path, content, **options)

    def _send_blocks(
        self, source: IO[bytes], moved: Callable[[int], None], deadline: Deadline, mode: str = "overwrite"
    ) -> None:
        with closing(upload_to_azure(self.fs, self.path, source, self.timeout_s, mode)) as progress:
            for sent in progress:
                if deadline.left_s <= 0:  # reported as failed by now, so it must not replace a later write
                    raise TimeoutError(f"no answer in {self.timeout_s:g} s")
                moved(sent)

    def _put(self, source: Path, moved: Callable[[int], None]) -> None:
        if not self.is_local:
            from fsspec.callbacks import Callback

            callback = Callback(hooks={"moved": lambda _size, sent, **_: moved(sent) if sent else None})
            self.fs.put_file(str(source), self.path, callback=callback, **getattr(self.store, "upload_options", {}))
            return
        with source.open("rb") as file, open(self.path, "wb") as copy:
            while block := file.read(_BLOCK_BYTES):
                copy.write(block)
                moved(file.tell())

    @contextmanager
    def _draft(self, put_in_place: Callable[[str, str], None] = os.replace) -> Iterator["Location"]:
        if not self.is_local:  # an object appears only once it is whole
            yield self
            return
        draft = self.parent / draft_name()
        try:
            yield draft
            put_in_place(draft.path, self.path)
        finally:
            with suppress(OSError):
                os.unlink(draft.path)

    def _make_parent(self) -> None:
        if not self.store:  # on an object store this would create a mistyped bucket
            self.parent.ask(self.fs.makedirs, exist_ok=True)


class _Ranges(io.RawIOBase):
    """A remote file, read in requests that each have a deadline."""

    def __init__(self, file: Location) -> None:
        self._file = file
        self._size = file.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BLOCK_BYTES), b""))

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._size, self._position + min(len(buffer), _BLOCK_BYTES))
        block = self._file.ask(self._file.fs.cat_file, start=start, end=end) if start < end else b""
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
