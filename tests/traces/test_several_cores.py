"""One trace read by several processes gives what one process gives, and leaves none behind."""

import dataclasses
import gzip
import io
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.analysis.options import Options
from proflaunch.errors import TraceError
from proflaunch.flows.analyze.summarize import share_cores, summarize_sources
from proflaunch.storage.compression import Decompressed
from proflaunch.storage.location import Location
from proflaunch.traces import workers
from proflaunch.traces.ascend.host import read_trace_view
from proflaunch.traces.event_stream import EventStream
from proflaunch.traces.kineto.reader import read_kineto
from proflaunch.traces.sources import TraceSource
from proflaunch.traces.workers import Cores, WorkerKilledError

from support.commands import is_running, shared_data, wait_until
from support.kineto import WITH_GRADIENTS, Trace, parts_us

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

AWKWARD_NAMES = ["aten::mm", "a }, { b", '"}, {"ph": "X"}], "', "é" * 40, "long" * 300, "c10d::allreduce_"]
DAMAGE = [b"", b'"', b"{", b"}", b"]", b",", b"9" * 30, b"\x00", b"\xff", b"},{", b"[" * 2000]


def awkward_trace(chance):
    trace = Trace(world_size=2, groups={"0": ("mesh_dp", [0, 1]), "1": ("tp", [0])}).step(1, 1000, 9000)
    shapes = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"], "nested": [{}, {"a": [{}, {}]}]}
    for time in range(1000, 5000, 100):
        arguments = chance.choice([None, shapes, WITH_GRADIENTS])
        trace.span(chance.choice(AWKWARD_NAMES), time, 50.125, thread=chance.choice([1, 2, "main"]), args=arguments)
        trace.kernel(f"kernel{chance.randrange(9)}", time + 1, time + 20, 30)
        trace.events.append({"ph": chance.choice("sft"), "id": 1, "cat": "ac2g", "ts": time})
        if chance.random() < 0.2:
            trace.collective("allreduce", chance.choice("01"), time + 2, time + 60, 10, chance.randrange(10**6))
    return trace.text(indent=chance.choice([None, 1]))


