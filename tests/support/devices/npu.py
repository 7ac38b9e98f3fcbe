"""`npu.py SCRIPT [ARG ...]` runs a script with the stand-in torch_npu imported, and gives that a device.

It needs the variables of `npu_environment`. A script queues work through `torch.npu.stand_in`.
As with the real one, an exit handler shuts the device down, and only abort_hccl_comm ends a collective.
That synchronizing fails after the shutdown is an assumption.
"""

import atexit
import importlib
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch_npu
from work_queue import Device, Graph, aborted, run_script_in_arguments

_device = Device()
_thread = threading.local()
_thread.device = 1  # the script's; a new thread starts on NPU 0


def _current_device():
    return getattr(_thread, "device", 0)


def _synchronize():
    assert _current_device() == 1, "that would open an NPU that the job does not use"
    _device.synchronize()


def _shut_down():
    _device.error = "the NPU has been shut down"


def _get_backend(group, device, without_abort=dist.ProcessGroup._get_backend):
    def abort_hccl_comm(reason):
        assert isinstance(reason, str)
        torch_npu._state.used_groups.discard(group.group_name)  # the communicator loses its name
        aborted.set()

    backend = without_abort(group, device)
    if device.type == "npu":
        backend.abort_hccl_comm = abort_hccl_comm
    return backend


def _all_reduce_on_hccl(tensor, reduceOp, group, real=functional.all_reduce):
    """DTensor's way to a collective."""
    name = group[0].get_group(group[1]).group_name
    torch_npu._state.used_groups.add(name)
    with torch.profiler.record_function(f"Hccl allReduce group_name_{name}"):
        return real(tensor, reduceOp, group)


torch_npu.npu.__path__.append(str(Path(__file__).with_name("npu_modules")))
vars(torch_npu.npu).update(
    stand_in=_device,
    synchronize=_synchronize,
    device_count=lambda: 2,
    current_device=_current_device,
    set_device=lambda index: setattr(_thread, "device", index),
    get_device_name=lambda _index: "stand-in NPU",
    is_current_stream_capturing=lambda: bool(Graph.capturing),
    NPUGraph=importlib.import_module("torch_npu.npu.graphs").NPUGraph,
)
dist.ProcessGroup._get_backend = _get_backend
functional.all_reduce = _all_reduce_on_hccl
atexit.register(_shut_down)

run_script_in_arguments()
