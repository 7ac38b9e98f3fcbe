"""Records the rank's process groups, their names, and the parallel dimensions that the job declares."""

import functools
import math
import re
import traceback
from collections.abc import Callable
from statistics import mode
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from proflaunch.hook.patches import FAILED, Patches
from proflaunch.hook.torch_compat import GROUP_NAMES
from proflaunch.hook.watch.frameworks import DECLARED_LAYOUTS, DeclaredLayout, watch
from proflaunch.hook.watch.hyper_parallel import HyperParallelMeshes
from proflaunch.runs.record import PIPELINE_LABEL, Group

_MESH_FACTORIES = ("from_group", "_flatten", "_unflatten")
_DATA_LABELS = ("DATA_PARALLEL_GROUP", "deepspeed_data", "mesh_dp", "mesh_data", "mesh_batch", "ddp")
_is_pipeline_label = re.compile(PIPELINE_LABEL).fullmatch


class Layout:
    """Watches meshes, DDP wrappers and schedules from the start, since they are built long before the window."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._record = patches.session.record
        self._labels: dict[str, set[str]] = {}
        self._members: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()  # by process group
        self._unfinished_meshes: list[Any] = []
        self._pipeline_ranks: list[int] | None = None
        self._stated_dims: dict[str, int] = {}
        self._micro_batches: dict[int, int] = {}  # of the latest steps, by step
        self._micro_batch_reader: object = None
        patches.when_imported("torch.distributed.device_mesh", self._watch_meshes)
        patches.when_imported("torch.nn.parallel.distributed", self._watch_ddp)
        self._hyper_parallel = HyperParallelMeshes(patches, self._add_label)
        for target, read in DECLARED_LAYOUTS.items():
            watch(patches, target, functools.partial(self._note_declared, read))

    def record_groups(self) -> None:
        """Adds the groups that exist now to the record. The script may destroy them before it exits."""
        self._record.stated_dims = dict(self._stated_dims)  # as of the window: a job may grow its batch later
        if of_whole_steps := [count for step, count in self._micro_batches.items() if step < self._record.steps]:
            self._record.stated_dims["MB"] = mode(of_whole_steps)  # an epoch's last step may be short
        if not is_distributed():
            return
        while self._unfinished_meshes:
            self._note_mesh(self._unfinished_meshes.pop())
        self._record.backend = str(dist.get_backend())
        if dist.get_world_size() > self._record.world_size and (wrap := self._patches.session.settings.wrap_command):
            message = f"the script starts ranks of its own, which are not profiled. To profile all, use: {wrap}"
            self._patches.session.warn("rank_missing", message)
        groups = {group.name: group for group in self._record.groups}
        for group, name in process_groups().items():
            labels = (self._labels.get(name, set()) | {getattr(group, "group_desc", "")}) - {"", "undefined"}
            if group not in self._members:  # listed once, since a group may have every rank
                self._members[group] = dist.get_process_group_ranks(group)
            ranks, known = self._members[group], groups.get(name)
            if labels <= {"default_pg"}:
                labels |= self._hyper_parallel.labels_by_ranks(ranks)
            if not (known and known.ranks is ranks and known.labels == sorted(labels)):
                groups[name] = Group(name, ranks, sorted(labels))
        self._record.groups = list(groups.values())

    def pipeline_ranks(self) -> list[int] | None:
        """Returns the ranks of this rank's pipeline, one for each stage."""
        named = (group.ranks for group in self._record.groups if any(map(_is_pipeline_label, group.labels)))
        return self._pipeline_ranks or next(named, None)

    def stated_micro_batches(self, step: int) -> int | None:
        return self._micro_batches.get(step)

    def replicas(self) -> int | None:
        """Returns the data-parallel degree, if DDP, a device mesh or a framework's label states it."""
        if not is_distributed() or dist.get_world_size() == 1:
            return 1
        sizes: dict[str, int] = {}
        for group, name in process_groups().items():
            labels = self._labels.get(name, set()) | {getattr(group, "group_desc", "")}
            sizes |= dict.fromkeys(labels | ({"ddp"} if name in self._record.ddp_groups else set()), group.size())
        whole = next((sizes[label] for label in _DATA_LABELS if label in sizes), None)
        parts = [sizes[label] for label in ("mesh_dp_replicate", "mesh_dp_shard") if label in sizes]
        return whole or (math.prod(parts) if parts else None)

    def shortest_timeout_s(self) -> float | None:
        """Returns the shortest timeout of this rank's process groups, if it has any."""
        timeouts = []
        for group in process_groups():
            for device in group._device_types:
                options = getattr(group._get_backend(device), "options", None)
                if hasattr(options, "_timeout"):
                    timeouts.append(options._timeout.total_seconds())  # type: ignore[union-attr]
        return min(timeouts, default=None)

    def _add_label(self, group: Any, label: str) -> None:
        self._labels.setdefault(group_name(group), set()).add(label)

    def _watch_meshes(self, module: Any) -> None:
        # A dimension that spans the world reuses the default group, so its name is only on the mesh.
        self._patches.around(module.DeviceMesh, "__init__", after=lambda args, _: self._note_mesh(args[0]))
        for name in _MESH_FACTORIES:
            self._patches.around(module.DeviceMesh, name, after=lambda _, mesh: self._note_mesh(mesh), optional=True)
        # With late_attach the hook starts as the process joins its group, which may be inside DeviceMesh.__init__.
        callers = (frame for frame, _ in traceback.walk_stack(None) if frame.f_globals is vars(module))
        owners = (frame.f_locals.get("self") for frame in callers)
        self._unfinished_meshes = [owner for owner in owners if isinstance(owner, module.DeviceMesh)]

    def _note_mesh(self, mesh: Any) -> None:
        groups = getattr(mesh, "_dim_group_names", None) or [info[-1] for info in getattr(mesh, "_dim_group_infos", ())]
        for group, dimension in zip(groups, getattr(mesh, "mesh_dim_names", None) or (), strict=False):
            self._add_label(group, f"mesh_{dimension}")

    def _watch_ddp(self, module: Any) -> None:
        self._patches.around(module.DistributedDataParallel, "__init__", after=self._note_ddp)

    def _note_ddp(self, args: tuple[Any, ...], result: Any) -> None:
        if result is not FAILED and (name := group_name(args[0].process_group)) not in self._record.ddp_groups:
            self._record.ddp_groups.append(name)

    def _note_declared(self, read: Callable[..., DeclaredLayout | None], args: tuple[Any, ...], kwargs: Any) -> None:
        if not (declared := read(*args, **kwargs)):
            return
        for label, group in declared.groups:
            if isinstance(group, dist.ProcessGroup):
                self._add_label(group, label)
        if self._pipeline_ranks is None and declared.pipeline is not None:
            self._pipeline_ranks = dist.get_process_group_ranks(declared.pipeline)
        self._stated_dims |= {name: value for name, value in declared.dims.items() if name != "MB"}
        if "MB" in declared.dims:
            self._add_micro_batches(read, declared.dims["MB"])

    def _add_micro_batches(self, reader: object, count: int) -> None:
        """Adds to this step's count, from the step's first reader only: Megatron may call DeepSpeed's backward."""
        step = self._record.steps
        if step not in self._micro_batches:
            self._micro_batches[step], self._micro_batch_reader = 0, reader
            if len(self._micro_batches) > self._patches.session.settings.profile.active + 1:
                del self._micro_batches[next(iter(self._micro_batches))]
        if reader is self._micro_batch_reader:
            self._micro_batches[step] += count


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def process_groups() -> dict[Any, str]:
    """Returns the name of each group that this rank is in."""
    return dict(GROUP_NAMES.find() or {}) if is_distributed() else {}


def group_name(group: Any) -> str:
    if isinstance(group, str):
        return group
    return str((GROUP_NAMES.find() or {}).get(group) or getattr(group, "group_name", ""))
