"""Infers a collective's axis where no rule gives one: from the parallel degrees, or from how its group is used."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rules import ALL_TO_ALL, DDP_REDUCER, POINT_TO_POINT, REDUCTIONS, SHARDING
from proflaunch.dimension_names import ranks_needed

_IN_MODEL = (Pass.FORWARD, Pass.BACKWARD, Pass.RECOMPUTE)
_ATTENTION = re.compile(r"(?i)\): \w*(attention|attn|ulysses)|nn\.Module: \w*attention|SeqAllToAll")
_TENSOR_PARALLEL_STYLE = "torch/distributed/tensor/parallel/"
_DTENSOR = "torch/distributed/tensor/"


@dataclass
class Usage:
    """How one process group is used. Calls with no known group share one Usage, which is weaker evidence."""

    scatters: bool
    reduces_activations: bool
    has_tensor_parallel_style: bool
    gathers_in_model: bool
    averages_gradients: bool
    is_ring: bool

    @classmethod
    def of(cls, calls: list[Call]) -> "Usage":
        large = [call for call in calls if not call.is_small]
        p2p_calls = [call for call in calls if call.kind in POINT_TO_POINT and call.within == Pass.FORWARD]
        stacks = {call.frames for call in calls}
        return cls(
            scatters=any(call.kind == "reduce_scatter" for call in calls),
            reduces_activations=any(map(_reduces_activations, large)),
            has_tensor_parallel_style=any(_TENSOR_PARALLEL_STYLE in frame for each in stacks for frame in each),
            gathers_in_model=any(call.kind == "all_gather" and call.around in _IN_MODEL for call in large),
            averages_gradients=any(DDP_REDUCER in each for each in stacks),
            # A pipeline stage receives, computes, then sends; a ring has both in flight at once.
            is_ring=any(
                one.kind == "send_recv" or (one.kind != next_one.kind and next_one.time < one.done)
                for one, next_one in pairwise(p2p_calls)
            ),
        )


def purpose_by_usage(call: Call, usage: Usage, has_backward: bool) -> str | None:
    """Infers the call's purpose from its group's usage. Without a backward pass, no tensor is a gradient."""
    known_group = call.group is not None
    if call.kind in POINT_TO_POINT and known_group:
        return "cp" if usage.is_ring and call.within in _IN_MODEL else "pp"
    if call.kind in ALL_TO_ALL and known_group and call.around in _IN_MODEL:
        return "cp" if any(map(_ATTENTION.search, call.frames)) else "ep"
    if call.kind not in REDUCTIONS + SHARDING:
        return None
    if known_group and usage.averages_gradients and not usage.scatters:
        return "dp"  # DDP's ranks are replicas, and shard nothing
    is_tensor_group = usage.reduces_activations or usage.has_tensor_parallel_style
    if is_tensor_group and known_group and not usage.averages_gradients:
        return "tensor"
    if usage.has_tensor_parallel_style and call.around in _IN_MODEL and any(_DTENSOR in f for f in call.frames):
        return "tensor"
    is_large_all_reduce = call.kind == "all_reduce" and call.nbytes and not call.is_small
    if not known_group and is_large_all_reduce and _reduces_activations(call):
        return "tensor"
    if call.is_small:
        return "dp"
    if not has_backward or call.around == Pass.UNSPLIT:
        return None
    if call.kind in REDUCTIONS:
        return "dp" if call.around not in _IN_MODEL or (known_group and call.around == Pass.BACKWARD) else None
    # An all-gather inside the model could be of parameters, keys and values, or a tensor-parallel output.
    return "op" if known_group and usage.scatters and not usage.gathers_in_model else None


def _reduces_activations(call: Call) -> bool:
    """Returns whether a module's forward made this reduction. One between the model and the loss is of metrics."""
    return call.kind in ("all_reduce", "reduce_scatter") and call.within == Pass.FORWARD


def axis_by_kind(kind: str | None, dims: dict[str, int]) -> tuple[str | None, str]:
    """Returns the axis and label that HyperParallel would give, for an Ascend capture with no table of groups."""
    mp, pp, cp, ep = (dims.get(name, 1) > 1 for name in ("MP", "PP", "CP", "EP"))
    if kind in POINT_TO_POINT:
        return ("cp", "context p2p") if cp and not pp else ("pp", "pipeline p2p")
    if kind in ALL_TO_ALL:
        return ("cp", "context all-to-all") if cp and not ep else ("ep", "expert all-to-all")
    if kind in SHARDING:
        return (None, f"{kind} (MP or CP active)") if mp or cp else ("op", f"fsdp {kind.replace('_', '-')}")
    return ("dp", "all-reduce") if kind == "all_reduce" else (None, kind or "unknown")


def degrees_are_complete(dims: dict[str, int], world_size: int | None) -> bool:
    return ranks_needed(dims) == world_size if world_size else "DP" in dims


def purpose_by_degrees(call: Call, dims: dict[str, int], group_size: int | None) -> str | None:
    """Returns the call's purpose if, with these degrees, only one axis could have made the call."""

    def fits(*names: str) -> bool:
        degree = math.prod(dims.get(name, 1) for name in names)
        return degree > 1 and (not group_size or degree % group_size == 0)

    if call.kind in REDUCTIONS:
        candidates = {"dp": fits("DP", "CP") or not fits("MP"), "tensor": fits("MP")}
    elif call.kind in SHARDING:
        is_sharded = fits("OP") if "OP" in dims else fits("DP", "CP")
        candidates = {"data": is_sharded, "tensor": fits("MP"), "cp": fits("CP")}
    elif call.kind in ALL_TO_ALL:
        candidates = {"ep": dims.get("EP", 1) > 1, "cp": dims.get("CP", 1) > 1}
    elif call.kind in POINT_TO_POINT:
        candidates = {"pp": dims.get("PP", 1) > 1, "cp": dims.get("CP", 1) > 1}
    else:
        return None
    possible = [purpose for purpose, is_possible in candidates.items() if is_possible]
    return possible[0] if len(possible) == 1 else None