def plain(value):
    if dataclasses.is_dataclass(value):
        return {name: plain(each) for name, each in vars(value).items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def outcome(file, **reading):
    try:
        return plain(read_kineto(file, **reading))
    except TraceError as error:
        return type(error), str(error)


@pytest.mark.parametrize("seed", range(40))
def test_several_cores_give_the_same_timeline_or_the_same_error_as_one(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr("proflaunch.traces.event_stream._RETRY_BYTES", chance.randrange(50, 2000))
    text = bytearray(awkward_trace(chance))
    for _ in range(chance.choice([0, 0, 1, 5])):
        position = chance.randrange(len(text))
        text[position : position + chance.randrange(4)] = chance.choice(DAMAGE)
    stored = gzip.compress(text)
    stored = stored[: chance.randrange(len(stored))] if chance.random() < 0.15 else stored
    reading = {"chunk_bytes": chance.randrange(100, 3000), "detailed": chance.random() < 0.5}

    one, several = (
        outcome(Decompressed(io.BytesIO(stored), "gzip"), cores=Cores(number), **reading)
        for number in (1, chance.choice([2, 3]))
    )

    assert several == one
    assert multiprocessing.active_children() == []


def with_process(events):
    return os.getpid(), [event["n"] for event in events]


def decode(piece):
    return json.loads(bytes(piece))


def numbered_events(count=2000):
    return io.BytesIO(json.dumps({"traceEvents": [{"n": number} for number in range(count)]}).encode())


def test_the_workers_decode_all_but_the_ends_and_the_order_is_kept():
    batches = []

    EventStream(numbered_events(), decode, with_process, 500, Cores(3)).read(batches.append)

    assert [number for _, numbers in batches for number in numbers] == list(range(2000))
    assert len({process for process, _ in batches[1:-1]} - {os.getpid()}) == 3
    assert os.getpid() not in {process for process, _ in batches[1:-1]}


@pytest.mark.slow
def test_spawned_workers_give_the_same_timeline():
    text = awkward_trace(random.Random(0))

    spawned = outcome(io.BytesIO(text), chunk_bytes=2000, cores=Cores(2, "spawn"))

    assert spawned == outcome(io.BytesIO(text), chunk_bytes=2000)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_an_ascend_trace_is_the_same_on_several_cores(method):
    text = next(shared_data("ascend/ddp_level1_text").rglob("trace_view.json")).read_bytes()

    one, two = (plain(read_trace_view(io.BytesIO(text), cores)) for cores in (Cores(), Cores(2, method)))

    assert two == one
    assert len(one["flows"]["time"]) > 100


def kill_a_worker(*_):
    for process in multiprocessing.active_children()[:1]:
        process.kill()


def test_a_killed_worker_is_an_error():
    with pytest.raises(WorkerKilledError):
        EventStream(numbered_events(), decode, with_process, 500, Cores(2)).read(kill_a_worker)

    assert multiprocessing.active_children() == []


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A trace of 12 MB that counts as large, on two cores. Its step has 1,200 kernels of 3 us."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: {0, 1})
    monkeypatch.setattr(workers, "_WORTH_A_DECODER_BYTES", {"fork": 1 << 20, "spawn": 1 << 20})
    trace = Trace().step(1, 1000, 12_000)
    for time in range(1000, 13_000, 10):
        trace.kernel("gemm", time, time + 1, 3, args={"note": "x" * 10_000})
    path = trace.save(tmp_path / "rank0.json")
    return TraceSource(Location.of(path), path.stat().st_size)


def test_a_trace_whose_worker_is_killed_is_read_again_in_full(source, monkeypatch):
    monkeypatch.setattr(workers, "_safe_start_method", lambda: "fork")
    killed = []

    def kill_once(_done):
        if not killed and multiprocessing.active_children():
            killed.append(kill_a_worker())

    (summary,), warnings = summarize_sources([source], Options(), kill_once)

    assert (len(killed), warnings) == (1, [])
    assert parts_us(summary.steps[0]) == {"comp_unsplit": 3600, "idle": 8400}


def test_ranks_that_are_read_at_once_each_use_their_share_of_the_cores(source, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _process: {0, 1, 2, 3})
    monkeypatch.setattr(workers, "_safe_start_method", lambda: "fork")
    other = source.location.parent / "rank1.json"
    other.write(source.location.read().replace(b'"rank": 0', b'"rank": 1'))

    summaries, _ = summarize_sources([source, TraceSource(other, source.size)], Options())

    assert [parts_us(each.steps[0]) for each in summaries] == [{"comp_unsplit": 3600, "idle": 8400}] * 2


def test_a_process_that_may_have_no_children_reads_alone(source):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        (summary,), _ = pool.apply(summarize_sources, ([source], Options()))

    assert parts_us(summary.steps[0]) == {"comp_unsplit": 3600, "idle": 8400}


def test_a_small_trace_starts_no_process(tmp_path):
    path, children = Trace().step(1, 10, 10).span("aten::mm", 10, 5).save(tmp_path / "rank0.json"), []

    summarize_sources(
        [TraceSource(Location.of(path), path.stat().st_size)],
        Options(),
        lambda _done: children.append(multiprocessing.active_children()),
    )

    assert children and not any(children)


STALLED_READ = """
import io, multiprocessing, time
from proflaunch.traces.event_stream import EventStream
from proflaunch.traces.workers import Cores
def stall(batch):
    if batch == "decoded by a worker":
        print(*(each.pid for each in multiprocessing.active_children()), flush=True)
        time.sleep(60)
def to_batch(events):
    return "decoded by a worker" if multiprocessing.parent_process() else ""
try:
    EventStream(io.BytesIO(b"[" + b"{}, " * 9999), lambda piece: [], to_batch, 500, Cores(3)).read(stall)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_no_worker_outlives_ctrl_c_or_a_killed_reader(send, number):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLED_READ], start_new_session=True, **output) as reader:
        decoders = list(map(int, reader.stdout.readline().split()))
        send(reader.pid, number)
        _, errors = reader.communicate(timeout=30)

    wait_until(lambda: not any(map(is_running, decoders)), timeout_s=10)
    assert (len(decoders), errors) == (3, b"")


@pytest.mark.parametrize(
    ("sizes", "cores", "expected"),
    [([9], 8, (1, [8])), ([9, 9], 8, (2, [4, 4])), ([9] * 8, 2, (2, [1] * 8)), ([1, 999], 2, (1, [1, 2]))],
)
def test_cores_are_shared_by_size(sizes, cores, expected):
    assert share_cores(sizes, cores) == expected


@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=40), st.integers(1, 200))
def test_no_choice_of_traces_read_at_once_needs_more_cores_than_there_are(sizes, cores):
    at_once, shares = share_cores(sizes, cores)

    assert at_once >= 1
    assert sum(sorted(shares)[-at_once:]) <= cores
