"""What the folder of an on-demand run stands for when it is read: its windows that have results."""

from proflaunch.errors import Notice, ProflaunchError
from proflaunch.runs.nodes import RUN_FILE, RunInfo
from proflaunch.runs.soundness import check_links, load_document, read_manifest
from proflaunch.runs.storage import Location
from proflaunch.runs.triggers import finished_windows, triggered_windows


def is_on_demand(folder: Location) -> bool:
    try:
        info = load_document(folder / RUN_FILE, RunInfo) if (folder / RUN_FILE).is_plain_file() else None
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
            f"proflaunch trigger {run}"
        )
    return windows


def latest_window(run: Location, warnings: list[Notice]) -> Location:
    window = recorded_windows(run)[-1]
    if (triggered := len(triggered_windows(run))) > 1:
        warnings.append(Notice("latest_window", f"these are the results of {window.name}, of {triggered} triggered."))
    return window
