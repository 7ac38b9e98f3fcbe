"""Prints all that a script can see of how it was started, trains in a chosen way, and prints the loss."""

import sys

TORCH_CAME_EARLY = "torch" in sys.modules

import atexit  # noqa: E402
import importlib  # noqa: E402
import os  # noqa: E402
import pickle  # noqa: E402

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * 4

    def __getitem__(self, index):
        return torch.full((8,), index / 32)


def describe():
    main = sys.modules["__main__"]
    print(sys.argv, sys.orig_argv[1:], sys.path, os.getcwd(), TORCH_CAME_EARLY)
    print(__name__, __file__, __package__, __spec__ and __spec__.name, type(main.__loader__).__name__)
    print(sorted(vars(main)), vars(main) is globals(), type(__builtins__).__name__)
    print(sorted(os.environ.keys() - {"_"}))
    atexit.register(lambda: print(len(pickle.dumps(Samples()))))


def break_the_hook(where):
    def broken(*_args, **_kwargs):
        raise ZeroDivisionError("planted fault")

    for place in where.split(","):
        module, *path, name = place.split(".")
        if "proflaunch" in sys.modules:
            owner = importlib.import_module(f"proflaunch.hook.capture.{module}")
            setattr(getattr(owner, path[0]) if path else owner, name, broken)


def train(way="plain", detail=""):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.Linear(16, 8))
    if way == "compiled":
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=("tp",))
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    elif way != "compiled_step":
        model = nn.parallel.DistributedDataParallel(model)
    if way == "fault":
        break_the_hook(detail)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    workers = {"num_workers": 1, "multiprocessing_context": detail} if way == "workers" else {}

    def loss_of(batch):
        return model(batch).square().mean()

    def step(batch):
        loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    if way == "compiled":
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    elif way == "compiled_step":
        loss_of = torch.compile(loss_of, fullgraph=True, backend="aot_eager")
        optimizer.step = torch.compile(optimizer.step, backend="aot_eager")
    profiler = None
    if way == "own_profiler":
        profiler = torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=int(detail), warmup=1, active=1, repeat=1)
        )
        profiler.start()
    for index, batch in enumerate(torch.utils.data.DataLoader(Samples(), batch_size=4, **workers)):
        if index == 2 and way.startswith("compiled"):
            torch._dynamo.config.error_on_recompile = True
        loss = step(batch)
        if profiler:
            profiler.step()
    if profiler:
        profiler.stop()
        print("own profile:", sum(event.name == "aten::addmm" for event in profiler.events()))
    if dist.get_rank() == 0:
        print(f"loss {loss.item()!r}")
    dist.barrier()
    return model


if __name__ == "__main__":
    if os.environ["RANK"] == "0":
        describe()
    kept_until_exit = train(*sys.argv[1:3])
    dist.destroy_process_group()
