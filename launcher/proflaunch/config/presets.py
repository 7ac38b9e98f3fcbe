"""Finds the presets and the primary config, and has Hydra compose them."""

import re
import tempfile
from codecs import BOM_UTF8
from importlib.resources import files
from pathlib import Path

from hydra import compose, initialize_config_dir, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from proflaunch.config.other_tools import is_hydra_key
from proflaunch.config.overrides import CONFIG_NAME
from proflaunch.config.schema import Config
from proflaunch.errors import UsageError, did_you_mean

BUILT_IN = "proflaunch.conf"
_PACKAGE_HEADER = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?(# *@package [^\r\n]*)")
_PRIMARY_COPY = "proflaunch_primary"


def available_presets(config_dir: Path | None) -> dict[str, set[str]]:
    """Returns the preset names of each config group: the built-in ones, and those in `config_dir`."""
    built_in = {entry.name.removesuffix(".yaml") for entry in (files(BUILT_IN) / "profile").iterdir()}
    presets = {"profile": set(built_in)}
    if config_dir is None:
        return presets
    found = preset_files(config_dir)
    if not found and not any(config_dir.glob("*.yaml")):
        raise no_presets(config_dir)
    for path in found:
        group = path.parent.relative_to(config_dir).as_posix()
        if group == "profile" and path.stem in built_in:
            # Hydra would silently use the built-in one.
            raise UsageError(f"{path} has the name of a built-in preset. Rename it.")
        if not is_hydra_key(group):
            presets.setdefault(group, set()).add(path.stem)
    return presets


def preset_files(config_dir: Path) -> list[Path]:
    return sorted([*config_dir.glob("*/*.yaml"), *config_dir.glob("*/*/*.yaml")])


def no_presets(config_dir: Path) -> UsageError:
    primary = min(config_dir.glob("*.yaml"), default=None)
    return UsageError(
        f"--config-dir {config_dir}: no presets there. A preset is a file {config_dir}/profile/NAME.yaml."
        + (f" To use {primary}, add --config-name {primary.stem}." if primary else extension_hint(config_dir))
    )


def extension_hint(config_dir: Path | None) -> str:
    found = sorted(config_dir.glob("*/*.[yY]*")) if config_dir else []
    return next((f" Rename {path} to end in .yaml." for path in found if path.suffix != ".yaml"), "")


def primary_file(name: str, config_dir: Path | None) -> Path:
    if config_dir is None:
        raise UsageError(
            f"--config-name {name} needs its folder: add --config-path DIR. "
            "It names a file of proflaunch's keys; an option of the script's own Hydra follows the script's --."
        )
    if not (file := config_dir / f"{name.removesuffix('.yaml')}.yaml").is_file():
        hint = did_you_mean(name, (each.stem for each in config_dir.glob("*.yaml")))
        raise UsageError(f"--config-name {name}: there is no {file}.{hint}")
    return file


def hydra_compose(chosen: dict[str, list[str]], config_dir: Path | None, with_hydra: bool = False) -> DictConfig:
    """Composes the `chosen` presets of each group. The key CONFIG_NAME names a primary config in `config_dir`."""
    ConfigStore.instance().store(name="schema", node=Config)
    if config_dir is None:
        with initialize_config_module(BUILT_IN, version_base="1.3"):
            return compose("config", _selections(chosen, {"profile"}), with_hydra)
    with tempfile.TemporaryDirectory() as copies:
        _copy_with_header_first(config_dir, Path(copies))
        folders = [f"file://{copies}", f"file://{config_dir.resolve()}", f"pkg://{BUILT_IN}"]
        search = f"hydra.searchpath=[{','.join(map(_quoted, folders))}]"
        if CONFIG_NAME not in chosen:
            with initialize_config_module(BUILT_IN, version_base="1.3"):
                return compose("config", [*_selections(chosen, {"profile"}), search], with_hydra)
        groups = _copy_with_schema(primary_file(chosen[CONFIG_NAME][0], config_dir), Path(copies))
        with initialize_config_dir(copies, version_base="1.3"):
            return compose(_PRIMARY_COPY, [*_selections(chosen, groups), search], with_hydra)


def _selections(chosen: dict[str, list[str]], in_defaults: set[str]) -> list[str]:
    return [
        f"{'' if group in in_defaults else '+'}{group}=[{','.join(map(_quoted, names))}]"
        for group, names in chosen.items()
        if group != CONFIG_NAME
    ]


def _copy_with_header_first(config_dir: Path, copies: Path) -> None:
    """Hydra ignores `# @package` after a byte-order mark or a comment, so copies that begin with it are used."""
    for preset in filter(Path.is_file, preset_files(config_dir)):
        content = preset.read_bytes()
        if (header := _PACKAGE_HEADER.search(content)) and header.start(1):
            copy = copies / preset.relative_to(config_dir)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(header[1] + b"\n" + content.removeprefix(BOM_UTF8))


def _copy_with_schema(primary: Path, copies: Path) -> set[str]:
    """Copies the primary config with our schema at the head of its defaults list, and returns that list's groups."""
    tree = OmegaConf.to_container(OmegaConf.load(primary))
    if not isinstance(tree, dict) or not isinstance(listed := tree.get("defaults") or [], list):
        raise ValueError("it must hold keys, and its `defaults` must be a list.")
    groups = [str(next(iter(each), "")) if isinstance(each, dict) else "" for each in listed]
    names = {group.rpartition(" ")[2].lstrip("/") for group in groups if not group.startswith("override ")}
    added = [*([] if "_self_" in listed else ["_self_"]), *([] if "profile" in names else [{"profile": None}])]
    end = next((index for index, group in enumerate(groups) if group.startswith("override ")), len(listed))
    tree["defaults"] = ["schema", *listed[:end], *added, *listed[end:]]  # Hydra wants `override` entries last
    OmegaConf.save(OmegaConf.create(tree), copies / f"{_PRIMARY_COPY}.yaml")
    return names | {"profile"}


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
