"""Hides credentials in the text that proflaunch stores and prints."""

import os
import re
from collections.abc import Sequence

HIDDEN = "***"
_SECRET_WORD = (
    r"(?:secret|password|passwd|token|credentials?|(?:api|access|account|private)key|[-_.](?:key(?:_id)?|pass))"
)
_SECRET_OPTION = re.compile(rf"(?i)[-+\w.]*{_SECRET_WORD}")
_SECRET_VARIABLE = re.compile(rf"(?i).*(?:{_SECRET_WORD}|_KEY|CONNECTION_STRING)")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^@\s]+(?=@)")
_URL_SIGNATURE = re.compile(r"(?i)([?&][\w-]*(?:sig|signature|token|credential|key|keyid|secret)=)[^&\s'\"]+")
_URL_TOKEN = re.compile(r"(https?://)[^/:@\s]+(?=@)")
_SECRET_PAIR = re.compile(rf"""(?i)({_SECRET_WORD}(?:=|["']\s*:\s*["']))[^"',\s]+""")
_SHORTEST_SECRET = 8  # a shorter value, such as `test`, would match ordinary words


def scrub(text: str) -> str:
    """Hides passwords and signatures in URLs, and the values of secret environment variables."""
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _URL_SIGNATURE):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_VARIABLE.fullmatch(name):
            text = text.replace(value, HIDDEN)
    return text


def scrub_command(words: Sequence[str]) -> list[str]:
    """Applies `scrub` to a command line, and hides option values such as `--hf-token X` and `wandb.api_key=X`."""
    scrubbed = []
    for previous, word in zip(["", *words], words, strict=False):
        option, has_value, _ = word.partition("=")
        if previous.startswith("-") and _SECRET_OPTION.fullmatch(previous) and not word.startswith("--"):
            word = HIDDEN
        elif has_value and _SECRET_OPTION.fullmatch(option):
            word = f"{option}={HIDDEN}"
        scrubbed.append(_SECRET_PAIR.sub(rf"\1{HIDDEN}", scrub(word)))  # as in --env=HF_TOKEN=X, or in JSON
    return scrubbed
