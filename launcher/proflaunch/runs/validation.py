"""Reads and validates a run folder's own files, which may have been edited or come from an untrusted source."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from proflaunch.errors import DamagedError, ProflaunchError, TraceError, first_few
from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS, check_document_size
from proflaunch.notices import Notice
from proflaunch.runs.manifest import FORMAT, MANIFEST_FILE, Manifest, StoredFile
from proflaunch.runs.nodes import RUN_FILE, Receipt, RunInfo, checksum, decode, read_many
from proflaunch.runs.record import RankRecord
from proflaunch.storage.location import Location, stays_inside

T = TypeVar("T")

_FIRST_ATTEMPT_FOLDER = "attempt_0"  # written after a restart; its record names traces in the parent folder


class NewerFormatError(ProflaunchError):
    pass


@dataclass
class _Versioned:
    format: int = FORMAT


def _read_whole(file: Location) -> bytes:
    try:
        check_document_size(file.size() if file.is_local else 0)  # remotely, size() would double the requests
        return file.read()
    except TraceError as error:
        raise DamagedError(file, str(error)) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ProflaunchError(f"{file} cannot be read ({error.strerror or 'it is missing'}).") from error


def read_manifest(run: Location) -> Manifest | None:
    file = run / MANIFEST_FILE
    if not file.exists():
        return None
    try:
        manifest = _load_versioned(file, Manifest)
        _check_names(file, manifest.files)
        if manifest.format < 1 or not set(manifest.summaries) <= manifest.files.keys():
            raise DamagedError(file, "its format or its list of summaries is wrong")
    except NewerFormatError:
        raise
    except ProflaunchError as error:
        raise ProflaunchError(f"{error} `proflaunch collect` writes a new one.") from error
    return manifest


def manifest_or_damage(run: Location) -> tuple[Manifest | None, str]:
    """Returns the manifest if there is one, and the error message if it is damaged. A newer format still raises."""
    try:
        return read_manifest(run), ""
    except NewerFormatError:
        raise
    except ProflaunchError as error:
        return None, str(error)


def difference_warnings(run: Location, manifest: Manifest, present: Mapping[str, int]) -> list[Notice]:
    """Names the files that are missing or have another size than in `present`. A trace may have been unpacked."""
    differing = [
        name
        for name, file in manifest.files.items()
        if present.get(name) != file.size and (name in present or name.removesuffix(".gz") not in present)
    ]
    message = f"{run} differs from its manifest. Missing or changed: {first_few(differing)}."
    return [Notice.of("run_incomplete", message)] if differing else []


def read_run_info(run: Location) -> RunInfo:
    return _load_versioned(run / RUN_FILE, RunInfo)


def _load_versioned(file: Location, kind: type[T]) -> T:
    """Decodes a file after checking its format number, since a newer format may differ in everything else."""
    content = _read_whole(file)
    stated = decode(content, _Versioned, file).format
    if stated > FORMAT:
        message = f"{file.parent} has format {stated}, and this proflaunch reads up to {FORMAT}. Upgrade it."
        raise NewerFormatError(message)
    return decode(content, kind, file)


def read_record(file: Location) -> RankRecord:
    record = decode(_read_whole(file), RankRecord, file)
    check_record(file, record, allowed_prefix="../" if file.parent.name == _FIRST_ATTEMPT_FOLDER else "")
    return record


def check_record(file: Location, record: RankRecord, allowed_prefix: str = "") -> None:
    _check_names(file, (each.path.removeprefix(allowed_prefix) for each in record.captures if each.path))
    members = [end(group.ranks) for group in record.groups if group.ranks for end in (min, max)]
    check_numbers(file, [record.rank, record.node_rank, record.attempt, *members], highest=MOST_RANKS)
    check_numbers(file, [record.world_size], 1, MOST_RANKS)
    check_numbers(file, [*record.stated_dims.values(), *record.inferred_dims.values()], 1, MOST_RANKS)
    check_numbers(file, [record.steps, *record.unprofiled_step_ms])
    for capture in record.captures:
        check_numbers(file, [capture.first_step, capture.whole_steps, *capture.starved_ms, *capture.step_ms])
        check_numbers(file, [abs(capture.clock_step_ms)])


def read_receipts(run: Location, names: Sequence[str], token: str, files: dict[str, StoredFile]) -> list[Receipt]:
    """Reads and validates the nodes' receipts, and adds their checksums to `files`."""
    receipts = []
    for name, content in read_many(run, names):
        receipt = decode(content or b"", Receipt, run / name)
        if receipt.token != token:
            raise ProflaunchError(f"{run / name} is from another job than {RUN_FILE}. Copy only one job's nodes here.")
        _check_receipt(run / name, receipt)
        receipts.append(receipt)
        files[name] = checksum(content or b"")
    return receipts


def _check_receipt(file: Location, receipt: Receipt) -> None:
    _check_names(file, receipt.files)
    check_numbers(file, [receipt.node_rank, receipt.attempt], highest=MOST_RANKS)
    for record in receipt.records:
        check_record(file, record)


def check_numbers(file: object, numbers: Iterable[float], lowest: int = 0, highest: int = LARGEST_NUMBER) -> None:
    for number in numbers:
        if not lowest <= number <= highest:
            raise DamagedError(file, f"{str(number)[:20]} is not within the limits of {lowest:,} and {highest:,}")


def check_links(run: Location) -> None:
    """Refuses links that lead to files outside the run, and pipes and devices, whose reading might never end."""
    pending, root = [run.path] if run.is_local and run.is_folder() else [], os.path.realpath(run.path)
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if os.path.commonpath((root, os.path.realpath(entry))) != root:
                        problem = f"{Location.of(entry.path)} is a link that leads out of the run"
                        raise ProflaunchError(f"{problem}. Put the file itself there, as `cp -rL` does.")
                elif entry.is_dir():
                    if os.access(entry, os.R_OK):
                        pending.append(entry.path)
                elif not entry.is_file():
                    raise ProflaunchError(f"{Location.of(entry.path)} is not an ordinary file. Remove it.")


def _check_names(file: Location, names: Iterable[str]) -> None:
    for name in names:
        if not stays_inside(name):
            raise DamagedError(file, f"it names {name[:80]!r}, which is not a file within the run")
