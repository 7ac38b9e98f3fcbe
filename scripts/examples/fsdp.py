"""Fully sharded data parallelism (FSDP2) with activation checkpointing."""

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformer import Transformer, argument_parser, plain_step, start, train

parser = argument_parser(__doc__)
parser.add_argument("--no-checkpoint", action="store_true")
args = parser.parse_args()
device = start()
mesh = init_device_mesh(device.type, (dist.get_world_size(),))
model = Transformer(args, checkpointed=not args.no_checkpoint).to(device)
for module in (*model.layers.values(), model):
    fully_shard(module, mesh=mesh)

train(args, model.parameters(), plain_step(model), device, dist.get_rank())
dist.destroy_process_group()
