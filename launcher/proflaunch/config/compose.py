"""Builds the configuration: Hydra composes the presets, then the overrides are applied."""

import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import cast

import yaml
from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException, ValidationError

from proflaunch.config.overrides import describe_type, nearest_key_hint, parse_value, split_list
from proflaunch.config.schema import Config
from proflaunch.config.validate import validate
from proflaunch.errors import UsageError, did_you_mean

_BUILT_IN = "proflaunch.conf"
_PACKAGE_HEADER = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?(# *@package [^\r\n]*)")


def compose_config(overrides: Sequence[tuple[str, str]], config_dir: Path | None = None) -> Config:
    """Returns the validated configuration. Presets are merged in order, and the last override of a key wins."""
    available = available_presets(config_dir)
    chosen = {
        group: list(dict.fromkeys(name for key, value in overrides if key == group for name in split_list(value)))
        for group in dict(overrides)
        if group in available
    }
    values = [(key, parse_value(key, value)) for key, value in overrides if key not in available]
    for group, names in chosen.items():
        for name in names:
            if name not in available[group]:
                hint = _extension_hint(config_dir) or did_you_mean(name, available[group])
                presets = ", ".join(sorted(available[group]))
                raise UsageError(f"unknown preset {group}={name}.{hint} The presets are: {presets}.")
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


def to_yaml(config: Config) -> str:
    tree = asdict(config)
    tree["launch"] = config.launch.given()
    tree["dims"] = config.dims.given()
    return str(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def available_presets(config_dir: Path | None) -> dict[str, set[str]]:
    """Returns the preset names of each config group: the built-in ones, and those in `config_dir`."""
    built_in = {entry.name.removesuffix(".yaml") for entry in (files(_BUILT_IN) / "profile").iterdir()}
    presets = {"profile": set(built_in)}
    if config_dir is None:
        return presets
    found = sorted(config_dir.glob("*/*.yaml"))
    if not found:
        raise UsageError(
            f"--config-dir {config_dir}: no presets there. A preset is a file {config_dir}/profile/NAME.yaml."
            + _extension_hint(config_dir)
        )
    for path in found:
        if path.parent.name == "profile" and path.stem in built_in:
            # Hydra would silently use the built-in one.
            raise UsageError(f"{path} has the name of a built-in preset. Rename it.")
        presets.setdefault(path.parent.name, set()).add(path.stem)
    return presets


def _extension_hint(config_dir: Path | None) -> str:
    files = sorted(config_dir.glob("*/*.[yY]*")) if config_dir else []
    return next((f" Rename {path} to end in .yaml." for path in files if path.suffix != ".yaml"), "")


def _compose_presets(chosen: dict[str, list[str]], config_dir: Path | None) -> DictConfig:
    selections = [
        f"{'' if group == 'profile' else '+'}{group}=[{','.join(map(_quoted, names))}]"
        for group, names in chosen.items()
    ]
    ConfigStore.instance().store(name="schema", node=Config)
    try:
        with _search_path(config_dir) as search, initialize_config_module(_BUILT_IN, version_base="1.3"):
            return compose("config", selections + search)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError, RecursionError) as error:
        presets = ", ".join(f"{group}/{name}.yaml" for group, names in chosen.items() for name in names)
        raise UsageError(f"in the preset {presets}: {_explain(error)}") from error


@contextmanager
def _search_path(config_dir: Path | None) -> Iterator[list[str]]:
    """Yields the Hydra override that adds `config_dir` to the search path.

    Hydra ignores `# @package` after a byte-order mark or a comment, so copies that begin with it are searched first.
    """
    if config_dir is None:
        yield []
        return
    with tempfile.TemporaryDirectory() as copies:
        for preset in filter(Path.is_file, config_dir.glob("*/*.yaml")):
            content = preset.read_bytes()
            if (header := _PACKAGE_HEADER.search(content)) and header.start(1):
                copy = Path(copies, preset.relative_to(config_dir))
                copy.parent.mkdir(exist_ok=True)
                copy.write_bytes(header[1] + b"\n" + content.removeprefix(BOM_UTF8))
        folders = ",".join(_quoted(f"file://{folder}") for folder in (copies, config_dir.resolve()))
        yield [f"hydra.searchpath=[{folders}]"]


def _explain(error: BaseException) -> str:
    """Returns a one-line message for an error from Hydra, OmegaConf or YAML."""
    cause = error
    while isinstance(cause, HydraException) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    if isinstance(cause, UnicodeDecodeError):
        return "it is not UTF-8 text. Save it as UTF-8."
    if isinstance(cause, RecursionError):
        return "a value is nested too deeply, or refers to itself."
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


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _list_as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
