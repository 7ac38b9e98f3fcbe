"""Data parallelism with a fault to find: every step builds its attention mask in Python. `--fixed` mends that."""

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from transformer import Attention, Transformer, argument_parser, plain_step, start, train

parser = argument_parser(__doc__)
parser.add_argument("--fixed", action="store_true", help="build the mask with one torch call")
parser.set_defaults(steps=30, batch=1, length=768, width=64, layers=1)
args = parser.parse_args()
device = start()


def causal_mask(length):
    if args.fixed:
        return torch.ones(length, length, dtype=torch.bool).tril()
    mask = np.zeros((length, length), bool)
    for query in range(length):
        for key in range(length):
            mask[query, key] = key <= query
    return torch.from_numpy(mask)


def attend(self, query, key, value):
    return F.scaled_dot_product_attention(query, key, value, causal_mask(args.length).to(device))


Attention.attend = attend
model = DistributedDataParallel(Transformer(args).to(device))
train(args, model.parameters(), plain_step(model), device, dist.get_rank())
dist.destroy_process_group()
