"""Resolves `${...}` in the values of one run of a sweep."""

import re
from pathlib import Path

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from proflaunch.config.compose import preset_values
from proflaunch.config.other_tools import hydra_advice
from proflaunch.config.overrides import KEY_TYPES, SWEEP_SECTION, unquoted
from proflaunch.errors import UsageError, did_you_mean

_INNERMOST = re.compile(r"\$\{[^{}]*\}")
_SHELL_VARIABLE = re.compile(r"(?<!\\)\$\{\w+\}")  # every key of ours has a dot


def referred_keys(text: str) -> list[str]:
    """Returns the keys that `text` refers to. A relative one, such as `${.tp}`, is taken to be of the sweep."""
    return [f"sweep{key}" if key.startswith(".") else key for key in re.findall(r"\$\{\s*([\w.]+)\s*\}", text)]


def hide_references(text: str) -> tuple[str, dict[str, str]]:
    """Replaces each `${...}` with a word, so that its commas start no sweep. Also returns what each word stands for."""
    hidden: dict[str, str] = {}
    while found := _INNERMOST.search(text):
        word = f"__reference_{len(hidden)}__"
        hidden[word] = found[0]
        text = text.replace(found[0], word)
    return text, hidden


def restore_references(text: str, hidden: dict[str, str]) -> str:
    for word in reversed(hidden):
        text = text.replace(word, hidden[word])
    return text


def resolve_references(values: dict[str, str], config_dir: Path | None) -> dict[str, str]:
    """Returns `values` with every reference filled in, from the other values, the presets and the defaults."""
    known = {key: unquoted(text) for key, text in values.items() if key in KEY_TYPES or key.startswith(SWEEP_SECTION)}
    ours = {key: text for key, text in known.items() if key.startswith(SWEEP_SECTION)}
    as_text = {key for key, text in ours.items() if "${" not in _SHELL_VARIABLE.sub("", text)}
    if not (referring := [key for key, text in known.items() if "${" in text and key not in as_text]):
        return values
    known |= {key: _SHELL_VARIABLE.sub(r"\\\g<0>", text) for key, text in ours.items()}
    tree = OmegaConf.create(preset_values([each for each in values.items() if each[0] not in known], config_dir))
    resolved = dict(values)
    key = ""
    try:
        for key in sorted(known):  # so that the fields of sweep.layout replace its text
            OmegaConf.update(tree, key, known[key], merge=False)
        for key in referring:
            value = OmegaConf.select(tree, key, throw_on_missing=True)
            if OmegaConf.is_config(value) and any(other.startswith(f"{key}.") for other in known):
                continue
            if OmegaConf.is_config(value) or (value is None and key not in KEY_TYPES):
                raise UsageError(f"{key}={values[key]}: it refers to a section or an unset key. Refer to one value.")
            resolved[key] = "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    except (OmegaConfBaseException, RecursionError, ValueError) as error:
        raise UsageError(f"{key}={values[key]} cannot be filled in: {_explain(error, values[key], known)}") from error
    return resolved


def _explain(error: Exception, text: str, known: dict[str, str]) -> str:
    cause = str(error).partition("\n")[0].rpartition("while resolving interpolation: ")[2].strip('"').rstrip(".")
    if "HydraConfig" in cause:
        return hydra_advice("hydra:")
    if given := [f"{key}={known[key]}" for key in referred_keys(text) if key in known]:
        cause += f" (with {', '.join(given)})"
    missing = next((key for key in referred_keys(text) if key not in known and key not in KEY_TYPES), "")
    if "whole number" in cause:
        return f"{cause}. Change the numbers, or list only the runs that work in a file for --points."
    return f"{cause}.{did_you_mean(missing, [*known, *KEY_TYPES])} To pass it on as text, write \\${{ for ${{."
