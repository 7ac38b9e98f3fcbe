"""Fills a sweep's values into the arguments of its script or command."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from proflaunch.config.overrides import SECTIONS, SWEEP_SECTION
from proflaunch.dimension_names import dimension_name
from proflaunch.errors import UsageError

_KEY = rf"(?:{'|'.join(sorted(SECTIONS))}|sweep)\.[\w.]+"
_TEXT = re.compile(rf"\{{(?P<key>{_KEY})\}}")
_WORDS = re.compile(rf"\{{@(?P<key>{_KEY})\}}")
_SWITCH = re.compile(rf"\{{(?P<key>{_KEY})\?(?P<words>[^{{}}]+)\}}")
_ANY = re.compile(rf"\{{(?:@{_KEY}|{_KEY}(?:\?[^{{}}]+)?)\}}")
_BARE = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_MISSPELT = re.compile(r"\{\W?sweep\.[^{}]*\}")
_ON, _OFF = ("true", "1", "yes", "on"), ("false", "0", "no", "off", "")


def used_keys(arguments: Sequence[str]) -> set[str]:
    return {match["key"] for form in (_TEXT, _WORDS, _SWITCH) for each in arguments for match in form.finditer(each)}


def keys_used_as_text(arguments: Sequence[str]) -> set[str]:
    return {match["key"] for each in arguments for match in _TEXT.finditer(each)}


def fill(arguments: Sequence[str], values: dict[str, str]) -> list[str]:
    """Fills in `{key}` as text, `{@key}` as any number of arguments, and `{key?--flag}` as the flag or nothing."""

    def within_argument(match: re.Match[str]) -> str:
        words = _words(match[0], values)
        return values[match[0][1:-1]] if words is None else shlex.join(words)  # as for a line of `bash -c`

    filled = []
    for argument in arguments:
        words = _words(argument, values)
        filled += [_ANY.sub(within_argument, argument)] if words is None else words
    return filled


def misspelt_placeholders(arguments: Sequence[str]) -> list[str]:
    return [found for each in arguments for found in _MISSPELT.findall(_ANY.sub("", each))]


def placeholder_warnings(keys: Iterable[str], arguments: Sequence[str]) -> Iterator[str]:
    """Yields a warning for what only looks like a placeholder, such as `{tp}`. The script may fill it in itself."""
    for name in dict.fromkeys(name for each in arguments for name in _BARE.findall(each)):
        endings = (f".{name}", f".{dimension_name(name)}")
        key = next((key for key in keys if key.endswith(endings)), SWEEP_SECTION + name)
        yield f"{{{name}}} is passed to the script unchanged. For a value of the sweep, write {{{key}}}."
    for found in misspelt_placeholders(arguments):
        yield f"{found} is passed to the script unchanged. Write {{KEY}}, {{@KEY}} or {{KEY?--flag}}."
    for argument in (each for each in arguments if "${sweep." in each):
        yield f"${{...}} is not resolved after --, as in {argument}. Set a sweep.NAME to it, and write {{sweep.NAME}}."


def _words(placeholder: str, values: dict[str, str]) -> list[str] | None:
    """Returns the arguments that `{@key}` or `{key?--flag}` stands for, and None for any other text."""
    if not (match := _WORDS.fullmatch(placeholder) or _SWITCH.fullmatch(placeholder)):
        return None
    key, text = match["key"], values[match["key"]]
    if match.re is _SWITCH:
        if text.lower() not in (*_ON, *_OFF):
            raise UsageError(f"{placeholder} needs true or false, and {key} is {text}.")
        text = match["words"] if text.lower() in _ON else ""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{placeholder}: {text} cannot be split into arguments ({error}). Check its quotes.") from None
