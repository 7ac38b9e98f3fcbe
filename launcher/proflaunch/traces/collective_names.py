"""Recognizes collectives by their operator and kernel names, which each library spells differently."""

import re
from functools import cache

COMMUNICATION_KERNEL = re.compile(
    r"nccl\w*Kernel|rccl\w*Kernel|mscclKernel"
    r"|(multimem|one_shot|two_shot)_(all_reduce|all_gather|reduce)|cross_device_reduce"
    r"|(dpsk::ep|deep_ep)::(?!.*get_dispatch_layout)"
)
C10D_OPERATOR = re.compile(r"c10d::|_?c10d_functional(_autograd)?::")

# (substring, kind). The first substring found in the name, lowercased and without underscores, gives the kind.
_SPELLINGS = (
    ("reducescatter", "reduce_scatter"),
    ("allgather", "all_gather"),
    ("allreduce", "all_reduce"),
    ("crossdevicereduce", "all_reduce"),
    ("alltoall", "all_to_all"),
    ("broadcast", "broadcast"),
    ("barrier", "barrier"),
    ("sendrecv", "send_recv"),
    ("isendirecv", "send_recv"),
    ("batchp2p", "send_recv"),
    ("send", "send"),
    ("recv", "recv"),
    ("receive", "recv"),
    ("dispatch", "dispatch"),
    ("combine", "combine"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
)
KINDS = tuple(dict.fromkeys(kind for _, kind in _SPELLINGS))
_KERNEL_ARGUMENTS = re.compile(r"\(anonymous namespace\)|[<(].*")


@cache
def kind_of(name: str) -> str | None:
    """Returns a collective's kind: `all_reduce` for `c10d::allreduce_`, `nccl:all_reduce` or `hcom_allReduce`."""
    plain = _KERNEL_ARGUMENTS.sub("", name).lower().replace("_", "")
    return next((kind for spelling, kind in _SPELLINGS if spelling in plain), None)


def bus_factor(kind: str, size: int) -> float:
    """Returns how many times each of `size` ranks sends the buffer, which turns algorithm into bus bandwidth."""
    if kind in ("broadcast", "reduce", "send", "recv", "send_recv"):
        return 1.0
    return (2 if kind == "all_reduce" else 1) * (size - 1) / size
