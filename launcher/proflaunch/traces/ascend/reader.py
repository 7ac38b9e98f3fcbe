"""Reads one Ascend capture into a Timeline: exactly from its kernels, or else from the profiler's totals."""

from proflaunch.notices import Notice
from proflaunch.runs.ascend import KERNELS_FILE, STEPS_FILE
from proflaunch.runs.marks import LAYER
from proflaunch.storage.location import Location
from proflaunch.traces.ascend.apportion import lay_out_totals
from proflaunch.traces.ascend.capture import CaptureFiles, Opener
from proflaunch.traces.ascend.details import describe_kernels
from proflaunch.traces.ascend.flops import count_flops
from proflaunch.traces.ascend.groups import GroupTable, Metadata
from proflaunch.traces.ascend.host import HostSide
from proflaunch.traces.ascend.kernels import NO_STEP, KernelTable
from proflaunch.traces.ascend.links import group_sizes
from proflaunch.traces.ascend.operators import Operator
from proflaunch.traces.ascend.placement import device_spans, link, put_on_timeline, reconcile_steps
from proflaunch.traces.ascend.step_totals import StepTotals, kernels_mismatch, operators_mismatch
from proflaunch.traces.ascend.table import USE_ORIGINAL
from proflaunch.traces.step_marks import find_step_marks
from proflaunch.traces.timeline import NO_THREAD, WHOLE_TRACE, DeviceKind, Timeline
from proflaunch.traces.workers import ONE_CORE, Cores

_MAX_DEVICE_LAG_NS = 300 * 10**9
_MIN_LINKED_SHARE = 0.05  # of the kernels; with fewer, the host's trace is taken to be another rank's
_ROUNDED = f"a spreadsheet has rounded the start times of {KERNELS_FILE} to 15 digits"


def read_ascend(
    folder: Location, open_file: Opener, steps_finished: int | None = None, cores: Cores = ONE_CORE
) -> Timeline:
    """Reads a capture. `steps_finished` is how many steps the hook saw the job finish while recording."""
    files = CaptureFiles(folder, open_file, cores)
    metadata, totals, table = files.metadata(), files.step_totals(), files.kernels()
    if not table and not totals:
        raise files.no_data_error()
    timeline = Timeline(backend="hccl", rank=files.rank(), process=files.process(), warnings=files.warnings)
    timeline.is_ascend, timeline.samples = True, files.samples()
    if timeline.rank is None:
        timeline.rank = metadata.number("rank")
    groups, operators = GroupTable(timeline, metadata, files.communicators()), files.operators()
    if not (table and _from_kernels(timeline, files, table, totals, operators, groups)):
        _from_totals(timeline, totals, operators, groups)
        first = min((each.start for each in operators if each.start), default=0)
        timeline.epoch_ns = first or max(0, files.info.end_info.time_ns - timeline.steps[-1].end)
    timeline.links = [each._replace(group=groups.name_of(each.group)) for each in files.links()]
    timeline.group_sizes = group_sizes(timeline.links)
    _warn_about_steps(timeline, files.info.active_steps if steps_finished is None else steps_finished)
    if not operators and (timeline.device.kind == DeviceKind.COMMUNICATION).any():
        timeline.warnings.append(_no_group_ids(files.info.level))
    return timeline


def read_totals_alone(rank: int, totals: list[StepTotals]) -> Timeline:
    timeline = Timeline(backend="hccl", rank=rank, is_ascend=True)
    _from_totals(timeline, totals, [], GroupTable(timeline, Metadata(), {}))
    _warn_about_steps(timeline, asked=0)
    return timeline


