"""Tells whether a collective moves the model's parameters. Only that separates hand-written ZeRO from other gathers."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# Autograd's nodes for casts, copies and views, which leave a parameter's values as they are.
_SAME_VALUES = re.compile("(ToCopy|Clone|View|UnsafeView|ReshapeAlias|T|Transpose|Slice|Split)Backward")
_MOST_NODES = 4


class Parameters:
    def __init__(self, optimizers: Iterable[Any]) -> None:
        groups = (group for optimizer in optimizers for group in vars(optimizer).get("param_groups", ()))
        # Weak references hold no memory, yet keep another storage from getting the same identity.
        self._storages = {_storage(tensor) for group in groups for tensor in group["params"]} - {None}

    def are_in(self, arguments: Iterable[Any]) -> bool:
        return any(map(self._is_parameter, _tensors(arguments)))

    def _is_parameter(self, tensor: Any) -> bool:
        if isinstance(tensor, torch.nn.Parameter):
            return True
        return type(tensor) is torch.Tensor and (_storage(tensor) in self._storages or _is_copy_of_parameter(tensor))


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value[:1])  # a list has one tensor for each rank, or many of one sort


def _storage(tensor: Any) -> Any:
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):  # a subclass could run its own code
        with suppress(RuntimeError):  # a sparse tensor has no storage
            return StorageWeakRef(tensor.untyped_storage())
    return None


def _is_copy_of_parameter(tensor: Any) -> bool:
    with suppress(RuntimeError):  # asking is an error for some views that were changed in place
        node = tensor.grad_fn
        for _ in range(_MOST_NODES):
            if node is None or not _SAME_VALUES.match(type(node).__name__):
                break
            node = node.next_functions[0][0]
        return isinstance(getattr(node, "variable", None), torch.nn.Parameter)
    return False
