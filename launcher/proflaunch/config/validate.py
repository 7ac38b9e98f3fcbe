"""Checks configuration values and their combinations. OmegaConf has already checked their types."""

import re
from collections.abc import Sequence
from operator import attrgetter

from proflaunch.accelerators import ACCELERATORS
from proflaunch.config.npu import NPU_CHOICES, NPU_MINIMUMS, check_npu
from proflaunch.config.schedule import describe_kept_steps, upcoming_cycle
from proflaunch.config.schema import Config, ProfileConfig
from proflaunch.errors import UsageError, did_you_mean
from proflaunch.ranges import parse_ranges

RANK_MODES = ("all", "rank0", "per_node", "per_stage")
_DEVICES = ("cpu", *sorted(ACCELERATORS))

_MINIMUMS = {
    "profile.skip_first": 0,
    "profile.wait": 0,
    "profile.warmup": 0,
    "profile.active": 1,
    "profile.repeat": 0,
    "profile.step.every": 1,
    **NPU_MINIMUMS,
    "launch.node_rank": 0,
    "launch.max_restarts": 0,
    "launch.shutdown_timeout": 0,
    "output.min_spool_mb": 0,
    "output.timeout_s": 1,
    "output.merge_wait_s": 0,
    "watch.stall_s": 0.01,
    "watch.slowdown": 0.01,
    "watch.hang_s": 1,
    "watch.max_captures": 1,
}
CHOICES = {
    "profile.device": ("auto", *_DEVICES),
    "profile.expected_device": _DEVICES,
    "profile.activities": ("auto", "all", "cpu", "device"),
    "profile.step.source": ("auto", "optimizer", "backward"),
    **NPU_CHOICES,
    "launch.start_method": ("spawn", "fork", "forkserver"),
    "launch.numa_binding": ("node", "socket", "exclusive", "core-complex"),
}
_COUNT = "[1-9][0-9]*"
_STREAMS = ("[0-3]|[0-9]+:[0-3](,[0-9]+:[0-3])*", "0 to 3, or pairs such as 0:1,1:3")
_FORMS = {  # for each key, a pattern and its description for the error message
    "launch.nproc_per_node": (f"{_COUNT}|auto|cpu|gpu|npu|xpu", "a number from 1, auto, cpu, gpu or npu"),
    "launch.nnodes": (f"{_COUNT}(:{_COUNT})?", "a number from 1, or MIN:MAX"),
    "launch.redirects": _STREAMS,
    "launch.tee": _STREAMS,
    "launch.local_ranks_filter": ("([0-9]+(,[0-9]+)*)?", "local ranks such as 0,1"),
    "profile.step.function": (
        r"([\w.]+:)?[\w.]+",
        "a name such as train_step or package.module:Class.method",
    ),
    "output.dir": (r".*\S.*", "a folder or a URL"),
    "output.spool_dir": (r"(?!\w+:/).*", "a folder on this node's disk"),
    "output.name": (r"(?!\.\.?$)[^/]+", "one folder name, without /"),
}


def validate(config: Config) -> None:
    for key, minimum in (_MINIMUMS | {f"dims.{name}": 1 for name in config.dims.given()}).items():
        value = attrgetter(key)(config)
        if value is not None and not value >= minimum:
            raise UsageError(f"{key}={value}: must be {minimum} or more.")
    for name, degree in config.dims.given().items():
        if degree > 1_000_000:
            raise UsageError(f"dims.{name}={degree}: must be 1,000,000 or less.")
    for key, choices in CHOICES.items():
        value = attrgetter(key)(config)
        for item in value if isinstance(value, list) else [value]:
            _check_choice(key, item, choices)
    for key, (pattern, description) in _FORMS.items():
        value = attrgetter(key)(config)
        if value is not None and not re.fullmatch(pattern, value):
            raise UsageError(f"{key}={value}: must be {description}.")
    if not 0 <= (config.launch.master_port or 0) <= 65535:
        raise UsageError(f"launch.master_port={config.launch.master_port}: must be a port, up to 65535.")
    if config.profile.on_demand:
        _check_on_demand(config)
    _check_watch(config)
    if config.analysis.steps is not None:
        check_ranges("analysis.steps=", config.analysis.steps)
        _check_steps_are_kept(config.analysis.steps, config.profile)
    _check_profile(config.profile)
    check_npu(config.profile.npu)


def check_ranges(setting: str, text: str, hint: str = "") -> None:
    try:
        parse_ranges(text)
    except ValueError as error:
        raise UsageError(f"{setting}{text}: {error}.{hint}") from error


def _check_on_demand(config: Config) -> None:
    for key in ("profile.wait", "profile.repeat", "profile.stop_after", "analysis.steps"):
        if attrgetter(key)(config) != attrgetter(key)(Config()):
            raise UsageError(f"{key} is for a fixed schedule, but profile.on_demand uses triggers. Drop one of them.")


def _check_watch(config: Config) -> None:
    profile, watch = config.profile, config.watch
    for key in ("watch.stall_s", "watch.slowdown", "watch.hang_s"):
        if attrgetter(key)(config) > 1e9:
            raise UsageError(f"{key}={attrgetter(key)(config)}: must be 1,000,000,000 or less.")
    if watch.slowdown > 5:
        raise UsageError(f"watch.slowdown={watch.slowdown:g}: give a share up to 5, such as 0.1 for 10%.")
    if not watch.enabled and (watch.auto_capture or not profile.window):
        key = "watch.auto_capture=true" if watch.auto_capture else "profile.window=false, which +profile=watch sets,"
        raise UsageError(f"{key} needs watch.enabled=true.")
    if profile.stop_after and not profile.window:
        raise UsageError("profile.stop_after=true needs a window, and profile.window=false has none. Drop one of them.")
    if watch.auto_capture and (profile.stop_after or (profile.repeat == 0 and profile.window)):
        key = "profile.stop_after=true" if profile.stop_after else "profile.repeat=0"
        raise UsageError(f"watch.auto_capture=true opens windows after the schedule, but with {key} none can follow.")


def _check_steps_are_kept(steps: str, profile: ProfileConfig) -> None:
    for wanted in parse_ranges(steps):
        if (cycle := upcoming_cycle(profile, wanted[0])) and cycle.first_kept <= wanted[-1]:
            return
    raise UsageError(f"analysis.steps={steps} names none of the steps that are kept: {describe_kept_steps(profile)}.")


def _check_choice(key: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{key}={value}: must be one of {', '.join(choices)}.{did_you_mean(value, choices)}")


def _check_profile(profile: ProfileConfig) -> None:
    if profile.ranks not in RANK_MODES:
        hint = f" Give a list such as 0,8-15, or one of {', '.join(RANK_MODES)}."
        check_ranges("profile.ranks=", profile.ranks, hint)
    if profile.stop_after and profile.repeat == 0:
        raise UsageError("profile.stop_after=true needs a last cycle, and profile.repeat=0 has none. Set it to 1.")
    if profile.activities == "device" and profile.device == "cpu":
        raise UsageError("profile.activities=device records nothing with profile.device=cpu. Drop one of them.")
    if profile.step.function and profile.step.source != "auto":
        raise UsageError("profile.step.function and profile.step.source both define a step. Drop one of them.")
