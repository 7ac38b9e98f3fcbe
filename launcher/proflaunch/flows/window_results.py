"""What the folder of an on-demand run takes from its windows: their files, and the latest one's results."""

from dataclasses import dataclass, field

from proflaunch.errors import Notice
from proflaunch.runs.drafts import DRAFT_SUFFIX
from proflaunch.runs.manifest import MANIFEST_FILE, StoredFile
from proflaunch.runs.nodes import collect_command, describe_content
from proflaunch.runs.soundness import read_manifest
from proflaunch.runs.storage import Location
from proflaunch.runs.triggers import latest_window_notices, triggered_windows
from proflaunch.runs.windows import TRIGGERS_FOLDER


@dataclass
class WindowResults:
    files: dict[str, StoredFile] = field(default_factory=dict)  # all names are from the run folder
    summaries: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def window_results(run: Location) -> WindowResults:
    results = WindowResults()
    triggers = [name for name in (run / TRIGGERS_FOLDER).files() if not name.endswith(DRAFT_SUFFIX)]
    results.files = {f"{TRIGGERS_FOLDER}/{name}": describe_content(b"") for name in triggers}
    windows, of_latest = triggered_windows(run), []
    for window in windows:
        manifest = read_manifest(window)
        if manifest is None:
            results.warnings.append(_unfinished(window))
            continue
        files = manifest.files | {MANIFEST_FILE: describe_content((window / MANIFEST_FILE).read())}
        results.files |= {f"{window.name}/{name}": stored for name, stored in files.items()}
        if manifest.summaries:
            results.summaries = [f"{window.name}/{name}" for name in manifest.summaries]
            of_latest = latest_window_notices(window, len(windows)) + manifest.warnings + manifest.unreadable
    if not windows:
        results.warnings.append(Notice("not_triggered", "the job ended without a trigger, so nothing was profiled."))
    results.warnings += of_latest
    return results


def _unfinished(window: Location) -> Notice:
    cause = f"is unfinished. Run: {collect_command(window)}" if window.exists() else "came too late: the job ended."
    return Notice("window_incomplete", f"{window.name} {cause}", partial=True)
