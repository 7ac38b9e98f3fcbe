"""Sorts kernels and operators into families by their names."""

import re
from functools import lru_cache

# The first that matches wins: an implicit GEMM is a convolution, and a fused softmax is no reduction.
_PATTERNS = {
    "attention": "attention|attn|flash|fmha|sdpa",
    "conv": "conv(?!ert)|(?-i:[dw]grad|[DW]grad)|fprop|winograd|igemm|implicit_gemm|scudnn",
    "gemm": r"gem[mv]|matmul|cutlass|nvjet|cijk_|^bmm_|splitkreduce|triton_tem|^aten::(\w*mm|mv|addmv|linear)$",
    "fused": "^triton_|^## Call CompiledFxGraph",
    "norm": "norm(?!al_?$|al_kernel)|bn_[fb]w",
    "embedding": "embedding",
    "optimizer": "adam|foreach|multi_tensor_apply",
    "layout": "copy|transpose|transdata|nchwtonhwc|nhwctonchw|catarray|concat|^(cast|slice|aten::cat)$",
    "reduce": "reduce|softmax|pool|^aten::(sum|mean|a?max|a?min|var|topk|sort)$",
    "elementwise": r"elementwise|^(add|mul)$|^swiglu|^aten::(add|sub|mul|div|pow|sqrt|exp(?!a)|tanh|lerp|\w\wlu|fill)",
}
_FAMILIES = {family: re.compile(pattern, re.IGNORECASE) for family, pattern in _PATTERNS.items()}
PRODUCTS = ("attention", "conv", "gemm")


@lru_cache(1 << 14)
def family_of(name: str) -> str:
    return next((family for family, pattern in _FAMILIES.items() if pattern.search(name)), "other")
