"""The names that users see, in the terminal, the HTML page and timelines: parts, idle causes, layouts and findings."""

from proflaunch.analysis import parts
from proflaunch.analysis.rank.axes import INFERRED
from proflaunch.analysis.summaries import JobSummary
from proflaunch.dimension_names import DIMENSION_WORDS, ranks_needed

PART_NAMES = {
    "comp_fw": "forward",
    "comp_bw": "backward",
    "comp_rec": "recomputation",
    "comp_opt": "optimizer",
    "comp_other": "other compute",
    "comp_unsplit": "compute, pass unknown",
    **parts.WAIT_NAMES,
    parts.IDLE: "idle",
}
_IDLE_BY_CLOCK = {"device": "device idle", "host": "Python or I/O (idle)"}

# As `causes_text.main_idle_causes` divides idle: `late` without the pauses, and `queued` without `queued_unknown`.
IDLE_CAUSE_NAMES = {
    parts.LATE: "waiting for the host",
    parts.DATA_LOADING: "data loading",
    parts.COMPILING: "compiling",
    parts.GARBAGE_COLLECTION: "garbage collection",
    parts.COPIES: "memory copies",
    parts.QUEUED: "gaps between queued kernels",
    parts.QUEUED_UNKNOWN: "cause not recorded",
    parts.TAIL: "end of the trace",
}

FINDING_TITLES = {
    "slow_rank": "Slow rank",
    "stage_imbalance": "Uneven pipeline stages",
    "uneven_work": "Uneven work between ranks",
    "slow_link": "Slow link",
    "input_bound": "Slow data loading",
    "host_bound": "Slow host code",
    "exposed_communication": "Waiting for communication",
    "small_collectives": "Many small collectives",
    "unclassified_wait": "Unclassified communication",
    "exposed_copies": "Waiting for memory copies",
    "unexplained_idle": "Unexplained idle time",
    "compute_bound": "Mostly compute",
    "profiler_overhead": "Profiler overhead",
    "hang": "Hang",
    "stall": "Stall",
    "periodic_steps": "Periodic slow steps",
    "slowdown_over_time": "Slowdown over time",
    "gc_pauses": "Garbage collection pauses",
    "recompiling": "Repeated compiling",
    "cpu_starved": "Too few CPU cores",
}


INFERRED_MEANING = "Axis inferred: the time is measured, and its kind of parallelism is deduced."


def inferred_note(job: JobSummary, part: str) -> str:
    inferred = sum(source.ms for source in job.sources if source.column == part and source.evidence == INFERRED)
    if not inferred:
        return ""
    return "axis inferred" if inferred > 0.999 * job.mean[part] else "axis partly inferred"


def part_names(clock: str) -> dict[str, str]:
    """Returns PART_NAMES, with idle named for what it is on this clock."""
    return PART_NAMES | {parts.IDLE: _IDLE_BY_CLOCK.get(clock, "idle")}


def clock_text(job: JobSummary) -> str:
    """Says where the steps were timed: "host" and "device" are the words of the files."""
    return {"host": "timed on the CPU", "device": "timed on the device"}.get(job.clock, "timed on CPUs and devices")


def idle_cause_name(cause: str, clock: str) -> str:
    return "host code" if cause == parts.LATE and clock == "host" else IDLE_CAUSE_NAMES[cause]


def finding_title(kind: str) -> str:
    """Returns the kind in plain words. A stored run may have a kind of a later release."""
    return FINDING_TITLES.get(kind, kind)


def layout_text(job: JobSummary) -> str:
    """Returns the layout as in `data parallel 2, tensor parallel 4, micro-batch size 8 (inferred)`, or "".

    Degrees of 1 are left out.
    """
    words = DIMENSION_WORDS | ({"MB": "micro-batches"} if job.dims.get("PP", 1) > 1 else {})
    shown = [
        f"{word} {job.dims[name]:,}{' (inferred)' if name in job.inferred_dims else ''}"
        for name, word in words.items()
        if job.dims.get(name, 0) > (0 if name == "MBS" else 1)
    ]
    if shown and job.world_size and ranks_needed(job.dims) < job.world_size:
        shown.append("other degrees unknown")
    return ", ".join(shown)
