"""Repairs single events that the profiler wrote as invalid JSON."""

import json
import re
from collections.abc import Iterator

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NAME_START = re.compile(r'"name"\s*:\s*(?=")')
_NAME_END = re.compile(r'"(?=\s*,\s*"(?:pid|tid|ts|dur|cat|ph|args)"\s*:)')
_MISSING_VALUE = re.compile(r'("\s*:\s*)(?=[,}])')
_ARGUMENTS = re.compile(r'"args"\s*:\s*\{')
_NUMBER_ARGUMENT = re.compile(r'"[\w ]{1,64}"\s*:\s*-?\d+(?=\s*[,}])')


def fill_missing_values(text: str) -> str:
    return _MISSING_VALUE.sub(r"\1null", text)


def repaired_versions(event: bytes) -> Iterator[bytes]:
    """Yields increasingly drastic repairs of an event. The caller uses the first that decodes."""
    text = _CONTROL_CHARACTERS.sub("?", event.decode("utf-8", "replace"))
    yield fill_missing_values(text).encode()
    if (start := _NAME_START.search(text)) and (end := _NAME_END.search(text, start.end() + 1)):
        text = text[: start.end()] + json.dumps(text[start.end() + 1 : end.start()]) + text[end.end() :]
    yield text.encode()
    yield fill_missing_values(text).encode()
    if arguments := _ARGUMENTS.search(text):
        # Kineto writes the arguments last. Keep the numeric ones, which link a kernel to its launch.
        numbers = _NUMBER_ARGUMENT.findall(text, arguments.end())
        yield f"{text[: arguments.end()]}{','.join(numbers)}}}}}".encode()
