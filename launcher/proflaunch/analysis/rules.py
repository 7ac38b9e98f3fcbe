"""The rules that map process group names and call sites to parallel axes.

To support a framework, add its group names to GROUP_NAMES, and its functions that communicate to SITE_RULES.
Each row gives a *purpose*: an axis such as "pp", or a key of PURPOSES whose axis depends on the kind of collective.
"""

import re
from dataclasses import dataclass

from proflaunch.analysis.parts import AXES
from proflaunch.runs.record import PIPELINE_LABEL
from proflaunch.traces.collective_names import EXPERT_KERNEL, TENSOR_PARALLEL_KERNEL, demangled

REDUCTIONS = ("all_reduce", "reduce")
SHARDING = ("all_gather", "reduce_scatter")
ALL_TO_ALL = ("all_to_all", "dispatch", "combine")
POINT_TO_POINT = ("send", "recv", "send_recv")
ANY_OTHER = "other"
COMPUTES = "compute"  # the purpose of a kernel that, by the user's rule, does not communicate
DDP_REDUCER = "DistributedDataParallel's reducer"  # a synthetic frame, since the reducer is in C++


def _purpose(other: str | None, **axes: tuple[str, ...]) -> dict[str, str | None]:
    return {ANY_OTHER: other} | {kind: axis for axis, kinds in axes.items() for kind in kinds}


# For each purpose, the axis of each kind of collective. None leaves the axis to the next source of evidence.
PURPOSES: dict[str, dict[str, str | None]] = {
    **{axis: _purpose(axis) for axis in AXES},
    "data": _purpose("dp", op=SHARDING) | dict.fromkeys(ALL_TO_ALL + POINT_TO_POINT),
    "tensor": _purpose("mp", sp=SHARDING),
    # Context- and expert-parallel ranks replicate the other parameters, and average those gradients.
    "context": _purpose("cp", dp=REDUCTIONS),
    "expert": _purpose("ep", dp=REDUCTIONS),
    "sequence": _purpose(None, sp=SHARDING, cp=ALL_TO_ALL + POINT_TO_POINT, dp=REDUCTIONS),
    "mixed": _purpose(None, dp=REDUCTIONS),
    COMPUTES: _purpose(None),
}


@dataclass(frozen=True)
class GroupName:
    """A framework's label for a process group. `dimension` is the ND degree that equals the group's size."""

    pattern: str  # must match the whole label, since Megatron's names contain one another
    purpose: str
    dimension: str | None = None
    size_differs: bool = False  # the group carries an axis's traffic, but is only part of that axis, or spans two


