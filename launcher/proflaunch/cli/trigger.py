"""`proflaunch trigger`: profiles a running job now."""

import sys
import time

from proflaunch.cli.console import Terminal, say
from proflaunch.cli.parser import Parser
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.naming import latest_start
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.spool_files import window_folder
from proflaunch.runs.triggers import acceptance_file, first_unaccepted, request_file
from proflaunch.runs.validation import read_run_info
from proflaunch.storage.location import Location
from proflaunch.storage.retry import error_text

_LOOK_INTERVAL_S = 0.5
_ANSWER_S = 60.0
_RESULTS_S = 3600.0
_EXAMPLES = """\
  proflaunch train.py +profile=on_demand output.name=long-run    # first, start the job
  proflaunch trigger profiles/long-run
  proflaunch trigger s3://bucket/profiles/long-run --wait"""


def make_parser() -> Parser:
    parser = Parser(
        "trigger",
        "Profiles the next steps of a job that was started with +profile=on_demand or watch.auto_capture.",
        _EXAMPLES,
    )
    parser.add_argument("run", metavar="RUN", help="the run folder, which the job names when it starts")
    parser.add_argument("--wait", action="store_true", help="wait for the window's results, and show them")
    parser.add_argument(
        "--timeout", type=float, default=_ANSWER_S, metavar="S", help="for the job's answer (%(default)g)"
    )
    parser.add_argument("--wait-timeout", type=float, default=_RESULTS_S, metavar="S", help="for --wait (%(default)g)")
    return parser


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    run = Location.of(parsed.run)
    try:
        if (latest := latest_start(run)) != run:
            say(f"the job was requeued, and now uses {latest}")
            run = latest
        window = _request_window(run, parsed.timeout)
        say(f"the job has accepted the trigger. The results will be in {window}")
        if parsed.wait:
            _show_results(run, window, parsed.wait_timeout)
        else:
            print(window)
    except OSError as error:
        raise ProflaunchError(f"{run}: {error_text(error)}. A trigger needs to read and write there.") from error
    return 0


def _request_window(run: Location, timeout_s: float) -> Location:
    _check_is_listening(run)
    number = first_unaccepted(run)
    request_file(run, number).publish(b"")
    if not _await(acceptance_file(run, number), run, timeout_s):
        raise ProflaunchError(
            f"the job has not answered in {timeout_s:g} s; the request stands. It may have been killed, or this may "
            "be another node's copy of the folder: if the nodes share no storage, trigger on the node of rank 0."
        )
    return run / window_folder(number)


def _check_is_listening(run: Location) -> None:
    if not run.is_folder() or not (run / RUN_FILE).exists():
        raise UsageError(f"{run} is not a run folder. Give the one that the job named when it started.")
    info = read_run_info(run)
    if info.window:
        raise UsageError(f"{run} is one window. Trigger its run: {run.parent}")
    if not info.has_windows:
        raise UsageError(f"{run} keeps a fixed schedule. To trigger a job, start it with +profile=on_demand.")
    if (run / MANIFEST_FILE).exists():
        raise ProflaunchError(f"the job of {run} has ended.")


def _show_results(run: Location, window: Location, timeout_s: float) -> None:
    from proflaunch.analysis.options import Options
    from proflaunch.flows.analyze.paths import analyze_paths

    profile = read_run_info(run).profile
    steps = f"{profile.get('warmup')} + {profile.get('active')} steps, none before step {profile.get('skip_first')}"
    say(f"waiting up to {timeout_s:g} s for it to profile {steps}. Ctrl-C ends only the waiting.")
    if not _await(window / MANIFEST_FILE, run, timeout_s):
        raise ProflaunchError(f"{window} has no results after {timeout_s:g} s. The job's log says if it is running.")
    job = analyze_paths([str(window)], Options())
    Terminal(sys.stdout).summary(job, str(window))


def _await(file: Location, run: Location, timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        has_ended = (run / MANIFEST_FILE).exists()  # asked first, as the job writes this last
        if file.exists():
            return True
        if has_ended:
            raise ProflaunchError(f"the job of {run} ended before it could be profiled.")
        time.sleep(_LOOK_INTERVAL_S)
    return file.exists()
