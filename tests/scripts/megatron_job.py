"""A tiny GPT from megatron-core, with its own groups, layers, DDP wrapper, schedules and optimizers."""

import argparse

import torch
from lateness import ACCUMULATE, BATCH, RANK, STEPS, plant_delay
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.moe import moe_utils, token_dispatcher

import cuda_as_cpu  # noqa: F401  # isort: skip

LENGTH, VOCABULARY, OVERFLOWING_STEP = 8, 64, 4

parser = argparse.ArgumentParser()
for degree in ("--tp", "--pp", "--vpp", "--ep"):
    parser.add_argument(degree, type=int, default=1)
for flag in ("--distributed-optimizer", "--fp16", "--recompute"):
    parser.add_argument(flag, action="store_true")
parser.add_argument("--late-rank", type=int, default=1)
args = parser.parse_args()

moe_utils.te_general_gemm = None  # left undefined where Transformer Engine is missing
token_dispatcher.maybe_move_tensor_to_cpu = lambda tensor, as_numpy=False, **_: (
    tensor.numpy() if as_numpy and tensor is not None else tensor  # its own converts only CUDA tensors
)
torch.distributed.init_process_group("gloo")
degrees = {
    "tensor_model_parallel_size": args.tp,
    "pipeline_model_parallel_size": args.pp,
    "virtual_pipeline_model_parallel_size": args.vpp if args.vpp > 1 else None,
    "expert_model_parallel_size": args.ep,
}
parallel_state.initialize_model_parallel(**degrees)
torch.manual_seed(0)
tensor_parallel.model_parallel_cuda_manual_seed(0)
dtype = torch.half if args.fp16 else torch.float
experts = {"num_moe_experts": 2, "moe_token_dispatcher_type": "alltoall", "add_bias_linear": False}
recompute = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
config = TransformerConfig(
    num_layers=args.pp * args.vpp,
    hidden_size=32,
    num_attention_heads=2,
    use_cpu_initialization=True,
    fp16=args.fp16,
    params_dtype=dtype,
    pipeline_dtype=dtype,
    deallocate_pipeline_outputs=True,  # so that the schedule calls the autograd engine itself
    finalize_model_grads_func=finalize_model_grads,
    **degrees | (experts if args.ep > 1 else {}) | (recompute if args.recompute else {}),
)


def build_chunk(index):
    place = {"vp_stage": index if args.vpp > 1 else None}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
        VOCABULARY,
        LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, **place),
        post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, **place),
        share_embeddings_and_output_weights=True,
        **place,
    )
    if index == 0:
        plant_delay(model, args.late_rank)
    sharding = DistributedDataParallelConfig(use_distributed_optimizer=args.distributed_optimizer)
    return DistributedDataParallel(config, sharding, Float16Module(config, model) if args.fp16 else model)


def forward_step(_batches, model):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), generator=data)
    mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    scale = torch.inf if args.fp16 and step == OVERFLOWING_STEP else 1
    losses = model(tokens, torch.arange(LENGTH).expand(BATCH, -1), mask, labels=tokens)
    return losses, lambda losses: (losses.mean() * scale, losses.mean().item())


chunks = [build_chunk(index) for index in range(args.vpp)]
precision = {"fp16": args.fp16, "params_dtype": dtype, "initial_loss_scale": 16.0}
optimizer = get_megatron_optimizer(
    OptimizerConfig(lr=1e-3, use_distributed_optimizer=args.distributed_optimizer, **precision), chunks
)
config.grad_scale_func = optimizer.scale_loss
data = torch.Generator().manual_seed(parallel_state.get_data_parallel_rank())
job = {"forward_step_func": forward_step, "model": chunks, "seq_length": LENGTH, "micro_batch_size": BATCH}
skipped = 0
for step in range(STEPS):  # noqa: B007
    for chunk in chunks:
        chunk.zero_grad_buffer()
    optimizer.zero_grad()
    losses = get_forward_backward_func()(data_iterator=[None] * args.vpp, num_microbatches=ACCUMULATE, **job)
    skipped += not optimizer.step()[0]
if torch.distributed.get_world_size() - 1 == RANK:
    print(f"loss {losses[-1]!r}, skipped {skipped}")
torch.distributed.barrier()
