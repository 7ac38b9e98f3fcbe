"""Recognizes compressed data and archives by their first bytes, and decompresses a stream."""

import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

from isal import igzip, isal_zlib

from proflaunch.errors import CutOffError, TraceError

HEAD_BYTES = 512  # enough to recognize every format

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz", b"BZh": "bzip2", b"\x28\xb5\x2f\xfd": "zstd"}
_ZSTD_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"  # pzstd's files begin with one
_UNSUPPORTED = {b"7z\xbc\xaf\x27\x1c": "7z", b"Rar!\x1a\x07": "RAR", b"\x04\x22\x4d\x18": "LZ4", b"]\0\0": "LZMA"}
_TAR_MAGIC_OFFSET = 257


def compression_of(head: bytes) -> str | None:
    if head.startswith(_ZSTD_SKIPPABLE_FRAME):
        return "zstd"
    return next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)


def archive_format(head: bytes) -> str | None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "tar" if head.startswith((b"ustar\0", b"ustar  \0"), _TAR_MAGIC_OFFSET) else None


def refuse_unsupported(head: bytes) -> None:
    for magic, name in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise TraceError(f"it is in {name} format, which is not read. Unpack it first")


class Decompressed:
    """The decompressed bytes of a file. Damaged data raises TraceError, whichever library reads it."""

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._compression = compression
        opener, errors = _library(compression)
        self._errors: tuple[type[Exception], ...] = (*errors, OSError)
        self._stream = opener(file)

    def close(self) -> None:
        self._stream.close()

    def read(self, size: int = -1) -> bytes:
        try:
            return bytes(self._stream.read(size))
        except EOFError as error:
            raise CutOffError from error
        except self._errors as error:
            # gzip and bzip2 report damage as an OSError too, but with no errno.
            if isinstance(error, OSError) and (error.errno or type(error) not in (OSError, igzip.BadGzipFile)):
                raise
            raise TraceError(f"its {self._compression} data is damaged ({error})") from error


def _library(name: str) -> tuple[Callable[[IO[bytes]], Any], tuple[type[Exception], ...]]:
    """Returns the format's reader and errors. A Python built from source may lack the module."""
    try:
        if name == "xz":
            import lzma

            return lzma.LZMAFile, (lzma.LZMAError,)
        if name == "bzip2":
            import bz2

            return bz2.BZ2File, ()
        if name == "zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd

            return zstd.ZstdFile, (zstd.ZstdError,)
    except ImportError as error:
        raise TraceError(f"it is {name} data, and this Python lacks {error.name}. Unpack it first") from error
    return lambda file: igzip.IGzipFile(fileobj=file, mode="rb"), (isal_zlib.error, zlib.error)
