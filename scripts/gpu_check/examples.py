"""Checks that the examples' steps are split rightly on a GPU."""

from functools import partial
from statistics import median
from typing import NamedTuple

from gpu_check import EXAMPLES, require
from gpu_check.machine import Machine
from gpu_check.running import Job, Run

_DELAY_MS = 300
_TOLERANCE_MS = 75  # ranks that share a GPU take turns on it, which adds waits of its own
_FIRST_LATE_STEP = 8
_SMALL = ("--steps=13", "--width=64", "--length=16", "--layers=2")


class _Example(NamedTuple):
    name: str
    oldest_torch: tuple[int, int]
    column: str
    dimension: str
    runs_alone: bool = False


_EXAMPLES = (
    _Example("ddp", (2, 1), "dp_wait", "DP", runs_alone=True),
    _Example("fsdp", (2, 6), "op_wait", "OP", runs_alone=True),
    _Example("tensor_parallel", (2, 5), "mp_wait", "MP"),
    _Example("pipeline", (2, 6), "pp_wait", "PP"),
    _Example("moe", (2, 4), "ep_wait", "EP"),
    _Example("context_parallel", (2, 4), "cp_wait", "CP"),
)


def jobs(machine: Machine) -> list[Job]:
    usable = [each for each in _EXAMPLES if each.oldest_torch <= machine.torch_release]
    return [*(_one_rank(each, machine) for each in usable if each.runs_alone), *map(_two_ranks, usable)]


def unlisted(machine: Machine) -> list[str]:
    too_new = [each for each in _EXAMPLES if each.oldest_torch > machine.torch_release]
    return [f"{each.name}, which needs torch {each.oldest_torch[0]}.{each.oldest_torch[1]}" for each in too_new]


def _one_rank(example: _Example, machine: Machine) -> Job:
    name, preset = f"{example.name}_1_rank", "+profile=cpu" if machine.stand_in else "+profile=cuda"
    checks = {name: partial(_passes_are_split, example)}
    return Job(name, EXAMPLES / f"{example.name}.py", checks, _SMALL, (preset,), uses_stand_in=False)


def _two_ranks(example: _Example) -> Job:
    name = f"{example.name}_2_ranks"
    return Job(
        name,
        EXAMPLES / f"{example.name}.py",
        {name: partial(_delay_is_on_its_axis, example)},
        arguments=(*_SMALL, "--slow-rank=0", f"--delay-ms={_DELAY_MS}", f"--delay-from={_FIRST_LATE_STEP}"),
        overrides=("profile.skip_first=2", "profile.active=10"),
        ranks=2,
        uses_stand_in=False,
    )


def _passes_are_split(example: _Example, run: Run) -> str:
    seen = run.require_steps(9, 10, 11)
    run.require_kernels()
    mean = run.summary["mean"]
    for column in ("comp_fw", "comp_bw", "comp_opt"):
        require(mean[column] > 0, f"{column} is 0")
    require((mean["comp_rec"] > 0) == (example.name == "fsdp"), f"comp_rec is {mean['comp_rec']:.3f} ms")
    return seen


def _delay_is_on_its_axis(example: _Example, run: Run) -> str:
    """Compares late steps with punctual ones, so that the speed of the link does not matter."""
    run.require_steps(*range(3, 13), rank=1)
    run.require_kernels()
    steps = run.detail(1)
    degree = run.summary["dims"].get(example.dimension)
    require(degree == 2, f"{example.dimension} is {degree}, not 2")
    punctual = median(parts[example.column] for step, parts in steps.items() if step < _FIRST_LATE_STEP)
    late = median(parts[example.column] for step, parts in steps.items() if step >= _FIRST_LATE_STEP)
    seen = f"a peer that is {_DELAY_MS} ms late adds {late - punctual:.0f} ms to {example.column}"
    require(abs(late - punctual - _DELAY_MS) < _TOLERANCE_MS, seen)
    mean = run.summary["mean"]
    require(mean["unclassified"] < 0.02 * mean["time"], f"{mean['unclassified']:.1f} ms a step is unclassified")
    return f"{example.dimension}=2; {seen}"
