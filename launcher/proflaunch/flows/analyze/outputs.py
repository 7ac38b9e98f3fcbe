"""Writes a command's output files, and checks beforehand that they would not overwrite a trace or a stored run."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from proflaunch.analysis.summaries import JobSummary
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.analyze.summarize import running_total
from proflaunch.flows.console import ProgressBar, no_progress
from proflaunch.reports.files import Content, result_files
from proflaunch.runs.manifest import CONFIG_FILE, MANIFEST_FILE, RANK_SUMMARY_FILE
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.validation import read_manifest
from proflaunch.storage.location import Location
from proflaunch.storage.retry import StorageError
from proflaunch.storage.temporary import TemporaryContents
from proflaunch.traces.event_stream import GZIP_MAGIC

_HEAD_BYTES = 1 << 20  # a large job's process groups come before its events
_DEEPEST_IN_A_RUN = 6  # how many parent folders to search for a run


def save(file: Location, content: Content) -> None:
    try:
        if isinstance(content, bytes):
            file.write(content)
        else:
            file.publish_pieces(content)
    except StorageError:
        raise
    except OSError as error:
        raise ProflaunchError(f"cannot write {file}: {error.strerror or error}.") from error


@contextmanager
def results_with_progress(
    job: JobSummary, name: str, config_yaml: str, progress: ProgressBar, is_in_run: bool = True
) -> Iterator[dict[str, Content]]:
    """Gives the result files, and shows how far the large one has been written."""

    def counted(pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            count(len(piece))
            yield piece

    size = job.structure_lines.total_bytes if isinstance(job.structure_lines, TemporaryContents) else 0
    with progress("Writing results", size) as show:
        count, files = running_total(show), result_files(job, name, config_yaml, is_in_run)
        yield {file: content if isinstance(content, bytes) else counted(content) for file, content in files.items()}


def save_results(folder: Location, job: JobSummary, inputs: Sequence[str], progress: ProgressBar = no_progress) -> None:
    with results_with_progress(job, *describe_paths(inputs), progress, is_in_run=False) as files:
        for name, content in files.items():
            save(folder / name, content)


def input_name(paths: Sequence[str]) -> str:
    first = Location.of(paths[0])
    return first.parent.name if len(paths) > 1 or (glob.has_magic(first.name) and not first.exists()) else first.name


def describe_paths(paths: Sequence[str]) -> tuple[str, str]:
    """Returns a name for the report, and the configuration's text if the input is a proflaunch run."""
    first = Location.of(paths[0])
    is_run = (
        len(paths) == 1 and first.is_folder() and (first / RUN_FILE).exists() and (first / CONFIG_FILE).is_plain_file()
    )
    return input_name(paths), (first / CONFIG_FILE).read().decode(errors="replace") if is_run else ""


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
