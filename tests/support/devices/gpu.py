"""`gpu.py SCRIPT [ARG ...]` runs a CUDA script on a CPU build of torch, with $STAND_IN_GPUS stand-in GPUs.

torch's profiler, CUDAGraph and torch.cuda.graph stay the real ones. The trace has no kernels, and gloo plays NCCL.
"""

import os
import time
from contextlib import contextmanager, nullcontext

import torch
import torch._dynamo  # optimizers import it, and it must not find a GPU
import torch.distributed as dist
from work_queue import Device, Graph, aborted, forbid_in_capture, run_script_in_arguments

_CYCLES_PER_S = 2e9
_devices = [Device() for _ in range(int(os.environ.get("STAND_IN_GPUS", 1)))]
_current = 0


def _index(device=None):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return _current if index is None else index


def _device(device=None):
    return _devices[_index(device)]


def _set_device(device):
    global _current
    _current = _index(device)
    _device().use()


@contextmanager
def _on_device(device):
    global _current
    before, _current = _current, _index(device)
    try:
        yield
    finally:
        _current = before


class _Stream:
    def __init__(self, device=None):
        self.device = _device(device)
        self.query, self.synchronize = _device(device).is_idle, _device(device).synchronize

    def wait_stream(self, _other):
        pass

    def is_capturing(self):
        return bool(Graph.capturing)


class _Event:
    """Has no way to wait for it, since the hook must never do that."""

    def __init__(self, enable_timing=False):
        self._time = None

    def record(self, stream):
        forbid_in_capture("timing with an event")
        stream.device.launch(lambda: setattr(self, "_time", time.perf_counter()))

    def query(self):
        forbid_in_capture("querying an event")
        return self._time is not None

    def elapsed_time(self, end):
        return (end._time - self._time) * 1e3


def _to(tensor, *args, real=torch.Tensor.to, **kwargs):
    if args and isinstance(args[0], torch.device) and args[0].type == "cuda":
        _device(args[0]).use()
        args = ("cpu", *args[1:])
    return real(tensor, *args, **kwargs)


def _assert_async(condition):
    device = _device()
    if not condition:
        device.launch(lambda: setattr(device, "error", "CUDA error: device-side assert triggered"))


def _abort(group, real=dist.ProcessGroup.abort):
    aborted.set()
    real(group)


def _init_process_group(_backend, real=dist.init_process_group, **options):
    real("gloo", **options)


def _outside_captures(name):
    real = getattr(torch.autograd.profiler, name)

    def guarded(*args, **kwargs):
        forbid_in_capture(name)
        return real(*args, **kwargs)

    return guarded


def _replace(owner, **members):
    for name, member in members.items():
        setattr(owner, name, member)


for _module in (torch.cuda, torch.accelerator):
    _replace(
        _module,
        is_available=lambda: True,
        device_count=lambda: len(_devices),
        synchronize=lambda device=None: _device(device).synchronize(),
        current_stream=_Stream,
        empty_cache=lambda: None,
    )
_replace(
    torch.cuda,
    get_device_name=lambda _index: "stand-in GPU",
    is_initialized=lambda: any(device.has_context for device in _devices),
    current_device=_index,
    set_device=_set_device,
    device=_on_device,
    Stream=_Stream,
    Event=_Event,
    stream=nullcontext,
)
_replace(
    torch._C,
    _cuda_hasPrimaryContext=lambda index: _devices[index].has_context,
    _cuda_sleep=lambda cycles: _device().launch(lambda: time.sleep(cycles / _CYCLES_PER_S)),
    _host_emptyCache=lambda: None,
)
_replace(
    torch._C._CUDAGraph,
    __new__=staticmethod(lambda cls, *_: object.__new__(cls)),
    __init__=lambda *_: None,
    capture_begin=Graph.capture_begin,
    capture_end=Graph.capture_end,
    replay=Graph.replay,
)
_replace(
    torch.autograd.profiler,
    # Without CUDA here the profiler would fall back on CUDA events, which this build lacks.
    _supported_activities=lambda: {torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA},
    **{name: _outside_captures(name) for name in ("_prepare_profiler", "_enable_profiler", "_disable_profiler")},
)
_replace(dist, init_process_group=_init_process_group, all_reduce=lambda _tensor: _device().launch_collective())
torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: bool(Graph.capturing)
torch.Tensor.to = _to
torch._assert_async = _assert_async
dist.ProcessGroup.abort = _abort

run_script_in_arguments()
