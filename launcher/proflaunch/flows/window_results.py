"""What the folder of an on-demand run takes from its windows: their files, and the latest one's results."""

from dataclasses import dataclass

from proflaunch.errors import Notice
from proflaunch.runs.drafts import DRAFT_SUFFIX
from proflaunch.runs.manifest import MANIFEST_FILE, StoredFile
from proflaunch.runs.nodes import describe_content
from proflaunch.runs.storage import Location
from proflaunch.runs.stored_windows import latest_with_results, stored_windows
from proflaunch.runs.windows import TRIGGERS_FOLDER


@dataclass
class WindowResults:
    files: dict[str, StoredFile]  # all names are from the run folder
    summaries: list[str]
    warnings: list[Notice]


def window_results(run: Location) -> WindowResults:
    triggers = [name for name in (run / TRIGGERS_FOLDER).files() if not name.endswith(DRAFT_SUFFIX)]
    files = {f"{TRIGGERS_FOLDER}/{name}": describe_content(b"") for name in triggers}
    windows = stored_windows(run)
    for window in windows:
        if window.manifest:
            own = window.manifest.files | {MANIFEST_FILE: describe_content((window.folder / MANIFEST_FILE).read())}
            files |= {f"{window.folder.name}/{name}": stored for name, stored in own.items()}
    latest, warnings = latest_with_results(windows)
    if not windows:
        warnings.append(Notice("not_triggered", "the job ended without a trigger, so nothing was profiled."))
    if not (latest and latest.manifest):
        return WindowResults(files, [], warnings)
    summaries = [f"{latest.folder.name}/{name}" for name in latest.manifest.summaries]
    return WindowResults(files, summaries, warnings + latest.manifest.warnings + latest.manifest.unreadable)
