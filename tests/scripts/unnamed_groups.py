"""Data x tensor parallelism written by hand on groups from new_group, which have no names."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts" / "examples"))
from transformer import Transformer, argument_parser, average_gradients, plain_step, start, train


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.clone()
        dist.all_reduce(x, group=tensor_group)
        return x

    @staticmethod
    def backward(ctx, gradient):
        return SumOverRanks.apply(gradient)


args = argument_parser(__doc__).parse_args()
device = start()
rank = dist.get_rank()
tensor_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
data_group = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
model = Transformer(args).to(device)
for layer in model.layers.values():
    layer.feed_forward.register_forward_hook(lambda _module, _inputs, output: SumOverRanks.apply(output))


def forward_and_backward(tokens, targets):
    loss = plain_step(model)(tokens, targets)
    average_gradients(list(model.parameters()), data_group)
    return loss


train(args, model.parameters(), forward_and_backward, device, rank // 2)
dist.destroy_process_group()
