"""The real Python half of torch_npu.profiler, from the wheel in $TORCH_NPU_WHEEL, with its compiled half stood in for.

The stand-in records the host with torch's CPU profiler, in torch_npu's raw format, and gloo plays HCCL.
"""

import enum
import json
import os
import struct
import sys
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import torch
import torch.distributed as dist

__path__ = [os.path.join(os.environ["TORCH_NPU_WHEEL"], "torch_npu")]
_COLLECTIVES = {"all_reduce": "allReduce", "all_gather": "allGather", "reduce_scatter": "reduceScatter"}
_state = SimpleNamespace(folder=None, used_groups=set())


def _module(name, path=None, **members):
    module = sys.modules[f"torch_npu.{name}"] = ModuleType(f"torch_npu.{name}")
    vars(module).update(members, __path__=[os.path.join(__path__[0], path)] if path else [])
    parent, _, last = module.__name__.rpartition(".")
    if not hasattr(sys.modules[parent], last):
        setattr(sys.modules[parent], last, module)
    return module


def _nothing(*_args, **_kwargs):
    return None


def _init_profiler(folder, _activities):
    _state.folder = Path(folder)


def _start_profiler(config, activities):
    (_state.folder / "FRAMEWORK").mkdir()
    _state.raw = _state.folder / "PROF_000001_20260101000000000_STANDIN"
    (_state.raw / "device_0").mkdir(parents=True)
    (_state.raw / "host").mkdir()
    # The operators below already have the wall clock, but an offset of 0 would be taken for none.
    (_state.raw / "host" / "start_info").write_text('{"collectionTimeBegin": "1", "clockMonotonicRaw": "999"}')
    received = {"flags": config[1:6], "activities": sorted(each.name for each in activities), **config[6]}
    (_state.raw / "received.json").write_text(json.dumps(received))
    host = torch.autograd.profiler.profile(use_kineto=True)
    torch.autograd._prepare_profiler(host.config(), host.kineto_activities)
    torch.autograd._enable_profiler(host.config(), host.kineto_activities)


def _stop_profiler():
    events = [each for each in torch.autograd._disable_profiler().events() if not each.name().startswith("gloo:")]
    with open(_state.folder / "FRAMEWORK" / "torch.op_range", "wb") as file:
        file.writelines(map(_raw_operator, events))
    launches = sorted((_launch_ns(event, events), event.name()) for event in events)
    (_state.raw / "launches.json").write_text(json.dumps(launches))


def _launch_ns(event, events):
    """A collective is launched within c10d's operator. The middle of the whole call may fall between two ranges."""
    if event.name().startswith("Hccl "):
        inside = (each for each in events if event.start_ns() <= each.start_ns() < event.end_ns())
        event = next((each for each in inside if each.name().startswith("c10d::")), event)
    return event.start_ns() + event.duration_ns() // 2


def _raw_operator(event):
    def tagged(tag, value):
        return struct.pack("<HI", tag, len(value)) + value

    from torch_npu.profiler.analysis.prof_bean._torch_op_bean import TorchOpBean as Layout
    from torch_npu.profiler.analysis.prof_common_func._constant import Constant

    thread = event.start_thread_id()
    numbers = [
        event.start_ns(),
        event.end_ns(),
        event.sequence_nr(),
        os.getpid(),
        thread,
        thread,
        event.fwd_thread_id(),
    ]
    fixed = struct.pack("<3q4Q", *numbers).ljust(struct.calcsize(Layout.CONSTANT_STRUCT), b"\0")
    return tagged(1, fixed + tagged(Layout.TLV_TYPE_DICT[Constant.OP_NAME], event.name().encode()))


def _launch_on_hccl(name, kind):
    original = getattr(dist, name)

    def collective(*args, group, **kwargs):
        _state.used_groups.add(group.group_name)
        with torch.profiler.record_function(f"Hccl {kind} group_name_{group.group_name}"):
            return original(*args, group=group, **kwargs)

    setattr(dist, name, collective)


def _get_backend(group, device, original=dist.ProcessGroup._get_backend):
    def get_hccl_comm_name(_rank, init_comm=True):
        assert not init_comm, "that would create the communicator"
        return f"group_name_{group.group_name}" * (group.group_name in _state.used_groups)

    hccl = SimpleNamespace(get_hccl_comm_name=get_hccl_comm_name, options=SimpleNamespace(hccl_config={}))
    return hccl if device.type == "npu" else original(group, device)


def _is_rank_0():
    return os.environ.get("RANK", "0") == "0"


_Activity = enum.Enum("ProfilerActivity", "CPU NPU")
_module("_C")
_module(
    "_C._profiler",
    ProfilerActivity=_Activity,
    _supported_npu_activities=lambda: set(_Activity),
    _ExperimentalConfig=dict,
    NpuProfilerConfig=lambda *values: values,
    _init_profiler=_init_profiler,
    _start_profiler=_start_profiler,
    _stop_profiler=_stop_profiler,
    _get_syscnt_enable=lambda: False,
    _get_monotonic=time.monotonic_ns,
    **dict.fromkeys(("_get_freq", "_get_syscnt", "_get_host_uid"), lambda: 100),
    **dict.fromkeys(("_warmup_profiler", "_finalize_profiler"), _nothing),
    **dict.fromkeys(("_enable_profiler_in_child_thread", "_disable_profiler_in_child_thread"), _nothing),
)
_module("utils", "utils", _should_print_warning=_is_rank_0, should_print_warning=_is_rank_0)
_module("utils.collect_env", get_cann_version=lambda: "none", get_torch_npu_version=lambda: "stand-in")
_module("_init")
_module("_init.common")
_module("_init.common.warning_utils", _should_print_warning=_is_rank_0)
_mstx = Mock()
_npu = _module(
    "npu",
    mstx=_mstx,
    Event=type("Event", (), dict.fromkeys(("record", "wait", "query", "elapsed_time", "synchronize"), _nothing)),
    is_initialized=lambda: True,
    is_available=lambda: False,  # or torch would put its own work there
    device_count=lambda: 1,
    _is_in_bad_fork=lambda: False,
    **dict.fromkeys(("_lazy_init", "synchronize", "current_stream", "manual_seed_all"), _nothing),
)
_module("npu.mstx", mstx=_mstx)
torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu", _npu)
dist.ProcessGroup._get_backend = _get_backend
for _name, _kind in _COLLECTIVES.items():
    _launch_on_hccl(_name, _kind)

import torch_npu.profiler  # noqa: E402, F401
