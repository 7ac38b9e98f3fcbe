"""Marks each collective, and each wait for it, with a profiler range that names its group and call site."""

import functools
import sys
import weakref
from collections import Counter
from types import CodeType, FrameType
from typing import Any

import torch
import torch.distributed as dist

from proflaunch import hook
from proflaunch.accelerators import ACCELERATORS
from proflaunch.hook.capture.parameters import Parameters
from proflaunch.hook.patches import FAILED, Patches, close_range, open_range
from proflaunch.hook.torch_compat import CALL_KERNEL, HAS_KERNEL, WORK
from proflaunch.hook.watch import hccl
from proflaunch.hook.watch.layout import group_name
from proflaunch.hook.watch.stacks import Stacks
from proflaunch.runs import marks
from proflaunch.runs.window_samples import line_of

# Classes are patched, not torch.distributed's functions, which frameworks bind to their own names at import.
# Releases differ in which of these methods exist.
_GROUP_METHODS = {
    "all_reduce": ("allreduce", "allreduce_coalesced"),
    "all_gather": (
        "allgather",
        "_allgather_base",
        "allgather_coalesced",
        "allgather_into_tensor_coalesced",
        "all_gather_single",
        "all_gather_single_coalesced",
    ),
    "reduce_scatter": (
        "reduce_scatter",
        "_reduce_scatter_base",
        "reduce_scatter_tensor_coalesced",
        "reduce_scatter_single",
        "reduce_scatter_single_coalesced",
    ),
    "all_to_all": ("alltoall", "alltoall_base", "all_to_all_single"),
    "broadcast": ("broadcast",),
    "reduce": ("reduce",),
    "gather": ("gather",),
    "scatter": ("scatter",),
    "barrier": ("barrier", "monitored_barrier"),
    "send": ("send",),
    "recv": ("recv", "recv_anysource"),
}
# Functional collectives (DTensor, compiled code) call the group from C++, which bypasses those methods.
_FUNCTIONAL_OPERATORS = {
    "all_reduce": ("all_reduce", "all_reduce_", "all_reduce_coalesced", "all_reduce_coalesced_"),
    "all_gather": (
        "all_gather_into_tensor",
        "all_gather_into_tensor_out",
        "all_gather_into_tensor_coalesced",
    ),
    "reduce_scatter": (
        "reduce_scatter_tensor",
        "reduce_scatter_tensor_out",
        "reduce_scatter_tensor_coalesced",
    ),
    "all_to_all": ("all_to_all_single",),
    "broadcast": ("broadcast", "broadcast_"),
    "send_recv": ("isend", "irecv", "batch_p2p_ops"),
}
_FUNCTIONAL_NAMESPACE = "_c10d_functional"
_DISPATCH_KEYS = {"CPU", *(accelerator.dispatch_key for accelerator in ACCELERATORS.values())}
_HOOK_FOLDER = f"{hook.__path__[0]}/"

_Open = tuple[Any, str]  # an open range and its collective's text


