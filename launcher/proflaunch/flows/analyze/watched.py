"""Reads what watching has left in a run folder: the nodes' records of steps, their stuck ranks, and later windows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from proflaunch.analysis.run.hang import hang_of_failed_job, hang_of_running_job
from proflaunch.analysis.run.series import merge_nodes
from proflaunch.analysis.run.stored import WATCH_VERSION, NodeWatch
from proflaunch.analysis.run.watched import Watched
from proflaunch.analysis.run.wording import some_ranks
from proflaunch.analysis.summaries import AutoWindow
from proflaunch.errors import ProflaunchError
from proflaunch.limits import MOST_RANKS
from proflaunch.notices import Notice
from proflaunch.ranges import parse_ranges
from proflaunch.runs.manifest import Manifest, StoredFile
from proflaunch.runs.node_status import STATUS_SUFFIX, STEPS_SUFFIX, NodeStatus, watch_files
from proflaunch.runs.nodes import RUN_FILE, RunInfo, checksum, decode, read_many
from proflaunch.runs.stored_windows import stored_windows
from proflaunch.runs.validation import NewerFormatError, check_numbers, read_run_info
from proflaunch.storage.location import Location


class _Version(msgspec.Struct):
    version: int = 1


class _WindowResult(msgspec.Struct):
    steps: list[int]
    mean: dict[str, float]


def watched_of(run: Location, manifest: Manifest | None) -> Watched:
    """Reads what watching has left in a folder, which may be no run at all, or that of a running job."""
    try:
        info = read_run_info(run) if run.is_folder() and (run / RUN_FILE).is_plain_file() else None
    except NewerFormatError:
        raise
    except ProflaunchError:
        info = None  # the check against the manifest reports that
    if info is None:
        return Watched()
    return read_watched(run, info, manifest.attempt if manifest else None, manifest.job_status if manifest else None)


def read_watched(
    run: Location,
    info: RunInfo,
    attempt: int | None,
    job_status: int | None,
    files: dict[str, StoredFile] | None = None,
) -> Watched:
    """Reads the nodes' files in `watch/`, and adds their checksums to `files`.

    `attempt` is None for the latest, and `job_status` is None for a running job.
    """
    found = watch_files(run)
    lead = [info.profile.get(key, 0) for key in ("wait", "warmup")]
    watched = Watched(lead=sum(each for each in lead if type(each) is int) if info.has_schedule else None)
    watched.windows = list(_windows(run)) if info.has_windows else []
    if not found:
        return watched
    latest = max(number for number, _ in found)
    names = found.get((latest if attempt is None else attempt, STEPS_SUFFIX), [])
    watched.series = merge_nodes(_nodes(run, names, watched.warnings, files))
    statuses = read_statuses(run, found.get((latest, STATUS_SUFFIX), []), watched.warnings, files)
    world_size = max((status.world_size for status in statuses), default=0)
    reports = [report for status in statuses for report in status.stuck]
    exits = [each for status in statuses for each in status.exits]
    if job_status is None:
        watched.hang = hang_of_running_job(reports, exits, world_size)
    elif job_status or any(status.time_ns for status in statuses):  # a node that was killed wrote no last status
        watched.hang = hang_of_failed_job(reports, exits, world_size)
    present = {rank.watch.rank for rank in watched.series.ranks} if watched.series else set(range(world_size))
    if attempt in (None, latest) and (missing := sorted(set(range(world_size)) - present)):
        message = (
            f"there is no record of steps from {some_ranks(missing)}, so the whole run's findings cannot name them."
        )
        watched.warnings.append(Notice.of("watch_incomplete", message))
    return watched


def read_statuses(
    run: Location, names: Sequence[str], warnings: list[Notice], files: dict[str, StoredFile] | None = None
) -> list[NodeStatus]:
    statuses = []
    for name, content in _contents(run, names, files):
        try:
            statuses.append(_checked(decode(content, NodeStatus, run / name), name))
        except (ProflaunchError, ValueError) as error:
            warnings.append(_unreadable(run / name, error))
    return statuses


def _checked(status: NodeStatus, name: str) -> NodeStatus:
    check_numbers(name, [status.world_size, *(report.rank for report in status.stuck)], highest=MOST_RANKS)
    check_numbers(name, [status.step, status.recent_ms or 0, status.interval_s])
    for report in status.stuck:
        check_numbers(name, [report.step, report.waited_s, report.still_s, report.limit_s])
        for group in report.groups.values():
            parse_ranges(group.ranks)
    return status


def _nodes(
    run: Location, names: Sequence[str], warnings: list[Notice], files: dict[str, StoredFile] | None
) -> Iterator[NodeWatch]:
    for name, content in _contents(run, names, files):
        try:
            if msgspec.msgpack.decode(content, type=_Version).version > WATCH_VERSION:
                raise ValueError("a later release of proflaunch wrote it")
            node = msgspec.msgpack.decode(content, type=NodeWatch)
            node.check()
        except (ValueError, msgspec.DecodeError, RecursionError, OverflowError) as error:
            warnings.append(_unreadable(run / name, error))
        else:
            yield node


def _contents(run: Location, names: Sequence[str], files: dict[str, StoredFile] | None) -> Iterator[tuple[str, bytes]]:
    for name, content in read_many(run, names):
        if content is not None:
            if files is not None and name not in files:
                files[name] = checksum(content)
            yield name, content


def _unreadable(file: Location, error: Exception) -> Notice:
    text = str(error) if isinstance(error, ProflaunchError) else f"{file} cannot be read ({error}). Copy it again."
    return Notice.of("unreadable", text)


def _windows(run: Location) -> Iterator[AutoWindow]:
    for window in stored_windows(run):
        if not window.problem:
            with suppress(ProflaunchError, OSError):  # the check against the manifest reports that
                result = decode((window.folder / "summary.json").read(), _WindowResult, window.folder)
                if result.steps and "time" in result.mean:
                    yield AutoWindow(window.folder.name, result.steps, result.mean)
