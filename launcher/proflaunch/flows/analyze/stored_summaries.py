"""Reads and checks the rank summaries in a run folder, which another release may have written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from proflaunch.analysis.causes import KEY_LENGTHS, Total
from proflaunch.analysis.parts import PARTS, UNCLASSIFIED, WAITS
from proflaunch.analysis.rank.structure.work import LAYER
from proflaunch.analysis.summaries import SUMMARY_VERSIONS, RankSummary, Step, Structure, summary_version
from proflaunch.errors import ProflaunchError
from proflaunch.limits import LARGEST_NUMBER, MOST_RANKS
from proflaunch.notices import Notice
from proflaunch.ranges import name_numbers
from proflaunch.runs.manifest import StoredFile
from proflaunch.runs.nodes import checksum, decode, read_many
from proflaunch.runs.validation import DamagedError, check_numbers
from proflaunch.storage.location import Location

_COLUMNS, _PARTS = {*WAITS, UNCLASSIFIED}, set(PARTS)
_SMALLEST_FIGURE = 1e-30  # far below what rounding leaves of a nanosecond; dividing by less would overflow


class _Header(msgspec.Struct):
    rank: int
    version: int = 1  # the first release wrote none


def read_summaries(run: Location, names: Sequence[str], files: Mapping[str, StoredFile]) -> dict[str, RankSummary]:
    """Returns the named summaries, without those that are missing or do not match their checksums in `files`."""
    summaries = {}
    for name, content in read_many(run, names):
        if content is not None and checksum(content) == files[name]:
            summaries[name] = _decode(name, content)
    if len({summary.rank for summary in summaries.values()}) < len(summaries):
        raise DamagedError(run, "two of its summaries have the same rank")
    return summaries


def fill_in(fresh: Sequence[RankSummary], stored: Iterable[RankSummary]) -> tuple[list[RankSummary], list[RankSummary]]:
    """Returns each rank's fresh summary, or its stored one where traces were lost; and the stored ones so chosen."""
    by_rank = {summary.rank: summary for summary in fresh}
    chosen = [each for each in stored if each.rank not in by_rank or len(by_rank[each.rank].steps) < len(each.steps)]
    by_rank |= {summary.rank: summary for summary in chosen}
    return [summary for summary in by_rank.values() if summary.steps], chosen


def version_warnings(stored: Sequence[RankSummary]) -> Iterator[Notice]:
    """Yields a warning for each other version among summaries that are used because their traces are unreadable."""
    for version in sorted({summary.version for summary in stored} - {summary_version()}):
        ranks = name_numbers("rank", (summary.rank for summary in stored if summary.version == version))
        missing = [added for later, added in SUMMARY_VERSIONS.items() if later > version and added]
        if version > summary_version():
            missing = ["whatever this release cannot read of them, which may be everything. Upgrade proflaunch"]
        effect = f"Missing: {'; '.join(missing)}." if missing else "The figures may differ from this release's."
        message = f"{ranks}: the stored summaries are of version {version}, not {summary_version()}"
        yield Notice.of("summary_outdated", f"{message}, and the traces cannot be read. {effect}", bool(missing))


def _decode(name: str, content: bytes) -> RankSummary:
    """Decodes and checks a summary. One of a newer version that this release cannot read is returned with no steps."""
    header = decode(content, _Header, name)
    check_numbers(name, [header.version], lowest=1)
    try:
        summary = decode(content, RankSummary, name)
        _check(name, summary)
    except ProflaunchError:
        if header.version <= summary_version():
            raise
        summary = RankSummary(header.rank, steps=[])
    return msgspec.structs.replace(summary, version=header.version)


def _check(name: str, summary: RankSummary) -> None:
    """Checks that the values are plausible. The checksum cannot, as whoever edits a summary can edit the manifest."""
    layout, numbers = summary.layout, {step.number for step in summary.steps}
    places = [summary.rank, layout.stage or 0, *layout.pipeline_peers, *summary.coordinates.values()]
    check_numbers(name, [summary.world_size or 0, *places], highest=MOST_RANKS)
    check_numbers(name, [*layout.stated.values(), *layout.inferred.values()], highest=MOST_RANKS)
    if not (
        summary.steps
        and 0 not in (*layout.stated.values(), *layout.inferred.values())
        and _are_in_range([summary.unprofiled_step_ms])
        and all(map(_is_valid_step, summary.steps))
        and all(_is_valid_total(row, numbers) for row in summary.causes.totals)
        and _are_in_range([summary.causes.peak_tflops])
        and (summary.structure is None or _is_valid_structure(summary.structure, numbers))
    ):
        raise DamagedError(name, "its figures are not those of a profile")


def _is_valid_step(step: Step) -> bool:
    figures = [step.number, step.time, step.starved_ms, *step.parts.values(), *step.idle_causes.values()]
    columns = [source.column for source in step.sources]
    for source in step.sources:
        figures += (source.ms, source.hidden_ms, source.calls, source.waits, source.shortest_ms or 0)
        figures.append(min(source.nbytes, LARGEST_NUMBER))
    for each in (*step.exchanges, *step.other_exchanges):
        count = len(each.columns)
        if not count == len(each.ms) == len(each.elapsed_ms) == len(each.nbytes) == (len(each.kinds) or count) > 0:
            return False
        if len(each.sent_bytes) not in (0, count):
            return False
        columns += each.columns
        figures += [
            each.size or 0,
            *each.ms,
            *map(abs, each.elapsed_ms),
            *(nbytes >> 10 for nbytes in each.nbytes + each.sent_bytes),
        ]
    for kernel in step.unknown_kernels.values():
        figures += (kernel.calls - 1, kernel.ms, abs(kernel.ms_before_end))
        figures += (figure for ms, before_end in kernel.first_calls for figure in (ms, abs(before_end)))
    adds_up = abs(sum(step.parts.values()) - step.time) <= 1e-3 + 1e-6 * step.time
    return adds_up and _are_in_range(figures) and _COLUMNS.issuperset(columns) and _PARTS.issuperset(step.parts)


def _is_valid_total(row: Total, steps: set[int]) -> bool:
    figures = [*row.calls, *row.ms, *row.part_ms, *(min(each, LARGEST_NUMBER) for each in row.amount)]
    has_shape = len(row.key) == KEY_LENGTHS.get(row.table, len(row.key)) and len(row.calls) == len(row.ms) == len(
        row.steps
    )
    return has_shape and steps.issuperset(row.steps) and _are_in_range(figures) and max(row.amount, default=0) < 1e30


def _is_valid_structure(structure: Structure, steps: set[int]) -> bool:
    rows = structure.rows
    layers = {row.segment.removeprefix(LAYER) for row in rows if row.segment.startswith(LAYER)}
    figures = [abs(each) for row in rows for each in (row.compute_ms, row.wall_ms, row.micro_batch or 0)]
    figures += [abs(each) for row in rows for each in (row.start_mib, row.peak_mib, row.end_mib) if each]
    figures += [*structure.matmul_ms.values(), *structure.fused_matmul_ms.values()]
    figures += [each for use in structure.operators for each in (use.calls, use.ms)]
    are_numbered = all(layer.isdecimal() and len(layer) < 16 for layer in layers)
    return are_numbered and steps.issuperset(row.step for row in rows) and _are_in_range(figures)


def _are_in_range(values: Iterable[float | None]) -> bool:
    given = list(filter(None, values))
    return min(given, default=1) >= _SMALLEST_FIGURE and max(given, default=1) <= LARGEST_NUMBER
