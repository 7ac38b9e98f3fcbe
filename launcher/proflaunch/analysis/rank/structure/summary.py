"""Builds a rank's Structure from the hook's marks or by inference, and records why any figure is missing."""

from proflaunch.analysis.intervals import union
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.passes import Passes, kernel_passes
from proflaunch.analysis.rank.step_parts import AttributedCalls, Priority, bounds, communication_priority
from proflaunch.analysis.rank.structure.marked import map_segments
from proflaunch.analysis.rank.structure.placing import infer_work, place_host_work, place_kernels
from proflaunch.analysis.rank.structure.rows import summarize_work
from proflaunch.analysis.rank.structure.work import LAYER
from proflaunch.analysis.summaries import RankLayout, Structure
from proflaunch.traces.timeline import StepMark, Timeline


def find_structure(
    host: Host,
    passes: Passes,
    step_spans: list[StepMark],
    attributed: AttributedCalls,
    compute: Priority,
    loading: Priority,
    layout: RankLayout,
) -> Structure:
    timeline = host.timeline
    is_pipeline = any(attribution.column == "pp_wait" for _, attribution in attributed)
    segments = map_segments(host, passes, is_pipeline)
    work = None
    if len(segments.locations) == 1 and len(timeline.device.type):
        degrees = layout.inferred | layout.stated
        is_last_stage = layout.stage is None or layout.stage == degrees.get("PP", layout.stage + 1) - 1
        work = infer_work(timeline, bounds(step_spans), attributed, is_last_stage)
    if work is None and len(timeline.device):
        work = place_kernels(host, segments, *kernel_passes(host, passes))
    elif work is None:
        waiting = [*communication_priority(attributed).values(), *loading.values()]
        work = place_host_work(host, passes, segments, compute, union(list(compute.values())).without(union(waiting)))
    structure = summarize_work(work, timeline, step_spans, attributed, loading)
    _add_memory(structure, timeline)
    if not any(row.segment.startswith(LAYER) for row in structure.rows):
        structure.missing["layers"] = _why_no_layers(timeline)
    if not any(use.shapes for use in structure.operators):
        structure.missing["shapes"] = "set profile.record_shapes=true; on Ascend, use level1 or above"
    return structure


def _add_memory(structure: Structure, timeline: Timeline) -> None:
    memory, missing = timeline.memory, structure.missing
    if not memory or not len(memory.time):
        missing["memory"] = "set profile.profile_memory=true, as +profile=structure does"
        return
    structure.peak_allocated_mib = float(memory.allocated_mib.max())
    structure.peak_reserved_mib = memory.peak_reserved_mib
    structure.outside_allocator_mib = memory.outside_allocator_mib
    if not len(timeline.device):
        missing["memory held before the window"] = "the CPU's allocator counts from the start of the window"
    if memory.outside_allocator_mib is None:
        missing["memory outside the allocator"] = "only Ascend's profiler records it"
    if all(row.start_mib is None for row in structure.rows):
        missing["memory by segment"] = "no allocation could be matched to a kernel; record with +profile=structure"


def _why_no_layers(timeline: Timeline) -> str:
    if timeline.record and timeline.record.marks_layers:
        return "no repeated blocks ran outside compiled code; name them with profile.layers=PATTERN"
    return "the kernels show no repeating norms and attention; record with +profile=structure"
