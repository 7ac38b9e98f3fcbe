"""Overrides and sweeps, as far as the configuration that would be stored. Nothing is launched or opened."""

import copy
from functools import cache
from unittest.mock import patch

import yaml

from proflaunch.config import compose
from proflaunch.config.overrides import KEY_TYPES, split_override
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.sweep import expand_sweep

from support.fuzz.words import NUMBERS, mistype

_KEYS = [*KEY_TYPES, "profile", "profile", "+profile", "dims.tp", "sweep.lr", "launch", "profile.npu", "hydra.run.dir"]
_VALUES = [
    *("true", "False", "null", "", "auto", "all", "cpu", "level2", "npu_level1", "[cpu,structure]", "0,8-15", "1:4"),
    *("'a b'", "[1,2]", "[[1]]", "{a:1}", "???", "${launch}", "${profile.active}", "${profile.ranks}", "${output.dir}"),
    *("${oc.env:PROFLAUNCH_UNSET,3}", "${oc.decode:'[1,{a:2}]'}", "${oc.create:{a:1}}", "${now:%H}", "${.name}", "${}"),
    *("1,2,4", "range(1,4)", "range(0,1,0.25)", "range(4,1,0)", "choice(a,b)", "interval(0,1)", "glob(*)", "int(1.5)"),
    *("sort(3,1)", "sort(range(1,999999999))", "shuffle(range(1,999999999))", "tag(a,range(1,3))", "extend_list(1)"),
    *("float(range(1,3))", "str(choice(1,2))", "json_str({a:1})", "bool(1)", "range(1e400)"),
]
_SCRIPT_ARGUMENTS = ["--lr", "{sweep.lr}", "{dims.MP}", "{tp}", "{", "{profile.active}", '{"a": 1}']


def prepare(_scratch):
    # Hydra takes 0.1 s over the presets, whatever the other overrides are.
    original = compose._compose_presets
    composed = cache(lambda chosen: original({group: list(names) for group, names in chosen}, None))

    def from_cache(chosen, _config_dir):
        return copy.deepcopy(composed(tuple((group, tuple(names)) for group, names in chosen.items())))

    def case(random):
        with patch.object(compose, "_compose_presets", from_cache):
            _compose(random)

    return case


def _compose(random):
    overrides = list(filter(None, (split_override(_word(random)) for _ in range(random.choice((1, 1, 2, 3))))))
    if random.random() < 0.4:
        arguments = [mistype(random, each) for each in random.sample(_SCRIPT_ARGUMENTS, random.choice((0, 0, 1)))]
        overrides = random.choice(expand_sweep(overrides, arguments)).overrides
    config = compose.compose_config(overrides)
    describe_kept_steps(config.profile)
    assert yaml.safe_load(compose.to_yaml(config).encode())["profile"]["active"] == config.profile.active


def _word(random):
    key, value = random.choice(_KEYS), random.choice(random.choice((_VALUES, _VALUES, NUMBERS)))
    if random.random() < 0.1:
        key = mistype(random, key)
    return f"{key}={mistype(random, value, _VALUES) if random.random() < 0.5 else value}"
