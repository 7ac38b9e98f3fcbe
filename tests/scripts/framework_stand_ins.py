"""Uses stand-ins for HyperParallel's mesh and schedule, MindSpeed's update, and NCCL's and HCCL's batches."""

import sys
from types import SimpleNamespace

import hyper_parallel
import torch
import torch.distributed as dist
from hyper_parallel.core.pipeline_parallel.scheduler import PipelineScheduleRuntime
from megatron.core.optimizer.optimizer import ChainedOptimizer


class ProcessGroupHCCL:
    def batch_isend_irecv(self, operations, tensors, peers):
        return None


def replaced_step(self):
    """Never calls the function that it replaces. As after an overflow, it skips one update."""
    for optimizer in self.optimizers if iteration != 1 else ():
        optimizer.step()
    with torch.profiler.record_function(f"end of update {iteration}"):
        pass


def get_backend(group, device, original=dist.ProcessGroup._get_backend):
    return hccl if device.type == "npu" and group is ring else original(group, device)


def batch(*calls):
    ring._start_coalescing(torch.device("cpu"))
    works = [call(torch.ones(size), peer, ring) for call, size in calls]
    ring._end_coalescing(torch.device("cpu"))
    for work in works:
        work.wait()


dist.init_process_group("gloo")
peer = 1 - dist.get_rank()
asked_mesh = hyper_parallel.DeviceMesh((1, 2), ("dp", "tp"))
tensor_group, ring = asked_mesh.get_group("tp"), dist.new_group([0, 1])
hccl = ProcessGroupHCCL()
torch.utils.rename_privateuse1_backend("npu")
sys.modules["torch_npu"] = SimpleNamespace()
dist.ProcessGroup._get_backend = get_backend
dist.ProcessGroup._start_coalescing = dist.ProcessGroup._end_coalescing = lambda _group, _device: None
ChainedOptimizer.step = replaced_step

chunks = [torch.nn.Linear(4, 4) for _ in range(2)]
schedule = PipelineScheduleRuntime(chunks, micro_batch_num=4, real_stage_num=2)
update = ChainedOptimizer([torch.optim.SGD(chunk.parameters(), lr=0.1) for chunk in chunks])
for iteration in range(5):  # noqa: B007
    schedule.run(torch.ones(3, 4))
    with torch.no_grad():
        schedule.run(torch.ones(3, 4))
    dist.all_gather_into_tensor(torch.empty(2000), torch.ones(1000), group=tensor_group)
    batch((dist.isend, 300), (dist.irecv, 300))
    batch()
    hccl.batch_isend_irecv(["isend", "irecv"], [torch.ones(500), torch.ones(500)], [peer, peer])
    update.step()
dist.destroy_process_group()
print("groups of the mesh:", *asked_mesh.groups)