GROUP_NAMES = (
    GroupName(PIPELINE_LABEL, "pp", "PP"),  # DeviceMesh's and Megatron's labels, shared with the hook
    # DeviceMesh dimensions.
    GroupName("(?i)mesh_(tp|mp|model|tensor|(tensor|model)_parallel)", "tensor", "MP"),
    GroupName("(?i)mesh_etp", "tensor", size_differs=True),
    GroupName("(?i)mesh_(cp|context|context_parallel|ring|ulysses)", "context", "CP"),
    GroupName("(?i)mesh_(ep|experts?|expert_parallel)", "expert", "EP"),
    GroupName("(?i)mesh_(sp|sequence|sequence_parallel)", "sequence"),
    GroupName(
        "(?i)mesh_(e?dp|ddp|data|data_parallel|batch|loss|loss_mesh|e?fsdp|hsdp|(dp_)?(replicate|shard))"
        "(_dp_shard)?(_cp|_mod_ep)?",
        "data",
    ),
    # Megatron.
    GroupName("TENSOR_MODEL_PARALLEL_GROUP", "tensor", "MP"),
    GroupName("EXPERT_TENSOR_PARALLEL_GROUP", "tensor", size_differs=True),
    GroupName("(POSITION_)?EMBEDDING_GROUP", "pp"),
    GroupName("CONTEXT_PARALLEL_GROUP", "context", "CP"),
    GroupName(r"HIERARCHICAL_CONTEXT_PARALLEL_GROUPS?(_L\d+)?", "context", size_differs=True),
    GroupName("EXPERT_MODEL_PARALLEL_GROUP", "expert", "EP"),
    GroupName("EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP", "expert", size_differs=True),
    GroupName("(INT(RA|ER)_PARTIAL_)?(EXPERT_)?DATA_PARALLEL_GROUP(_WITH_CP)?(_GLOO|_AG)?", "data"),
    GroupName(r"HIERARCHICAL_EXPERT_DATA_PARALLEL_GROUP(_GLOO)?_L\d+", "data"),
    GroupName(r"HYBRID_DP_CP_GROUP_\d+", "context"),
    GroupName("INTRA_DISTRIBUTED_OPTIMIZER_INSTANCE_GROUP", "mixed"),
    GroupName("(MODEL|TENSOR_AND_(DATA|CONTEXT)|EXPERT_TENSOR_MODEL_PIPELINE)_PARALLEL_GROUP(_WITH_CP)?", "mixed"),
    # DeepSpeed does not name its groups, so the hook gives them these labels.
    GroupName("deepspeed_data", "data"),
    GroupName("deepspeed_tensor", "tensor", "MP"),
    GroupName("deepspeed_pipeline", "pp", "PP"),
    GroupName("deepspeed_sequence", "context", "CP"),
    GroupName("deepspeed_expert", "expert", "EP"),
    # MindSpeed's labels for HCCL. Its `mp` spans tensor and pipeline parallelism.
    GroupName("tp", "tensor", "MP"),
    GroupName("pp", "pp", "PP"),
    GroupName("pp_new_stream|embd|pos_embd", "pp"),
    GroupName("cp", "context", "CP"),
    GroupName("cp2|cp_ulysses|cp_ring(_intra(_overlap)?)?|hcp", "context", size_differs=True),
    GroupName("ep_tp", "tensor", size_differs=True),
    GroupName("exp|ep", "expert", "EP"),
    GroupName("tp_exp|tp_ep_mp", "expert", size_differs=True),
    GroupName("dp|(int(ra|er)_)?dp_cp|dp_modulo_exp(_cp)?|ep_dp", "data"),
    GroupName("mp|mp_exp|tp_cp|tp_dp|tp_dp_cp|tp_ep_pp", "mixed"),
)


def group_names(labels: list[str]) -> list[GroupName]:
    return [row for row in GROUP_NAMES if any(re.fullmatch(row.pattern, label) for label in labels)]


@dataclass(frozen=True)
class SiteRule:
    """A call site's purpose. The innermost frame that matches any rule is used, with the first rule that matches."""

    pattern: str  # searched for in each frame
    purpose: str
    label: str
    kinds: tuple[str, ...] = ()  # the kinds of collective that it applies to; all if empty
    overrides_name: bool = False  # wins over the group's name, because this code reuses groups named for other axes
    is_kernel: bool = False  # matches a kernel's own name, and decides whether that kernel is communication

    def matches(self, name: str) -> bool:
        """Tells whether the pattern is in a frame or a kernel's name, as it is or demangled."""
        return any(re.search(self.pattern, form) for form in {name, demangled(name)})


def _hyper_parallel(text: str, purpose: str, label: str, kinds: tuple[str, ...] = ()) -> SiteRule:
    # Matches only under hyper_parallel/, because Megatron's expert dispatch is also in a tensor_parallel folder.
    return SiteRule(f"hyper_parallel/.*({text})", purpose, label, kinds, overrides_name="fully_shard" in text)


_FSDP = (
    r"^FSDP::|torch/distributed/(fsdp/(_fully_shard/_fsdp_(collectives|param|param_group|state)"
    r"|_flat_param|_runtime_utils)|_composable/fsdp/_fsdp_\w+)\.py\(\d+\): (?!\w*wrapper)"
)
_HSDP = "hyper_parallel/(core|platform/torch)/hsdp/"
_EXPERT_EXCHANGE = r"Ep(Dispatch|Combine)|int(ra|er)node\w*::\w*(dispatch|combine)"
_MEGATRON = "megatron/core/"
_DEEPSPEED = "deepspeed/runtime/"

