"""The files in the run folder through which `proflaunch trigger` requests a window and the job accepts."""

from itertools import count

from proflaunch.runs.spool_files import TRIGGERS_FOLDER
from proflaunch.storage.location import Location


def request_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / str(number)


def acceptance_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / f"{number}.accepted"


def first_unaccepted(run: Location) -> int:
    """Returns the lowest trigger number that the job has not accepted. A repeated request reuses it."""
    present = (run / TRIGGERS_FOLDER).files()
    return next(number for number in count(1) if acceptance_file(run, number).name not in present)
