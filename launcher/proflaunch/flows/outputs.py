"""Keeps the files that a command writes from replacing traces and stored runs."""

from collections.abc import Sequence

from proflaunch.errors import UsageError
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.soundness import read_manifest
from proflaunch.runs.storage import Location
from proflaunch.traces.sources import GZIP_MAGIC

_HEAD_BYTES = 1 << 20  # a large job's process groups come before its events
_DEEPEST_IN_A_RUN = 6


def check_replaceable(option: str, file: Location, inputs: Sequence[str] = ()) -> None:
    if file in map(Location.of, inputs):
        raise UsageError(f"{option} would overwrite {file}, which is also an input. Name another file.")
    if not file.exists() or file.is_folder() or not file.size():  # which also lets pipes and devices pass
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