def _from_kernels(
    timeline: Timeline,
    files: CaptureFiles,
    table: KernelTable,
    totals: list[StepTotals],
    operators: list[Operator],
    groups: GroupTable,
) -> bool:
    """Fills in the timeline from the kernel list. Returns False if it contradicts the totals or lacks the steps."""
    host, kernels = files.host(), table.kernels
    marks = find_step_marks(Timeline(names=list(host.names), host=host.spans))
    if marks and not marks[0].start - _MAX_DEVICE_LAG_NS < kernels.start.min() < marks[-1].end + _MAX_DEVICE_LAG_NS:
        message = "the host's steps are minutes away from the kernels, as if from another run, and are left out."
        timeline.warnings.append(Notice.of("ascend_clocks_differ", message))
        host, marks = HostSide(), []
    records = link(kernels, kernels.kind, host)
    if (
        len(host.flows.time)
        and (records.launch_thread != NO_THREAD).mean() < _MIN_LINKED_SHARE
        and not table.looks_rounded
    ):
        message = "the host's trace launches almost none of these kernels, as if from another rank, and is left out."
        timeline.warnings.append(Notice.of("ascend_inconsistent", message))
        host, marks = HostSide(), []
        records = link(kernels, kernels.kind, host)
    reconcile_steps(kernels, records, marks)
    if totals and (difference := kernels_mismatch(table, totals)):
        cause = _ROUNDED if table.looks_rounded else "the kernel list is cut short, edited or from another run"
        message = f"the capture is inconsistent: {difference}. Probably {cause}, so it is left out. {USE_ORIGINAL}."
        timeline.warnings.append(Notice.of("ascend_inconsistent", message))
        return False
    if len(totals) > 1 and (kernels.step == NO_STEP).all():
        return False
    if not totals:
        message = f"there is no usable {STEPS_FILE} to check the kernels against, so missing rows would go unnoticed."
        timeline.warnings.append(Notice.of("ascend_unchecked", message))
    if table.looks_rounded:
        message = f"it seems that {_ROUNDED}, so each may be 5 us off. {USE_ORIGINAL}."
        timeline.warnings.append(Notice.of("ascend_times_rounded", message, partial=not totals))
    timeline.steps = marks
    describe_kernels(timeline, table, records, any(name.startswith(LAYER) for name in host.names))
    records.product, timeline.products = count_flops(table)
    timeline.peak_tflops = files.peak_tflops() if records.product.any() else None
    timeline.memory = files.memory() if timeline.detailed else None
    put_on_timeline(timeline, table, records, host, operators, groups)
    if not marks:
        timeline.steps, timeline.steps_are_device_spans = device_spans(kernels, totals), True
    return True


def _from_totals(timeline: Timeline, totals: list[StepTotals], operators: list[Operator], groups: GroupTable) -> None:
    if difference := operators_mismatch(operators, totals):
        message = f"the capture is inconsistent: {difference}. The list seems to be another rank's, and is left out."
        timeline.warnings.append(Notice.of("ascend_inconsistent", message))
        operators = []
    lay_out_totals(timeline, totals, operators, groups)
    how = (
        "is apportioned among the collectives by elapsed time, which is exact only if none overlaps compute"
        if operators
        else "cannot be apportioned without a list of collectives, so only its Bubble column gets an axis"
    )
    message = f"with no usable kernel list ({KERNELS_FILE}), the exposed time of {STEPS_FILE} {how}."
    timeline.warnings.append(Notice.of("ascend_apportioned", message))


def _warn_about_steps(timeline: Timeline, asked: int) -> None:
    """Warns about steps that are unmarked or missing, and drops empty ones at the ends if fewer than `asked` ran."""
    steps, warnings = timeline.steps, timeline.warnings
    if timeline.steps_are_device_spans:
        message = (
            "no host step marks (trace_view.json) were read, so a step is the device's span, Stage + Bubble. "
            "That can leave out the host's time before the first kernel, and compute is not split by pass."
        )
        warnings.append(Notice.of("ascend_device_span", message))
    if steps[0].label == WHOLE_TRACE:
        count = f" ({asked} steps)" if asked > 1 else ""
        message = (
            f"the capture has no step numbers, so all of it{count} is reported as one step. "
            "To get them, record CPU activity too, give the profiler a schedule and call its step()."
        )
        warnings.append(Notice.of("no_step_marks", message, partial=asked > 1))
        return
    launched = timeline.device.launch_time
    with_work = [step for step in steps if ((launched >= step.start) & (launched < step.end)).any()]
    if len(with_work) < asked:
        message = (
            f"the capture has device work for {len(with_work)} of the {asked} steps that were asked for. The job ended "
            "early, or the profiler lost records. Let it run longer, or profile again with fewer or earlier steps."
        )
        warnings.append(Notice.of("ascend_steps_missing", message))
        if with_work:
            timeline.steps = steps[steps.index(with_work[0]) : steps.index(with_work[-1]) + 1]


def _no_group_ids(level: str | None) -> Notice:
    if level in ("Level1", "Level2"):
        cause, fix = "communication.json is missing or lists nothing", "Copy it, or parse the capture again"
    else:
        cause = "the capture is Level0" if level else "the capture has no communication.json, as at Level0"
        fix = "Profile with +profile=npu_level1, or ProfilerLevel.Level1"
    return Notice.of("ascend_no_group_ids", f"{cause}, so its collectives have no full group ids and no sizes. {fix}.")
