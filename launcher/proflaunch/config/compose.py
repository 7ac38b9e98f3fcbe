"""Builds the configuration: Hydra composes the presets, then the overrides are applied."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException, ValidationError

from proflaunch.config.arithmetic import register_arithmetic
from proflaunch.config.other_tools import hydra_advice
from proflaunch.config.overrides import CONFIG_NAME, KEY_TYPES, describe_type, nearest_key_hint, parse_value, split_list
from proflaunch.config.presets import (
    available_presets,
    extension_hint,
    hydra_compose,
    no_presets,
    preset_files,
    primary_file,
)
from proflaunch.config.schema import Config
from proflaunch.config.validate import validate
from proflaunch.errors import UsageError, did_you_mean


def compose_config(overrides: Sequence[tuple[str, str]], config_dir: Path | None = None) -> Config:
    """Returns the validated configuration. Presets are merged in order, and the last override of a key wins."""
    chosen = chosen_presets(overrides, config_dir)
    values = [each for key, text in overrides if key.lstrip("~") not in chosen for each in _assignments(key, text)]
    tree = _compose_presets(chosen, config_dir)
    try:
        for key, value in values:
            OmegaConf.update(tree, key, value, merge=False)
        config = cast(Config, OmegaConf.to_object(tree))
    except (OmegaConfBaseException, RecursionError) as error:
        raise UsageError(_explain(error)) from error
    config.profile.ranks = _list_as_text(config.profile.ranks)
    if config.analysis.steps is not None:
        config.analysis.steps = _list_as_text(config.analysis.steps)
    validate(config)
    return config


def chosen_presets(overrides: Sequence[tuple[str, str]], config_dir: Path | None) -> dict[str, list[str]]:
    """Returns the presets that the overrides choose in each group, and under CONFIG_NAME the primary config."""
    available = available_presets(config_dir)
    chosen: dict[str, list[str]] = {}
    for key, value in overrides:
        if key == CONFIG_NAME:
            primary_file(value, config_dir)
            chosen[key] = [value.removesuffix(".yaml")]
        elif key in available:
            chosen[key] = list(dict.fromkeys([*chosen.get(key, ()), *split_list(value)]))
        elif key.removeprefix("~") in available:
            chosen[key[1:]] = []
    if config_dir and CONFIG_NAME not in chosen and not preset_files(config_dir):
        raise no_presets(config_dir)
    for group in chosen.keys() & available.keys():
        for name in chosen[group]:
            if name not in available[group]:
                hint = extension_hint(config_dir) or did_you_mean(name, available[group])
                presets = ", ".join(sorted(available[group]))
                raise UsageError(f"unknown preset {group}={name}.{hint} The presets are: {presets}.")
    return chosen


def preset_values(overrides: Sequence[tuple[str, str]], config_dir: Path | None) -> dict[Any, Any]:
    """Returns every key's value after the presets alone, with references left as they are."""
    tree = _compose_presets(chosen_presets(overrides, config_dir), config_dir)
    return cast(dict[Any, Any], OmegaConf.to_container(tree))


def to_yaml(config: Config) -> str:
    tree = asdict(config)
    tree["launch"] = config.launch.given()
    tree["dims"] = config.dims.given()
    return str(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def _assignments(key: str, text: str) -> list[tuple[str, Any]]:
    """Returns the keys that an override sets. `~key` puts a key, or each key of a section, back to its default."""
    name = key.removeprefix("~")
    deleted = [each for each in KEY_TYPES if f"{each}.".startswith(f"{name}.")] if key != name else []
    return [(each, attrgetter(each)(Config())) for each in deleted] or [(name, parse_value(name, text))]


def _compose_presets(chosen: dict[str, list[str]], config_dir: Path | None) -> DictConfig:
    register_arithmetic()
    try:
        return hydra_compose(chosen, config_dir)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError, RecursionError) as error:
        folders = {group: config_dir if group == CONFIG_NAME else group for group in chosen}
        files = ", ".join(f"{folders[group]}/{name}.yaml" for group, names in chosen.items() for name in names)
        raise UsageError(f"in {'' if CONFIG_NAME in chosen else 'the preset '}{files}: {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    """Returns a one-line message for an error from Hydra, OmegaConf or YAML."""
    cause = error
    while isinstance(cause, HydraException) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    if isinstance(cause, UnicodeDecodeError):
        return "it is not UTF-8 text. Save it as UTF-8."
    if isinstance(cause, RecursionError):
        return "a value is nested too deeply, or refers to itself."
    if "HydraConfig was not set" in str(cause):
        return hydra_advice("hydra:")
    if group := re.search(r"\bhydra[/.](launcher|sweeper)", str(error)):
        return f"{group[0]} cannot be set. {hydra_advice(group[0])}"
    key = str(getattr(cause, "full_key", ""))
    if key in (f"profile.{section}" for section in vars(Config())):
        return "it has a top-level section, not keys of `profile`. Begin it with the line `# @package _global_`."
    if isinstance(cause, ConfigKeyError | ConfigAttributeError):
        return f"unknown key {key}.{nearest_key_hint(key)}"
    if type(cause) is ValidationError and key:
        return f"{key}={cause.value}: must be {describe_type(key)}."
    if key:
        return f"{key}: {str(cause).splitlines()[0]}"
    return " ".join(str(cause).split("\n\n")[0].split())


def _list_as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
