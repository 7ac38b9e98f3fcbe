"""A step has 2 matrix products forward and 3 backward, an all-reduce on `tp`, and a gather and a scatter on `dp`."""

import argparse

import torch
import torch.distributed as dist
import torch_npu
from torch.distributed.device_mesh import DeviceMesh

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=13)
parser.add_argument("--patch", default="", help="Python that changes torch_npu before training")
parser.add_argument("--own-profiler", nargs=2, metavar=("FOLDER", "SKIP"))
args = parser.parse_args()
api = torch_npu.profiler
exec(args.patch)

dist.init_process_group("gloo")
world = dist.get_world_size()
groups = {"dp": dist.new_group(), "tp": dist.new_subgroups(1)[0]}
for name, group in groups.items():
    DeviceMesh.from_group(group, "cpu", mesh_dim_names=(name,))
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
own = None
if args.own_profiler:
    schedule = api.schedule(wait=0, warmup=1, active=1, repeat=1, skip_first=int(args.own_profiler[1]))
    own = api.profile(
        schedule=schedule, on_trace_ready=api.tensorboard_trace_handler(args.own_profiler[0], None, False)
    )
    own.start()

for _ in range(args.steps):
    shards = [torch.zeros(1024) for _ in range(world)]
    dist.all_gather(shards, torch.ones(1024), group=groups["dp"])
    output = model(torch.ones(4, 8))
    dist.all_reduce(torch.ones(1024), group=groups["tp"])
    output.sum().backward()
    dist.reduce_scatter(torch.zeros(1024), shards, group=groups["dp"])
    optimizer.step()
    if own:
        own.step()
dist.destroy_process_group()
print("trained")
