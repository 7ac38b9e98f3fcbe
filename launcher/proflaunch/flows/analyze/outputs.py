"""Writes a command's output files, and checks beforehand that they would not overwrite a trace or a stored run."""

import glob
from collections.abc import Sequence

from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.reports.files import result_files
from proflaunch.runs.manifest import CONFIG_FILE, MANIFEST_FILE, RANK_SUMMARY_FILE
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.validation import read_manifest
from proflaunch.storage.location import Location
from proflaunch.storage.retry import StorageError
from proflaunch.traces.event_stream import GZIP_MAGIC

_HEAD_BYTES = 1 << 20  # a large job's process groups come before its events
_DEEPEST_IN_A_RUN = 6  # how many parent folders to search for a run


def save(file: Location, content: bytes) -> None:
    try:
        file.write(content)
    except StorageError:
        raise
    except OSError as error:
        raise ProflaunchError(f"cannot write {file}: {error.strerror or error}.") from error


def save_results(folder: Location, job: JobSummary, inputs: Sequence[str]) -> list[str]:
    """Writes the result files into `folder`, and returns their names."""
    files = result_files(job, *describe_paths(inputs))
    for name, content in files.items():
        save(folder / name, content)
    return list(files)


def describe_paths(paths: Sequence[str]) -> tuple[str, str]:
    """Returns a name for the report, and the configuration's text if the input is a proflaunch run."""
    first = Location.of(paths[0])
    if len(paths) > 1 or (glob.has_magic(first.name) and not first.exists()):
        return first.parent.name, ""
    is_run = first.is_folder() and (first / RUN_FILE).exists() and (first / CONFIG_FILE).is_plain_file()
    return first.name, (first / CONFIG_FILE).read().decode(errors="replace") if is_run else ""


def check_results_folder(option: str, folder: Location) -> None:
    if (folder / MANIFEST_FILE).exists():
        raise UsageError(f"{option} {folder} is a stored run, which is never changed. Choose another folder.")
    check_replaceable(option, folder / RANK_SUMMARY_FILE)  # the only result whose name a rank's folder also uses


def check_replaceable(option: str, file: Location, inputs: Sequence[str] = ()) -> None:
    """Raises UsageError if `file` is an input, a trace, or part of a stored run."""
    if file in map(Location.of, inputs):
        raise UsageError(f"{option} would overwrite {file}, which is also an input. Name another file.")
    if not file.exists() or file.is_folder() or not file.size():  # pipes and devices have size 0, so are allowed
        return
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(GZIP_MAGIC) or b'"traceEvents"' in head or b'"ph"' in head:
        raise UsageError(f"{option} {file} would overwrite a trace. {option} takes the name of the file to write.")
    run = file
    for _ in range(_DEEPEST_IN_A_RUN):
        run = run.parent
        if "/" in run.path and (run / RUN_FILE).exists() and (manifest := read_manifest(run)):
            if file.path.removeprefix(f"{run.path}/") in (MANIFEST_FILE, *manifest.files):
                raise UsageError(f"{option} would overwrite {file}, and a stored run is never changed.")
            return
