"""Builds a rank's Causes. `Explainer` runs the other modules of this package."""

import re

import numpy as np

from proflaunch.analysis import causes
from proflaunch.analysis.causes import Causes
from proflaunch.analysis.intervals import IntervalSet, cover, length_within, union
from proflaunch.analysis.parts import COMPILING, DATA_LOADING, GARBAGE_COLLECTION, LATE
from proflaunch.analysis.rank.causes import idle
from proflaunch.analysis.rank.causes.communication import add_callers, add_links
from proflaunch.analysis.rank.causes.compute import add_kernels, add_operators
from proflaunch.analysis.rank.causes.gaps import Gaps, find_gaps
from proflaunch.analysis.rank.causes.lines import find_lines
from proflaunch.analysis.rank.causes.phases import add_phases
from proflaunch.analysis.rank.causes.tally import Tally
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import Passes
from proflaunch.analysis.rank.step_parts import NS_PER_MS, AttributedCalls, Priority
from proflaunch.analysis.summaries import Step
from proflaunch.traces.timeline import Ints, Mask, StepMark

_DATA_LOADER = r"^enumerate\(DataLoader\)#"
_COMPILING = r"^(dynamo|entire_(frame|backward)_compile)$|^(_compile\b|compile_fx|\w+\.compile_to_).*\(dynamo_timed\)$"
_GARBAGE_COLLECTION = "^Python GC$"
_FACTS = {
    causes.COMPILED: "^(Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph|triton_(poi|red|per|tem))",
    causes.FUSABLE_OPTIMIZER: r"^Optimizer\.step#(Adam|AdamW|SGD)\.step",
    causes.FUSED_OPTIMIZER: "(?i)_fused_(adam|sgd)|Fused(Adam|Sgd|Optimizer)|AdamFunctor|ApplyAdam",
}


def host_pauses(host: Host) -> tuple[Priority, Priority, Priority]:
    """Returns when the host collected garbage, compiled and waited for data. Each may happen within the next."""
    samples, epoch_ns = host.timeline.samples, host.timeline.epoch_ns
    sampled = cover(*np.array(samples.collections if samples else [], np.int64).reshape(-1, 2).T - epoch_ns)
    collecting, compiling, loading = (
        host.times(host.cover(host.named(pattern))) for pattern in (_GARBAGE_COLLECTION, _COMPILING, _DATA_LOADER)
    )
    return {GARBAGE_COLLECTION: union([collecting, sampled])}, {COMPILING: compiling}, {DATA_LOADING: loading}


class Explainer:
    def __init__(
        self,
        host: Host,
        passes: Passes,
        step_spans: list[StepMark],
        attributed: AttributedCalls,
        pauses: list[Priority],
    ) -> None:
        self._host, self._passes, self._attributed = host, passes, attributed
        self._tally, self._lines = Tally(host.timeline, step_spans), find_lines(host)
        self._pauses = {str(cause): times for priority in pauses for cause, times in priority.items()}
        self._paused = union(list(self._pauses.values()))

    def on_device(self, steps: list[Step], computing: list[IntervalSet], copying: IntervalSet) -> Causes:
        """Also fills in the steps' causes of idle."""
        host, tally = self._host, self._tally
        owners = idle.Owners(host, idle.owning_spans(host))
        lines = idle.IdleLines(host, self._lines, lambda: idle.busy_times(host), self._paused)
        by_cause: dict[str, Ints] = {}
        for gaps in find_gaps(host.timeline, int(tally.bounds.start[0]), int(tally.bounds.end[-1])):
            for cause, times in self._causes_of(gaps, copying).items():
                by_cause[cause] = by_cause.get(cause, 0) + length_within(times, *tally.bounds)
            places = idle.within_steps(
                tally, host, idle.host_places(host, owners.working, gaps.before_launch, gaps.thread)
            )
            owners.add(tally, gaps.before_launch, places)
            lines.add(tally, places)
        del owners, lines, gaps, places  # each is as large as several columns of the trace
        for cause, per_step in by_cause.items():
            for step, ns in zip(steps, per_step.tolist(), strict=True):
                step.idle_causes[cause] = ns / NS_PER_MS
        idle.add_syncs(tally, host, self._lines)
        if not host.timeline.apportioned:
            add_kernels(tally, host, self._passes)
        return self._finish(computing)

    def _causes_of(self, gaps: Gaps, copying: IntervalSet) -> dict[str, IntervalSet]:
        by_cause = {cause: times.without(copying) for cause, times in gaps.causes.items()}
        # While the device has work queued, whatever the host does costs nothing.
        unhidden = by_cause[LATE]
        for cause, times in self._pauses.items():
            by_cause[cause], unhidden = unhidden.intersection(times), unhidden.without(times)
        return by_cause

    def on_host(self, is_operator: Mask, computing: IntervalSet, waiting: IntervalSet, thread: int) -> Causes:
        host, tally = self._host, self._tally
        busy = union([computing.without(self._paused), waiting])
        times = tally.bounds.without(busy)
        places = idle.within_steps(tally, host, host.on_threads(times, thread))
        idle.Owners(host, idle.owning_spans(host) & ~is_operator).add(tally, times, places)
        idle.IdleLines(host, self._lines, lambda: busy, self._paused).add(tally, places)
        add_operators(tally, host, self._passes, is_operator, union([waiting, self._paused]))
        return self._finish([])

    def _total_ns(self, pattern: str) -> int:
        spans = self._host.cover(self._host.named(pattern))
        return int((spans.end - spans.start).sum())

    def _finish(self, hiding: list[IntervalSet]) -> Causes:
        """Communication does not count as a wait during `hiding`."""
        host, timeline = self._host, self._host.timeline
        add_phases(self._tally, host, self._lines)
        add_callers(self._tally, timeline, self._attributed, hiding)
        add_links(self._tally, timeline.links)
        with_workers, without = (
            self._total_ns(f"_{kind}DataLoaderIter") for kind in ("MultiProcessing", "SingleProcess")
        )
        shown = {fact: any(map(re.compile(pattern).search, timeline.names)) for fact, pattern in _FACTS.items()} | {
            causes.NO_WORKERS: without > with_workers,
            causes.GRAPHS: timeline.device.in_graph.any(),
            causes.SHAPES: len(timeline.products) > 1,
            causes.STACKS: host.has_frames,
            causes.ASCEND: timeline.is_ascend,
        }
        facts = [fact for fact, is_shown in shown.items() if is_shown]
        return Causes(self._tally.totals, facts, timeline.device_name, timeline.peak_tflops)
