"""The functions in which frameworks update their weights and declare their layout. To add a framework, add rows here.

A target is `module:name`. It is patched only in a job that imports the module, and skipped in a release that lacks it.
If the framework names its process groups in a new way, also add those names to `analysis/rules.py`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from proflaunch.hook.patches import After, Before, Patches

_MEGATRON_OPTIMIZERS = "megatron.core.optimizer.optimizer"
_MEGATRON_SCHEDULES = "megatron.core.pipeline_parallel.schedules"
_DEEPSPEED_UPDATE = "deepspeed.runtime.engine:DeepSpeedEngine._take_model_step"

# Each runs once an iteration, however many torch optimizers it steps: none, if fp16 has overflowed.
UPDATES = (
    "torch.amp.grad_scaler:GradScaler.step",
    "torch_npu.npu.amp.grad_scaler:GradScaler.step",
    _DEEPSPEED_UPDATE,
    f"{_MEGATRON_OPTIMIZERS}:ChainedOptimizer.step",
    f"{_MEGATRON_OPTIMIZERS}:MixedPrecisionOptimizer.step",
    f"{_MEGATRON_OPTIMIZERS}:FP32Optimizer.step",
    "megatron.core.optimizer.layer_wise_optimizer:LayerWiseDistributedOptimizer.step",
    "megatron.core.optimizer.optimizer_cuda_graph:OptimizerCudaGraphWrapper.__call__",
    "torchtitan.components.optimizer:OptimizersContainer.step",
    "torchtitan.components.optim:Optim.step",
)

# Other functions that count as the optimizer's pass.
OPTIMIZER_WORK = (
    # clip_grad_norm_ is often imported by name, but it looks these up at each call.
    "torch.nn.utils.clip_grad:_get_total_norm",
    "torch.nn.utils.clip_grad:_clip_grads_with_norm_",
    "torch.amp.grad_scaler:GradScaler.unscale_",
    "torch.distributed.fsdp:FullyShardedDataParallel.clip_grad_norm_",
    f"{_MEGATRON_OPTIMIZERS}:ChainedOptimizer.zero_grad",
    "megatron.core.distributed:DistributedDataParallel.zero_grad_buffer",
    "torchtitan.distributed.utils:clip_grad_norm_",
)


class DeclaredLayout(NamedTuple):
    dims: dict[str, int]  # MB counts this call's micro-batches, since a step may make several calls
    groups: tuple[tuple[str, Any], ...] = ()  # labels that analysis/rules.py knows, with their groups or None
    pipeline: Any = None  # the group that has one rank for each stage


def _torch_schedule(schedule: Any, /, *_: Any, **_kwargs: Any) -> DeclaredLayout | None:
    if not schedule._has_backward:
        return None  # an evaluation
    stages = getattr(schedule, "_stages", None) or [schedule._stage]
    dims = {"PP": stages[0].group_size, "VPP": len(stages), "MB": schedule._n_microbatches}
    return DeclaredLayout(dims, pipeline=stages[0].group or dist.group.WORLD)


def _hyper_parallel_schedule(schedule: Any, /, *_: Any, **_kwargs: Any) -> DeclaredLayout | None:
    names = {"PP": "real_stage_num", "VPP": "n_local_stages", "MB": "micro_batch_num"}
    dims = {name: value for name, field in names.items() if isinstance(value := getattr(schedule, field, None), int)}
    return DeclaredLayout(dims) if torch.is_grad_enabled() else None  # or else an evaluation


def _megatron_loop(*_: Any, **call: Any) -> DeclaredLayout | None:
    # Without a pipeline its micro_batch_size is unused, and callers pass anything.
    return None if call.get("forward_only") else DeclaredLayout({"MB": call["num_microbatches"]})


def _megatron_pipeline(*_: Any, **call: Any) -> DeclaredLayout | None:
    chunks = len(call["model"]) if isinstance(call["model"], list) else 1
    dims = {"MB": call["num_microbatches"], "MBS": call["micro_batch_size"], "VPP": chunks}
    return None if call.get("forward_only") else DeclaredLayout(dims)


def _deepspeed_backward(engine: Any, /, *_: Any, **_kwargs: Any) -> DeclaredLayout | None:
    # The engine's configuration has the accumulation too, but trainers override it, so calls are counted.
    return None if engine.pipeline_parallelism else DeclaredLayout({"MB": 1})


def _deepspeed_update(engine: Any, /, *_: Any, **_kwargs: Any) -> DeclaredLayout:
    mpu = engine.mpu
    groups = [
        ("deepspeed_data", engine.data_parallel_group),
        ("deepspeed_data", getattr(engine, "seq_data_parallel_group", None)),
        ("deepspeed_sequence", getattr(engine, "seq_parallel_group", None)),
        *(("deepspeed_expert", group) for group in engine.expert_parallel_group.values()),
        *(("deepspeed_data", group) for group in engine.expert_data_parallel_group.values()),
    ]
    if not engine.pipeline_parallelism:
        tensor = mpu.get_model_parallel_group() if engine.mp_world_size > 1 else None
        return DeclaredLayout({}, (*groups, ("deepspeed_tensor", tensor)))
    groups += [("deepspeed_pipeline", mpu.pp_proc_group), ("deepspeed_tensor", mpu.slice_proc_group)]
    return DeclaredLayout({"MB": engine.micro_batches, "VPP": 1}, tuple(groups), mpu.pp_proc_group)


# torchtitan's loss runs a backward pass for each chunk, so calls are counted. With a pipeline, torch's schedule counts.
def _torchtitan_micro_batch(trainer: Any, /, *_: Any, **_kwargs: Any) -> DeclaredLayout | None:
    return None if trainer.parallel_dims.pp_enabled else DeclaredLayout({"MB": 1})


def _torchtitan_micro_batches(engine: Any, /, *_: Any, **call: Any) -> DeclaredLayout | None:
    return None if engine.parallelism_context.pp_enabled else DeclaredLayout({"MB": len(call["microbatch_groups"])})


# Each reader gets the arguments of the call.
DECLARED_LAYOUTS: dict[str, Callable[..., DeclaredLayout | None]] = {
    "torch.distributed.pipelining.schedules:PipelineScheduleSingle.step": _torch_schedule,
    "torch.distributed.pipelining.schedules:PipelineScheduleMulti.step": _torch_schedule,
    "hyper_parallel.core.pipeline_parallel.scheduler:PipelineScheduleRuntime.run": _hyper_parallel_schedule,
    f"{_MEGATRON_SCHEDULES}:forward_backward_no_pipelining": _megatron_loop,
    f"{_MEGATRON_SCHEDULES}:forward_backward_pipelining_without_interleaving": _megatron_pipeline,
    f"{_MEGATRON_SCHEDULES}:forward_backward_pipelining_with_interleaving": _megatron_pipeline,
    "deepspeed.runtime.engine:DeepSpeedEngine.backward": _deepspeed_backward,
    _DEEPSPEED_UPDATE: _deepspeed_update,
    "torchtitan.trainer:Trainer.forward_backward_step": _torchtitan_micro_batch,
    "torchtitan.training_engine:TrainingEngine.forward_backward": _torchtitan_micro_batches,
}


def watch(patches: Patches, target: str, before: Before, after: After | None = None) -> None:
    """Patches the target as soon as the job imports its module."""
    patches.when_imported(target.partition(":")[0], lambda _module: watch_if_imported(patches, target, before, after))


def watch_if_imported(patches: Patches, target: str, before: Before, after: After | None = None) -> None:
    module, _, qualified = target.partition(":")
    owner, name = find_owner(module, qualified)
    if owner is not None:
        patches.around(owner, name, before, after, optional=True)


def watch_again(patches: Patches, target: str, before: Before, after: After | None = None) -> None:
    """Patches the target again if it was replaced after its import, as MindSpeed replaces Megatron's functions."""
    module, _, qualified = target.partition(":")
    owner, name = find_owner(module, qualified)
    if owner is not None and not patches.is_in_place(owner, name):
        patches.around(owner, name, before, after, optional=True)


def find_owner(module: str, qualified: str) -> tuple[Any, str]:
    """Returns the module or class that holds `Class.method` or `function` (None if absent), and the last name."""
    *path, name = qualified.split(".")
    return functools.reduce(lambda parent, part: getattr(parent, part, None), path, sys.modules.get(module)), name
