"""The profiler's own totals for each step. They check the kernel list, and replace it if it is unusable."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from proflaunch.errors import TraceError
from proflaunch.limits import check_ranks, check_steps
from proflaunch.traces.ascend.kernels import NO_STEP, KernelTable, busy_ns
from proflaunch.traces.ascend.operators import Operator
from proflaunch.traces.ascend.table import USE_ORIGINAL, read_rows, step_number
from proflaunch.traces.timeline import DeviceKind

_TIMES = ("Computing", "Communication(Not Overlapped)", "Overlapped", "Free", "Stage", "Bubble")
_DIFFERENCES = ("Overlapped", "Stage")  # computed by subtraction, so they can be negative
_LONGEST_NS = 10**17
_TOLERANCE_NS = 1000
_TOLERANCE_SHARE = 0.001
_UNACCOUNTED_SHARE = 0.05
_OPERATORS_TOLERANCE_SHARE = 0.02  # the two files differ by 1% in captures from 2023, and agree in later ones


class StepTotals(NamedTuple):
    step: int | None
    compute: int
    exposed: int
    overlapped: int
    free: int
    stage: int
    bubble: int  # time in receives, which `exposed` and `overlapped` already include

    @property
    def span(self) -> int:
        return max(self.stage + self.bubble, self.compute + self.exposed)


def read_step_totals(file: IO[bytes]) -> list[StepTotals]:
    return validated_totals([totals for _, totals in _read(file)])


def read_cluster_totals(file: IO[bytes]) -> dict[int, list[StepTotals]]:
    by_rank: dict[int, list[StepTotals]] = {}
    for (row_type, index), totals in _read(file, "Type", "Index"):
        if row_type.lower() == "stage":  # the sum of some ranks
            continue
        if row_type.lower() != "rank" or not (number := re.fullmatch(r"(\d{1,15})([.,]0*)?", index)):
            raise TraceError(
                f"a row has Type and Index {row_type[:40]!r} and {index[:40]!r}, not a rank. {USE_ORIGINAL}"
            )
        check_ranks(rank := int(number[1]))
        by_rank.setdefault(rank, []).append(totals)
    if not by_rank:
        raise TraceError("it lists no rank")
    return {rank: validated_totals(totals) for rank, totals in by_rank.items()}


def validated_totals(steps: list[StepTotals]) -> list[StepTotals]:
    steps = [each for each in dict.fromkeys(steps) if each.span]
    check_steps(len(steps))
    numbers = [each.step for each in steps]
    if not steps:
        raise TraceError("it lists no step")
    if len(set(numbers)) < len(numbers) or (None in numbers and len(numbers) > 1):
        raise TraceError(f"it has several rows for one step, as when a process uses several devices. {USE_ORIGINAL}")
    if sum(abs(time) for each in steps for time in each[1:]) > _LONGEST_NS:
        raise TraceError(f"its times add up to years. {USE_ORIGINAL}")
    for each in steps:
        parts, whole = each.compute + each.exposed + each.free, each.stage + each.bubble
        if (
            min(each.compute, each.exposed, each.bubble) < 0
            or abs(parts - whole) > _UNACCOUNTED_SHARE * whole + _TOLERANCE_NS
        ):
            raise TraceError(
                f"Computing, Communication(Not Overlapped) and Free add up to {_ms(parts)}, "
                f"but Stage and Bubble to {_ms(whole)}. {USE_ORIGINAL}"
            )
    return sorted(steps, key=lambda each: each.step or 0)


def kernels_mismatch(table: KernelTable, steps: list[StepTotals]) -> str | None:
    """Describes how the kernels differ from the totals, or returns None if they agree.

    All steps are compared together, since the profiler counts an interval wholly in the step where it starts.
    """
    kernels = table.kernels
    if steps[0].step is not None and (kernels.step != NO_STEP).any():
        counted = np.isin(kernels.step, [each.step or 0 for each in steps])
        kernels = kernels if counted.all() else kernels.rows(counted)
    computes = kernels.kind == DeviceKind.COMPUTE
    compute = busy_ns(kernels.start[computes], kernels.end[computes])
    found = compute, busy_ns(kernels.start, kernels.end) - compute
    stated = sum(each.compute for each in steps), sum(each.exposed for each in steps)
    share = 0 if table.looks_rounded else _TOLERANCE_SHARE
    if all(abs(one - other) <= _TOLERANCE_NS + share * other for one, other in zip(found, stated, strict=True)):
        return None
    return (
        f"the kernels give {_ms(found[0])} of compute and {_ms(found[1])} of exposed communication, "
        f"but the profiler's totals are {_ms(stated[0])} and {_ms(stated[1])}"
    )


def operators_mismatch(operators: list[Operator], steps: list[StepTotals]) -> str | None:
    """Describes how the collectives' time differs from the totals, if it does: they may then be another rank's."""
    numbers = {each.step for each in steps}
    counted = [each for each in operators if each.step is None or numbers & {each.step, None}]
    start, elapse = np.array([(each.start, each.elapse) for each in counted], np.int64).reshape(-1, 2).T
    if operators and (elapse.any() or not counted):
        stated = sum(each.exposed + each.overlapped for each in steps)
        # Without their starts, they may overlap in any way.
        least, most = [busy_ns(start, start + elapse)] * 2 if start.all() else (int(elapse.max()), int(elapse.sum()))
        if max(least - stated, stated - most) > _TOLERANCE_NS + _OPERATORS_TOLERANCE_SHARE * stated:
            return f"the list of collectives gives {_ms(most)} of communication, but the totals give {_ms(stated)}"
    return None


def _read(file: IO[bytes], *keys: str) -> Iterator[tuple[list[str], StepTotals]]:
    for rows in read_rows(file, ("Step", *_TIMES, *keys)):
        for name in _TIMES:
            rows.check_unrounded(name)
        times = [rows.nanoseconds(name, signed=name in _DIFFERENCES).tolist() for name in _TIMES]
        for row, (step, *values) in enumerate(zip(rows.cells["Step"], *times, strict=True)):
            yield [rows.cells[key][row].strip() for key in keys], StepTotals(step_number(step), *values)


def _ms(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.3f} ms"
