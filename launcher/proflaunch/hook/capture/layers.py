"""Finds a model's repeated blocks, and gives each its number."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import torch

_Named = tuple[str, Any]
_NEVER_CALLED = (torch.nn.ModuleList, torch.nn.ModuleDict)
_CONTAINERS = (*_NEVER_CALLED, torch.nn.Sequential)
# A stack with less than this share of the largest one's parameters is a head or an adapter.
_SMALLEST_SHARE = 0.05


class Blocks:
    """The numbers of the repeated blocks of every model seen. A model is searched once, when it is first called."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._trainable: dict[int, bool] = {}  # by the model's id
        self.numbers: dict[int, int] = {}  # by the block's id
        self.in_compiled_model = False

    def is_trained(self, model: Any) -> bool:
        """Tells whether the model has trainable weights, and if so numbers its blocks. A frozen teacher is skipped."""
        if id(model) not in self._trainable:
            self._trainable[id(model)] = any(parameter.requires_grad for parameter in model.parameters())
            if self._trainable[id(model)]:
                self._search(model)
        return self._trainable[id(model)]

    def _search(self, model: Any) -> None:
        known = len(self.numbers)
        if self._pattern == "auto":
            stacks = list(_stacks(model))
            sizes = [sum(_size(block) for _, block in stack) for stack in stacks]
            stacks = [stack for stack, size in zip(stacks, sizes, strict=True) if size >= _SMALLEST_SHARE * max(sizes)]
        else:
            stacks = [list(self._matching(model, ""))]
        for stack in stacks:
            self._number([(name, block) for name, block in stack if id(block) not in self.numbers])
        self.in_compiled_model |= len(self.numbers) > known and _is_compiled(model)

    def _matching(self, module: Any, path: str) -> Iterator[_Named]:
        for name, child in module.named_children():
            if fnmatchcase(path + name, self._pattern) or fnmatchcase(path + name, f"*.{self._pattern}"):
                yield name, child
            else:
                yield from self._matching(child, f"{path}{name}.")

    def _number(self, stack: list[_Named]) -> None:
        """Numbers the blocks as the model does, which a pipeline stage keeps. If those numbers clash, by position."""
        taken = set(self.numbers.values())
        wanted = [_own_number(name, block) for name, block in stack]
        if None in wanted or len(set(wanted) - taken) < len(stack):
            first = max(taken, default=-1) + 1
            wanted = list(range(first, first + len(stack)))
        self.numbers.update({id(block): number or 0 for (_, block), number in zip(stack, wanted, strict=True)})


def _stacks(module: Any) -> Iterator[list[_Named]]:
    """Yields the blocks of each outermost container. A block holds other modules, unlike a bare Linear."""
    children = [(name, child) for name, child in module.named_children() if "expert" not in name]
    blocks = [
        (name, child) for name, child in children if any(child.children()) and any(True for _ in child.parameters())
    ]
    if isinstance(module, _CONTAINERS) and blocks and all(isinstance(child, _NEVER_CALLED) for _, child in blocks):
        yield [(f"{name}.{inner}", part) for name, child in blocks for inner, part in child.named_children()]
        return
    if isinstance(module, torch.nn.Sequential):
        kinds = Counter(type(child) for _, child in blocks)
        blocks = [(name, child) for name, child in blocks if kinds[type(child)] > 1]
    if isinstance(module, _CONTAINERS) and len(blocks) > 1:
        yield blocks
        return
    inner = [stack for _, child in children for stack in _stacks(child)]
    # A pipeline stage may hold one block alone.
    yield from inner or ([blocks] if isinstance(module, _CONTAINERS) and blocks else [])


def _own_number(name: str, block: Any) -> int | None:
    megatrons = getattr(block, "layer_number", None)
    if isinstance(megatrons, int):
        return megatrons - 1
    return int(name) if name.isdecimal() else None


def _size(block: Any) -> int:
    return sum(parameter.numel() for parameter in block.parameters())


def _is_compiled(model: Any) -> bool:
    """Tells whether the model is compiled as a whole, perhaps inside a wrapper such as DDP."""
    wrapped = (model, getattr(model, "module", None))
    return any(hasattr(each, "_orig_mod") or getattr(each, "_compiled_call_impl", None) for each in wrapped)
