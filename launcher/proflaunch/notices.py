"""Every warning that proflaunch gives. To add one, add a row here and call `Notice.of(code, message)`.

`python scripts/warnings_page.py` writes docs/warnings.md from this table. Standard library only.
"""
# ruff: noqa: E501

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

NEVER, SOMETIMES, ALWAYS = "never", "sometimes", "always"


class Kind(NamedTuple):
    code: str  # never changed or reused, since scripts and stored runs have it
    partial: str  # whether it means that something asked for is missing
    meaning: str
    advice: str


# fmt: off
SECTIONS = {
    "The run": [
        Kind("accelerators_unused", NEVER, "Fewer ranks than accelerators.", "`launch.nproc_per_node=auto`"),
        Kind("device_fallback", NEVER, "The preset's device is not in use, so another was profiled.", ""),
        Kind("no_optimizer", NEVER, "Backward passes were counted as steps.", "Set `profile.step.every` if the job accumulates."),
        Kind("step_function_not_found", NEVER, "`profile.step.function` names nothing.", "Give it as `package.module:name`."),
        Kind("stages_unknown", NEVER, "`per_stage` found no pipeline, and took one rank a node.", "Give `dims.PP`."),
        Kind("no_steps", ALWAYS, "No step was seen. The message says why.", "See [what a step is](running.md#what-a-step-is)."),
        Kind("job_too_short", ALWAYS, "The job ended before the window.", "Use the overrides in the message."),
        Kind("window_incomplete", ALWAYS, "It ended inside the window, and the whole steps are kept; or a triggered window has no results.", ""),
        Kind("not_triggered", NEVER, "An on-demand job ended without a trigger.", ""),
        Kind("trigger_failed", NEVER, "The launcher cannot reach the run folder or the spool just now.", "Mend what the message names."),
        Kind("latest_window", NEVER, "An on-demand run has several windows, and these are the last one's results.", "Name the window's folder."),
        Kind("own_profiler", ALWAYS, "Ours gave way to the script's.", "Turn that off, or raise `profile.skip_first`."),
        Kind("graph_capture", ALWAYS, "A kept step captured a CUDA or NPU graph, and was left out.", "Move the window with `profile.skip_first`."),
        Kind("thread_changed", ALWAYS, "Training moved to another thread in a kept step, which was left out.", "The same."),
        Kind("forked_in_window", ALWAYS, "A kept step forked while memory was being recorded, and was left out.", "The same."),
        Kind("device_error", NEVER, "The device reported an error as the window ended. The whole steps are kept.", "Look for the cause in the job's output."),
        Kind("device_unresponsive", ALWAYS, "The device did not finish its work [in time](job-safety.md#on-a-device).", "Look for a collective that a peer never joins."),
        Kind("slower_after_window", NEVER, "On CUDA, the steps after the window are over 5% slower than those before it.", "Set `TEARDOWN_CUPTI=1` unless the job uses CUDA graphs, or use `profile.stop_after`."),
        Kind("trace_lost", ALWAYS, "A rank was killed, or could not write its trace.", ""),
        Kind("export_postponed", NEVER, "The trace stays in memory until the job ends: writing it would be slow, or the spool is frozen.", "Keep fewer steps, raise the group's timeout, or set `output.spool_dir`."),
        Kind("spool_unresponsive", ALWAYS, "The spool gave no answer in 5 s, so steps were not profiled.", "Name a local disk with `output.spool_dir`."),
        Kind("ranks_in_background", ALWAYS, "The wrapped command ended before its ranks. The run is stored when they end.", "If it is not, run the `collect` command in the message."),
        Kind("layers_unmarked", NEVER, "No repeated blocks were found, or the model is compiled whole.", "See [structure](structure.md)."),
        Kind("patch_missing", NEVER, "This torch lacks something that the hook watches, or [cannot bear the watching](frameworks.md#torch-versions). Only what that would show is lost.", ""),
        Kind("hook_fault", NEVER, "Our code failed inside a rank, and the job went on.", "Report it."),
    ],
    "The traces": [
        Kind("unreadable", ALWAYS, "A file is cut off or damaged, or an Ascend capture is unparsed; its rank is left out.", "Copy it again, or parse it: `collect`, or `torch_npu.profiler.profiler.analyse(FOLDER)`."),
        Kind("run_incomplete", ALWAYS, "A run folder has no manifest, or differs from it.", "Copy it again."),
        Kind("summary_outdated", SOMETIMES, "The stored rank summaries are of another version than this release writes, and the traces are not at hand. Partial if the message names something that is missing as a result.", "Copy the traces too, or upgrade proflaunch."),
        Kind("trace_repaired", NEVER, "Invalid JSON was mended. No time was lost.", ""),
        Kind("events_skipped", ALWAYS, "Events were past repair.", ""),
        Kind("events_without_time", NEVER, "Events with no timestamp were left out.", ""),
        Kind("kernels_missing", NEVER, "Launched kernels or graphs are not in the trace.", "Add a warm-up step, or keep fewer steps."),
        Kind("kernels_cut", NEVER, "ROCm durations ran on over later kernels.", ""),
        Kind("several_devices", NEVER, "One process drove several devices, which are taken together.", ""),
        Kind("rank_unknown", NEVER, "Traces were numbered in order of name.", "Put `rank<N>` in the names."),
        Kind("no_step_marks", SOMETIMES, "The whole trace is one step.", "Give the profiler a schedule."),
        Kind("stub_step", NEVER, "An empty last step was left out.", ""),
        Kind("host_only_trace", ALWAYS, "A job on an accelerator, with no kernels in its trace. No ND file is written unasked.", "Record the device."),
        Kind("wait_unseen", NEVER, "A collective was never seen to be waited for, as when a script polls; or the device stood still during collectives on gloo. That time is idle. Or collectives ran kernels that we do not know, which count as compute.", ""),
        Kind("rule_unused", NEVER, "An entry of your rules file matched nothing on these ranks.", "Check its spelling."),
        Kind("waits_invisible", ALWAYS, "A gloo trace with no stacks, or a device's trace whose collectives have no kernels that we know. No ND file is written unasked.", "On the CPU, record stacks or use `proflaunch run`."),
    ],
    "The mean": [
        Kind("dims_unknown", NEVER, "Some dimensions were not found.", "Give `dims.*` or `--dims`."),
        Kind("dims_mismatch", NEVER, "The dimensions do not fit the job's ranks, each other or the traces.", "Check them."),
        Kind("unclassified", NEVER, "Over 2% of the step has no axis.", "Give [rules](analyze.md#your-own-rules) or the degrees."),
        Kind("odd_step", NEVER, "A step is 1.5 times, and 10 ms, longer or shorter than is typical.", "Leave it out with `--steps`."),
        Kind("stage_missing", NEVER, "The profiled ranks do not cover the pipeline evenly.", "`profile.ranks=per_stage`"),
        Kind("stages_uneven", NEVER, "The profiled ranks do not cover the pipeline evenly.", "`profile.ranks=per_stage`"),
        Kind("collectives_unmatched", NEVER, "A group's ranks issued different collectives in every step.", "Check that the traces are of one run."),
        Kind("steps_unrecorded", NEVER, "Some of the chosen steps were not recorded. The rest were averaged.", ""),
        Kind("no_common_step", NEVER, "The ranks recorded different steps, so there are no findings.", "Check that the traces are of one run."),
        Kind("mixed_clocks", NEVER, "Only some ranks have device records.", "Analyse them apart."),
    ],
    "Clusters and storage": [
        Kind("collection_failed", ALWAYS, "The run is unfinished, and the spool is kept.", "Run the `collect` command in the message."),
        Kind("rank_missing", ALWAYS, "Nothing final arrived from some ranks, `profile.ranks` selects none, or the script starts ranks of its own.", "`collect`, on their node if it still exists; or the `wrap` line in the message."),
        Kind("restarted", NEVER, "The job ran more than once, and one attempt was analysed.", ""),
        Kind("spool_low", NEVER, "The spool has under 2 GB free.", "Set `output.spool_dir`."),
        Kind("steps_missing", ALWAYS, "None of `analysis.steps` was recorded, so all steps were averaged.", ""),
    ],
    "Ascend": [
        Kind("npu_option_missing", NEVER, "This torch_npu lacks an option, and only that was left out.", "Upgrade it."),
        Kind("npu_other_profiler", NEVER, "`PROF_CONFIG_PATH`, `MSMONITOR_USE_DAEMON`, `PROFILING_MODE` or `PROFILER_SAMPLECONFIG` is set.", "Unset it."),
        Kind("ascend_parse_failed", ALWAYS, "Parsing gave no tables. The raw data is kept.", "Source CANN's `set_env.sh`, then `proflaunch collect RUN`."),
        Kind("ascend_steps_missing", ALWAYS, "Fewer steps have device work than were asked for.", "Run longer, or profile earlier steps."),
        Kind("ascend_inconsistent", ALWAYS, "The kernels disagree with the totals, which are then used, or with the host's trace, which is left out. With no kernel list: the collectives' times differ from the totals by over 2%, and they are left out.", "Use the original files."),
        Kind("ascend_file_unusable", ALWAYS, "One file is damaged and left out. The message names the cause.", "The same."),
        Kind("ascend_trace_alone", ALWAYS, "A Chrome trace from torch_npu came without its tables, so only the host is read.", "Name the whole capture."),
        Kind("ascend_times_rounded", SOMETIMES, "Start times have 15 digits. Partial if there are no totals to check them against.", "The same."),
        Kind("ascend_unchecked", NEVER, "There are no totals to check the kernels against.", "Copy `step_trace_time.csv` too."),
        Kind("ascend_apportioned", NEVER, "No usable kernel list: waits are exact only if nothing overlaps compute.", "Copy `kernel_details.csv` too."),
        Kind("ascend_device_span", NEVER, "No host marks: the step may be short by the host's lead time.", "Copy `trace_view.json` too."),
        Kind("ascend_clocks_differ", NEVER, "The host's marks lie minutes from the kernels, and are left out.", "Use the files of one run."),
        Kind("ascend_axes_by_kind", NEVER, "No table of groups, so axes are inferred.", "Give `--dims`, or run through proflaunch."),
        Kind("ascend_no_group_ids", NEVER, "Level0, or `communication.json` is missing.", "`+profile=npu_level1`"),
        Kind("ascend_group_ambiguous", NEVER, "Two groups' ids end in the same three digits.", "`+profile=npu_level1`"),
    ],
    "Timeline and compare": [
        Kind("clocks_not_aligned", NEVER, "No matched collective ties these ranks to the first; their wall clocks are used.", "Add a rank that shares a group with both."),
        Kind("ranks_absent", ALWAYS, "A chosen rank has no trace.", ""),
        Kind("no_timeline", ALWAYS, "An Ascend rank has only totals.", "Supply its `kernel_details.csv`."),
        Kind("run_left_out", ALWAYS, "A run could not be read.", ""),
        Kind("limit_undecided", ALWAYS, "Over the limit, but within noise.", "Raise `profile.active`; `--strict` makes it status 3."),
        Kind("spread_unknown", NEVER, "A run has one step.", "Raise `profile.active`."),
        Kind("clocks_differ", NEVER, "Host and device clocks are being compared.", ""),
        Kind("batch_differs", NEVER, "The runs' steps hold different numbers of samples.", "Compare time per sample."),
        Kind("nd_row_left_out", ALWAYS, "A dimension is unknown for some runs.", "Give `--dims`."),
        Kind("nd_column_left_out", NEVER, "A dimension is unknown for some runs.", "Give `--dims`."),
        Kind("nd_few_rows", NEVER, "Fewer than the three layouts that ND's correlation needs.", ""),
        Kind("nd_same_layout", NEVER, "Two rows have the same dimensions.", ""),
        Kind("nd_recompute_inferred", NEVER, "`selective` or `full` was judged from times.", "Check the cell."),
        Kind("nd_cell_blank", NEVER, "An optional column is not known for a run.", ""),
        Kind("placeholder_unfilled", NEVER, "A script argument looks like a placeholder of the sweep, but names no swept key.", "Check its spelling."),
        Kind("nd_file_unwritten", NEVER, "A sweep's `nd_real.csv` could not be written.", "Make it with `proflaunch compare SWEEP --csv FILE`."),
    ],
}
# fmt: on
KINDS = {kind.code: kind for kinds in SECTIONS.values() for kind in kinds}


@dataclass(frozen=True)
class Notice:
    """A warning. One that is read from a stored run may have a code that this release does not know."""

    code: str
    message: str
    partial: bool = False  # something that was asked for is missing from the result

    @classmethod
    def of(cls, code: str, message: str, partial: bool = False) -> "Notice":
        """Makes a warning of a kind in the table. `partial` is only for kinds that are sometimes partial."""
        return cls(code, message, partial or KINDS[code].partial == ALWAYS)


def is_partial(notices: Iterable[Notice]) -> bool:
    return any(notice.partial for notice in notices)
