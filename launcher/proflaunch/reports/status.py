"""Renders a job's status, as text and as JSON."""

import shlex

import msgspec

from proflaunch.analysis.run.wording import duration
from proflaunch.analysis.summaries import JobStatus
from proflaunch.reports.run_text import advice_lines, finding_heading, finding_text, whole_run_lines
from proflaunch.reports.tables import round_floats
from proflaunch.runs.manifest import FORMAT


def status_json(status: JobStatus) -> bytes:
    content = {"format": FORMAT, **round_floats(msgspec.to_builtins(status))}
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def status_text(status: JobStatus, run: str) -> str:
    lines = [f"{run}: {_state(status, shlex.quote(run))}"]
    if status.overdue_s and not status.hang:
        lines.append(
            f"This step has lasted {duration(status.overdue_s * 1e3)} so far {'; '.join(status.places[:3])}".rstrip()
            + "."
        )
    lines += whole_run_lines(status.run) if status.run else []
    for number, finding in enumerate(status.findings, 1):
        lines.append(finding_heading(number, finding, is_watched=True))
        lines += [f"   {text}" for text in finding_text(finding, status.hang)]
        lines += [f"   -> {text}" for text in advice_lines(finding)]
    if status.run and not status.findings:
        lines.append("No stall, slowdown or hang has been found.")
    return "\n".join(lines)


def _state(status: JobStatus, run: str) -> str:
    age_s = status.age_s or 0
    age = f"{age_s:.0f} s ago" if age_s < 100 else f"{duration(age_s * 1e3)} ago"
    collect = f"proflaunch collect {run}"
    speed = f", lately at {duration(status.recent_ms)} a step" if status.recent_ms else ""
    return {
        "starting": "starting; no step has ended yet.",
        "not watched": "the job is not watched, so its state is unknown. watch.enabled=true turns that on.",
        "running": f"running step {status.step}{speed} (reported {age}).",
        "hung": f"hung in step {status.step} (reported {age}).",
        "silent": f"last heard from {age}, in step {status.step}. If the job was killed, run: {collect}",
        "storing": f"the job has ended, and is being stored. If that stops, run: {collect}",
        "ended": f"ended with status {status.job_status}. For all of its results, run: proflaunch analyze {run}",
    }[status.state]
