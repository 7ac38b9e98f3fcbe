"""Presents a zip or tar archive, on any file system, as a read-only folder with the archive's own path."""

import errno
import io
import posixpath
import re
from bisect import bisect_left
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import IO

from proflaunch.errors import CutOffError, ProflaunchError, TraceError
from proflaunch.limits import ARCHIVE_DEPTH
from proflaunch.storage.archive_members import Member
from proflaunch.storage.compression import HEAD_BYTES, Decompressed, archive_format, compression_of, refuse_unsupported
from proflaunch.storage.location import Location

ARCHIVE_NAME = re.compile(r"(?i)\.(zip|7z|rar|tar(\.\w+)?|t[gx]z|tbz2?|tzst)$")
# What desktops and editors leave beside files, often with copies of them or under the same names.
LITTER = re.compile(
    r"(?i)(^|/)(\._|\.DS_Store$|(Thumbs\.db|desktop\.ini)$"
    r"|(__MACOSX|\.AppleDouble|\.ipynb_checkpoints|\.Trash(es|-\d+)?|\$RECYCLE\.BIN|@eaDir)/)"
)


class ArchiveFiles:
    """The subset of fsspec's interface that reading needs.

    fsspec's own zip and tar file systems check no limits, and share one open file among forked workers.
    """

    protocol = "archive"
    needs_no_deadline = True  # each read of a remote archive has its own

    def __init__(self, archive: Location, kind: str, compression: str | None) -> None:
        # Imported here, so that other inputs do not wait for tarfile and zipfile.
        from proflaunch.storage.tar_reader import TarReader
        from proflaunch.storage.zip_reader import ZipReader

        self.archive = archive
        self.depth: int = 1 + getattr(archive.fs, "depth", 0)
        if self.depth > ARCHIVE_DEPTH:
            raise TraceError(f"archives are nested over the limit of {ARCHIVE_DEPTH} deep. Unpack the outer ones")
        size = packed_size(archive, archive.size())
        self._reader = ZipReader(archive, size) if kind == "zip" else TarReader(archive, size, compression)
        self.listing = self._reader.listing
        self.listing.resolve_links()
        members = self.listing.members
        self._members = {f"{archive.path}/{name}": members[name] for name in members if not LITTER.search(name)}
        self._paths = sorted(self._members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArchiveFiles) and other.archive == self.archive

    def __hash__(self) -> int:
        return hash(self.archive)

    def unstrip_protocol(self, path: str) -> str:
        return f"{self.archive}{path.removeprefix(self.archive.path)}" if path.startswith(self.archive.path) else path

    def exists(self, path: str) -> bool:
        return path in self._members or self.isdir(path)

    def isdir(self, path: str) -> bool:
        return path == self.archive.path or bool(self._below(path))

    def size(self, path: str) -> int:
        return self.member(path).size

    def find(self, path: str, detail: bool) -> dict[str, dict[str, int]]:
        return {each: {"size": self.size(each)} for each in ([path] if path in self._members else self._below(path))}

    def glob(self, pattern: str) -> list[str]:
        parts = pattern.removeprefix(f"{self.archive.path}/").split("/")
        names = (path.removeprefix(f"{self.archive.path}/").split("/") for path in self._paths)
        found = {
            "/".join(name[: len(parts)])
            for name in names
            if len(name) >= len(parts) and all(map(fnmatchcase, name, parts))
        }
        return [f"{self.archive.path}/{name}" for name in found]

    def open(self, path: str, mode: str) -> IO[bytes]:
        return io.BufferedReader(self._reader.open(self.member(path)))

    def cat_file(self, path: str) -> bytes:
        with self.open(path, "rb") as file:
            return file.read()

    def member(self, path: str) -> Member:
        if path not in self._members:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive", path)
        return self._members[path]

    def _below(self, path: str) -> list[str]:
        if not f"{path}/".startswith(f"{self.archive.path}/"):
            return []
        # In the order of characters, "0" follows "/".
        return self._paths[bisect_left(self._paths, f"{path}/") : bisect_left(self._paths, f"{path}0")]


def packed_size(file: Location, size: int) -> int:
    """Returns about how many bytes a file of this size takes in the outermost archive, if it is in one."""
    if not isinstance(file.fs, ArchiveFiles):
        return size
    whole = file.fs.archive.size()
    return min(size, file.fs.member(file.path).packed_size) * packed_size(file.fs.archive, whole) // whole


def open_archive(file: Location) -> Location | None:
    """Returns the archive as a folder, or None if the file is no archive. Its content decides, not its name."""
    try:
        kind, compression = _format_of(file)
        return Location(ArchiveFiles(file, kind, compression), file.path, file.timeout_s) if kind else None
    except TraceError as error:
        raise ProflaunchError(f"{file}: {error}.") from error
    except OSError as error:
        raise ProflaunchError(f"{file}: it cannot be read ({error.strerror or error}).") from error


def only_folder_in(root: Location) -> Location:
    """Returns the innermost folder that holds all of an archive's files, as when a folder was packed whole."""
    return root / common if (common := _common_folder(list(root.files()))) else root


def _common_folder(names: list[str]) -> str:
    ends = [posixpath.dirname(end(names)).split("/") for end in (min, max)] if names else [[], []]
    return "/".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False)))


def _format_of(file: Location) -> tuple[str | None, str | None]:
    is_named_so = bool(ARCHIVE_NAME.search(file.name))
    try:
        with file.open() as stream:
            head = stream.read(HEAD_BYTES)
            refuse_unsupported(head)
            if not archive_format(head) and (compression := compression_of(head)):
                stream.seek(0)
                kind = archive_format(Decompressed(stream, compression).read(HEAD_BYTES))
                if kind == "zip":
                    raise TraceError(f"it is a zip archive inside {compression} data. Unpack it once")
                return kind, compression
        if is_named_so and len(head) < HEAD_BYTES and not archive_format(head):
            raise CutOffError
        return archive_format(head), None
    except (TraceError, OSError):
        if is_named_so:
            raise
        return None, None  # the reader of traces reports it, and goes on with the other ranks