class CollectiveRanges:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._call_sites = patches.session.record.call_sites
        self._callers, self._stacks = patches.session.record.callers, Stacks()
        self._site_numbers: dict[tuple[bool, tuple[tuple[CodeType, int], ...]], int] = {}
        self._calls: Counter[str] = Counter()
        self._batches: dict[str, list[marks.CollectiveMark]] = {}  # the calls of each group that is coalescing
        self._parameters = Parameters(list(patches.session.optimizers.values()))
        # Weak, because a Work keeps its tensors alive.
        self._awaited: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._awaited_storage: dict[int, str] = {}
        self._watch_groups()
        if CALL_KERNEL.find() and HAS_KERNEL.find():
            patches.session.guarded("watching functional collectives", self._watch_functional)

    def _watch_groups(self) -> None:
        around = self._patches.around
        for kind, methods in _GROUP_METHODS.items():
            for method in methods:
                enter = functools.partial(self._enter_method, kind)
                around(dist.ProcessGroup, method, enter, self._leave_method, optional=True)
        # NCCL and HCCL launch batched sends and receives only here.
        around(dist.ProcessGroup, "_start_coalescing", self._begin_batch, optional=True)
        around(dist.ProcessGroup, "_end_coalescing", self._enter_batch, self._leave_method, optional=True)
        # On devices and releases that cannot coalesce, torch_npu hands the whole batch to the back end.
        for backend in hccl.backend_types():
            around(backend, "batch_isend_irecv", self._enter_hccl_batch, self._leave_method, optional=True)
        around(
            dist,
            "_broadcast_coalesced",
            functools.partial(self._enter_method, "broadcast"),
            self._leave_method,
        )
        if work := WORK.find():
            around(work, "wait", functools.partial(self._enter_wait, "unknown"), close_range)
            around(work, "get_future", lambda args, _: self._awaited.get(args[0]), self._note_awaitable)
        around(torch._C.Future, "then", lambda args, _: self._awaited.get(args[0]), self._note_awaitable)
        around(torch._C, "_collect_all", self._last_awaited, self._note_awaitable)  # under futures.wait_all
        around(torch._C.Future, "wait", functools.partial(self._enter_wait, None), close_range)

    def _watch_functional(self) -> None:
        library = torch.library.Library(_FUNCTIONAL_NAMESPACE, "IMPL")
        # Before torch 2.2 a library has no _destroy, and unregisters its kernels when it is freed.
        self._patches.on_removal(getattr(library, "_destroy", lambda: library))
        for kind, names in _FUNCTIONAL_OPERATORS.items():
            for name in names:
                enter = functools.partial(self._enter_functional, kind)
                self._override(library, name, enter, self._leave_functional)
        self._override(library, "wait_tensor", self._enter_tensor_wait, close_range)

    def _override(self, library: Any, name: str, before: Any, after: Any) -> None:
        """Registers a kernel of ours for each device, which calls the operator's own generic kernel."""
        operator = getattr(getattr(torch.ops, _FUNCTIONAL_NAMESPACE), name, None)
        if operator is None:
            return
        own_kernel = functools.partial(operator.default._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd)
        kernel = self._patches.observed(f"watching {name}", own_kernel, before, after)
        for key in _DISPATCH_KEYS:
            if not HAS_KERNEL.find()(f"{_FUNCTIONAL_NAMESPACE}::{name}", key):
                library.impl(name, kernel, key)

    def _enter_method(self, kind: str, args: tuple[Any, ...], _kwargs: Any) -> _Open:
        has_peer = kind in ("send", "recv") and len(args) == 4
        peer = args[2] if has_peer else marks.NO_PEER
        return self._open_call(kind, args[0], _largest_bytes(args[1:3]), peer, args[1:3])

    def _begin_batch(self, args: tuple[Any, ...], _kwargs: Any) -> None:
        self._batches[group_name(args[0])] = []

    def _enter_batch(self, args: tuple[Any, ...], _kwargs: Any) -> _Open | None:
        """Marks the batch's one kernel as all of its calls together, under the last call's number."""
        if not (calls := self._batches.pop(group_name(args[0]), None)):
            return None
        kind, peer = _kind_and_peer([call.kind for call in calls], [call.peer for call in calls])
        text = calls[-1]._replace(kind=kind, nbytes=sum(call.nbytes for call in calls), peer=peer).text()
        return open_range(marks.CALL + text), text

    def _enter_hccl_batch(self, args: tuple[Any, ...], _kwargs: Any) -> _Open | None:
        if len(args) != 4 or not args[1]:
            return None
        backend, operations, tensors, peers = args
        kind, peer = _kind_and_peer(["send" if "send" in each else "recv" for each in operations], peers)
        return self._open_call(kind, hccl.group_of(backend), _bytes(tensors), peer)

    def _leave_method(self, opened: _Open, work: Any) -> None:
        close_range(opened[0])
        self._note_awaitable(opened[1], work)

    def _note_awaitable(self, text: str, awaitable: Any) -> None:
        if awaitable is not None and awaitable is not FAILED:
            self._awaited[awaitable] = text

    def _last_awaited(self, args: tuple[Any, ...], _kwargs: Any) -> str | None:
        return next(filter(None, map(self._awaited.get, reversed(args[0]))), None)

    def _enter_wait(self, if_unknown: str | None, args: tuple[Any, ...], _kwargs: Any) -> Any:
        text = self._awaited.get(args[0], if_unknown)
        return open_range(marks.WAIT + text) if text else None

    def _enter_functional(self, kind: str, args: tuple[Any, ...], _kwargs: Any) -> _Open:
        group = args[-1]
        if isinstance(group, torch.ScriptObject):
            group = dist.ProcessGroup.unbox(group)
        gathered_copies = args[1] if kind == "all_gather" else 1
        return self._open_call(kind, group, _largest_bytes(args) * gathered_copies, marks.NO_PEER, args[:1])

    def _leave_functional(self, opened: _Open, result: Any) -> None:
        close_range(opened[0])
        for tensor in result if isinstance(result, list) else [result]:
            if isinstance(tensor, torch.Tensor):
                self._awaited_storage[_storage_id(tensor)] = opened[1]

    def _enter_tensor_wait(self, args: tuple[Any, ...], _kwargs: Any) -> Any:
        text = self._awaited_storage.pop(_storage_id(args[0]), None)
        return open_range(marks.WAIT + text) if text else None

    def _open_call(self, kind: str, group: Any, nbytes: int, peer: int, tensors: tuple[Any, ...] = ()) -> _Open:
        name = group_name(group)
        site = self._call_site(of_parameters=kind in ("all_gather", "broadcast") and self._parameters.are_in(tensors))
        mark = marks.CollectiveMark(kind, name, self._calls[name], nbytes, site, peer)
        self._calls[name] += 1
        if name in self._batches:
            self._batches[name].append(mark)
        text = mark.text()
        return open_range(marks.CALL + text), text

    def _call_site(self, of_parameters: bool) -> int:
        frames = []
        # From the caller on: this frame in its own list would be a cycle that keeps tensors alive.
        frame: FrameType | None = sys._getframe(1)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        key = of_parameters, tuple((frame.f_code, frame.f_lasti) for frame in frames)
        if key not in self._site_numbers:
            # In the profiler's format for frames, so that one table of rules matches both.
            site = [
                f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}"
                for frame in frames
                if not frame.f_code.co_filename.startswith(_HOOK_FOLDER)
            ]
            site += [marks.OF_PARAMETERS] if of_parameters else []
            if site not in self._call_sites:
                self._callers.append(line_of(self._stacks.frames_from(frames)))
                self._call_sites.append(site)
            self._site_numbers[key] = self._call_sites.index(site)
        return self._site_numbers[key]


def _kind_and_peer(kinds: list[str], peers: list[int]) -> tuple[str, int]:
    kind = "send_recv" if set(kinds) == {"send", "recv"} else kinds[-1]
    return kind, peers[0] if len(set(peers)) == 1 else marks.NO_PEER


def _largest_bytes(arguments: tuple[Any, ...]) -> int:
    return max(map(_bytes, arguments), default=0)


def _bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return int(value.numel() * value.element_size())
    return sum(map(_bytes, value)) if isinstance(value, list | tuple) else 0


def _storage_id(tensor: Any) -> int:
    """Returns an id for the tensor's storage, which is also how torch finds a functional collective's Work."""
    return int(tensor.untyped_storage()._cdata)