SITE_RULES = (
    # HyperParallel.
    _hyper_parallel("sequence_parallel", "sp", "sequence parallel"),
    _hyper_parallel("tensor_parallel|tp_collective_lowering", "mp", "tensor parallel"),
    _hyper_parallel("context_parallel", "cp", "context parallel"),
    _hyper_parallel("expert_parallel", "ep", "expert parallel"),
    _hyper_parallel("pipeline_parallel", "pp", "pipeline p2p"),
    _hyper_parallel("clip_grad", "dp", "grad-norm all-reduce"),
    _hyper_parallel("core/fully_shard/", "op", "fsdp param all-gather", ("all_gather",)),
    _hyper_parallel("core/fully_shard/", "op", "fsdp grad reduce-scatter", ("reduce_scatter",)),
    _hyper_parallel("core/fully_shard/", "dp", "fsdp grad all-reduce", ("all_reduce",)),
    _hyper_parallel("core/fully_shard/", "dp", "fsdp grad all-to-all", ("all_to_all",)),
    _hyper_parallel("core/fully_shard/", "dp", "fsdp grad p2p", POINT_TO_POINT),
    _hyper_parallel("core/fully_shard/.*(all_?gather|unshard)", "op", "fsdp param all-gather"),
    _hyper_parallel(
        "core/fully_shard/.*(reduce_scatter|post_backward|finalize_per_param_reductions)",
        "op",
        "fsdp grad reduce-scatter",
    ),
    _hyper_parallel("core/fully_shard/", "dp", "fsdp grad unknown"),
    SiteRule(_HSDP, "op", "hsdp param all-gather", ("all_gather",), overrides_name=True),
    SiteRule(_HSDP, "op", "hsdp grad reduce-scatter", ("reduce_scatter",), overrides_name=True),
    SiteRule(_HSDP, "dp", "hsdp grad all-reduce", REDUCTIONS, overrides_name=True),
    SiteRule("hyper_parallel/trainer/", "dp", "trainer all-reduce"),
    # PyTorch.
    SiteRule(f"^{DDP_REDUCER}$|/ddp_comm_hooks/", "dp", "ddp grad all-reduce", overrides_name=True),
    SiteRule(
        r"torch/nn/parallel/distributed\.py.*(broadcast|sync)",
        "dp",
        "ddp buffer broadcast",
        ("broadcast",),
        overrides_name=True,
    ),
    SiteRule(r"^DistributedDataParallel\.forward$", "dp", "ddp buffer broadcast", ("broadcast",)),
    SiteRule(r"torch/nn/modules/_functions\.py|^SyncBatchNorm", "dp", "batch-norm sync", overrides_name=True),
    SiteRule(_FSDP, "op", "fsdp param all-gather", ("all_gather",), overrides_name=True),
    SiteRule(_FSDP, "op", "fsdp grad reduce-scatter", ("reduce_scatter",), overrides_name=True),
    SiteRule(_FSDP, "dp", "fsdp grad all-reduce", ("all_reduce",), overrides_name=True),
    SiteRule(r"/zero_redundancy_optimizer\.py", "op", "zero param broadcast", ("broadcast",), overrides_name=True),
    SiteRule(r"torch/nn/utils/clip_grad\.py|: clip_grad_norm", "dp", "grad-norm all-reduce", REDUCTIONS),
    SiteRule(r"torch/distributed/tensor/experimental/(_attention|_context_parallel/)", "cp", "context parallel"),
    SiteRule(r"torch/distributed/tensor/parallel/", "tensor", "tensor parallel"),
    SiteRule(r"torch/distributed/pipelining/schedules\.py.*_p2p$", "pp", "pipeline p2p", overrides_name=True),
    # Megatron.
    SiteRule(f"{_MEGATRON}transformer/moe/(token_dispatcher|fused_a2a)", "expert", "expert parallel"),
    SiteRule(f"{_MEGATRON}tensor_parallel/mappings", "tensor", "tensor parallel", (*REDUCTIONS, *SHARDING)),
    SiteRule(f"{_MEGATRON}tensor_parallel/(layers|cross_entropy|data)", "tensor", "tensor parallel"),
    SiteRule(f"{_MEGATRON}pipeline_parallel/p2p_communication", "pp", "pipeline p2p"),
    SiteRule(f"{_MEGATRON}distributed/finalize_model_grads.*embedding", "pp", "shared embedding all-reduce"),
    SiteRule(f"{_MEGATRON}distributed/param_and_grad_buffer", "data", "grad and param sync"),
    SiteRule(f"{_MEGATRON}optimizer/clip_grads", "dp", "grad-norm all-reduce"),
    SiteRule(
        rf"{_MEGATRON}(timers|rerun_state_machine)\.py.*: (start|stop|_get_\w+|_reduce_\w+)$", "dp", "trainer sync"
    ),
    SiteRule(r"megatron/training/training\.py", "dp", "trainer sync", ("barrier",)),
    # DeepSpeed. ZeRO-1 and -2 scatter gradients by reducing the whole tensor and keeping one shard.
    SiteRule(
        rf"{_DEEPSPEED}zero/stage(_1_and_2|3)\.py.*: (average_tensor|allreduce_bucket|__avg_scatter\w*)$",
        "op",
        "zero grad reduce-scatter",
        overrides_name=True,
    ),
    SiteRule(
        rf"{_DEEPSPEED}(zero/(partition_parameters|stage3)\.py|utils\.py.*: all_gather\w*_dp_groups$)",
        "op",
        "zero param all-gather",
        ("all_gather",),
        overrides_name=True,
    ),
    SiteRule(rf"{_DEEPSPEED}.*: \w*(overflow|grad_norm|global_norm)\w*$", "dp", "grad-norm all-reduce", REDUCTIONS),
    SiteRule(rf"{_DEEPSPEED}engine\.py.*: allreduce_bucket$", "dp", "grad all-reduce"),
    SiteRule(rf"{_DEEPSPEED}pipe/p2p\.py", "pp", "pipeline p2p", overrides_name=True),
    SiteRule(rf"{_DEEPSPEED}pipe/.*: \w*reduce_tied\w*$", "pp", "shared embedding all-reduce"),
    SiteRule(r"deepspeed/(moe/sharded_moe|module_inject/auto_ep_layer)\.py", "ep", "expert parallel", ALL_TO_ALL),
    SiteRule(r"deepspeed/sequence/layer\.py", "cp", "context parallel", ALL_TO_ALL),
    SiteRule(r"deepspeed/module_inject/layers\.py", "tensor", "tensor parallel"),
    # Trainers' own collectives. Only these functions are listed, since their other frames enclose the whole model.
    SiteRule(r"lightning/(\w+/)?strategies/.*: (barrier|broadcast|reduce|all_gather)$", "dp", "trainer sync"),
    SiteRule(r"lightning/.*: _broadcast_sigterm_tensor$", "dp", "trainer sync"),
    SiteRule(r"accelerate/utils/operations\.py.*: (_gpu_\w+|reduce|broadcast_object_list)$", "dp", "trainer sync"),
    SiteRule(r"accelerate/(state\.py.*: wait_for_everyone|utils/random\.py.*: synchronize_\w+)$", "dp", "trainer sync"),
    # Kernels whose name shows their purpose.
    SiteRule("(dpsk::ep|deep_ep)::.*pp_(send|recv)", "pp", "pipeline p2p"),
    SiteRule("(dpsk::ep|deep_ep)::", "ep", "expert parallel"),
    SiteRule(_EXPERT_EXCHANGE, "ep", "expert parallel", is_kernel=True),
    SiteRule(EXPERT_KERNEL, "ep", "expert parallel", overrides_name=True, is_kernel=True),
    SiteRule(TENSOR_PARALLEL_KERNEL, "tensor", "overlapped tensor parallel", overrides_name=True, is_kernel=True),
)
