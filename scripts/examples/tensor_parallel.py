"""Data x tensor parallelism, with or without sequence parallelism."""

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from transformer import Transformer, argument_parser, average_gradients, plain_step, start, train

parser = argument_parser(__doc__)
parser.add_argument("--tp", type=int, default=2)
parser.add_argument("--sequence-parallel", action="store_true")
args = parser.parse_args()
device = start()
mesh = init_device_mesh(device.type, (dist.get_world_size() // args.tp, args.tp), mesh_dim_names=("dp", "tp"))
model = Transformer(args).to(device)

between_layers = Shard(1) if args.sequence_parallel else Replicate()
plan = {
    f"layers.*.{name}": ColwiseParallel()
    for name in ("attention.query", "attention.key", "attention.value", "feed_forward.up")
}
plan |= {
    f"layers.*.{name}": RowwiseParallel(output_layouts=between_layers)
    for name in ("attention.out", "feed_forward.down")
}
if args.sequence_parallel:
    gather = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
    plan |= {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "layers.*.*_norm": SequenceParallel(),
        "layers.*.attention": gather,
        "layers.*.feed_forward": gather,
        "norm": SequenceParallel(),
        "head": ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
parallelize_module(model, mesh["tp"], plan)


def forward_and_backward(tokens, targets):
    loss = plain_step(model)(tokens, targets)
    average_gradients(list(model.parameters()), mesh.get_group("dp"))
    return loss


train(args, model.parameters(), forward_and_backward, device, mesh.get_local_rank("dp"))
dist.destroy_process_group()
