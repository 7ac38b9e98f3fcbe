"""`Location`: a file or folder on a local disk or any fsspec file system. Every remote call has a deadline."""

import io
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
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
_ESCAPES_FOLDER = re.compile(r"^/|(^|/)\.\.(/|$)|\0")


def stays_inside(name: str) -> bool:
    return not _ESCAPES_FOLDER.search(name)


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str
    timeout_s: float = field(default=DEFAULT_TIMEOUT_S, compare=False)  # how long a call may make no progress

    @classmethod
    def of(cls, url: str | Path, timeout_s: float = DEFAULT_TIMEOUT_S) -> "Location":
        if "://" not in (path := str(url).removeprefix("file://")):
            if half_url := re.match(r"(\w{2,}):/+(.*)", path):
                raise UsageError(f"{path} would be a local folder. Did you mean {half_url[1]}://{half_url[2]}?")
            return cls(LocalFiles(), os.path.abspath(os.path.expanduser(path)), timeout_s)
        return cls(*open_url(str(url)), timeout_s)

    def __truediv__(self, name: str) -> "Location":
        """Joins a path, and refuses one that leaves this folder: manifests, records and object names are untrusted."""
        if not stays_inside(name):
            raise ProflaunchError(f"{self} names the file {name!r}, which is outside it.")
        return Location(self.fs, posixpath.join(self.path, name), self.timeout_s)

    def __str__(self) -> str:
        if not self.is_local:
            return scrub(self.fs.unstrip_protocol(self.path))
        relative = os.path.relpath(self.path)
        shown = self.path if relative.startswith("..") else relative
        return shown.encode(errors="replace").decode()  # a file name might not be UTF-8, but our JSON must be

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
            return self._call(lambda container: azure_container_exists(self.fs, container))
        return bool(self._call(self.fs.exists))

    def is_folder(self) -> bool:
        return self.exists() if self._is_azure_container else bool(self._call(self.fs.isdir))

    def is_plain_file(self) -> bool:
        """Returns whether this is a regular file, not a link or pipe, and so safe to read in an unchecked folder."""
        return os.path.isfile(self.path) and not os.path.islink(self.path) if self.is_local else self.exists()

    def size(self) -> int:
        return int(self._call(self.fs.size))

    def matches(self) -> list["Location"]:
        """Returns the locations that match this path as a glob pattern."""
        return [replace(self, path=path) for path in sorted(self._call(self.fs.glob))]

    def files(self) -> dict[str, int]:
        """Returns the size of every file below this folder, keyed by relative path."""
        found = self._call(self.fs.find, detail=True)
        return {self._relative_path(path): int(found[path]["size"] or 0) for path in sorted(found)}

    def files_through_links(self) -> dict[str, int]:
        """Like `files`, but also searches linked folders. What has several names is listed under one."""
        if not self.is_local:
            return self.files()
        found = self.fs.find_through_links(self.path)
        return {self._relative_path(path): found[path] for path in sorted(found)}

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.path, "rb")
        # Only object stores are sure to support range requests.
        return io.BufferedReader(_RangeReader(self), _BLOCK_BYTES) if self.store else self._call(self.fs.open, "rb")

    def read(self) -> bytes:
        return bytes(self._call(self.fs.cat_file))

    def write(self, content: bytes) -> None:
        self._make_parent()
        if self.is_local:
            self._call(self.fs.pipe_file, content)
        else:
            deadline = self._deadline()
            with_retries(lambda: self._upload_bytes(content, deadline), self, deadline)

    def publish(self, content: bytes) -> None:
        """Writes atomically: a reader sees all of the content or none."""
        with self._draft() as draft:
            draft.write(content)

    def publish_pieces(self, pieces: Iterable[bytes]) -> None:
        """Like `publish`, in bounded memory."""
        if self.is_local:
            with self._draft() as draft:
                draft._make_parent()
                with open(draft.path, "wb") as file:
                    file.writelines(pieces)
            return
        with tempfile.NamedTemporaryFile() as copy:  # an upload must be able to start again
            copy.writelines(pieces)
            copy.flush()
            self.copy_from(Path(copy.name))

    def create(self, content: bytes) -> None:
        """Publishes unless the file exists. In a race only one writer wins, if the file system supports that."""
        if self.exists():
            return
        try:
            if self.is_local:
                with self._draft(os.link) as draft:
                    draft.write(content)
            else:
                deadline = self._deadline()
                with_retries(lambda: self._upload_bytes(content, deadline, mode="create"), self, deadline, tries=1)
        except OSError:  # it exists after all, or hard links or conditional writes are not supported
            if not self.exists():
                self.publish(content)

    def copy_from(self, source: Path, on_progress: Callable[[int], None] = lambda _bytes: None) -> None:
        """Uploads a file in bounded memory, and checks the stored size. `on_progress` gets the bytes sent so far."""
        deadline = self._deadline()

        def on_sent(sent: int) -> None:
            deadline.renew()
            on_progress(sent)

        def send(draft: Location) -> None:
            if self.store is AZURE:
                with source.open("rb") as file:
                    draft._upload_to_azure(file, on_sent, deadline)
            else:
                draft._copy_file(source, on_sent)

        with self._draft() as draft:
            draft._make_parent()
            with_retries(lambda: send(draft), self, deadline, **({"tries": 1} if self.is_local else {}))
        if (arrived := self.size()) != (sent := source.stat().st_size):
            raise StorageError(f"{self}: {arrived} bytes arrived of {sent}.")

    def remove(self) -> None:
        self._call(self.fs.rm_file)

    def _call(self, method: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Calls a file system method on this path, with retries and a deadline if it is remote."""
        if self.is_local or getattr(self.fs, "needs_no_deadline", False):
            return method(self.path, *arguments, **options)
        return with_retries(lambda: method(self.path, *arguments, **options), self, self._deadline())

    def _relative_path(self, path: str) -> str:
        below = path.removeprefix(f"{self.path}/")  # relpath is slow, and a large run has many files
        return below if below != path else posixpath.relpath(path, self.path)

    def _deadline(self) -> Deadline:
        return Deadline(self.timeout_s)

    def _upload_bytes(self, content: bytes, deadline: Deadline, **options: str) -> None:
        if self.store is AZURE:
            self._upload_to_azure(io.BytesIO(content), lambda _bytes: deadline.renew(), deadline, **options)
        else:
            self.fs.pipe_file(self.path, content, **options)

    def _upload_to_azure(
        self, source: IO[bytes], on_sent: Callable[[int], None], deadline: Deadline, mode: str = "overwrite"
    ) -> None:
        with closing(upload_to_azure(self.fs, self.path, source, self.timeout_s, mode)) as progress:
            for sent in progress:
                if deadline.left_s <= 0:  # already reported as failed, so it must not overwrite a later write
                    raise TimeoutError(f"no answer in {self.timeout_s:g} s")
                on_sent(sent)

    def _copy_file(self, source: Path, on_sent: Callable[[int], None]) -> None:
        if not self.is_local:
            from fsspec.callbacks import Callback

            callback = Callback(hooks={"progress": lambda _size, sent, **_: on_sent(sent) if sent else None})
            self.fs.put_file(str(source), self.path, callback=callback, **getattr(self.store, "upload_options", {}))
            return
        with source.open("rb") as file, open(self.path, "wb") as copy:
            while block := file.read(_BLOCK_BYTES):
                copy.write(block)
                on_sent(file.tell())

    @contextmanager
    def _draft(self, put_in_place: Callable[[str, str], None] = os.replace) -> Iterator["Location"]:
        """Yields a temporary location to write to, and moves it to this path on success."""
        if not self.is_local:  # an object store shows an object only once it is complete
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
            self.parent._call(self.fs.makedirs, exist_ok=True)


class _RangeReader(io.RawIOBase):
    """Reads a remote file with range requests, each with its own deadline."""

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
        block = self._file._call(self._file.fs.cat_file, start=start, end=end) if start < end else b""
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
