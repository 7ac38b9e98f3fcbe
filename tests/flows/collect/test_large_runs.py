"""The merge reads one file for each node, holds little, and gives the same results without those files."""

import csv
import json
import shutil
import tracemalloc

import fsspec
import msgspec
import pytest

from proflaunch import api
from proflaunch.analysis.summaries import Exchanges, RankLayout, RankSummary, SegmentRow, Step, Structure
from proflaunch.cli.main import main
from proflaunch.flows.analyze.node_summaries import encode_node
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.nodes import Receipt, RunInfo, encode, node_summary_file, publish
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.storage.location import Location

from support.commands import read_csv
from support.stored_run import contents, describe, edit_json

RANKS = 32
RESULTS = ("summary.json", "detail.csv", "structure.csv", "nd_real.csv")


def rank_summary(rank, calls):
    """Two pipeline stages that only the peers show. Rank r computes for r ms."""
    group = Exchanges(f"tp@{rank // 8 * 8}", 8, ["mp_wait"] * calls, *[[1.0 + rank % 8] * calls] * 2, [64] * calls)
    step = Step(9, "ProfilerStep#9", 100.0, {"comp_fw": float(rank), "mp_wait": 100.0 - rank}, exchanges=[group])
    rows = [SegmentRow(9, 0, "layer.0", "forward", float(rank), 2.0, {"mp_wait": 0.5}, 3, start_mib=-1.0)]
    layout = RankLayout(inferred={"PP": 2}, pipeline_peers=[rank ^ 16])
    return RankSummary(rank, [step], world_size=RANKS, layout=layout, structure=Structure(rows, [], False, {}, {}))


def write_run(folder, calls=4, reduces=True):
    run = Location.of(folder)
    (run / "run.json").write(encode(RunInfo("t", ["proflaunch"], "", {"active": 1}, {}, str(folder))))
    for node in range(RANKS // 8):
        receipt, summaries = Receipt("t", node, 0, JobEnd(0), {}), {}
        for rank in range(8 * node, 8 * node + 8):
            receipt.records.append(RankRecord(rank, world_size=RANKS, captures=[Capture(9, 1, True, path="trace")]))
            summaries[name := f"rank_{rank}/summary.json"] = rank_summary(rank, calls)
            publish(run, name, encode(summaries[name]), receipt.files)
        if reduces:
            publish(run, node_summary_file(node, 0), encode_node(summaries, receipt.files, ()), receipt.files)
        (run / receipt.name).write(encode(receipt))
    return folder


def merged(run):
    assert main(["collect", str(run), "--strict"]) == 0
    return {name: (run / name).read_bytes() for name in RESULTS}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("large") / "run")
    return run, merged(run)


@pytest.fixture
def run(model, tmp_path):
    return shutil.copytree(model[0], tmp_path / "run")


def test_the_results_have_the_planted_figures(model):
    summary, rows = json.loads(model[1]["summary.json"]), read_csv(model[0] / "structure.csv")

    assert [(each["waiting_ms"], each["transfer_ms"]) for each in summary["transfers"]] == [(4 * 3.5, 4)]
    assert [(stage["rank"], stage["layer"]["forward_ms"]) for stage in summary["stages"]] == [(0, 0), (16, 16)]
    assert [(row["rank"], row["stage"], row["compute_ms"]) for row in rows] == [
        (str(rank), str(rank // 16), f"{rank}.000") for rank in range(RANKS)
    ]
    last = api.analyze(model[0]).structure[-1]
    assert (last["stage"], last["mp_wait"], last["start_mib"], last["peak_mib"]) == (1, 0.5, -1.0, None)


def test_a_run_without_the_nodes_files_gives_the_same_results(model, tmp_path):
    assert merged(write_run(tmp_path / "run", reduces=False)) == model[1]


def formula(node):
    node["structure_lines"][8] = node["structure_lines"][8].replace(b"layer.0", b"=1+1")


@pytest.mark.parametrize(
    "change",
    [
        lambda node: node.update(version=2),
        lambda node: node["reduced"]["ranks"][0]["steps"][0].update(time=float("nan")),
        lambda node: node["reduced"]["closed"]["groups"][0].update(ranks=[8, 99]),
        lambda node: node["reduced"]["closed"]["groups"][0].update(times=b"odd"),
        lambda node: (
            node["made_from"]["rank_8/summary.json"].update(sha256="another") or node["structure_lines"].clear()
        ),
        formula,
        lambda node: node["structure_lines"].update({8: b"8,0\r\n"}),
    ],
)
def test_a_nodes_file_that_cannot_be_used_is_passed_over(model, run, change):
    node = msgspec.msgpack.decode((run / (name := node_summary_file(1, 0))).read_bytes())
    change(node)
    (run / name).write_bytes(content := msgspec.msgpack.encode(node))
    edit_json(run / "nodes/node_1.json", lambda receipt: receipt["files"].update({name: describe(content)}))

    assert merged(run) == model[1]


def test_a_summary_that_changed_after_its_node_reduced_it_is_left_out_and_named(run, capsys):
    file = run / "rank_16/summary.json"
    file.write_bytes(file.read_bytes().replace(b"16.0", b"61.0"))

    assert main(["collect", str(run), "--strict"]) == 3

    assert "rank_16/summary.json" in capsys.readouterr().err
    assert {row["rank"] for row in read_csv(run / "detail.csv")} == set(map(str, range(RANKS))) - {"16"}


def test_from_a_store_only_the_nodes_files_and_a_few_ranks_are_read(model, tmp_path, monkeypatch):
    store, read = fsspec.filesystem("memory"), []
    store.pipe({f"/{tmp_path.name}/run/{name}": content for name, content in contents(model[0]).items()})
    monkeypatch.setattr(Location, "read", lambda file, real=Location.read: read.append(file.path) or real(file))

    assert main(["analyze", f"memory://{tmp_path.name}/run", "--out", f"memory://{tmp_path.name}/out"]) == 0

    assert sum(path.endswith(".msgpack") for path in read) == RANKS // 8
    assert sum("/rank_" in path for path in read) <= 4
    assert {name: store.cat(f"/{tmp_path.name}/out/{name}") for name in RESULTS} == model[1]


def test_memory_does_not_hold_every_ranks_collectives(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    merged(run := write_run(tmp_path / "run", calls=4000, reduces=False))
    tracemalloc.start()

    api.analyze(run)

    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * RANKS * 4000 * 2 * 32  # two lists of floats for each rank


def test_compare_uses_the_summaries_unless_told_otherwise(model, capsys):
    """This run has no traces at all."""
    assert main(["compare", str(model[0]), "--csv", "-"]) == 0
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["time"] == "100.000"
    assert main(["compare", str(model[0]), "--from-traces"]) == 1
