"""Every configuration key, with its type and default. Standard library only: the hook imports this too."""

from dataclasses import dataclass, field
from typing import Any

from proflaunch.config.npu import NpuConfig


@dataclass
class LaunchConfig:
    """torchrun's options, under the same names. Unset ones are not passed, so `PET_*` variables still apply."""

    nproc_per_node: str | None = None
    nnodes: str | None = None
    node_rank: int | None = None
    master_addr: str | None = None
    master_port: int | None = None
    local_addr: str | None = None
    standalone: bool = False
    rdzv_backend: str | None = None
    rdzv_endpoint: str | None = None
    rdzv_id: str | None = None
    rdzv_conf: str | None = None
    max_restarts: int | None = None
    monitor_interval: float | None = None
    shutdown_timeout: int | None = None
    signals_to_handle: str | None = None
    start_method: str | None = None
    role: str | None = None
    log_dir: str | None = None
    logs_specs: str | None = None
    redirects: str | None = None
    tee: str | None = None
    local_ranks_filter: str | None = None
    duplicate_stdout_filters: str | None = None
    duplicate_stderr_filters: str | None = None
    event_log_handler: str | None = None
    numa_binding: str | None = None
    virtual_local_rank: bool = False

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}


@dataclass
class StepConfig:
    """How the end of a training step is detected."""

    source: str = "auto"
    every: int = 1
    function: str | None = None


@dataclass
class ProfileConfig:
    enabled: bool = True
    skip_first: int = 8
    wait: int = 0
    warmup: int = 1
    active: int = 3
    repeat: int = 1
    ranks: Any = "all"  # a preset may give a number or a list; composition turns it into text
    device: str = "auto"
    expected_device: str | None = None
    activities: str = "auto"
    record_shapes: bool = False
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    with_modules: bool = False
    layers: str | None = None  # auto, or a pattern for the names of the repeated blocks
    stop_after: bool = False
    on_demand: bool = False
    window: bool = True  # false keeps no steps by the schedule, and only watches
    step: StepConfig = field(default_factory=StepConfig)
    npu: NpuConfig = field(default_factory=NpuConfig)


@dataclass
class WatchConfig:
    enabled: bool = True
    stall_s: float = 0.4  # the least that one step must take beyond the usual, to be a stall
    slowdown: float = 0.1  # the least share by which steps must grow, to be a slowdown
    hang_s: float = 60.0  # the least time without a step, after which a running job is said to hang
    auto_capture: bool = False
    max_captures: int = 2


@dataclass
class OutputConfig:
    dir: str = "profiles"
    name: str | None = None
    strict: bool = False
    spool_dir: str | None = None
    min_spool_mb: int = 100  # the launch is refused if the spool has less free space
    timeout_s: float = 60.0  # how long the store may keep failing or not respond
    merge_wait_s: float = 120.0  # how long the first node waits for the other nodes' summaries


@dataclass
class DimsConfig:
    """ND's dimensions. A value given here overrides the detected one."""

    DP: int | None = None
    MP: int | None = None
    PP: int | None = None
    CP: int | None = None
    EP: int | None = None
    MB: int | None = None
    MBS: int | None = None
    OP: int | None = None
    VPP: int | None = None

    def given(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass
class AnalysisConfig:
    steps: Any = None  # a preset may give a number or a list; composition turns it into text
    rules: str | None = None
    peak_tflops: float | None = None


@dataclass
class Config:
    launch: LaunchConfig = field(default_factory=LaunchConfig)
    profile: ProfileConfig = field(default_factory=ProfileConfig)
    output: OutputConfig = field(default_factory=OutputConfig)
    dims: DimsConfig = field(default_factory=DimsConfig)
    analysis: AnalysisConfig = field(default_factory=AnalysisConfig)
    watch: WatchConfig = field(default_factory=WatchConfig)
