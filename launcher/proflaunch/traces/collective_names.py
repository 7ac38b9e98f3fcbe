"""Recognizes collectives by their operator and kernel names, which each library spells differently."""

import re
from functools import cache

TENSOR_PARALLEL_KERNEL = r"\b(kuserbuffers_|userbuffers_fp16_sum)"  # Transformer Engine's overlap
EXPERT_KERNEL = (
    r"hybrid_ep::(dispatch|combine|device_sync|rdma_sync)_kernel"
    r"|MoeDistribute(Dispatch|Combine)"  # Ascend
)
COMMUNICATION_KERNEL = re.compile(
    r"nccl\w*Kernel|rccl\w*Kernel|mscclKernel"
    r"|(multimem|one_shot|two_shot)_(all_reduce|all_gather|reduce)|cross_device_reduce"
    r"|(dpsk::ep|deep_ep)::(?!.*get_dispatch_layout)"
    rf"|{TENSOR_PARALLEL_KERNEL}|{EXPERT_KERNEL}"
    # Other libraries have a barrier_kernel too, so symmetric memory's is known by its namespace or its signal pads.
    r"|symmetric_memory::.*(barrier|(put|wait)_signal)_kernel|\b(barrier|(put|wait)_signal)_kernel\(unsigned int ?\*\*"
)
# These three are searched for in a kernel's function name, written in lower case with underscores.
_NAMED_FOR_COLLECTIVE = re.compile(
    r"(?<![a-z])all_(reduce|gather|to_all|2_all)|(?<!sm)all(reduce|gather|to_?all|2_?all)|reduce_?scatter|send_?recv"
    r"|(?<![a-z])(one|[xcm]|cn|ms)ccl(pp)?(?![a-z])|nvshmem"
)
_WITH_PRODUCT = re.compile(r"gem[mv]|mat_?mul|(?<![a-z])([bg]?mm|addmm|linear|conv(\dd)?|ffn)(?![a-z])|attention|attn")
# Inductor names a kernel after every operator near it, a block has its own all-reduce, and helpers only move buffers.
_LOCAL_WORK = re.compile(
    r"^triton_(poi|red|per|tem|for)_|at::native|(?<![a-z])(warp|block|thread)_?all"
    r"|(?<![a-z])(copy_(in|out)|(un)?pack|(un)?permute|prepare|(pre|post)_?process|init|initialize)(?![a-z])"
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
C10D_OPERATOR = re.compile(r"c10d::|_?c10d_functional(_autograd)?::")

# (substring, kind). The first substring found in the name, lowercased and without underscores, gives the kind.
_SPELLINGS = (
    ("reducescatter", "reduce_scatter"),
    ("allgather", "all_gather"),
    ("allreduce", "all_reduce"),
    ("crossdevicereduce", "all_reduce"),
    ("alltoall", "all_to_all"),
    ("all2all", "all_to_all"),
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
_USERBUFFERS_SUM = re.compile(r"userbuffers_fp16_sum_inplace_gpu_[a-z]+(?:_(rs|ag))?")


def function_name(kernel: str) -> str:
    """Returns a kernel's qualified name, without its return type and arguments."""
    return _KERNEL_ARGUMENTS.sub("", kernel.replace("(anonymous namespace)::", "")).removeprefix("void ").strip()


def is_communication_kernel(name: str) -> bool:
    """Tells whether a kernel is a known library's, or is named for a collective and not fused with a product."""
    if COMMUNICATION_KERNEL.search(name):
        return True
    words = _WORD_START.sub("_", function_name(name)).lower()
    return bool(_NAMED_FOR_COLLECTIVE.search(words)) and not (_WITH_PRODUCT.search(words) or _LOCAL_WORK.search(words))


@cache
def kind_of(name: str) -> str | None:
    """Returns a collective's kind: `all_reduce` for `c10d::allreduce_`, `nccl:all_reduce` or `hcom_allReduce`."""
    if match := _USERBUFFERS_SUM.search(name):
        return {"rs": "reduce_scatter", "ag": "all_gather"}.get(match[1], "all_reduce")
    plain = _KERNEL_ARGUMENTS.sub("", name).lower().replace("_", "")
    return next((kind for spelling, kind in _SPELLINGS if spelling in plain), None)


def bus_factor(kind: str, size: int) -> float:
    """Returns how many times each of `size` ranks sends the buffer, which turns algorithm into bus bandwidth."""
    if kind in ("broadcast", "reduce", "send", "recv", "send_recv"):
        return 1.0
    return (2 if kind == "all_reduce" else 1) * (size - 1) / size
