"""Lists and reads the members of a tar archive, compressed or not.

A compressed tar can only be read from its start, so the pass that lists it also copies the members to a scratch file.
A member that is not there, for lack of space or on another machine, is found by decompressing again.
"""

import io
import os
import shutil
import tarfile
import tempfile
import weakref
from contextlib import closing, suppress
from typing import IO, Any, cast

from proflaunch.errors import CutOffError, TraceError
from proflaunch.limits import EVENT_BYTES, check_archive
from proflaunch.storage.archive_members import Listing, Member
from proflaunch.storage.compression import Decompressed
from proflaunch.storage.location import Location

_BLOCK_BYTES = 1 << 20
_PADDING_BYTES = 1 << 15  # read at a time
_DATA_FOLLOWS = "data follows its last readable member"
_SPARE_DISK_BYTES = 1 << 30
_NOT_COPIED = (".pt", ".pth", ".bin", ".ckpt", ".distcp", ".safetensors")  # checkpoints, which are never read


class TarReader:
    def __init__(self, archive: Location, packed_size: int, compression: str | None) -> None:
        self._archive, self._packed_size, self._compression = archive, packed_size, compression
        self._scratch: tuple[str, str] | None = None  # a path that opens it, and what that path links to
        self.listing = Listing(packed_size)
        with closing(self._stream()) as stream:
            try:
                self._list(stream)
                while stream.reaches_next_archive():  # as when archives were joined with cat
                    self._list(stream)
            except CutOffError:
                if not self.listing.members:
                    raise
                self.listing.is_cut_off = True
            except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
                raise TraceError(f"the tar archive is damaged ({error}). Copy it again") from error

    def open(self, member: Member) -> io.RawIOBase:
        if member.copy_place is not None and self._scratch:
            with suppress(OSError):
                if os.readlink(self._scratch[0]) == self._scratch[1]:
                    return _Slice(open(self._scratch[0], "rb"), member.copy_place, member.size)
        return _Slice(cast(IO[bytes], self._stream()), member.place, member.size)

    def _stream(self) -> "_TarStream":
        return _TarStream(self._archive, self._packed_size, self._compression)

    def _list(self, stream: "_TarStream") -> None:
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:") as tar:
            for entry in tar:
                name = self.listing.admit(entry.name, entry.size)
                if entry.size < 0 or entry.issparse():
                    raise TraceError(f"the archive's member {name[:80]!r} is sparse or damaged. Unpack it first")
                if entry.issym() or entry.islnk():
                    self.listing.add_link(name, entry.linkname, entry.islnk())
                elif entry.isreg():
                    self.listing.members[name] = self._pass_member(stream, entry)
        # tarfile takes a damaged header for the end. Its ignore_zeros would pass over one, and lose a member.
        if stream.last_block.strip(b"\0"):
            raise tarfile.ReadError(_DATA_FOLLOWS)

    def _pass_member(self, stream: "_TarStream", entry: tarfile.TarInfo) -> Member:
        """Moves past the member's data, so that a cut-off member is never listed."""
        began, copy_place = stream.packed_position(), None
        if self._compression and not entry.name.endswith(_NOT_COPIED):
            with suppress(OSError):  # the disk is full or read-only; a fault of the archive's own recurs below
                copy_place = self._copy(stream, entry.size)
        stream.seek(entry.offset_data + entry.size)
        # The decompressor reads ahead, so some of the member's bytes may have been counted earlier.
        packed_size = min(entry.size, stream.packed_position() - began + _BLOCK_BYTES)
        return Member(entry.size, packed_size, entry.offset_data, copy_place)

    def _copy(self, stream: "_TarStream", size: int) -> int | None:
        if shutil.disk_usage(tempfile.gettempdir()).free < size + _SPARE_DISK_BYTES:
            return None
        self._scratch = self._scratch or self._new_scratch()
        with open(self._scratch[0], "ab") as scratch:
            place = scratch.tell()
            for done in range(0, size, _BLOCK_BYTES):
                scratch.write(stream.read(min(_BLOCK_BYTES, size - done)))
        return place

    def _new_scratch(self) -> tuple[str, str]:
        """Makes a file with no name, so that even a killed process leaves nothing. Workers open it through /proc."""
        descriptor, name = tempfile.mkstemp(prefix="proflaunch-")
        os.unlink(name)
        weakref.finalize(self, os.close, descriptor)
        path = f"/proc/{os.getpid()}/fd/{descriptor}"
        return path, os.readlink(path)


class _TarStream:
    """The uncompressed tar, as a file that can seek. Going past its end raises CutOffError."""

    def __init__(self, archive: Location, packed_size: int, compression: str | None) -> None:
        self._file, self._size = archive.open(), archive.size()
        self._packed_size, self._compression = packed_size, compression
        self.last_block = b""
        self._rewind()

    def close(self) -> None:
        self._file.close()

    def tell(self) -> int:
        return self._position

    def packed_position(self) -> int:
        return self._file.tell()

    def seek(self, position: int) -> int:
        if not self._compression:
            if position > self._size:
                raise CutOffError
            self._position, self._ahead = self._file.seek(position), b""
        elif position < self._position:
            self._rewind()
        while self._position < position:
            self.read(min(_BLOCK_BYTES, position - self._position))
        return position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= EVENT_BYTES:  # tarfile reads an extended header whole
            raise TraceError(f"the tar archive has a header over the limit of {EVENT_BYTES >> 20} MiB")
        self.last_block = self.read_some(size)
        if len(self.last_block) < size:
            raise CutOffError
        return self.last_block

    def read_some(self, size: int) -> bytes:
        block, self._ahead = self._ahead[:size], self._ahead[size:]
        if len(block) < size:
            block += self._plain.read(size - len(block))
        self._position += len(block)
        check_archive(0, self._position, self._packed_size)
        return block

    def reaches_next_archive(self) -> bool:
        """Moves past the zeros that end an archive. Reading on also checks the compressed data's checksum."""
        end = self._position
        while block := self.read_some(_PADDING_BYTES):
            if rest := block.lstrip(b"\0"):
                self._position, self._ahead = self._position - len(rest), rest + self._ahead
                if self._position == end or self._position % tarfile.BLOCKSIZE or len(rest) % tarfile.BLOCKSIZE:
                    raise tarfile.ReadError(_DATA_FOLLOWS)
                return True
        return False

    def _rewind(self) -> None:
        self._ahead = b""  # read from the file, and given back
        self._position = self._file.seek(0)
        self._plain = Decompressed(self._file, self._compression) if self._compression else self._file


class _Slice(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position, _BLOCK_BYTES)
        if size <= 0:
            return 0
        self._file.seek(self._start + self._position)
        block = self._file.read(size)
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
