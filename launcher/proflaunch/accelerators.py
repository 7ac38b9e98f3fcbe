"""The accelerators that proflaunch profiles. To add one, add a row here. Standard library only."""

from typing import NamedTuple


class Accelerator(NamedTuple):
    name: str  # as in torch.device and profile.device; `torch.<name>` is its module
    package: str  # imported to give torch that module
    visible_variable: str  # lists the devices that a process may use
    device_files: str  # in /dev
    dispatch_key: str
    graph_class: str  # as module:name
    profiler: str  # the hook's class for it, as module:name
    has_thread_default: bool  # whether a new thread opens device 0 unless it calls set_device
    is_parsed_afterwards: bool  # whether the launcher must turn its raw capture into tables


# In the order in which `profile.device=auto` tries them: transfer_to_npu makes torch.cuda answer for an NPU.
ACCELERATORS = {
    "npu": Accelerator(
        name="npu",
        package="torch_npu",
        visible_variable="ASCEND_RT_VISIBLE_DEVICES",
        device_files="davinci[0-9]*",
        dispatch_key="PrivateUse1",
        graph_class="torch_npu.npu.graphs:NPUGraph",
        profiler="proflaunch.hook.capture.npu:NpuProfiler",
        has_thread_default=True,
        is_parsed_afterwards=True,
    ),
    "cuda": Accelerator(  # also ROCm
        name="cuda",
        package="torch",
        visible_variable="CUDA_VISIBLE_DEVICES",
        device_files="nvidia[0-9]*",
        dispatch_key="CUDA",
        graph_class="torch.cuda.graphs:CUDAGraph",
        profiler="proflaunch.hook.capture.kineto:TorchProfiler",
        has_thread_default=False,
        is_parsed_afterwards=False,
    ),
}


def is_parsed_afterwards(device: str | None) -> bool:
    return device in ACCELERATORS and ACCELERATORS[device].is_parsed_afterwards
