"""Keeps content out of memory until it is needed."""

import os
import weakref
from collections.abc import Iterator, Mapping
from tempfile import SpooledTemporaryFile

from isal import isal_zlib

_IN_MEMORY_BYTES = 16 << 20


class TemporaryContents(Mapping[int, bytes]):
    """Contents by number, compressed. Past 16 MB they move to a temporary file, which has no name to leave behind."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115  (it lives as long as this object)
        self._places: dict[int, tuple[int, int]] = {}
        self.total_bytes = 0  # before compression
        weakref.finalize(self, self._file.close)

    def __setitem__(self, number: int, content: bytes) -> None:
        self.total_bytes += len(content)
        self._file.seek(0, os.SEEK_END)
        self._places[number] = self._file.tell(), self._file.write(isal_zlib.compress(content, 1))

    def __getitem__(self, number: int) -> bytes:
        start, length = self._places[number]
        self._file.seek(start)
        return bytes(isal_zlib.decompress(self._file.read(length)))

    def __contains__(self, number: object) -> bool:
        return number in self._places

    def __iter__(self) -> Iterator[int]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
