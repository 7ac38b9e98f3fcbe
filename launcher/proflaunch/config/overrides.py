"""Parses `key=value` overrides. Hydra's own grammar is not used, since it rejects values that people often type."""

import re
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin

from proflaunch.config.other_tools import hydra_advice, is_hydra_key, llama_factory_hint
from proflaunch.config.schema import Config
from proflaunch.dimension_names import dimension_name
from proflaunch.errors import UsageError, did_you_mean

SWEEP_SECTION = "sweep."  # values that only the script's arguments and other values use
CONFIG_NAME = "--config-name"  # kept among the overrides, since it chooses a file as a preset does
_OVERRIDE = re.compile(r"\+{0,2}([\w.]+|\w+(?:/\w+)+)=(.*)", re.DOTALL)
_DELETION = re.compile(r"(~[\w.]+|~\w+(?:/\w+)+)(?:=.*)?()", re.DOTALL)


def _field_types(schema: Any, prefix: str = "") -> dict[str, Any]:
    types = {}
    for each in fields(schema):
        if is_dataclass(each.type):
            types.update(_field_types(each.type, f"{prefix}{each.name}."))
        else:
            types[prefix + each.name] = each.type
    return types


KEY_TYPES = _field_types(Config)
SECTIONS = {key.partition(".")[0] for key in KEY_TYPES}


def split_override(argument: str) -> tuple[str, str] | None:
    """Returns an argument's key and value, or None if it is not an override. A + or ++ is dropped; a ~ is kept."""
    match = _OVERRIDE.fullmatch(argument) or _DELETION.fullmatch(argument)
    if not match:
        return None
    key, value = match.groups()
    section, _, name = key.partition(".")
    if name and section in ("dims", "~dims"):
        key = f"{section}.{dimension_name(name)}"
    return key, value


def nearest_key_hint(key: str) -> str:
    if is_hydra_key(key):
        return f" {hydra_advice(key)}"
    if key == "dims.SP":
        return " Sequence parallelism is read from the traces. For ND's column, use proflaunch compare --csv F --sp."
    if key.partition(".")[0] == "sweep":
        return " A sweep's values go on the command line with --multirun, or in a file for --points."
    if "/" in key:
        return f" For a group of presets, put them in DIR/{key}/ and give --config-dir DIR."
    if hint := llama_factory_hint(key):
        return hint
    last = key.rpartition(".")[2]
    same_ending = [known for known in KEY_TYPES if known.endswith(f".{last}")]
    if same_ending:
        return f" Did you mean {same_ending[0]}?"
    return did_you_mean(key, [*KEY_TYPES, "profile"])


def parse_value(key: str, text: str) -> Any:
    """Returns None, a list or unquoted text. OmegaConf then converts it to the key's type."""
    if key not in KEY_TYPES:
        hint = nearest_key_hint(key) or " If it is for the script, put -- before it."
        raise UsageError(f"unknown key {key}.{hint}")
    if text == "null":
        return None
    if any(get_origin(option) is list for option in get_args(KEY_TYPES[key])):
        return split_list(text)
    return unquoted(text)


def split_list(text: str) -> list[str]:
    return [unquoted(item.strip()) for item in text.strip("[]").split(",") if item.strip()]


def describe_type(key: str) -> str:
    declared = KEY_TYPES.get(key)
    base = (get_args(declared) or (declared,))[0]
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}
    return names.get(get_origin(base) or base, "a section of keys")


def unquoted(text: str) -> str:
    # Hydra users often quote a value a second time, inside the shell's quotes.
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
