"""Context parallelism: each rank holds a slice of the sequence, and trades it for a slice of the heads."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from transformer import AllToAll, Attention, Transformer, argument_parser, plain_step, start, train

HEADS, SEQUENCE = 1, 2


def trade(x, split, join):
    return torch.cat(AllToAll.apply(torch.stack(x.chunk(group.size(), split)), group).unbind(), join)


class SplitAttention(Attention):
    def attend(self, *projections):
        whole_sequence = (trade(each, split=HEADS, join=SEQUENCE) for each in projections)
        return trade(super().attend(*whole_sequence), split=SEQUENCE, join=HEADS)


args = argument_parser(__doc__).parse_args()
device = start()
group = init_device_mesh(device.type, (dist.get_world_size(),), mesh_dim_names=("cp",)).get_group()
model = Transformer(args)
for layer in model.layers.values():
    layer.attention = SplitAttention(args.width)
model = DistributedDataParallel(model.to(device))


def forward_and_backward(tokens, targets):
    return plain_step(model)(*(each.chunk(group.size(), 1)[group.rank()] for each in (tokens, targets)))


train(args, model.parameters(), forward_and_backward, device)
dist.destroy_process_group()
