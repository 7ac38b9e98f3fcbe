"""The `profile.npu` keys and their allowed values. Standard library only: the hook imports this too."""

from dataclasses import dataclass

from proflaunch.errors import UsageError

NPU_MINIMUMS = {"profile.npu.gc_detect_threshold": 0}
NPU_CHOICES = {
    "profile.npu.level": ("none", "level0", "level1", "level2"),
    "profile.npu.aic_metrics": (
        "auto",
        "none",
        "pipe_utilization",
        "arithmetic_utilization",
        "memory",
        "memory_l0",
        "memory_ub",
        "l2_cache",
        "memory_access",
        "resource_conflict_ratio",
    ),
    "profile.npu.host_sys": ("cpu", "mem", "disk", "network", "osrt"),
    "profile.npu.export_type": ("text", "db"),
}


@dataclass
class NpuConfig:
    """Options of torch_npu.profiler."""

    level: str = "level1"
    aic_metrics: str = "auto"
    export_type: str = "text"
    data_simplification: bool = True
    host_sys: list[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False
    gc_detect_threshold: float | None = None


def check_npu(npu: NpuConfig) -> None:
    if npu.aic_metrics not in ("auto", "none") and npu.level in ("none", "level0"):
        raise UsageError(
            f"profile.npu.aic_metrics={npu.aic_metrics} is not recorded at profile.npu.level={npu.level}. "
            "Use level1 or level2."
        )
