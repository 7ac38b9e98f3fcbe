"""Collects an on-demand run's windows: gives each window's spool a destination, and lists its files for the merge.

It is loaded before launch, so it must not import NumPy.
"""

from dataclasses import dataclass, replace

from proflaunch.notices import Notice
from proflaunch.runs.manifest import MANIFEST_FILE, StoredFile
from proflaunch.runs.nodes import RunInfo, checksum
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import DESTINATION_FILE, Spool
from proflaunch.runs.spool_files import RENDEZVOUS_FILE, TRIGGERS_FOLDER
from proflaunch.runs.stored_windows import latest_with_results, stored_windows
from proflaunch.storage.drafts import DRAFT_SUFFIX
from proflaunch.storage.location import Location


def address_window(spool: Spool, number: int, run: Location) -> Spool:
    """Writes a window's destination into its spool, since the ranks that created it do not know the run folder."""
    window, rendezvous, destination = spool.windows()[number], spool.rendezvous(), spool.destination()
    token = f"{rendezvous.token}-{number}"
    parent = f"{destination.output_dir.rstrip('/')}/{run.name}"
    info = replace(destination.info, token=token, window=number, auto_capture=False)
    # A window that watch.auto_capture opened has nothing of the job's schedule.
    info.profile = info.profile | {"on_demand": True, "wait": 0, "repeat": 1}
    info.analysis = info.analysis | {"steps": None}
    write_json(window.path / RENDEZVOUS_FILE, replace(rendezvous, name=window.path.name, token=token, attempt=0))
    write_json(window.path / DESTINATION_FILE, replace(destination, output_dir=parent, info=info))
    return window


@dataclass
class WindowResults:
    files: dict[str, StoredFile]  # of all windows and triggers; names are relative to the run folder
    summaries: list[str]  # of the latest window with results
    warnings: list[Notice]


def window_results(run: Location, info: RunInfo) -> WindowResults:
    triggers = [name for name in (run / TRIGGERS_FOLDER).files() if not name.endswith(DRAFT_SUFFIX)]
    files = {f"{TRIGGERS_FOLDER}/{name}": checksum(b"") for name in triggers}
    windows = stored_windows(run)
    for window in windows:
        if window.manifest:
            own = window.manifest.files | {MANIFEST_FILE: checksum((window.folder / MANIFEST_FILE).read())}
            files |= {f"{window.folder.name}/{name}": stored for name, stored in own.items()}
    latest, warnings = latest_with_results(windows)
    if not info.profile.get("on_demand"):  # nobody asked for these windows, so the run is whole without them
        warnings = [Notice.of("auto_capture_missed", f"{w.folder.name} {w.problem}") for w in windows if w.problem]
        latest = None if info.has_schedule else latest
    elif not windows:
        warnings.append(Notice.of("not_triggered", "the job ended without a trigger, so nothing was profiled."))
    if not (latest and latest.manifest):
        return WindowResults(files, [], warnings)
    summaries = [f"{latest.folder.name}/{name}" for name in latest.manifest.summaries]
    return WindowResults(files, summaries, warnings + latest.manifest.warnings + latest.manifest.unreadable)
