"""Keeps content out of memory until it is needed."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO

from isal import isal_zlib

_IN_MEMORY_BYTES = 16 << 20


class TemporaryContents(Mapping[int, bytes]):
    """Contents by number, compressed. Past 16 MB they go to a temporary file with no name, if its disk has room."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[int, bytes | tuple[int, int]] = {}  # the content, or its start and length in the file
        self._bytes_in_memory = self._bytes_in_file = 0
        self.total_bytes = 0  # before compression

    def __setitem__(self, number: int, content: bytes) -> None:
        self.total_bytes += len(content)
        packed = bytes(isal_zlib.compress(content, 1))
        if self._bytes_in_memory >= _IN_MEMORY_BYTES and self._append(packed):
            self._places[number] = self._bytes_in_file - len(packed), len(packed)
        else:
            self._places[number] = packed
            self._bytes_in_memory += len(packed)

    def __getitem__(self, number: int) -> bytes:
        place = self._places[number]
        if isinstance(place, tuple):
            assert self._file
            place = os.pread(self._file.fileno(), place[1], place[0])
        return bytes(isal_zlib.decompress(place))

    def __contains__(self, number: object) -> bool:
        return number in self._places

    def __iter__(self) -> Iterator[int]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _append(self, packed: bytes) -> bool:
        with suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (it lives as long as this object)
                weakref.finalize(self, self._file.close)
            if os.pwrite(self._file.fileno(), packed, self._bytes_in_file) == len(packed):
                self._bytes_in_file += len(packed)
                return True
        return False
