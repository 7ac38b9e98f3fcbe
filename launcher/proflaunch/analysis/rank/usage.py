"""Infers a collective's axis where no rule gives one: from the parallel degrees, or from how its group is used."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.calls import Call
from proflaunch.analysis.rules import ALL_TO_ALL, DDP_REDUCER, POINT_TO_POINT, REDUCTIONS, SHARDING
from proflaunch.dimension_names import ranks_needed
from proflaunch.runs.marks import OF_PARAMETERS
from proflaunch.runs.record import Group

_IN_MODEL = (Pass.FORWARD, Pass.BACKWARD, Pass.RECOMPUTE)
_ATTENTION = re.compile(r"(?i)\): \w*(attention|attn|ulysses)|nn\.Module: \w*attention|SeqAllToAll")
_TENSOR_PARALLEL_STYLE = "torch/distributed/tensor/parallel/"
_DTENSOR = "torch/distributed/tensor/"
_GRADIENT_HOOK = re.compile(f"AccumulateGrad|^FSDP::|^{DDP_REDUCER}$")
# The backward pass of a gather. Where there is no reduce-scatter, torch builds one from the others.
_SCATTERING = ("reduce_scatter", "all_to_all", "scatter", "reduce")
_STATISTICS_BYTES = 256 << 10  # two float32 moments of 32,768 channels
_STATISTICS_SHARE = 1 / 4  # of the gradients' bytes. Tensor parallelism reduces far more activations than gradients.


@dataclass
class Usage:
    """How one process group is used. Calls with no known group share one Usage, which is weaker evidence."""

    scatters: bool
    reduces_activations: bool
    has_tensor_parallel_style: bool
    gathers_in_model: bool
    averages_gradients: bool
    is_ring: bool
    shards_parameters: bool  # in the model, it gathers parameters and nothing else
    dispatches: bool
    forward_bytes: int  # of the large reductions in forward
    largest_in_forward: int
    gathered_bytes: int  # outside the model
    gradient_bytes: float  # reduced among its ranks, on any group; infinite if DDP does so and no size is recorded

    @property
    def shares_statistics(self) -> bool:
        """Tells whether replicas reduce a little in forward, as a synchronized norm or a balancing loss does."""
        is_little = 0 < self.largest_in_forward <= _STATISTICS_BYTES
        return is_little and self.forward_bytes <= _STATISTICS_SHARE * self.gradient_bytes

    @property
    def gathers_what_it_averages(self) -> bool:
        """Tells whether it gathers as many values as it has gradients, in the same or another precision."""
        return any(math.isclose(self.gathered_bytes, ratio * self.gradient_bytes, rel_tol=0.1) for ratio in (0.5, 1, 2))

    @classmethod
    def of(cls, calls: list[Call], gradient_bytes: float) -> "Usage":
        large = [call for call in calls if not call.is_small]
        p2p_calls = [call for call in calls if call.kind in POINT_TO_POINT and call.within == Pass.FORWARD]
        stacks = {call.frames for call in calls}
        in_forward = [call.nbytes or 0 for call in large if _reduces_activations(call)]
        gathers = [call for call in large if call.kind == "all_gather"]
        return cls(
            shards_parameters={moves_parameters(call) for call in gathers if call.around in _IN_MODEL} == {True},
            dispatches=any(call.kind in ALL_TO_ALL and call.around == Pass.FORWARD for call in calls),
            forward_bytes=sum(in_forward),
            largest_in_forward=max(in_forward, default=0),
            gathered_bytes=sum(call.nbytes or 0 for call in gathers if call.around not in _IN_MODEL),
            gradient_bytes=gradient_bytes,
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


def usage_by_group(calls: list[Call], groups: dict[str, Group]) -> dict[str | None, Usage]:
    by_group = defaultdict(list)
    for call in calls:
        by_group[call.group].append(call)
    gradients = {name: _gradient_bytes(members) for name, members in by_group.items()}
    ranks = {name: set(groups[name].ranks) if name in groups else set() for name in by_group}

    def among_ranks_of(name: str | None) -> float:
        # Statistics often have a group of their own, within the one that averages the gradients.
        around = [other for other in by_group if other == name or (ranks[name] and ranks[name] <= ranks[other])]
        return max(map(gradients.__getitem__, around)) if name is not None else 0

    return {name: Usage.of(members, among_ranks_of(name)) for name, members in by_group.items()}


def _gradient_bytes(calls: list[Call]) -> float:
    reductions = [call for call in calls if call.kind in (*REDUCTIONS, "reduce_scatter") and not call.is_small]
    in_hook = {frames: any(map(_GRADIENT_HOOK.search, frames)) for frames in {call.frames for call in reductions}}
    return sum(
        call.nbytes or (math.inf if DDP_REDUCER in call.frames else 0)
        for call in reductions
        if call.around in (Pass.OTHER, Pass.OPTIMIZER) or (call.around == Pass.BACKWARD and in_hook[call.frames])
    )


def moves_parameters(call: Call) -> bool:
    return OF_PARAMETERS in call.frames


def purpose_by_usage(call: Call, usage: Usage, has_backward: bool) -> str | None:
    """Infers the call's purpose from its group's usage. Without a backward pass, no tensor is a gradient."""
    known_group = call.group is not None
    if call.kind in POINT_TO_POINT and known_group:
        return "cp" if usage.is_ring and call.within in _IN_MODEL else "pp"
    if known_group and _is_sharding(call, usage):
        return "op"
    if call.kind in ALL_TO_ALL and known_group and call.around in _IN_MODEL:
        return "cp" if any(map(_ATTENTION.search, call.frames)) else "ep"
    if call.kind not in REDUCTIONS + SHARDING:
        return None
    if known_group and usage.averages_gradients and not usage.scatters:
        return "dp"  # DDP's ranks are replicas, and shard nothing
    if call.kind == "all_reduce" and usage.shares_statistics and not usage.has_tensor_parallel_style:
        return "dp"
    if usage.reduces_activations and usage.gradient_bytes > usage.forward_bytes > 0 and _is_hand_made(usage):
        # Too much for statistics and too little for tensor parallelism, so only the gradients' reductions are known.
        if call.around in _IN_MODEL and not usage.shares_statistics:
            return None
        usage = replace(usage, reduces_activations=False)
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


def _is_hand_made(usage: Usage) -> bool:
    return not usage.has_tensor_parallel_style and not usage.averages_gradients


def _is_sharding(call: Call, usage: Usage) -> bool:
    """Tells whether the call is hand-written ZeRO's: a gather of parameters, or the scatter of their gradients."""
    if usage.has_tensor_parallel_style or (usage.reduces_activations and not usage.shares_statistics):
        return False  # a tensor-parallel group gathers its parameters for a checkpoint
    if call.kind == "all_gather":
        is_update = call.around in (Pass.OTHER, Pass.OPTIMIZER) and not call.is_small and usage.gathered_bytes > 0
        return moves_parameters(call) or (is_update and usage.gathers_what_it_averages)
    is_expert = call.kind in ALL_TO_ALL and usage.dispatches
    return call.kind in _SCATTERING and call.around == Pass.BACKWARD and usage.shards_parameters and not is_expert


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
    elif call.kind == "scatter" and call.around == Pass.BACKWARD:
        candidates = {"op": fits("OP"), "mp": fits("MP"), "cp": fits("CP"), "ep": dims.get("EP", 1) > 1}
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
