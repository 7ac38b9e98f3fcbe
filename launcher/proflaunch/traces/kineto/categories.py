"""The categories of Kineto's events, and what is read from each."""

import re

from proflaunch.traces.timeline import DeviceKind, SpanKind

HOST_CATEGORIES = {
    "cpu_op": SpanKind.OPERATOR,
    "Operator": SpanKind.OPERATOR,
    "user_annotation": SpanKind.ANNOTATION,
    "python_function": SpanKind.FRAME,
}
LAUNCH_CATEGORIES = (
    *(f"{device}_{layer}" for device in ("cuda", "xpu", "privateuse1") for layer in ("runtime", "driver")),
    "mtia_runtime",
    "Runtime",
)
DEVICE_CATEGORIES = {
    "kernel": DeviceKind.COMPUTE,
    "Kernel": DeviceKind.COMPUTE,
    "mtia_ccp_events": DeviceKind.COMPUTE,
    "gpu_memcpy": DeviceKind.MEMORY,
    "gpu_memset": DeviceKind.MEMORY,
    "Memcpy": DeviceKind.MEMORY,
    "Memset": DeviceKind.MEMORY,
}
MEMORY_CATEGORY = "cpu_instant_event"  # of the allocator's `[memory]` events
READ_CATEGORIES = {*HOST_CATEGORIES, *LAUNCH_CATEGORIES, *DEVICE_CATEGORIES}
# Known not to be work. Any other category may hold the records of a device that is not read.
IGNORED_CATEGORIES = {
    *("", "Trace", "overhead", "cpu_instant_event", "external_correlation", "gpu_user_annotation"),
    *("ac2g", "async", "async_cpu_to_gpu", "fwdbwd", "forward_backward"),  # flows
    *("cuda_sync", "cuda_event", "cuda_profiler_range", "mtia_insight", "mtia_counters", "xpu_scope_profiler"),
}
# Copies and fills that are filed among the kernels: ROCm's, and MTIA's.
COPY_KERNEL = re.compile(r"^(__amd_rocclr_(copy|fill)|MEMORY_COPY_|Copy(Host|Device)To(Host|Device)$|dma_request$)")
