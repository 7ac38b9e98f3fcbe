"""Warnings that explain, from the ranks' records, why a run has less data than was asked for."""

from collections.abc import Iterator, Sequence

import msgspec

from proflaunch.analysis.job.summary import merge_warnings
from proflaunch.config.schedule import describe_kept_steps, nth_cycle, overrides_that_fit
from proflaunch.config.schema import ProfileConfig
from proflaunch.notices import Notice
from proflaunch.ranges import in_ranges, name_numbers, parse_ranges
from proflaunch.runs.nodes import RunInfo, collect_command
from proflaunch.runs.record import RankRecord
from proflaunch.storage.location import Location

# The hook's own warnings that already explain missing steps.
_EXPLAINING_CODES = ("own_profiler", "graph_capture", "thread_changed", "forked_in_window", "spool_unresponsive")


def missing_data_warnings(run: Location, info: RunInfo, records: Sequence[RankRecord], failed: bool) -> list[Notice]:
    profile = msgspec.convert(info.profile, ProfileConfig)
    if not records:
        cause = "no rank started: no Python process came from torchrun, joined a group or stepped a torch optimizer"
        return [Notice.of("no_steps", f"{cause}, so nothing was profiled.")]
    missing = _missing_ranks(records, profile, run)
    if not info.wants_traces:
        idle = {
            each.rank: [] if each.steps or failed else [_nothing_recorded(each, profile, info.wrap_command)]
            for each in records
        }
        return missing + merge_warnings(idle)
    if all(record.selected is False for record in records):  # the selected ranks may be among the missing ones
        ranks = name_numbers("rank", (record.rank for record in records))
        return missing or [
            Notice.of("rank_missing", f"profile.ranks={profile.ranks} selects none of the job's {ranks}.")
        ]
    wanted = [record for record in records if record.selected is not False]
    by_rank = {record.rank: list(_rank_warnings(record, profile, failed, info.wrap_command)) for record in wanted}
    return missing + merge_warnings(by_rank)


def _missing_ranks(records: Sequence[RankRecord], profile: ProfileConfig, run: Location) -> list[Notice]:
    """Returns a warning about the ranks that have no record, and that were or may have been selected."""
    missing = set(range(records[0].world_size)) - {record.rank for record in records}
    if profile.ranks not in ("all", "per_node", "per_stage"):
        selected = parse_ranges("0" if profile.ranks == "rank0" else profile.ranks)
        missing = {rank for rank in missing if in_ranges(rank, selected)}
    if not missing:
        return []
    message = (
        f"no results from {name_numbers('rank', missing)}. A node is still uploading, has failed, or does not share "
        f"this folder. Copy its run folder into this one, or log in to it, and run: {collect_command(run)}"
    )
    return [Notice.of("rank_missing", message)]


def _rank_warnings(
    record: RankRecord, profile: ProfileConfig, job_failed: bool, wrap_command: str | None
) -> Iterator[Notice]:
    saved = sum(capture.whole_steps for capture in record.captures if capture.path)
    was_killed = record.exit_status is None
    if any(not each.path and (each.whole_steps or not each.stopped) for each in record.captures):
        cause = "the rank was killed before it could save" if was_killed else "it could not be saved"
        yield Notice.of("trace_lost", f"a trace is lost: {cause}.")
    elif saved >= profile.active * max(1, profile.repeat) or any(n.code in _EXPLAINING_CODES for n in record.warnings):
        return
    elif profile.on_demand and record.steps:
        cause = "the job ended or restarted, or the rank could not start profiling in time"
        yield Notice.of("window_incomplete", f"{saved} of the window's {profile.active} steps were kept: {cause}.")
    elif saved:
        message = f"{saved} whole steps were kept of {describe_kept_steps(profile)}; the job made {record.steps}."
        yield Notice.of("window_incomplete", message)
    elif job_failed:
        yield Notice.of("job_too_short", f"the job ended before it had finished any of {describe_kept_steps(profile)}.")
    else:
        yield _nothing_recorded(record, profile, wrap_command)


def _nothing_recorded(record: RankRecord, profile: ProfileConfig, wrap_command: str | None) -> Notice:
    first = nth_cycle(profile, 0)
    if first and record.steps > first.first_kept:
        return Notice.of("trace_lost", "the profiler could not be run; see the warnings above.")
    if record.steps:
        made = f"the job made only {record.steps} steps, numbered from 0"
        advice = f"This would fit: {overrides_that_fit(profile, record.steps)}"
        return Notice.of("job_too_short", f"{made}, and {describe_kept_steps(profile)} were to be kept. {advice}")
    if wrap_command and not record.backward_passes and not profile.step.function:
        seen = "never imported torch" if record.torch_version is None else "ran no backward pass in its own process"
        advice = "If it does no training, name the function that makes a step with profile.step.function=NAME"
        spawn_advice = f"If it starts its ranks itself, as mp.spawn does, use: {wrap_command}"
        return Notice.of("no_steps", f"nothing was profiled: the script {seen}. {advice}. {spawn_advice}")
    if record.torch_version is None:
        cause = "the script never imported torch. If it starts the training in another process, profile that one"
    elif record.backward_passes and not profile.step.function:
        advice = "To count backward passes instead, set profile.step.source=backward"
        cause = f"{record.backward_passes} backward passes ran, but no optimizer step was counted. {advice}"
    else:
        cause = "no training step was seen. Name the function that makes one with profile.step.function=NAME"
    return Notice.of("no_steps", f"nothing was profiled: {cause}.")
