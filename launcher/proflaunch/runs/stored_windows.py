"""Lists the windows in an on-demand run's folder, and chooses the one whose results are shown for the run."""

import shlex
from dataclasses import dataclass

from proflaunch.errors import ProflaunchError
from proflaunch.notices import Notice
from proflaunch.runs.manifest import Manifest
from proflaunch.runs.nodes import RUN_FILE, collect_command
from proflaunch.runs.spool_files import window_folder, window_numbers
from proflaunch.runs.triggers import first_unaccepted
from proflaunch.runs.validation import NewerFormatError, check_links, manifest_or_damage, read_run_info
from proflaunch.storage.location import Location


@dataclass
class StoredWindow:
    folder: Location
    manifest: Manifest | None
    problem: str = ""  # why it has no results; empty if it has some


def is_on_demand(folder: Location) -> bool:
    """Tells whether this is a run whose only traces are in its windows' folders."""
    try:
        info = read_run_info(folder) if (folder / RUN_FILE).is_plain_file() else None
        return bool(info and info.has_windows and not info.has_schedule)
    except NewerFormatError:
        raise
    except ProflaunchError:
        return False  # another tool's file, or a damaged one, which the check against the manifest reports


def stored_windows(run: Location) -> list[StoredWindow]:
    """Returns every window with a folder, a manifest entry or an accepted trigger, so that a lost one is noticed."""
    check_links(run)
    manifest, _ = manifest_or_damage(run)
    names = [*run.files(), *(manifest.files if manifest else ())]
    numbers = {*window_numbers(name.partition("/")[0] for name in names), *range(1, first_unaccepted(run))}
    return [_read_window(run / window_folder(number)) for number in sorted(numbers)]


def latest_with_results(windows: list[StoredWindow]) -> tuple[StoredWindow | None, list[Notice]]:
    latest = next((window for window in reversed(windows) if not window.problem), None)
    warnings = [Notice.of("window_incomplete", f"{w.folder.name} {w.problem}") for w in windows if w.problem]
    if latest and len(windows) > 1:
        message = f"these are the results of {latest.folder.name}, of {len(windows)} triggered."
        warnings.insert(0, Notice.of("latest_window", message))
    return latest, warnings


def window_to_read(run: Location, warnings: list[Notice]) -> Location:
    """Returns the folder of the latest window with results, and adds warnings about the others to `warnings`."""
    latest, notices = latest_with_results(stored_windows(run))
    if latest is None:
        raise ProflaunchError(
            f"{run} is profiled on demand, and has no finished window. While the job runs, ask for one with: "
            + "\n".join([f"proflaunch trigger {shlex.quote(str(run))}", *(notice.message for notice in notices)])
        )
    warnings += notices
    return latest.folder


def _read_window(folder: Location) -> StoredWindow:
    manifest, damage = manifest_or_damage(folder)
    if manifest:
        reasons = " ".join(notice.message for notice in manifest.warnings + manifest.unreadable)
        return StoredWindow(folder, manifest, "" if manifest.summaries else f"has no results: {reasons}")
    if damage:
        return StoredWindow(folder, None, f"cannot be read: {damage}")
    if folder.exists():
        return StoredWindow(folder, None, f"is unfinished. If the job has ended, run: {collect_command(folder.parent)}")
    return StoredWindow(folder, None, "is not here: the job has not recorded it, or it was not copied.")
