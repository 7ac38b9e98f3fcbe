import torch
import torch.distributed as dist


def unshard(shard, group):
    dist.all_gather_into_tensor(torch.empty(group.size() * len(shard)), shard, group=group)
