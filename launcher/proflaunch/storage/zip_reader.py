"""Lists and reads the members of a zip archive."""

import io
import os
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from proflaunch.errors import ProflaunchError, TraceError
from proflaunch.limits import check_archive
from proflaunch.storage.archive_members import Listing, Member
from proflaunch.storage.location import Location

_LONGEST_LINK = 4096
_ENCRYPTED = 1  # a flag bit


class ZipReader:
    def __init__(self, archive: Location, packed_size: int) -> None:
        self._archive = archive
        self._opened: tuple[int, zipfile.ZipFile] | None = None
        self.listing = listing = Listing(packed_size)
        with _zip_errors():
            for number, entry in enumerate(self._zip().infolist()):
                name = listing.admit(entry.filename, entry.file_size)
                check_archive(1, entry.file_size, entry.compress_size)
                if entry.flag_bits & _ENCRYPTED:
                    raise TraceError("the archive is encrypted. Unpack it first")
                if stat.S_ISLNK(entry.external_attr >> 16):
                    with self._zip().open(entry) as link:
                        listing.add_link(name, os.fsdecode(link.read(_LONGEST_LINK)))
                elif not entry.filename.endswith(("/", "\\")):
                    listing.members[name] = Member(entry.file_size, entry.compress_size, number)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def open(self, member: Member) -> io.RawIOBase:
        with _zip_errors():
            return _MemberReader(self._zip().open(self._zip().infolist()[member.place]))

    def _zip(self) -> zipfile.ZipFile:
        # A forked worker opens its own, since it would share the position in the file with its parent.
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), zipfile.ZipFile(self._archive.open())
        return self._opened[1]


class _MemberReader(io.RawIOBase):
    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _zip_errors():
            return self._member.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with _zip_errors():
            block = self._member.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except ProflaunchError:
        raise
    except NotImplementedError as error:  # such as Deflate64, which Windows uses for large files
        raise TraceError(f"the zip archive uses a feature that is not read ({error}). Unpack it first") from error
    except Exception as error:  # zipfile lets through the errors of each decompressor
        if isinstance(error, OSError) and error.errno:
            raise
        raise TraceError(f"the zip archive is cut off or damaged ({error}). Copy it again") from error
