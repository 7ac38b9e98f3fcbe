"""A small model under DeepSpeed's engine, on its CPU accelerator."""

import argparse

import deepspeed
import torch
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import PipelineModule
from lateness import ACCUMULATE, BATCH, RANK, STEPS, plant_delay
from torch import nn

WIDTH, OVERFLOWING_STEP = 48, 4

parser = argparse.ArgumentParser()
parser.add_argument("shape", choices=["plain", "fp16", "experts", "pipeline"])
parser.add_argument("--stage", type=int, default=0)
parser.add_argument("--local_rank")
args = parser.parse_args()


def block():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.moe = MoE(WIDTH, block(), num_experts=2, ep_size=2, use_rts=False, min_capacity=2)

    def forward(self, inputs):
        return self.moe(inputs)[0]


deepspeed.get_accelerator().is_fp16_supported = lambda: True  # it asks for fp16 instructions, which torch can emulate
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
layers = [block(), Experts() if args.shape == "experts" else block()]
if args.shape == "pipeline":
    model = PipelineModule(layers, num_stages=2, loss_fn=nn.functional.mse_loss, partition_method="uniform")
    plant_delay(layers[0], rank=0)
else:
    model = nn.Sequential(*layers)
    plant_delay(model)
# Two groups, for each of which ZeRO steps torch's optimizer.
groups = [{"params": [each for each in model.parameters() if each.dim() == rank], "name": str(rank)} for rank in (1, 2)]
config = {
    "train_micro_batch_size_per_gpu": BATCH,
    "gradient_accumulation_steps": ACCUMULATE,
    "gradient_clipping": 1.0,
    "zero_optimization": {"stage": args.stage, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": 10_000},
    "fp16": {"enabled": args.shape == "fp16", "initial_scale_power": 4},
}
optimizer = torch.optim.AdamW(split_params_into_different_moe_groups_for_optimizer(groups))
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

torch.manual_seed(RANK)
for step in range(STEPS):
    batches = torch.randn(ACCUMULATE, 2, BATCH, WIDTH, dtype=torch.half if args.shape == "fp16" else torch.float)
    if args.shape == "pipeline":
        loss = engine.train_batch(iter(map(tuple, batches)))
        continue
    for inputs, targets in batches:
        loss = nn.functional.mse_loss(engine(inputs), targets)
        engine.backward(loss * torch.inf if args.shape == "fp16" and step == OVERFLOWING_STEP else loss)
        engine.step()
if RANK == 0:
    print(f"loss {loss.item()!r}, skipped {engine.skipped_steps}")
