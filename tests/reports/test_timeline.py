"""`proflaunch timeline`: it corrects planted clock errors, and its waits equal those of the analysis."""

import gzip
import json
from collections import Counter, defaultdict

import pytest

from proflaunch.analysis.options import Options
from proflaunch.cli.main import main
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.reports.names import PART_NAMES

from support.commands import shared_data
from support.kineto import Trace

CLOCK_ERROR_US = (0, 70_000, -31_000, 5_500)


@pytest.fixture
def dp_x_tp(tmp_path):
    """Ranks reach each collective at different times, and leave it together."""
    for rank, error in enumerate(CLOCK_ERROR_US):
        tp, dp = [rank // 2 * 2, rank // 2 * 2 + 1], [rank % 2, rank % 2 + 2]
        trace = Trace(rank, 4, {"1": ("mesh_tp", tp), "2": ("mesh_dp", dp)})
        for number in (1, 2):
            start, late = 1_000_000 + error + number * 1000, 50 * rank
            trace.step(number, start, 1000).kernel("gemm", start + 1, start + 10, 100 + late)
            trace.collective("allreduce", "1", start + 2, start + 100 + late, 400 - late)
            trace.collective("allreduce", "2", start + 3, start + 600 + late, 300 - late)
        trace.save(tmp_path / "traces" / f"rank{rank}.json")
    return tmp_path / "traces"


def timeline(tmp_path, *arguments):
    """Runs the command, and returns each rank's slices by the rank's title."""
    assert main(["timeline", *map(str, arguments), "--out", str(tmp_path / "t.json.gz")]) == 0
    events = json.loads(gzip.decompress((tmp_path / "t.json.gz").read_bytes()))["traceEvents"]
    titles = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    return {
        title: [each for each in events if (each["pid"], each["ph"]) == (pid, "X")] for pid, title in titles.items()
    }


def test_clocks_are_aligned_through_chains_of_groups(tmp_path, dp_x_tp):
    ranks = timeline(tmp_path, dp_x_tp)

    assert list(ranks) == ["rank 0", "rank 1", "rank 2", "rank 3"]
    for slices in ranks.values():
        assert [each["ts"] + each["dur"] for each in slices if each["name"] == "data-parallel wait"] == [900, 1900]
        assert [each["dur"] for each in slices if each["name"] == "tensor-parallel overlapped"] == [10, 10]


def test_ranks_that_share_no_collective_are_reported_as_unaligned(tmp_path, dp_x_tp, capsys):
    ranks = timeline(tmp_path, dp_x_tp, "--ranks=0,3,9", "--steps=2")

    assert list(ranks) == ["rank 0", "rank 3 (clock not aligned with rank 0)"]
    assert [each["name"] for each in ranks["rank 0"] if each["cat"] == "step"] == ["ProfilerStep#2"]
    stderr = capsys.readouterr().err
    assert "[clocks_not_aligned]" in stderr and "[ranks_absent]" in stderr


def test_a_timeline_replaces_an_earlier_one_but_no_trace_and_is_never_read_as_a_trace(dp_x_tp):
    before = analyze_paths([str(dp_x_tp)], Options())

    statuses = [
        main(["timeline", str(dp_x_tp), f"--out={dp_x_tp / name}"]) for name in ("t.json", "t.json", "rank0.json")
    ]

    assert statuses == [0, 0, 2]
    assert analyze_paths([str(dp_x_tp)], Options()) == before


@pytest.mark.parametrize("case", ["nd/hybrid-async-p2p", "gpu/dlrm_v100_8ranks", "ascend/pp2_dp2_cann83"])
def test_real_waits_add_up_to_the_analysis_and_slices_nest(tmp_path, case):
    job = analyze_paths([str(shared_data(case))], Options())
    steps = ",".join(map(str, job.averaged_steps))

    slices = timeline(tmp_path, shared_data(case), "--ranks=0,2", f"--steps={steps}")["rank 0"]

    drawn, open_ends = Counter(), defaultdict(list)
    for each in slices:
        drawn[each["name"]] += each["dur"] / 1000
        start, ends = round(each["ts"] * 1000), open_ends[each["tid"]]
        ends[:] = [*(end for end in ends if end > start), start + round(each["dur"] * 1000)]
        assert ends[-1] == min(ends)
    for part in PART_NAMES.keys() - {"idle"}:
        expected = sum(step.parts[part] for step in job.ranks[0].steps)
        assert drawn[PART_NAMES[part]] == pytest.approx(expected, rel=0.02, abs=0.001), part
