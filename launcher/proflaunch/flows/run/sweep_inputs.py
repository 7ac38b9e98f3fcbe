"""Finds the files that a sweep's runs name, so that results from before an edit are not taken for current."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

_LARGEST_BYTES = 1 << 20  # of a file that is not a script
_SCRIPTS = (".py", ".sh")
_SETTINGS = (".yaml", ".yml", ".json", ".toml")


def inputs_sha256(commands: Iterable[Sequence[str]]) -> str:
    """Returns one checksum of the scripts, the `-m` modules and the small files that the commands name."""
    digest = hashlib.sha256()
    for name in dict.fromkeys(name for words in commands for name in _possible_files(words)):
        with suppress(OSError):
            is_file = os.path.isfile(name) and not name.startswith(("/dev/std", "/dev/fd/", "/proc/"))
            if is_file and (name.endswith(_SCRIPTS) or os.path.getsize(name) <= _LARGEST_BYTES):
                digest.update(hashlib.sha256(Path(name).read_bytes()).digest())
    return digest.hexdigest()


def _possible_files(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        yield from (word, word.partition("=")[2], word.rpartition("=")[2], word.removeprefix("@"))
    # Within a longer argument, such as a line for `bash -c`, a file of another kind is most often a log.
    pieces = [piece for word in words for piece in re.findall(r"[^\s=,;&|()'\"]+", word)]
    yield from (piece for piece in pieces if piece.endswith(_SCRIPTS + _SETTINGS))
    for flag, module in pairwise(pieces):
        if flag in ("-m", "--module") and all(map(str.isidentifier, module.split("."))):
            yield from _module_files(module)


def _module_files(module: str) -> Iterator[str]:
    """Yields the places where the module may be. Nothing is imported."""
    top, *rest = module.split(".")
    bases = [os.path.join(root, top) for root in ("", *sys.path)]
    with suppress(ImportError, ValueError):  # an editable install may be on no path
        spec = find_spec(top)
        bases += [*(spec.submodule_search_locations or [(spec.origin or "").removesuffix(".py")])] if spec else []
    for base in dict.fromkeys(os.path.abspath(os.path.join(each, *rest)) for each in bases):
        yield from (f"{base}.py", f"{base}/__main__.py", f"{base}/__init__.py")
