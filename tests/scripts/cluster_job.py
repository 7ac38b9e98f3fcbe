"""A small data-parallel job to which things can be made to happen."""

import argparse
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=13)
parser.add_argument("--pause-at", type=int, help="wait at this step for the file `resume`")
parser.add_argument("--deadlock-at", type=int, help="each rank waits for a message that never comes")
parser.add_argument("--fail", help="RANK:STEP:STATUS, in the first attempt only")
parser.add_argument("--child", action="store_true", help="start a process that ignores SIGTERM")
parser.add_argument("--handle-usr1", action="store_true")
parser.add_argument("--handle-term", action="store_true", help="checkpoint, then die of the signal")
parser.add_argument("--large-file-mb", type=int, help="put it beside the rank's trace, at the end")
parser.add_argument("--slow-profiler", action="store_true", help="on rank 0, stopping takes 1 s and exporting 8 s")
parser.add_argument("--stages", type=int, help="declare a mesh whose pipelines are runs of neighbouring ranks")
parser.add_argument("--hf-token")
args = parser.parse_args()

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
group = dist.new_group(timeout=timedelta(seconds=6)) if args.slow_profiler else None
Path(f"rank_{rank}.pid").write_text(str(os.getpid()))
if args.stages:
    from torch.distributed.device_mesh import init_device_mesh  # not in torch 2.1

    mesh = init_device_mesh("cpu", (size // args.stages, args.stages), mesh_dim_names=("dp", "pp"))
if args.child:
    Path(f"child_{rank}.pid").write_text(str(subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"]).pid))
if args.handle_usr1:
    signal.signal(signal.SIGUSR1, lambda *_: print(f"rank {rank} checkpoints", flush=True))


def checkpoint_and_die(number, _frame):
    signal.signal(number, signal.SIG_DFL)
    print("checkpointed", flush=True)
    os.kill(os.getpid(), number)


if args.handle_term:
    signal.signal(signal.SIGTERM, checkpoint_and_die)


def slowed(method, seconds):
    return lambda *arguments: (time.sleep(seconds), method(*arguments))[1]


if args.slow_profiler and rank == 0:
    profile = torch.profiler.profile
    profile.stop_trace = slowed(profile.stop_trace, 1)
    profile.export_chrome_trace = slowed(profile.export_chrome_trace, 8)

model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64), process_group=group)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(args.steps):
    if args.fail and args.fail.startswith(f"{rank}:{step}:") and not Path("failed").exists():
        Path("failed").touch()
        sys.exit(int(args.fail.split(":")[2]))
    if step in (args.pause_at, args.deadlock_at):
        Path(f"paused_{rank}").touch()
    while step == args.pause_at and not Path("resume").exists():
        time.sleep(0.02)
    if step == args.deadlock_at:
        dist.recv(torch.zeros(1), (rank + 1) % size)
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
if args.large_file_mb:
    (folder,) = Path().glob(f"spool/*/attempt_0/rank_{rank}")
    (folder / "large.bin").write_bytes(os.urandom(args.large_file_mb << 20))
dist.barrier()
print("finished")
dist.destroy_process_group()
