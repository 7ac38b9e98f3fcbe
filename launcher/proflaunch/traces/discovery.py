"""Finds the traces in the files, folders, globs and URLs that the user names."""

import glob
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from proflaunch.errors import ProflaunchError, TraceError, first_few
from proflaunch.notices import Notice
from proflaunch.runs.manifest import MANIFEST_FILE, Manifest
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.record import RECORD_FILE, RankRecord
from proflaunch.runs.stored_windows import is_on_demand, window_to_read
from proflaunch.runs.validation import check_links, read_manifest, read_record
from proflaunch.storage.location import Location
from proflaunch.traces.ascend.folders import CLUSTER_FILE, bytes_to_read, capture_of, capture_prefixes
from proflaunch.traces.sources import TraceSource, trace_size

_TRACE_FILE = re.compile(r"(?i)\.json(\.gz)?(\.tmp)?$|trace\.gz$")
_MANIFEST_HEAD_BYTES = 1 << 20
_NAMED_AS_TRACE = re.compile(r"trace|rank|_ascend_pt$")
_WINDOW = re.compile(rf"(.*/|)window_\d+/(?={RUN_FILE}$)")
_RANK_RECORD = re.compile(rf"(?:^|(?<=/))rank_\d+/{RECORD_FILE}$")


@dataclass
class Inputs:
    sources: list[TraceSource] = field(default_factory=list)
    manifest: Manifest | None = None  # if the input is a proflaunch run
    run: Location | None = None
    warnings: list[Notice] = field(default_factory=list)

    @property
    def is_run(self) -> bool:
        return self.run is not None


def discover(paths: Sequence[str]) -> Inputs:
    inputs = Inputs()
    manifests: dict[Location, Manifest | None] = {}  # of each run
    for location in dict.fromkeys(capture_of(found) or found for path in paths for found in _expand(path)):
        if location.is_folder():
            folder = window_to_read(location, inputs.warnings) if is_on_demand(location) else location
            _add_folder(inputs, folder, manifests)
        else:
            _add_file(inputs, location)
    # Beside a run there may be other JSON files, so only those named as traces count.
    loose = [each.location for each in inputs.sources if not each.record and _NAMED_AS_TRACE.search(each.location.name)]
    if len(manifests) > 1 or (manifests and loose):
        listing = "".join(f"\n  {run}" for run in (*manifests, *loose))
        raise ProflaunchError(f"these are different runs; analyze one at a time:{listing}")
    for run, manifest in manifests.items():
        _add_manifest(inputs, run, manifest)
    return inputs


def _add_folder(inputs: Inputs, folder: Location, manifests: dict[Location, Manifest | None]) -> None:
    files = folder.files()
    # The windows that watch.auto_capture opened are runs of their own.
    windows = [found[0] for name in files if (found := _WINDOW.match(name)) and f"{found[1]}{RUN_FILE}" in files]
    files = (
        {name: size for name, size in files.items() if not name.startswith(tuple(set(windows)))} if windows else files
    )
    records = [name for name in files if _RANK_RECORD.search(name) or name == RECORD_FILE]
    is_run_without_records = not records and _has_our_manifest(folder, files)
    for run in [folder] if is_run_without_records else [_run_of(folder / name) for name in records]:
        if run not in manifests:
            check_links(run if run.path.startswith(folder.path) else folder)
            manifests[run] = read_manifest(run)
    for name in records:
        _add_rank(inputs, folder, name, files)
    if RECORD_FILE not in records and not is_run_without_records:
        runs = tuple(_RANK_RECORD.sub("", name) for name in records)
        _add_loose_traces(inputs, folder, {name: size for name, size in files.items() if not name.startswith(runs)})


def _run_of(record: Location) -> Location:
    rank = record.parent.parent if record.parent.name.startswith("attempt_") else record.parent
    return rank.parent


def _has_our_manifest(folder: Location, files: dict[str, int]) -> bool:
    """Detects a run that has lost its records or has a later format, so that it is not read as loose traces."""
    if MANIFEST_FILE not in files or not (folder / MANIFEST_FILE).is_plain_file():
        return False
    with suppress(OSError), (folder / MANIFEST_FILE).open() as file:
        return b'"proflaunch"' in file.read(_MANIFEST_HEAD_BYTES)
    return False


