"""The private torch interfaces that the hook calls, and what is lost where a release lacks one.

Methods that are only patched are not listed: `Patches.around` checks for those, and warns of them itself.
"""

import functools
from typing import Any, NamedTuple

import torch

from proflaunch.hook.session import RankSession


class Private(NamedTuple):
    names: str  # below `torch`, separated by spaces; the first that exists is used
    lost: str
    since: str | None = "2.1"  # older releases are known to lack it, and get no warning; None if some builds lack it

    def find(self) -> Any:
        """Returns the object, or None."""
        for name in self.names.split():
            found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch)
            if found is not None:
                return found
        return None


_NO_RANGES = "passes, layers and waits are not marked in the trace"
_COMPILED = "torch.compile may compile the hook's patches, which can cost a recompilation"
_FUNCTIONAL = "the collectives of DTensor and compiled code have no group or call site"
_EVAL_FRAME = "_C._dynamo.eval_frame"
_C10D = "distributed.distributed_c10d"

OPEN_RANGE = Private("_C._autograd._record_function_with_args_enter", _NO_RANGES)
CLOSE_RANGE = Private("_C._autograd._record_function_with_args_exit", _NO_RANGES)
PROFILER_ENABLED = Private("_C._autograd._profiler_enabled", "a profiler started before the hook is not noticed")
ENABLE_RECORDING = Private("_C._autograd._enable_record_function", "a fork in the window costs that step")
GRAPH_TASK = Private("_C._current_graph_task_id", "a window may be closed within a backward pass")
ENGINE = Private("autograd.Variable._execution_engine", "backward passes are not seen, and every update is a step")
SET_EVAL_FRAME = Private(f"{_EVAL_FRAME}.set_eval_frame", _COMPILED)
SKIP_CODE = Private(f"{_EVAL_FRAME}.set_code_exec_strategy {_EVAL_FRAME}.skip_code", _COMPILED)
FRAME_ACTION = Private(f"{_EVAL_FRAME}._FrameAction", _COMPILED, since="2.8")
FRAME_STRATEGY = Private(f"{_EVAL_FRAME}._FrameExecStrategy", _COMPILED, since="2.8")
IS_COMPILING = Private("compiler.is_dynamo_compiling _utils.is_compiling", _COMPILED)
TRACING_CONTEXT = Private(
    "_guards.TracingContext.try_get _guards.TracingContext.get",  # before torch 2.2, `get` may return None
    "a backward pass that torch.compile only traces may be counted",
)

GROUP_NAMES = Private(f"{_C10D}._world.pg_names", "process groups are not listed, so axes are inferred or unknown")
DEFAULT_STORE = Private(f"{_C10D}._get_default_store", "ranks cannot agree on a trigger, or wait for each other's end")
SET_DEFAULT_GROUP = Private(f"{_C10D}._update_default_pg", "under wrap, mp.spawn's ranks are seen from step 1 only")
ABORT_GROUPS = Private(f"{_C10D}._abort_process_group", "a rank stuck in NCCL saves no trace on SIGTERM", since="2.6")
WORK = Private("_C._distributed_c10d.Work", "waits for collectives are not marked")
_NO_CALLS = "a hang is judged by the groups' counters alone"
FLIGHT_RECORDER = Private("_C._distributed_c10d._dump_fr_trace_json", _NO_CALLS, since="2.13")
DEVICE_FLIGHT_RECORDER = Private("_C._distributed_c10d._dump_nccl_trace_json", _NO_CALLS, since=None)
CALL_KERNEL = Private("ops.aten.add.Tensor._op_dk", _FUNCTIONAL)
HAS_KERNEL = Private("_C._dispatch_has_kernel_for_dispatch_key", _FUNCTIONAL)


def warn_of_missing(session: RankSession) -> None:
    for private in [row for row in globals().values() if isinstance(row, Private)]:
        if "distributed" in private.names and not torch.distributed.is_available():
            continue
        if private.since and private.find() is None and _release(torch.__version__) >= _release(private.since):
            name = private.names.split()[0]
            session.warn("patch_missing", f"torch {torch.__version__} has no torch.{name}, so {private.lost}.")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]
