"""Every warning that proflaunch gives. To add one, add a row here and call `Notice.of(code, message)`.

`python scripts/warnings_page.py` writes docs/warnings.md from this table. The hook imports this module inside the
job, so it uses only the standard library.
"""
# ruff: noqa: E501

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

NEVER, SOMETIMES, ALWAYS = "never", "sometimes", "always"


class Kind(NamedTuple):
    code: str  # never changed or reused, since users' scripts and stored runs depend on it
    partial: str  # whether it means that something asked for is missing; for SOMETIMES, `meaning` says when
    meaning: str
    advice: str


# fmt: off
SECTIONS = {
    "The run": [
        Kind("accelerators_unused", NEVER, "The job starts fewer ranks than the node has accelerators.", "To use them all, set `launch.nproc_per_node=auto`."),
        Kind("device_fallback", NEVER, "The job does not use the device that the preset is for, so the device that it does use was profiled.", "Choose a preset for that device, or check that the script moves its model to the intended one."),
        Kind("no_optimizer", NEVER, "The script has no torch optimizer, so each backward pass was counted as a step.", "If the job accumulates gradients over N passes, set `profile.step.every=N`."),
        Kind("step_function_not_found", NEVER, "The function that `profile.step.function` names was never found.", "Give a function of the script by its name, and any other as `package.module:name`."),
        Kind("stages_unknown", NEVER, "`profile.ranks=per_stage` found no pipeline, so one rank per node was profiled.", "If the job has a pipeline, give its number of stages as `dims.PP`."),
        Kind("no_steps", ALWAYS, "No training step was seen, so nothing was profiled. The message gives the cause.", "Set `profile.step.source` or `profile.step.function`: see [what a step is](running.md#what-a-step-is)."),
        Kind("job_too_short", ALWAYS, "The job ended before it finished any of the steps to be profiled.", "Run more steps, or use the overrides in the message. If the job failed, fix that first."),
        Kind("window_incomplete", ALWAYS, "The job ended inside the profiling window, and only its whole steps were kept; or a triggered window has no results.", "Let the job run longer, or lower `profile.skip_first` or `profile.active`. For a triggered window, follow the message or trigger again."),
        Kind("not_triggered", NEVER, "An on-demand job ended without a trigger, so nothing was profiled.", "Run `proflaunch trigger` on its folder while the job is running."),
        Kind("trigger_failed", NEVER, "The launcher could not handle triggers, because the run folder or the spool was out of reach. It keeps trying.", "Fix the error in the message. The job needs no restart."),
        Kind("latest_window", NEVER, "An on-demand run has several windows, and these are the results of the latest that has any.", "For another window, give its folder: `RUN/window_N`."),
        Kind("auto_capture_missed", NEVER, "A window that `watch.auto_capture` asked for has no results, as when the job ended first.", "Follow the message, or profile the slow step with the `profile.skip_first` that the summary gives."),
        Kind("watch_incomplete", NEVER, "The record of steps lacks some ranks or some steps, so the whole run's figures and findings are from the rest.", "For missing ranks, copy their node's folder into the run, and run `proflaunch collect RUN`. Otherwise check the spool's free space."),
        Kind("own_profiler", ALWAYS, "The script ran its own profiler during the window, so proflaunch did not profile those steps.", "Turn the script's profiler off, or move the window past it with `profile.skip_first`."),
        Kind("graph_capture", ALWAYS, "A step in the window captured a CUDA or NPU graph, and was left out.", "Move the window past the capture with `profile.skip_first`."),
        Kind("thread_changed", ALWAYS, "Training moved to another thread during a step in the window. The profiler records one thread, so that step was left out.", "Move the window past that step with `profile.skip_first`."),
        Kind("forked_in_window", ALWAYS, "A step in the window forked, and was left out because the child could not have stopped recording, as when memory is recorded.", "Move the window past that step with `profile.skip_first`, or set `profile.profile_memory=false`."),
        Kind("device_error", NEVER, "The device reported an error as the window ended. The whole steps are kept, but the last may lack kernels.", "Look for the cause in the job's output."),
        Kind("device_unresponsive", ALWAYS, "The device did not finish its queued work [in time](job-safety.md#on-a-device), so kernels may be missing or the profiler could not be stopped.", "Look for a collective that one rank never joins."),
        Kind("slower_after_window", NEVER, "On CUDA, the steps after the window are over 5% slower than those before it, probably because CUPTI stays attached.", "Set `TEARDOWN_CUPTI=1` unless the job uses CUDA graphs, or end the job with `profile.stop_after=true`."),
        Kind("trace_lost", ALWAYS, "A rank was killed before it saved its trace, could not write it, or could not run the profiler.", "Look for the cause in the other warnings and the job's output, check the spool's free space, and profile again."),
        Kind("export_postponed", NEVER, "The trace was kept in memory until the job ended, because writing it could have outlasted the process group's timeout, or the spool did not respond.", "Lower `profile.active`, raise the group's timeout, or name a local disk with `output.spool_dir`."),
        Kind("spool_unresponsive", ALWAYS, "The spool did not respond within 5 s, so steps were not profiled.", "Name a local disk with `output.spool_dir`."),
        Kind("ranks_in_background", ALWAYS, "The wrapped command ended before its ranks did. A background process stores the run when they end.", "Wait for the ranks to end. If the run is still not stored, run the `collect` command in the message."),
        Kind("layers_unmarked", NEVER, "Layers were not marked, because no repeated blocks were found or the model is compiled as a whole.", "Name the blocks with `profile.layers`, or compile block by block: see [how layers are found](structure.md#how-layers-are-found)."),
        Kind("patch_missing", NEVER, "This torch version lacks a function that proflaunch patches, or the patch would make `torch.compile` recompile. Only the feature that needs the patch is lost.", "If you need that feature, use a [tested torch version](tested-on.md#torch-and-python). Give a missing dimension with `dims.*`."),
        Kind("hook_fault", NEVER, "proflaunch's code raised an exception inside a rank. The job went on without the feature that the message names.", "Report it as a bug, with the message and the rank's `record.json`."),
    ],
    "The traces": [
        Kind("unreadable", ALWAYS, "A file or archive is cut off, damaged or over a limit, a link has no target, or an Ascend capture has not been parsed. Its rank is left out, unless the run has its stored summary.", "Copy the file again. Parse a capture with `proflaunch collect RUN` or `torch_npu.profiler.profiler.analyse(FOLDER)`."),
        Kind("archive_skipped", NEVER, "An archive lies beside the traces and holds another run, so it was not read.", "To analyze the archive, give its own path."),
        Kind("run_incomplete", ALWAYS, "A run folder has no manifest, or files that were stored in it are missing or changed.", "Copy the whole folder again. If the job ended before the run was stored, run `proflaunch collect RUN`."),
        Kind("summary_outdated", SOMETIMES, "The run's stored rank summaries are of another version than this release writes, and its traces are not at hand. Partial if the message names something that is missing as a result.", "Copy the run's traces too, so that they are analyzed afresh. If a later release wrote the run, upgrade proflaunch."),
        Kind("trace_repaired", NEVER, "The trace had invalid JSON, which was repaired. No time was lost.", "The results can be used as they are. Other tools may refuse the file."),
        Kind("events_skipped", ALWAYS, "Some events were too damaged to repair, and were left out.", "Copy the trace again. If the original is damaged too and the count is large, profile again."),
        Kind("events_without_time", NEVER, "Events with no usable timestamp were left out.", "If the count is large, profile again, since their time may count as idle."),
        Kind("kernels_missing", NEVER, "Some kernels or graphs that the host launched are not in the trace, so their time counts as idle.", "Raise `profile.warmup`, or lower `profile.active`."),
        Kind("kernels_cut", NEVER, "Some kernels or copies overlapped later kernels on their stream, as in ROCm traces with wrong durations. Each was cut at the next kernel's start.", "Treat those kernels' times as upper bounds. If there are many, profile again."),
        Kind("several_devices", NEVER, "One process used several devices. An instant counts as compute if any of them computes.", "For figures per device, run one rank for each."),
        Kind("rank_unknown", NEVER, "Some traces do not record their rank, so they were numbered in order of file name.", "Put `rank<N>` in the file names."),
        Kind("no_step_marks", SOMETIMES, "The trace has no step marks. It was cut at its optimizer steps if it has several, and is otherwise reported as one step. Partial if it is an Ascend capture for which several steps were asked.", "Give the profiler a schedule and call its `step()`. On Ascend, record CPU activity too. `--whole` turns the cutting off."),
        Kind("clock_stepped", SOMETIMES, "The wall clock was set during the window, as by NTP, which distorts the trace's times. A trace of the host alone is rescaled to the steps' true length. Partial if it could not be, and then there are no findings.", "If the result is partial, profile again. Have NTP slew the clock rather than step it."),
        Kind("device_unread", ALWAYS, "The trace has a device's records in a category that proflaunch does not read. There are no findings, and ND's files are written only if you ask for them by option.", "Open the trace in the vendor's own tool, and report the category in the message as a bug."),
        Kind("kernel_may_wait", NEVER, "A kernel that counts as compute acts like a wait: it is long on early ranks and short on the late one, and ends together on both. Degrees that it might belong to are left unknown.", "If it communicates, name it under `kernels` in a [rules file](analyze.md#your-own-rules)."),
        Kind("kernel_guessed", NEVER, "Kernels of no known library count as communication because they are named for a collective, and take over 2% of the kernels' time.", "Give each its axis, or `axis: compute`, under `kernels` in a [rules file](analyze.md#your-own-rules)."),
        Kind("stub_step", NEVER, "The last step did no work and was left out. This happens when the profiler is stopped right after its `step()`.", "The other steps can be used as they are. To avoid it, give the profiler a schedule that ends before the loop does."),
        Kind("host_only_trace", ALWAYS, "The job ran on an accelerator, but its trace has no kernels, so there are no findings about the steps. ND's files are written only if you ask for them by option.", "Record device activity too: `profile.activities=all`, or the device's `ProfilerActivity` in your own profiler. If the job computes on the CPU, set `profile.device=cpu`."),
        Kind("wait_unseen", NEVER, "Some communication is not counted as a wait. It counts as idle if no wait for it was seen, as when a script polls, or if the device was idle during a collective on gloo. It counts as compute if it ran kernels that proflaunch does not know.", "Read the waits as lower bounds. Call `wait()` on the training thread instead of polling, and name unknown kernels in a [rules file](analyze.md#your-own-rules)."),
        Kind("rule_unused", NEVER, "An entry in your rules file matched nothing on these ranks.", "Check its spelling against the groups in `rank_N/record.json`, or against the call site."),
        Kind("waits_invisible", ALWAYS, "The trace shows no waits: it is a gloo trace without stacks, or a device trace with no communication kernel that proflaunch knows. ND's files are written only if you ask for them by option.", "On the CPU, record with `with_stack=True` or use `proflaunch run`. On a device, use its own back end, such as NCCL, instead of gloo."),
    ],
    "The mean": [
        Kind("dims_unknown", NEVER, "Some parallel dimensions were not found, so ND will use the values in its yaml.", "Give them with `dims.*` at launch, or with the whole `--dims` option in the message."),
        Kind("dims_left_out", NEVER, "For others' traces `--dims` gives all of ND's columns, and it leaves out a dimension that the traces show.", "Give the whole `--dims` option in the message."),
        Kind("dims_mismatch", NEVER, "The dimensions disagree with the job's number of ranks, with each other or with the traces.", "Correct the values given with `dims.*` or `--dims`, or give those that were found wrongly."),
        Kind("unclassified", NEVER, "Over 2% of the step is communication of no known axis.", "Name its group or call site in a [rules file](analyze.md#your-own-rules), or give the degrees with `--dims`."),
        Kind("parameters_broadcast", NEVER, "The script broadcasts parameters during its steps. That may be hand-written ZeRO, but a broadcast's axis is never inferred, so it is `unclassified` and the sharding degree `OP` is unknown.", "If each rank updates only a share of the parameters, use the rule in the message."),
        Kind("late_start", NEVER, "Some ranks began recording later than others. The step in which the others waited for them is left out of the mean, unless it is the only one or was chosen. Steps cut from unmarked traces are numbered to match.", "The other steps can be used as they are. To avoid it, give the profiler a warm-up step, or put a barrier after its start."),
        Kind("odd_step", NEVER, "A step is longer or shorter than the typical one by over 1.5 times and over 10 ms, as with an evaluation or a checkpoint.", "Unless it recurs in the job, leave it out of the mean: run `proflaunch analyze` with the `--steps` in the message."),
        Kind("window_not_typical", NEVER, "The profiled steps do not stand for the job: they belong to a trial or to another training in the same process, miss a long step that recurs, or come before a slowdown.", "Profile again with the `profile.skip_first` in the message."),
        Kind("stage_missing", NEVER, "Some pipeline stage has no profiled rank, so the mean does not represent the whole pipeline.", "Profile with `profile.ranks=per_stage` or `all`."),
        Kind("stages_uneven", NEVER, "Some pipeline stages have more profiled ranks than others, so they weigh more in the mean.", "Profile with `profile.ranks=per_stage` or `all`."),
        Kind("collectives_unmatched", NEVER, "A group's ranks issued different collectives in every step, so its time is not split into waiting and transfer.", "Check that the traces come from one run. Analyze different runs separately."),
        Kind("steps_unrecorded", NEVER, "Some of the chosen steps were not recorded. The rest were averaged.", "Choose among the steps in `detail.csv`, or move the window with `profile.skip_first`."),
        Kind("no_common_step", NEVER, "The ranks have no recorded step in common, so they cannot be compared and there are no findings.", "Check that the traces come from one run. Analyze different runs separately."),
        Kind("mixed_clocks", NEVER, "Only some ranks have device records, so the mean mixes the host's clock with the device's.", "Analyze the two sets of ranks separately, or record the device on every rank."),
    ],
    "Clusters and storage": [
        Kind("collection_failed", ALWAYS, "Storing the run failed, so it is unfinished. The node's traces are kept in its spool.", "Fix the error in the message, then run its `collect` command on that node."),
        Kind("rank_missing", ALWAYS, "Some ranks have no results: their node is late or has failed or does not share the run folder, `profile.ranks` selects no rank, or the script starts its own ranks.", "For a node, run the `collect` command in the message there, or copy its folder into the run first. Otherwise correct `profile.ranks`, or use the `wrap` command in the message."),
        Kind("restarted", NEVER, "The job was restarted, and the results are those of one attempt.", "For another attempt, run `proflaunch analyze` on its `rank_N/attempt_K` folders."),
        Kind("spool_low", NEVER, "The spool's disk has under 2 GB free.", "Name a larger local disk with `output.spool_dir`."),
        Kind("steps_missing", ALWAYS, "None of the steps in `analysis.steps` was recorded, so all recorded steps were averaged.", "Give `proflaunch analyze` a `--steps` with steps that the message lists."),
    ],
    "Ascend": [
        Kind("npu_option_missing", NEVER, "This torch_npu version lacks a profiler option. The capture was made without it.", "Upgrade torch_npu if you need that option."),
        Kind("npu_other_profiler", NEVER, "`PROF_CONFIG_PATH`, `MSMONITOR_USE_DAEMON`, `PROFILING_MODE` or `PROFILER_SAMPLECONFIG` is set, so another Ascend profiler may conflict with proflaunch's or keep it from recording.", "Unset the variable that the message names."),
        Kind("ascend_parse_failed", ALWAYS, "Parsing a capture produced no tables. The raw data is kept.", "Source CANN's `set_env.sh`, then run `proflaunch collect RUN`."),
        Kind("ascend_steps_missing", ALWAYS, "The capture has device work for fewer steps than were asked for.", "Let the job run longer, or profile fewer or earlier steps."),
        Kind("ascend_inconsistent", ALWAYS, "A capture's files disagree, so one is left out: the kernel list if it disagrees with the step totals, or the host's trace if it disagrees with the kernels. With no kernel list, the collectives are left out if their times differ from the totals by over 2%.", "Use the original, unedited files of one rank and one run."),
        Kind("ascend_file_unusable", ALWAYS, "One file of a capture is damaged or unreadable, and was left out. The message gives the cause.", "Copy the original file again, without saving it from a spreadsheet."),
        Kind("ascend_trace_alone", ALWAYS, "A Chrome trace from torch_npu was given without its tables, so only the host's events were read.", "Give the capture's folder, which has `kernel_details.csv`."),
        Kind("ascend_times_rounded", SOMETIMES, "Kernel start times were rounded to 15 digits, as a spreadsheet does, so each may be 5 µs off. Partial if there are no step totals to check them against.", "Use the original `kernel_details.csv`."),
        Kind("ascend_unchecked", NEVER, "There are no step totals to check the kernel list against, so missing rows would go unnoticed.", "Copy `step_trace_time.csv` too."),
        Kind("ascend_apportioned", NEVER, "There is no usable kernel list, so exposed time is divided among the collectives by their durations. That is exact only if none overlaps compute.", "Copy `kernel_details.csv` too."),
        Kind("ascend_device_span", NEVER, "The host's step marks are missing, so a step is the span of its device work. That can omit the host's time before the first kernel, and compute is not split by pass.", "Copy `trace_view.json` too."),
        Kind("ascend_clocks_differ", NEVER, "The host's step marks are minutes away from the kernels, so the host's trace was left out.", "Use a `trace_view.json` and a `kernel_details.csv` from the same run."),
        Kind("ascend_axes_by_kind", NEVER, "The capture has no table of groups, so each axis is inferred from the collective's kind.", "Give the degrees with `--dims`, or profile with proflaunch, which records the groups."),
        Kind("ascend_no_group_ids", NEVER, "The collectives have no full group ids or sizes, because the capture is Level0 or lacks `communication.json`.", "Profile with `+profile=npu_level1`. If the capture is Level1 or above, copy `communication.json` too."),
        Kind("ascend_group_ambiguous", NEVER, "Two groups' ids end in the same three digits and the capture has no full ids, so their collectives cannot be told apart.", "Profile with `+profile=npu_level1`."),
    ],
    "Timeline and compare": [
        Kind("clocks_not_aligned", NEVER, "No matched collective links these ranks to the first, so their wall clocks are used, which may be milliseconds apart.", "Add to `--ranks` a rank that shares a group with both."),
        Kind("ranks_absent", ALWAYS, "No trace was read for a rank given in `--ranks`.", "Choose among the ranks in the message, or profile that rank with `profile.ranks`."),
        Kind("no_timeline", ALWAYS, "An Ascend rank has only step totals, so there are no events to draw.", "Copy that rank's `kernel_details.csv` too."),
        Kind("run_left_out", ALWAYS, "A run could not be read, and was left out of the comparison.", "Fix the error in the message, then compare again."),
        Kind("limit_undecided", ALWAYS, "A run is slower than `--max-slowdown` allows, but its steps vary so much that this could be noise.", "Let the jobs run longer, give more runs a side, or profile more steps with `profile.active`. To fail in this case, add `--strict`, which exits with 3."),
        Kind("windows_compared", NEVER, "An on-demand run was given beside other runs, and each of its windows became a column, with no figure for the whole run.", "To compare two such runs as wholes, use `compare --before A --after B`."),
        Kind("spread_unknown", NEVER, "A run has only one step, so noise cannot be told from a real change.", "Profile more steps with `profile.active`."),
        Kind("noise_between_runs_unknown", NEVER, "Runs differ by more than their own steps vary, but each was made only once, so the noise from one run to the next is unknown.", "Repeat the runs, and give them as `compare --before A1 A2 A3 --after B1 B2 B3`."),
        Kind("devices_differ", NEVER, "The runs were made on different models of device, so most of their kernels have different names.", "Compare their operators, not their kernels."),
        Kind("clocks_differ", NEVER, "Some runs are measured on the host's clock and others on a device's, so their parts are [defined differently](numbers.md#two-clocks).", "Compare only the step times, or record device activity in every run."),
        Kind("batch_differs", NEVER, "The runs' steps hold different numbers of samples.", "Compare the time per sample, or give every run the same global batch size."),
        Kind("nd_row_left_out", ALWAYS, "A run has no row in ND's file, because it lacks a dimension in which the other runs differ, its step takes no time, or with `--stage0` it has no rank of that stage.", "Give the dimension with `--dims`. If the step takes no time, profile that run again."),
        Kind("nd_column_left_out", NEVER, "A dimension is unknown for some runs and the same in the others, so it has no column, and ND will use the value in its yaml.", "Give the dimension with `--dims`."),
        Kind("nd_few_rows", NEVER, "ND's file has fewer than the three layouts that its correlation needs.", "Profile more layouts, for example in a [sweep](sweeps.md)."),
        Kind("nd_same_layout", NEVER, "Several rows have the same dimensions, so ND will give them the same estimate.", "Keep one run of each layout, or give the dimension in which they differ with `--dims`."),
        Kind("nd_recompute_inferred", NEVER, "The `recompute` cell, `selective` or `full`, was inferred from the share of forward time that is repeated.", "Check the cell against the job's configuration."),
        Kind("nd_cell_blank", NEVER, "A run's `step_trainer`, `recompute` or `SP` is unknown, so that cell is blank.", "Fill in the cell by hand, or leave out `--step-trainer` or `--recompute`."),
        Kind("nd_sp_differs", NEVER, "Some runs use sequence parallelism and others do not, and ND's file has no `SP` column.", "Write the file with `proflaunch compare RUN --csv FILE --sp`."),
        Kind("config_unused", NEVER, "A `config.yaml` in `--config-dir`, or a `hydra.*` setting in a preset, has no effect.", "Follow the message, which gives [our way](running.md#coming-from-hydra)."),
        Kind("sweep_value_unused", NEVER, "Values that look like a sweep will not reach the script as one: a column that no argument uses, a list after `--`, several arguments in one, or the script's own `--multirun`.", "Use [the placeholder](sweeps.md#values-and-placeholders) in the message."),
        Kind("sweep_changed", NEVER, "A sweep goes on with a script, arguments or files that differ from those of its finished runs.", "If the change affects speed, begin again under another `output.name`."),
        Kind("sweep_unfinished", ALWAYS, "Some runs of a sweep have not finished, or its ranking could not be written.", "Wait for the runs or start the sweep again, then run `proflaunch collect SWEEP`."),
        Kind("ranking_uncertain", NEVER, "A run's batch or noise is not known, so it has no place, the order is by step time, or a tie may be missed. Or a batch is in doubt: an inferred one does not follow a swept batch size, or the traces contradict a given one.", "Give the `dims.DP`, `dims.MB` and `dims.MBS` that the script really uses, or run more steps without the profiler."),
        Kind("placeholder_unfilled", NEVER, "A script argument looks like a sweep's `{key}` placeholder but names no key on the command line, so it was passed on unchanged.", "Check its spelling against the swept keys."),
        Kind("nd_file_unwritten", NEVER, "A sweep's `nd_real.csv` could not be written.", "Fix the error in the message, then run `proflaunch compare SWEEP --csv FILE`."),
    ],
}
# fmt: on
KINDS = {kind.code: kind for kinds in SECTIONS.values() for kind in kinds}


@dataclass(frozen=True)
class Notice:
    """A warning. One read from a stored run may have a code that is not in this release's table."""

    code: str
    message: str
    partial: bool = False  # something that was asked for is missing from the result

    @classmethod
    def of(cls, code: str, message: str, partial: bool = False) -> "Notice":
        """Returns a warning with a code from the table. Pass `partial` only for a kind marked SOMETIMES."""
        return cls(code, message, partial or KINDS[code].partial == ALWAYS)


def is_partial(notices: Iterable[Notice]) -> bool:
    return any(notice.partial for notice in notices)


def warning_text(notice: Notice) -> str:
    return f"warning: {notice.message} [{notice.code}]"


def shown_to_user(notices: Iterable[Notice], uses_nd: bool) -> list[Notice]:
    """Leaves out the warnings that are only about ND's files, unless the user works with ND."""
    return [each for each in notices if uses_nd or not each.code.startswith(("nd_", "dims_unknown", "dims_left_out"))]