def _expand(path: str) -> list[Location]:
    location = Location.of(path)
    found = [location] if location.exists() else _matches(location) if glob.has_magic(path) else []
    if not found:
        raise ProflaunchError(f"{path}: no such file or folder.")
    return found


def _matches(pattern: Location) -> list[Location]:
    """Expands a glob. Brackets in the name of an existing folder, including the current one, are taken literally."""
    if not pattern.is_local:
        return pattern.matches()
    folder = pattern.parent
    while glob.has_magic(folder.path) and not folder.is_folder():
        folder = folder.parent
    path = glob.escape(folder.path) + pattern.path.removeprefix(folder.path)
    return replace(pattern, path=path).matches()


def _add_file(inputs: Inputs, file: Location) -> None:
    if file.name.lower() == CLUSTER_FILE:
        _add_cluster_table(inputs, file)
    else:
        _add_trace(inputs, file, trace_size(file))


def _add_trace(inputs: Inputs, file: Location, size: int) -> None:
    """Adds a trace, together with the rank record beside it if it belongs to a proflaunch run."""
    source = TraceSource(file, size)
    beside = file.parent / RECORD_FILE
    if _RANK_RECORD.search(beside.path) and beside.is_plain_file() and (record := _read_record(inputs, beside)):
        source.capture = next((each for each in record.captures if each.path == file.name), None)
        source.record = record
    inputs.sources.append(source)


def _add_loose_traces(inputs: Inputs, folder: Location, files: dict[str, int]) -> None:
    captures = tuple(capture_prefixes(files))
    for prefix in captures:
        _add_trace(inputs, folder / prefix.rstrip("/") if prefix else folder, bytes_to_read(files, prefix))
    for name, size in files.items():
        if name.startswith(captures):
            continue
        if posixpath.basename(name).lower() == CLUSTER_FILE and not captures:
            _add_cluster_table(inputs, folder / name)
        # Skip a trace that was unpacked beside its archive, and macOS's `._` metadata files.
        is_copy = f"{name}.gz" in files or posixpath.basename(name).startswith("._")
        if _TRACE_FILE.search(name) and not is_copy:
            inputs.sources.append(TraceSource(folder / name, size, named=False))


def _add_cluster_table(inputs: Inputs, file: Location) -> None:
    from proflaunch.traces.ascend.step_totals import read_cluster_totals

    try:
        with file.open() as opened:
            inputs.sources += [TraceSource(file, 0, rank=rank) for rank in read_cluster_totals(opened)]
    except (TraceError, OSError) as error:
        inputs.warnings.append(Notice.of("unreadable", f"{file}: {error}."))


def _add_rank(inputs: Inputs, folder: Location, record_name: str, files: dict[str, int]) -> None:
    record = _read_record(inputs, folder / record_name)
    for capture in record.captures if record else ():
        if capture.path:
            name = posixpath.join(posixpath.dirname(record_name), capture.path)
            if name not in files and name.removesuffix(".gz") in files:
                name = name.removesuffix(".gz")  # the user has unpacked it for a trace viewer
            size = files[name] if name in files else bytes_to_read(files, f"{name}/")
            trace = folder.parent / name[3:] if name.startswith("../") else folder / name  # see read_record
            inputs.sources.append(TraceSource(trace, size, record=record, capture=capture))


def _read_record(inputs: Inputs, file: Location) -> RankRecord | None:
    try:
        return read_record(file)
    except ProflaunchError as error:
        inputs.warnings.append(Notice.of("unreadable", str(error)))
        return None


def _add_manifest(inputs: Inputs, run: Location, manifest: Manifest | None) -> None:
    inputs.run, inputs.manifest = run, manifest
    if inputs.manifest is None:
        message = f"{run} has no {MANIFEST_FILE}: it is still being written, or was copied in part."
        inputs.warnings.append(Notice.of("run_incomplete", message))
        return
    inputs.warnings += inputs.manifest.warnings
    present = run.files()
    unpacked = {f"{name}.gz" for name in present} - present.keys()
    stored = {name: file for name, file in inputs.manifest.files.items() if name not in unpacked}
    if differing := [name for name, file in stored.items() if present.get(name) != file.size]:
        message = f"{run} differs from its manifest. Missing or changed: {first_few(differing)}."
        inputs.warnings.append(Notice.of("run_incomplete", message))
