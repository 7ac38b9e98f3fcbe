"""Hydra's `--cfg job` and `--info`, which print the configuration and check nothing else."""

from typing import Any

import yaml

from proflaunch.cli.console import Terminal
from proflaunch.cli.run_arguments import RunArguments
from proflaunch.config.compose import chosen_presets, compose_config, to_yaml
from proflaunch.config.other_tools import hydra_advice
from proflaunch.config.overrides import CONFIG_NAME
from proflaunch.config.presets import BUILT_IN, available_presets
from proflaunch.config.unused import unused_settings
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.storage.credentials import scrub


def show_config(parsed: RunArguments) -> int:
    if parsed.multirun:
        raise UsageError("--cfg and --info show one configuration. For every run of a sweep, give --dry-run.")
    config = scrub(to_yaml(compose_config(parsed.overrides, parsed.config_dir)))
    Terminal().warn(unused_settings(parsed.overrides, parsed.config_dir))
    print(_info(parsed, config) if parsed.info else _section(config, parsed.package), end="")
    return 0


def _section(config: str, package: str | None) -> str:
    if package in (None, "_global_"):
        return config
    tree: Any = yaml.safe_load(config)
    for name in str(package).split("."):
        if not isinstance(tree, dict) or name not in tree:
            hint = did_you_mean(name, tree) if isinstance(tree, dict) else ""
            raise UsageError(f"--package {package}: there is no {name}.{hint} --cfg job alone lists the keys.")
        tree = tree[name]
    return f"# @package {package}\n" + str(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def _info(parsed: RunArguments, config: str) -> str:
    folder = parsed.config_dir
    chosen = chosen_presets(parsed.overrides, folder)
    primary = [f"{folder}/{name}.yaml" for name in chosen.pop(CONFIG_NAME, ())]
    groups = [f"{group}: {', '.join(sorted(names))}" for group, names in available_presets(folder).items()]
    defaults = ["schema", *primary, *(f"{group}/{name}" for group, names in chosen.items() for name in names)]
    sections = [
        (
            "searchpath",
            "Config search path",
            [f"pkg://{BUILT_IN}", *([f"file://{folder.resolve()}"] if folder else [])],
        ),
        ("searchpath", "Config groups", groups),
        ("defaults", "Defaults list", defaults),
        ("plugins", "Plugins", [hydra_advice("hydra.launcher")]),
        ("config", "Config", config.splitlines()),
    ]
    wanted = str(parsed.info).removesuffix("-tree")
    return "\n".join(
        f"{title}\n" + "".join(f"  {line}\n" for line in lines)
        for topic, title, lines in sections
        if wanted in (topic, "all")
    )
