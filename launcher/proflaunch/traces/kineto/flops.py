"""Counts the floating-point operations of matrix products, convolutions and attention from their recorded shapes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from proflaunch.traces.timeline import MOST_FLOPS, Product

Shapes = list[list[int]]
_BACKWARD_OF_ATTENTION = 2.5  # five products, against two in forward
_TYPES = {"float": "fp32", "double": "fp64", "c10::half": "fp16", "c10::bfloat16": "bf16"}


def _matmul(first: int, shapes: Shapes, _values: list[str]) -> float:
    return 2 * math.prod(shapes[first]) * shapes[first + 1][-1]


def _convolution(shapes: Shapes, values: list[str]) -> float:
    image, weight = shapes[:2]
    if values[6] != "False":  # transposed: each position of the input meets the whole weight
        return 2 * image[0] * math.prod(image[2:]) * math.prod(weight)
    # A single stride, padding or dilation stands for every dimension.
    settings = [msgspec.json.decode(values[index], type=list[int]) * len(image) for index in (3, 4, 5)]
    sizes = zip(image[2:], weight[2:], *settings, strict=False)
    positions = [(size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in sizes]
    return 2 * image[0] * math.prod(positions) * math.prod(weight)


def _convolution_backward(shapes: Shapes, values: list[str]) -> float:
    positions, weight = shapes[0 if values[7] == "False" else 1], shapes[2]
    gradients = sum(msgspec.json.decode(values[10].lower(), type=list[bool])[:2])
    return 2 * positions[0] * math.prod(positions[2:]) * math.prod(weight) * gradients


def _attention(first: int, is_causal: int, shapes: Shapes, values: list[str]) -> float:
    query, key, value = shapes[first : first + 3]
    forward = 2 * math.prod(query[:3]) * key[2] * (query[3] + value[3]) / (2 if values[is_causal] == "True" else 1)
    return forward * (_BACKWARD_OF_ATTENTION if first else 1)


# For each kind of attention, the position of `is_causal` in forward and in backward.
_ATTENTION = {
    "flash_attention": (4, 11),
    "flash_attention_for_cpu": (4, 7),
    "efficient_attention": (6, 11),
    "cudnn_attention": (6, 14),
}
COUNTED_OPERATORS: dict[str, tuple[str, Callable[[Shapes, list[str]], float]]] = {
    **{f"aten::{name}": ("gemm", partial(_matmul, 0)) for name in ("mm", "bmm", "_scaled_mm")},
    **{f"aten::{name}": ("gemm", partial(_matmul, 1)) for name in ("addmm", "baddbmm")},
    "aten::convolution": ("conv", _convolution),
    "aten::convolution_backward": ("conv", _convolution_backward),
    **{
        f"aten::_scaled_dot_product_{kind}{suffix}": ("attention", partial(_attention, first, positions[first]))
        for kind, positions in _ATTENTION.items()
        for first, suffix in enumerate(("", "_backward"))
    },
}


def count_flops(name: str, *recorded: bytes) -> Product:
    """`recorded` is the JSON of the operator's shapes, types and scalar values. Without them nothing is counted."""
    family, formula = COUNTED_OPERATORS[name]
    try:
        shapes, types, values = (msgspec.json.decode(each, type=list[Any] | None) or [] for each in recorded)
        flops = float(formula(msgspec.convert(shapes, Shapes), values))
        dtype = str(types[1]).lower() if types[1:] else ""
    except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError, msgspec.DecodeError):
        return Product()
    dtype = "fp8" if "float8" in dtype else _TYPES.get(dtype, "")
    return Product(family, flops, dtype) if 0 < flops < MOST_FLOPS else Product()
