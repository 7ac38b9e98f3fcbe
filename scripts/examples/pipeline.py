"""Pipeline parallelism: one stage on each rank, or two when the schedule interleaves."""

import torch.distributed as dist
from torch.distributed import pipelining
from transformer import Transformer, argument_parser, loss_of, start, train

SCHEDULES = {
    "1f1b": (pipelining.Schedule1F1B, 1),
    "interleaved": (pipelining.ScheduleInterleaved1F1B, 2),
    "zero-bubble": (pipelining.ScheduleInterleavedZeroBubble, 2),
}

parser = argument_parser(__doc__)
parser.add_argument("--schedule", choices=SCHEDULES, default="1f1b")
parser.add_argument("--micro-batches", type=int, default=4)
parser.add_argument("--first-stage-layers", type=int, help="an uneven split (default: an equal share)")
args = parser.parse_args()
device = start()
rank, ranks = dist.get_rank(), dist.get_world_size()
schedule_type, stages_per_rank = SCHEDULES[args.schedule]
stage_count = ranks * stages_per_rank
if args.layers < stage_count:
    parser.error(f"{stage_count} stages need at least --layers {stage_count}")

first = args.first_stage_layers or args.layers // stage_count
edges = [0, *(first + index * (args.layers - first) // max(1, stage_count - 1) for index in range(stage_count))]
stages = []
for index in range(rank, stage_count, ranks):
    layers = range(edges[index], edges[index + 1])
    stages.append(pipelining.PipelineStage(Transformer(args, layers).to(device), index, stage_count, device))
schedule = schedule_type(stages if stages_per_rank > 1 else stages[0], args.micro_batches, loss_fn=loss_of)


def forward_and_backward(tokens, targets):
    losses = []
    schedule.step(*([tokens] if rank == 0 else []), target=targets, losses=losses)
    return losses[-1] if losses else None


parameters = [parameter for stage in stages for parameter in stage.submod.parameters()]
train(args, parameters, forward_and_backward, device, micro_batches=args.micro_batches)
dist.destroy_process_group()
