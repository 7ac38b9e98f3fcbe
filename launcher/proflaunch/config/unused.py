"""Warns of Hydra's settings and files that were given, but have no effect here."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from proflaunch.config.compose import chosen_presets
from proflaunch.config.other_tools import hydra_advice
from proflaunch.config.overrides import CONFIG_NAME
from proflaunch.config.presets import hydra_compose, preset_files
from proflaunch.errors import first_few
from proflaunch.notices import Notice

# These differ between any two compositions.
_SET_BY_HYDRA = ("overrides", "runtime", "searchpath", "job.override_dirname", "job.config_name")


def unused_settings(overrides: Sequence[tuple[str, str]], config_dir: Path | None) -> Iterator[Notice]:
    """Call this once the same overrides have been composed without an error."""
    if config_dir is None:
        return
    chosen = chosen_presets(overrides, config_dir)
    if CONFIG_NAME not in chosen and (primary := config_dir / "config.yaml").is_file():
        message = f"{primary} is not read, since --config-dir only adds presets. To use it, add --config-name config."
        yield Notice.of("config_unused", message)
    files = filter(Path.is_file, [*config_dir.glob("*.yaml"), *preset_files(config_dir)])
    if not chosen or not any(b"hydra" in file.read_bytes() for file in files):
        return
    plain, given = (
        dict(_flattened(OmegaConf.to_container(hydra_compose(each, config_dir, with_hydra=True).hydra)))
        for each in ({}, chosen)
    )
    by_advice: dict[str, list[str]] = {}
    for key, value in given.items():
        if plain.get(key) != value and not key.startswith(_SET_BY_HYDRA):
            by_advice.setdefault(hydra_advice(f"hydra.{key}"), []).append(f"hydra.{key}")
    for advice, keys in by_advice.items():
        yield Notice.of("config_unused", f"{first_few(keys)}, set in {config_dir}, has no effect. {advice}")


def _flattened(tree: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in tree.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
