"""Data parallelism with gradient accumulation."""

from contextlib import nullcontext

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformer import Transformer, argument_parser, loss_of, start, train

parser = argument_parser(__doc__)
parser.add_argument("--accumulate", type=int, default=2)
args = parser.parse_args()
device = start()
model = DistributedDataParallel(Transformer(args).to(device))


def forward_and_backward(tokens, targets):
    for index, (inputs, wanted) in enumerate(zip(tokens.split(args.batch), targets.split(args.batch), strict=True)):
        with model.no_sync() if index < args.accumulate - 1 else nullcontext():
            loss = loss_of(model(inputs), wanted) / args.accumulate
            loss.backward()
    return loss


train(args, model.parameters(), forward_and_backward, device, dist.get_rank(), args.accumulate)
dist.destroy_process_group()
