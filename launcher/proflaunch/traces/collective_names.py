"""Recognizes collectives by their operator and kernel names, which each library spells differently."""

import re
from functools import cache

TENSOR_PARALLEL_KERNEL = r"\b(kuserbuffers_|userbuffers_fp16_sum)"  # Transformer Engine's overlap
EXPERT_KERNEL = (
    r"hybrid_ep::(dispatch|combine|device_sync|rdma_sync)_kernel"
    r"|MoeDistribute(Dispatch|Combine)|NotifyDispatch|DistributeBarrier|(Dispatch|Combine)Normal(?![a-z])"  # Ascend
)
COMMUNICATION_KERNEL = re.compile(
    r"nccl\w*Kernel|rccl\w*Kernel|mscclKernel"
    r"|(multimem|one_shot|two_shot)_(all_reduce|all_gather|reduce)|multimem_broadcast|cross_device_reduce"
    r"|(dpsk::ep|deep_ep)::(?!.*get_dispatch_layout)"
    rf"|{TENSOR_PARALLEL_KERNEL}|{EXPERT_KERNEL}"
    # Other libraries have a barrier_kernel too, so symmetric memory's is known by its namespace or its signal pads.
    r"|symmetric_memory::.*(barrier|(put|wait)_signal)_kernel|\b(barrier|(put|wait)_signal)_kernel\(unsigned int ?\*\*"
)
# These four are searched for in a kernel's function name, written in lower case with underscores.
_NAMED_FOR_LIBRARY = re.compile(r"(?<![a-z])(one|[xcm]|cn|ms)ccl(pp)?(?![a-z])|nvshmem")
_NAMED_FOR_COLLECTIVE = re.compile(
    r"(?<![a-z])all_(reduce|gather|to_all|2_all)|(?<!sm)all(reduce|gather|to_?all|2_?all)|reduce_?scatter|send_?recv"
    r"|(?<![a-z0-9])a2_?a(?![a-z0-9])"
    r"|^(?=.*(dispatch(?!_layout)|combine)).*(?<![a-z])(ep|int(ra|er)_?node)(?![a-z])"
    rf"|{_NAMED_FOR_LIBRARY.pattern}"
)
_WITH_PRODUCT = re.compile(r"gem[mv]|mat_?mul|(?<![a-z])([bg]?mm|addmm|linear|conv(\dd)?|ffn)(?![a-z])|attention|attn")
# Inductor names a kernel after every operator near it, a block has its own all-reduce, and helpers only move buffers.
_LOCAL_WORK = re.compile(
    r"^triton_(poi|red|per|tem|for|fused)_|at::native|(?<![a-z])(warp|wave|quad|subgroup|block|thread)_?all"
    r"|segment_reduce|quantize_for_|_dequantize(_kernel)?$"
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
    ("a2a", "all_to_all"),
)
KINDS = tuple(dict.fromkeys(kind for _, kind in _SPELLINGS))
_KERNEL_ARGUMENTS = re.compile(r"\(anonymous namespace\)|[<(].*")
_USERBUFFERS_SUM = re.compile(r"userbuffers_fp16_sum_inplace_gpu_[a-z]+(?:_(rs|ag))?")
_MANGLED = re.compile(r"_ZN?L?(?=[1-9])")
_PART_LENGTH = re.compile(r"L?([1-9][0-9]{0,3})")


def demangled(kernel: str) -> str:
    """Returns `a::bc` for `_ZN1a2bcE...`, and any other name as it is."""
    if not (prefix := _MANGLED.match(kernel)):
        return kernel
    parts: list[str] = []
    place = prefix.end()
    while (length := _PART_LENGTH.match(kernel, place)) and (not parts or "N" in prefix[0]):
        place = length.end() + int(length[1])
        parts.append(kernel[length.end() : place])
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))


def function_name(kernel: str) -> str:
    """Returns a kernel's qualified name, without its return type and arguments."""
    return (
        _KERNEL_ARGUMENTS.sub("", demangled(kernel).replace("(anonymous namespace)::", ""))
        .removeprefix("void ")
        .strip()
    )


def _words(kernel: str) -> str:
    return _WORD_START.sub("_", function_name(kernel)).lower()


def is_named_for_collective(name: str) -> bool:
    return bool(_NAMED_FOR_COLLECTIVE.search(_words(name)))


def is_communication_kernel(name: str) -> bool:
    """Tells whether a kernel is a known library's, or is named for a collective and not fused with a product."""
    if COMMUNICATION_KERNEL.search(demangled(name)):
        return True
    words = _words(name)
    return bool(_NAMED_FOR_COLLECTIVE.search(words)) and not (_WITH_PRODUCT.search(words) or _LOCAL_WORK.search(words))


def is_of_known_library(name: str) -> bool:
    """Tells whether more than a collective's name says that a kernel communicates."""
    return bool(COMMUNICATION_KERNEL.search(demangled(name)) or _NAMED_FOR_LIBRARY.search(_words(name)))


@cache
def kind_of(name: str) -> str | None:
    """Returns a collective's kind: `all_reduce` for `c10d::allreduce_`, `nccl:all_reduce` or `hcom_allReduce`."""
    if match := _USERBUFFERS_SUM.search(name):
        return {"rs": "reduce_scatter", "ag": "all_gather"}.get(match[1], "all_reduce")
    plain = _KERNEL_ARGUMENTS.sub("", demangled(name)).lower().replace("_", "")
    return next((kind for spelling, kind in _SPELLINGS if spelling in plain), None)


def bus_factor(kind: str, size: int) -> float:
    """Returns how many times each of `size` ranks sends the buffer, which turns algorithm into bus bandwidth."""
    if kind in ("broadcast", "reduce", "send", "recv", "send_recv"):
        return 1.0
    return (2 if kind == "all_reduce" else 1) * (size - 1) / size
