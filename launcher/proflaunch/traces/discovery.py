"""Finds the traces in the files, folders, globs and URLs that the user names."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from proflaunch.errors import ProflaunchError, TraceError
from proflaunch.notices import Notice
from proflaunch.runs.manifest import MANIFEST_FILE, Manifest
from proflaunch.runs.nodes import RUN_FILE
from proflaunch.runs.record import RECORD_FILE, RankRecord
from proflaunch.runs.stored_windows import is_on_demand, window_to_read
from proflaunch.runs.validation import check_links, difference_warnings, read_manifest, read_record
from proflaunch.storage.archives import ARCHIVE_NAME, LITTER, ArchiveFiles, only_folder_in, open_archive
from proflaunch.storage.location import Location
from proflaunch.traces.ascend.folders import CLUSTER_FILE, bytes_to_read, capture_of, capture_prefixes
from proflaunch.traces.file_kinds import HEAD_BYTES
from proflaunch.traces.sources import TraceSource, is_trace, trace_size

_COMPRESSED = r"\.(gz|gzip|xz|bz2|zst|zstd|lz4|lzma)"  # the last two only so that a warning names them
_TRACE_FILE = re.compile(rf"(?i)\.json({_COMPRESSED})*(\.tmp)?$|trace{_COMPRESSED}$")
_COMPRESSED_NAME = re.compile(rf"(?i){_COMPRESSED}$")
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
    # What may hold more ranks: archives that lie beside traces, and links whose target is not here.
    unopened_archives: list[Location] = field(default_factory=list)
    broken_links: list[Location] = field(default_factory=list)

    @property
    def is_run(self) -> bool:
        return self.run is not None


def discover(paths: Sequence[str | Location]) -> Inputs:
    inputs = Inputs()
    manifests: dict[Location, Manifest | None] = {}  # of each run
    named = [found for path in paths for found in (_expand(path) if isinstance(path, str) else [path])]
    for location in dict.fromkeys(capture_of(found) or found for found in named):
        _add_location(inputs, location, manifests)
    # Beside a run there may be other JSON files, so only those named as traces count.
    loose = [each.location for each in inputs.sources if not each.record and _NAMED_AS_TRACE.search(each.location.name)]
    if len(manifests) > 1 or (manifests and loose):
        listing = "".join(f"\n  {run}" for run in (*manifests, *loose))
        raise ProflaunchError(f"these are different runs; analyze one at a time:{listing}")
    for run, manifest in manifests.items():
        _add_manifest(inputs, run, manifest)
    return inputs


def locate(path: str) -> Location:
    """Returns the location that a path names. An archive is a folder, so a path may lead into one."""
    location = Location.of(path)
    if location.exists():
        return _as_folder(location) or location
    parts = location.path.split("/")
    for count in range(1, len(parts)):
        above = replace(location, path="/".join(parts[:count]))
        if ARCHIVE_NAME.search(above.name) and above.exists() and not above.is_folder():
            location = replace(open_archive(above) or above, path=location.path)
    return location


def without_copies(found: list[TraceSource], known: list[TraceSource]) -> list[TraceSource]:
    """Returns the sources that do not repeat a known one, as after an archive was unpacked beside itself."""
    alike = defaultdict(list)
    for source in known:
        alike[source.location.name, source.size].append(source)
    return [
        each for each in found if all(_head(each) != _head(other) for other in alike[each.location.name, each.size])
    ]


def _head(source: TraceSource) -> bytes:
    with suppress(TraceError, OSError), source.location.open() as file:
        return file.read(HEAD_BYTES)
    return b""  # as for an Ascend capture, whose folder's name already has its process and time


def _as_folder(location: Location) -> Location | None:
    """Returns the location if it is a folder, its content if it is an archive, and otherwise None."""
    if location.is_folder():
        return location
    # Looking costs a request on a store, and would use up a pipe.
    may_be_archive = os.path.isfile(location.path) if location.is_local else not _TRACE_FILE.search(location.name)
    root = open_archive(location) if may_be_archive else None
    return root and (capture_of(folder := only_folder_in(root)) or folder)


def _add_location(inputs: Inputs, location: Location, manifests: dict[Location, Manifest | None]) -> None:
    try:
        folder = _as_folder(location)
    except ProflaunchError as error:
        inputs.warnings.append(Notice.of("unreadable", str(error)))
        return
    if isinstance(files := (folder or location).fs, ArchiveFiles):
        inputs.broken_links += [Location(files, files.archive.path) / name for name in files.listing.broken_links]
        message = f"{files.archive}: the archive is cut off, so only its first members were read. Copy it again."
        if files.listing.is_cut_off and Notice.of("unreadable", message) not in inputs.warnings:
            inputs.warnings.append(Notice.of("unreadable", message))
    if folder is None:
        _add_file(inputs, location)
    else:
        _add_folder(inputs, window_to_read(folder, inputs.warnings) if is_on_demand(folder) else folder, manifests)


def _add_folder(inputs: Inputs, folder: Location, manifests: dict[Location, Manifest | None]) -> None:
    # A run may not link to anything outside it, so nothing outside it is searched.
    is_run = (folder / RUN_FILE).exists() and (folder / MANIFEST_FILE).exists()
    listed = folder.files() if is_run else folder.files_through_links()
    files = {name: size for name, size in listed.items() if not LITTER.search(name)}
    # The windows that watch.auto_capture opened are runs of their own.
    windows = [found[0] for name in files if (found := _WINDOW.match(name)) and f"{found[1]}{RUN_FILE}" in files]
    files = (
        {name: size for name, size in files.items() if not name.startswith(tuple(set(windows)))} if windows else files
    )
    first_source = len(inputs.sources)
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
        loose = {name: size for name, size in files.items() if not name.startswith(runs)}
        _add_loose_traces(inputs, folder, loose)
        _add_archives(inputs, [folder / name for name in loose if ARCHIVE_NAME.search(name)], manifests, first_source)


def _add_archives(
    inputs: Inputs, archives: list[Location], manifests: dict[Location, Manifest | None], first_source: int
) -> None:
    """Opens a folder's archives if it has no traces outside them. Otherwise they may be copies, or a data set."""
    if archives and any(each.named or is_trace(each) for each in inputs.sources[first_source:]):
        inputs.unopened_archives += archives
        return
    for archive in archives:
        _add_location(inputs, archive, manifests)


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
    location = location if location.exists() else locate(path)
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
    for name, size in _one_form_of_each(files).items():
        if name.startswith(captures):
            continue
        if posixpath.basename(name).lower() == CLUSTER_FILE and not captures:
            _add_cluster_table(inputs, folder / name)
        if _TRACE_FILE.search(name):
            inputs.sources.append(TraceSource(folder / name, size, named=False))
        elif not size and folder.is_local and not (folder / name).exists():
            inputs.broken_links.append(folder / name)


def _one_form_of_each(files: dict[str, int]) -> dict[str, int]:
    """Drops a trace that was unpacked or recompressed beside its original, which is kept if it is gzipped."""
    chosen: dict[str, str] = {}
    for name in sorted(files, key=lambda name: (not name.endswith(".gz"), len(name))):
        chosen.setdefault(_COMPRESSED_NAME.sub("", name) if _TRACE_FILE.search(name) else name, name)
    return {name: files[name] for name in sorted(chosen.values())}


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
    inputs.warnings += difference_warnings(run, inputs.manifest, run.files())
