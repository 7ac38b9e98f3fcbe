"""The accelerators that proflaunch profiles. To add one, add a row here. Standard library only."""

from typing import NamedTuple


class Accelerator(NamedTuple):
    """An accelerator. Its key in the table is its name in profile.device, and `torch.<name>` is its module.

    A row is enough to record it with torch.profiler. Readers go by what is in a trace, whoever recorded it: add its
    launch calls to traces/kineto/reader.py and its collectives' kernels to traces/collective_names.py. A device with
    a profiler of its own also needs a Profiler in hook/capture, and a reader that traces/sources.py chooses.
    """

    package: str  # imported to give torch that module
    visible_variable: str  # lists the devices that a process may use
    device_files: str  # in /dev
    dispatch_key: str
    graph_class: str | None  # as module:name
    profiler: str  # the class that records it, as module:name within hook/capture
    profiles_current_device: bool  # whether that records the calling thread's device alone, rather than all in use
    events_never_wait: bool  # whether reading its timing events is known not to block; if not, the host times steps
    is_parsed_afterwards: bool  # whether the launcher must turn its raw capture into tables


# In the order in which `profile.device=auto` tries them: transfer_to_npu makes torch.cuda answer for an NPU.
ACCELERATORS = {
    "npu": Accelerator(
        package="torch_npu",
        visible_variable="ASCEND_RT_VISIBLE_DEVICES",
        device_files="davinci[0-9]*",
        dispatch_key="PrivateUse1",
        graph_class="torch_npu.npu.graphs:NPUGraph",
        profiler="npu:NpuProfiler",
        profiles_current_device=True,
        events_never_wait=False,
        is_parsed_afterwards=True,
    ),
    "cuda": Accelerator(  # also ROCm
        package="torch",
        visible_variable="CUDA_VISIBLE_DEVICES",
        device_files="nvidia[0-9]*",
        dispatch_key="CUDA",
        graph_class="torch.cuda.graphs:CUDAGraph",
        profiler="kineto:TorchProfiler",
        profiles_current_device=False,
        events_never_wait=True,
        is_parsed_afterwards=False,
    ),
}


def is_parsed_afterwards(device: str | None) -> bool:
    return device in ACCELERATORS and ACCELERATORS[device].is_parsed_afterwards
