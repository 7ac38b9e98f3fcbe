"""Turns `profile.npu` into torch_npu's arguments. Each is checked, as torch_npu replaces values that it lacks."""

import inspect
from collections.abc import Callable
from typing import Any

from proflaunch.hook.session import RankSession

_LEVELS = {"none": "Level_none", "level0": "Level0", "level1": "Level1", "level2": "Level2"}
_METRICS = {
    "none": "AiCoreNone",
    "pipe_utilization": "PipeUtilization",
    "arithmetic_utilization": "ArithmeticUtilization",
    "memory": "Memory",
    "memory_l0": "MemoryL0",
    "memory_ub": "MemoryUB",
    "l2_cache": "L2Cache",
    "memory_access": "MemoryAccess",
    "resource_conflict_ratio": "ResourceConflictRatio",
}
# How a release without the argument behaves, where that is not "off".
_WITHOUT_THE_ARGUMENT = {"export_type": "text", "data_simplification": True, "analyse_flag": True}


class NpuOptions:
    """Builds the arguments. One that the installed release lacks is left out, with a warning."""

    def __init__(self, session: RankSession, api: Any) -> None:
        self._session = session
        self._api = api

    def experimental_config(self) -> Any:
        npu = self._session.settings.profile.npu
        build = getattr(self._api, "_ExperimentalConfig", None)
        if build is None:
            self._lacks("_ExperimentalConfig", "every profile.npu option, the level too,")
            return None
        level = self._member("ProfilerLevel", _LEVELS[npu.level])
        usual_metric = "pipe_utilization" if level and npu.level in ("level1", "level2") else "none"
        chosen = level and npu.aic_metrics != "auto" and self._member("AiCMetrics", _METRICS[npu.aic_metrics])
        arguments = {
            "profiler_level": level,
            "aic_metrics": chosen or self._member("AiCMetrics", _METRICS[usual_metric]),
            "export_type": npu.export_type,  # some releases warn of their own default
            "data_simplification": npu.data_simplification,
            "host_sys": list(filter(None, (self._member("HostSystem", each.upper()) for each in npu.host_sys or ()))),
            "sys_io": npu.sys_io,
            "sys_interconnection": npu.sys_interconnection,
            "gc_detect_threshold": npu.gc_detect_threshold,
        }
        if npu.level == "none":  # this level records only mstx marks, and needs them turned on
            arguments["mstx" if "mstx" in (_parameters(build) or ["mstx"]) else "msprof_tx"] = True
        config = self.call(build, arguments)
        if chosen and getattr(config, "_aic_metrics", chosen) != chosen:  # as 2.7 silently does with none
            message = (
                f"this torch_npu has no profile.npu.aic_metrics={npu.aic_metrics} at {npu.level}, and picks its own."
            )
            self._session.warn("npu_option_missing", message)
        return config

    def call(self, function: Any, arguments: dict[str, Any]) -> Any:
        known = _parameters(function)
        given = {name: value for name, value in arguments.items() if value is not None and value != []}
        for name in [name for name in given if known is not None and name not in known]:
            if str(given.pop(name)) != str(_WITHOUT_THE_ARGUMENT.get(name, False)):  # as text, since 0 == False
                self._lacks(f"the argument {name}", "it")
        return function(**given)

    def _member(self, enumeration: str, name: str) -> Any:
        member = getattr(getattr(self._api, enumeration, None), name, None)
        if member is None:
            self._lacks(f"{enumeration}.{name}", "it")
        return member

    def _lacks(self, what: str, lost: str) -> None:
        message = f"this torch_npu lacks {what}, so {lost} is left out of the capture. A newer torch_npu has it."
        self._session.warn("npu_option_missing", message)


def _parameters(function: Callable[..., Any]) -> list[str] | None:
    """Returns the function's parameter names, or None if it takes any keyword or has no signature."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else list(parameters)
