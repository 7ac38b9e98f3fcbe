"""What `proflaunch status` shows: a job's state, from the files that its nodes publish."""

import time

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.run.blame import place_text
from proflaunch.analysis.summaries import JobStatus
from proflaunch.errors import UsageError
from proflaunch.flows.analyze.stored_options import stored_options
from proflaunch.flows.analyze.watched import read_statuses, read_watched
from proflaunch.runs.node_status import STATUS_SUFFIX, watch_files
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.validation import check_links, read_manifest, read_run_info
from proflaunch.storage.location import Location

_SILENT_AFTER_S, _SILENT_AFTER_INTERVALS = 30.0, 3


def job_status(run: Location) -> JobStatus:
    if not run.is_folder() or not (run / RUN_FILE).exists():
        raise UsageError(f"{run} is not a run folder. Give the one that the job named when it started.")
    check_links(run)
    info, manifest = read_run_info(run), read_manifest(run)
    if info.window:
        raise UsageError(f"{run} is one window. Give its run: {run.parent}")
    found = watch_files(run)
    names = found.get((max((number for number, _ in found), default=0), STATUS_SUFFIX), [])
    first = next(iter(read_statuses(run, names[:1], [])), None)
    watched = read_watched(run, info, None, manifest.job_status if manifest else None)
    job = summarize_job([], stored_options(info.analysis, run / RUN_FILE), watched=watched)
    status = JobStatus("starting", run=job.run, findings=job.findings, hang=job.hang, warnings=job.warnings)
    if first:
        status.state, status.step, status.recent_ms = "running", first.step, first.recent_ms
        status.overdue_s = max((report.waited_s for report in first.stuck), default=None)
        status.places = list(dict.fromkeys(filter(None, (place_text(each.place.frames) for each in first.stuck))))
        status.age_s = None if first.time_ns is None else max(0.0, time.time() - first.time_ns / 1e9)
        if status.age_s is None:
            status.state = "storing"
        elif status.age_s > max(_SILENT_AFTER_S, _SILENT_AFTER_INTERVALS * first.interval_s):
            status.state = "silent"
        elif job.hang:
            status.state = "hung"
        elif not first.step:
            status.state = "starting"
    elif not info.is_watched:
        status.state = "not watched"
    if manifest:
        status.state, status.job_status, status.overdue_s, status.places = "ended", manifest.job_status, None, []
    return status
