"""An input over a limit is refused with a message that names the limit, within bounded memory and CPU time."""

import gzip
import json
import re
import resource
import subprocess

import pytest

from proflaunch import api, limits
from proflaunch.errors import TraceError

from support.ascend import TOTALS_HEADER, Kernel, write_capture
from support.commands import PROFLAUNCH, ROOT, environment
from support.kineto import Trace, summarize
from support.stored_run import copy_run, edit_json

MEMORY_BYTES, CPU_S = 600 << 20, 20
OUTPUT = "ASCEND_PROFILER_OUTPUT"


def valid_trace(**options):
    return (
        Trace(**options).step(1, 1000, 100).span("aten::mm", 1000, 4, args={"note": "NOTE"}).span("aten::add", 1050, 4)
    )


def with_note(value):
    return valid_trace().text().replace(b'"NOTE"', value)


def repeated(add, count):
    trace = valid_trace()
    for number in range(count):
        add(trace, number)
    return trace.text()


def grow(path, size):
    """Extends a file with sparse zeros, as an interrupted download does."""
    with path.open("ab") as file:
        file.truncate(size)


def write_traces(folder):
    padding = gzip.compress(b'{"ph": "M", "name": "%b"},' % (b"x" * 4000) * 1000)
    traces = {
        "event": with_note(b'"%b"' % (b"x" * (17 << 20))),
        "deep": with_note(b"[" * 100_000 + b"]" * 100_000),
        "deep_head": b'{"INFO": %b, %b' % (b"[" * 100_000 + b"]" * 100_000, valid_trace().text()[1:]),
        "bomb": gzip.compress(b'{"traceEvents": [') + padding * 500,
        "tangled": valid_trace().span("x" * (1 << 20) + "}, {" * 100_000, 1060, 1).text(),
        "huge": valid_trace().text(),
        "ranks": valid_trace(world_size=10**12, groups={"0": ("default_pg", "[0, ..., 9]")}).text(),
        "steps": repeated(lambda trace, number: trace.step(2 + number, 2000 + number, 1), 10_000),
        "spans": repeated(lambda trace, _: trace.span("f", 1000, 90), 10_001),
    }
    for name, content in traces.items():
        (folder / f"{name}.json").write_bytes(content)
    grow(folder / "huge.json", 101 << 30)


def write_captures(folder):
    def capture(name, **options):
        output = write_capture(folder, [Kernel(0, 10)], name=f"{name}_ascend_pt", rank=len(name), **options) / OUTPUT
        (output / "kernel_details.csv").unlink()
        return output

    grow(capture("row") / "step_trace_time.csv", 50 << 30)
    rows = (f"0,{step},1,0,0,0,0,1,0" for step in range(10_001))
    (capture("table") / "step_trace_time.csv").write_text("\n".join([TOTALS_HEADER, *rows]))
    capture("degree", degrees={"pipeline_model_parallel_size": 10**14})
    grow(capture("document") / "communication.json", 2 << 30)


def capped_analyze(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))

    command, settings = [PROFLAUNCH, "analyze", path, "--strict"], environment(OPENBLAS_NUM_THREADS="1")
    done = subprocess.run(command, env=settings, preexec_fn=cap, capture_output=True, text=True, timeout=200)
    assert (done.returncode in (1, 3), "Traceback" in done.stderr) == (True, False), done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def stderr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    write_traces(folder)
    write_captures(folder)
    try:
        return capped_analyze(folder)
    finally:
        for path in folder.rglob("*.*"):  # a tool that later copies them may not handle sparse files
            path.unlink()


def test_each_limit_is_named(stderr):
    refusals = {
        "event.json": "limit of 16 MiB",
        "deep.json": "limit of 200 levels",
        "deep_head.json": "limit of 200 levels",
        "bomb.json": "limit of 250 times its size",
        "tangled.json": "too damaged",
        "huge.json": "limit of 100 GiB",
        "ranks.json": "limit of 1,000,000",
        "steps.json": "10,001 steps, over the limit of 10,000",
        "spans.json": "limit of 10,000 deep",
        "row_ascend_pt": "row over the limit of 16 MiB",
        "table_ascend_pt": "10,001 steps, over the limit of 10,000",
        "degree_ascend_pt": "limit of 1,000,000",
        "communication.json": "limit of 1 GiB",
    }

    assert {name: cause for name, cause in refusals.items() if not re.search(f"{name}.*{cause}", stderr)} == {}, stderr


def test_a_runs_own_files_have_limits_too(tmp_path):
    run = copy_run(tmp_path / "run")
    edit_json(run / "rank_0/record.json", lambda record: record.update(world_size=10**12))
    grow(run / "rank_1/record.json", 2 << 30)

    stderr = capped_analyze(run)
    (run / "rank_1/record.json").unlink()

    assert re.search(r"(?s)rank_0/record.json.*limits of 1 and 1,000,000.*rank_1/record.json.*limit of 1 GiB", stderr)


@pytest.mark.parametrize(
    "note", [b'"%b"' % (b"x" * ((16 << 20) - 200)), b"[" * 200 + b"]" * 200], ids=["the largest", "the deepest"]
)
def test_an_event_within_the_limits_is_read(tmp_path, note):
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress(with_note(note), 1))

    assert api.analyze(tmp_path).mean["comp"] == pytest.approx(0.008)


@pytest.mark.parametrize("damage", [b'"name":"' * 50_000, b'"}' + b" " * 400_000])
def test_repairs_take_time_in_proportion_to_the_event(damage):
    events = json.dumps(valid_trace().events).encode()

    with pytest.raises(TraceError):
        summarize(events[:-2] + b', "args": {' + damage)


def test_the_manual_states_the_limits():
    page = (ROOT / "docs" / "limits.md").read_text()
    figures = [f"{limits.EVENT_BYTES >> 20} MiB", f"{limits.TRACE_BYTES >> 30} GiB", f"{limits.EXPANSION} times"]
    figures += [f"{limits.DOCUMENT_BYTES >> 30} GiB", f"{limits.JSON_DEPTH} levels", f"{limits.SPAN_DEPTH:,} deep"]

    assert [each for each in (*figures, f"{limits.MOST_RANKS:,}", f"{limits.MOST_STEPS:,}") if each not in page] == []
