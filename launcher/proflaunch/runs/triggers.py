"""How `proflaunch trigger` reaches a job: through the run folder alone."""

from itertools import count

from proflaunch.runs.spool_files import TRIGGERS_FOLDER
from proflaunch.storage.location import Location


def request_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / str(number)


def acceptance_file(run: Location, number: int) -> Location:
    return run / TRIGGERS_FOLDER / f"{number}.accepted"


def first_unaccepted(run: Location) -> int:
    """So asking again while the job has not yet answered repeats the request, and does not add another."""
    present = (run / TRIGGERS_FOLDER).files()
    return next(number for number in count(1) if acceptance_file(run, number).name not in present)
