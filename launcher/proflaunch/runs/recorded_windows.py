"""What the folder of an on-demand run stands for when it is read: its windows that have results."""

import shlex

from proflaunch.errors import Notice, ProflaunchError
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.soundness import NewerFormatError, check_links, read_manifest, read_run_info
from proflaunch.runs.storage import Location
from proflaunch.runs.triggers import finished_windows, latest_window_notices, triggered_windows


def is_on_demand(folder: Location) -> bool:
    try:
        info = read_run_info(folder) if (folder / RUN_FILE).is_plain_file() else None
    except NewerFormatError:
        raise
    except ProflaunchError:
        return False  # another tool's file, or a damaged one, which the manifest will show
    return bool(info and info.profile.get("on_demand") and not info.window)


def recorded_windows(run: Location) -> list[Location]:
    check_links(run)
    read_manifest(run)  # which refuses a newer format
    windows = [each for each in finished_windows(run) if (manifest := read_manifest(each)) and manifest.summaries]
    if not windows:
        raise ProflaunchError(
            f"{run} is profiled on demand, and has no finished window. While the job runs, ask for one with: "
            f"proflaunch trigger {shlex.quote(str(run))}"
        )
    return windows


def latest_window(run: Location, warnings: list[Notice]) -> Location:
    window = recorded_windows(run)[-1]
    warnings += latest_window_notices(window, len(triggered_windows(run)))
    return window
