"""Mends single events that the profiler wrote as invalid JSON."""

import json
import re
from collections.abc import Iterator

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:pid|tid|ts|dur|cat|ph|args)"\s*:)', re.DOTALL)
_MISSING_VALUE = re.compile(r'("\s*:\s*)(?=[,}])')
_ARGUMENTS = re.compile(r'"args"\s*:\s*\{')
_NUMBER_ARGUMENT = re.compile(r'"[\w ]{1,64}"\s*:\s*-?\d+(?=\s*[,}])')


def repaired_versions(event: bytes) -> Iterator[bytes]:
    """Ever more drastic repairs, to be tried in turn."""
    text = _CONTROL_CHARACTERS.sub("?", event.decode("utf-8", "replace"))
    yield _MISSING_VALUE.sub(r"\1null", text).encode()
    text = _NAME.sub(lambda match: match[1] + json.dumps(match[2]), text, count=1)
    yield text.encode()
    yield _MISSING_VALUE.sub(r"\1null", text).encode()
    if arguments := _ARGUMENTS.search(text):
        # Kineto writes the arguments last. Their numbers are what tie a kernel to its launch.
        numbers = _NUMBER_ARGUMENT.findall(text, arguments.end())
        yield f"{text[: arguments.end()]}{','.join(numbers)}}}}}".encode()
