"""How `proflaunch trigger` reaches a job, and finds its windows: through the run folder alone."""

from itertools import count

from proflaunch.errors import Notice
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.storage import Location
from proflaunch.runs.windows import TRIGGERS_FOLDER, window_folder


def request_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / str(number)


def acceptance_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / f"{number}.accepted"


def first_unaccepted(run: Location) -> int:
    """So asking again while the job has not yet answered repeats the request, and does not add another."""
    present = (run / TRIGGERS_FOLDER).files()
    return next(number for number in count(1) if acceptance_file(run, number).name not in present)


def triggered_windows(run: Location) -> list[Location]:
    """In order, whether or not they have been recorded."""
    return [run / window_folder(number) for number in range(1, first_unaccepted(run))]


def latest_window_notices(latest: Location, triggered: int) -> list[Notice]:
    message = f"these are the results of {latest.name}, of {triggered} triggered."
    return [Notice("latest_window", message)] if triggered > 1 else []


def finished_windows(run: Location) -> list[Location]:
    return [window for window in triggered_windows(run) if (window / MANIFEST_FILE).exists()]
