"""Names the process groups of HyperParallel's meshes, which are not torch's and leave their groups unnamed.

Asking a mesh for a group may create it, which is a collective. So the groups are taken from what the job itself asks
for, from what the mesh holds, or else from the mesh's ranks.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from proflaunch.hook.patches import FAILED, Patches

_GROUP_GETTERS = ("get_group", "get_comm_group_by_axis")
_MOST_MESHES = 64  # DTensor's operators may build a mesh at each call


class HyperParallelMeshes:
    def __init__(self, patches: Patches, add_label: Callable[[Any, str], None]) -> None:
        """`add_label` takes a process group or its name."""
        self._patches, self._add_label = patches, add_label
        self._seen: set[object] = set()
        self._ranks_along: set[tuple[str, frozenset[int]]] = set()
        self._labelled: set[str] = set()
        patches.when_imported("hyper_parallel", self._watch)

    def labels_by_ranks(self, ranks: list[int]) -> set[str]:
        """Returns the labels of the dimensions that have exactly these ranks, and whose own group is not known."""
        return {label for label, along in self._ranks_along if label not in self._labelled and along == set(ranks)}

    def _watch(self, module: Any) -> None:
        if isinstance(mesh_type := getattr(module, "DeviceMesh", None), type):
            self._patches.around(mesh_type, "__init__", after=self._note_mesh)
            for getter in _GROUP_GETTERS:
                self._patches.around(mesh_type, getter, _dimension_asked_for, self._note_group, optional=True)

    def _note_mesh(self, args: tuple[Any, ...], result: Any) -> None:
        mesh = args[0]
        names = () if result is FAILED else tuple(getattr(mesh, "mesh_dim_names", None) or ())
        if not names or len(self._seen) >= _MOST_MESHES or not dist.is_initialized():
            return
        for name, group in zip(names, getattr(mesh, "_dim_group_names", None) or (), strict=False):
            self._note_group(name, group)
        shape, ranks = _geometry(mesh)
        if (key := (names, shape, ranks)) in self._seen:
            return
        self._seen.add(key)
        if len(shape) == len(names) and len(ranks) == math.prod(shape) and dist.get_rank() in ranks:
            place = ranks.index(dist.get_rank())
            for axis, name in enumerate(names):
                stride = math.prod(shape[axis + 1 :])
                first = place - place // stride % shape[axis] * stride
                self._ranks_along.add((f"mesh_{name}", frozenset(ranks[first::stride][: shape[axis]])))

    def _note_group(self, dimension: str, group: Any) -> None:
        if isinstance(group, str | dist.ProcessGroup):
            self._labelled.add(f"mesh_{dimension}")
            self._add_label(group, f"mesh_{dimension}")


def _dimension_asked_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    names = tuple(getattr(args[0], "mesh_dim_names", None) or ())
    asked = next(iter((*args[1:], *kwargs.values())), None)
    asked = 0 if asked is None and len(names) == 1 else asked
    if isinstance(asked, int) and -len(names) <= asked < len(names):
        return str(names[asked])
    return asked if isinstance(asked, str) and asked in names else None


def _geometry(mesh: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the mesh's shape and its ranks in row-major order, or nothing if it shows neither."""
    if (shape := getattr(mesh, "mesh_shape", None)) and (ranks := getattr(mesh, "rank_list", None)):
        return tuple(shape), tuple(ranks)
    grid = getattr(mesh, "mesh", None)
    if isinstance(grid, torch.Tensor) and grid.device.type == "cpu":  # reading another would wait for the device
        return tuple(grid.shape), tuple(grid.flatten().tolist())
    return (), ()
