"""`proflaunch timeline`: chosen ranks on one clock, in a file that Perfetto opens."""

import io
from typing import IO, cast

from isal import igzip, isal_zlib

from proflaunch.analysis.job.clocks import Alignment
from proflaunch.cli.console import Terminal, progress_bar, say
from proflaunch.cli.parser import Parser, add_shared_options, read_options
from proflaunch.config.validate import check_ranges
from proflaunch.errors import STRICT_STATUS, UsageError
from proflaunch.flows.analyze.outputs import save
from proflaunch.flows.analyze.timeline import AlignedRanks, aligned_ranks
from proflaunch.notices import is_partial
from proflaunch.ranges import name_numbers
from proflaunch.reports.perfetto import opens_as_timeline, write_timeline
from proflaunch.storage.location import Location
from proflaunch.traces.discovery import discover

_EXAMPLES = """\
  proflaunch timeline profiles/my-run --ranks 0,2 --out timeline.json.gz
  proflaunch timeline traces/ --ranks 0-3 --steps 10 --out step10.json"""


def main(arguments: list[str]) -> int:
    parsed = make_parser().read(arguments)
    if parsed.ranks is not None:
        check_ranges("--ranks ", parsed.ranks)
    options, out = read_options(parsed, parsed.dims), Location.of(parsed.out)
    _check_replaceable(out)
    aligned = aligned_ranks(discover(parsed.paths), parsed.ranks, options, progress_bar)
    Terminal().warn(aligned.warnings)
    save(out, _render(aligned, out))
    for rank, alignment in aligned.alignments.items():
        if alignment.anchor != rank:
            say(_how_aligned(rank, alignment))
    say(f"wrote {name_numbers('rank', aligned.cycles)} to {out}. Open it at https://ui.perfetto.dev.")
    return STRICT_STATUS if parsed.strict and is_partial(aligned.warnings) else 0


def make_parser() -> Parser:
    parser = Parser("timeline", "Merges ranks into one timeline, with clocks aligned and waits named.", _EXAMPLES)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a run, traces, folders of traces, globs or URLs")
    add("--ranks", metavar="0,8-11", help="the ranks to show (all, if there are few)")
    add_shared_options(parser, "to show")
    add("--out", default="timeline.json.gz", metavar="FILE", help="compressed if it ends in .gz (%(default)s)")
    add("--dims", default="", metavar="DP=4,OP=4", help="the parallel degrees, which help to tell a wait's axis")
    return parser


def _check_replaceable(out: Location) -> None:
    """Refuses to overwrite anything but an earlier timeline, since a timeline's name looks like a trace's."""
    if out.is_folder():
        raise UsageError(f"--out {out} is a folder. Name a file, such as {out / 'timeline.json.gz'}.")
    if out.exists() and out.size() and not _is_timeline(out):
        raise UsageError(f"--out {out} exists and is not an earlier timeline. Remove it, or choose another name.")


def _is_timeline(out: Location) -> bool:
    try:
        with out.open() as file:
            return opens_as_timeline(_as_named(out, file, "rb"))
    except (OSError, EOFError, isal_zlib.error):
        return False


def _as_named(out: Location, file: IO[bytes], mode: str) -> IO[bytes]:
    return cast(IO[bytes], igzip.IGzipFile(fileobj=file, mode=mode, mtime=0)) if out.name.endswith(".gz") else file


def _render(aligned: AlignedRanks, out: Location) -> bytes:
    content = io.BytesIO()
    file = _as_named(out, content, "wb")
    write_timeline(file, aligned.cycles, aligned.alignments, aligned.warnings)
    if file is not content:
        file.close()
    return content.getvalue()


def _how_aligned(rank: int, alignment: Alignment) -> str:
    if not alignment.collectives:
        return f"rank {rank} read the same clock as rank {alignment.anchor}."
    return (
        f"rank {rank} is moved by {alignment.shift_ns / 1e6:+,.3f} ms onto rank {alignment.anchor}'s clock; "
        f"the ends of {alignment.collectives} collectives are then typically "
        f"{alignment.residual_ns / 1e6:.3f} ms apart."
    )
