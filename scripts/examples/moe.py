"""A mixture of experts, one expert on each rank. Each expert picks the tokens that score highest for it."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from transformer import (
    AllToAll,
    FeedForward,
    Transformer,
    argument_parser,
    average_gradients,
    plain_step,
    start,
    train,
)


class Experts(nn.Module):
    def __init__(self, width, group):
        super().__init__()
        self.group = group
        self.router = nn.Linear(width, group.size(), bias=False)
        self.expert = FeedForward(width)

    def forward(self, x):
        tokens = x.flatten(0, 1)
        weights, chosen = self.router(tokens).softmax(-1).T.topk(len(tokens) // self.group.size())
        answers = AllToAll.apply(self.expert(AllToAll.apply(tokens[chosen], self.group)), self.group)
        weighted = (answers * weights.unsqueeze(-1)).flatten(0, 1)
        return torch.zeros_like(tokens).index_add(0, chosen.flatten(), weighted).view_as(x)


args = argument_parser(__doc__).parse_args()
device = start()
group = init_device_mesh(device.type, (dist.get_world_size(),), mesh_dim_names=("ep",)).get_group()
model = Transformer(args)
for layer in model.layers.values():
    layer.feed_forward = Experts(args.width, group)
model.to(device)
shared = [parameter for name, parameter in model.named_parameters() if ".expert." not in name]


def forward_and_backward(tokens, targets):
    loss = plain_step(model)(tokens, targets)
    average_gradients(shared, group)
    return loss


train(args, model.parameters(), forward_and_backward, device, dist.get_rank())
dist.destroy_process_group()
