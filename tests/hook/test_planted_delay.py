"""One rank starts its later steps 300 ms late. Its peers' waits must grow by that, in the right column."""

from statistics import median

import pytest

from support.commands import EXAMPLES, SCRIPTS, profile

DELAY_MS = 300
FIRST_LATE_STEP = 8
WINDOW = ("profile.skip_first=2", "profile.active=10")
TINY = ("--steps=13", "--width=64", "--length=8", "--batch=3", "--layers=1")
ONE_AXIS = {"DP": 1, "MP": 1, "PP": 1, "CP": 1, "EP": 1, "MB": 1, "MBS": 3, "OP": 1}
PIPELINE = EXAMPLES / "pipeline.py"


def case(name, script, ranks, waits, dims, args=(), slow_rank=1, quick=False):
    marks = [pytest.mark.slow] * (not quick) + [pytest.mark.variant] * (name in ("tp", "interleaved", "zero-bubble"))
    return pytest.param(script, ranks, args, slow_rank, waits, dims, id=name, marks=marks)


DP_X_TP = {"DP": 2, "MP": 2}
CASES = [
    case("ddp", EXAMPLES / "ddp.py", 2, {0: "dp_wait"}, {"DP": 2, "MB": 2}, quick=True),
    case("fsdp", EXAMPLES / "fsdp.py", 2, {0: "op_wait"}, {"DP": 2, "OP": 2}, quick=True),
    case("tp", EXAMPLES / "tensor_parallel.py", 4, {0: "mp_wait", 3: "dp_wait"}, DP_X_TP),
    case("sp", EXAMPLES / "tensor_parallel.py", 4, {0: "sp_wait", 3: "dp_wait"}, DP_X_TP, ["--sequence-parallel"]),
    case("unnamed", SCRIPTS / "unnamed_groups.py", 4, {0: "mp_wait", 3: "dp_wait"}, DP_X_TP),
    case("moe", EXAMPLES / "moe.py", 2, {0: "ep_wait"}, {"DP": 2, "EP": 2}),
    case("cp", EXAMPLES / "context_parallel.py", 2, {0: "cp_wait"}, {"CP": 2}),
    *(
        case(name, PIPELINE, 2, {1: "pp_wait"}, {"PP": 2, "MB": 4, "VPP": chunks}, args, slow_rank=0)
        for name, chunks in (("1f1b", 1), ("interleaved", 2), ("zero-bubble", 2))
        for args in [[f"--schedule={name}", f"--layers={2 * chunks}"]]
    ),
]


def growth(waits):
    return median(waits[5:]) - median(waits[:5])


@pytest.mark.timing
@pytest.mark.parametrize(("script", "ranks", "args", "slow_rank", "waits", "dims"), CASES)
def test_the_delay_shows_on_its_axis(tmp_path, script, ranks, args, slow_rank, waits, dims):
    delay = (f"--slow-rank={slow_rank}", f"--delay-from={FIRST_LATE_STEP}")
    result = profile(
        tmp_path, script, *WINDOW, ranks=ranks, args=[*TINY, *args, *delay], env={"CUDA_VISIBLE_DEVICES": ""}
    )

    assert result.status == 0, result.stderr
    grown = {rank: growth([row[column] for row in result.detail(rank)]) for rank, column in waits.items()}
    assert grown == pytest.approx(dict.fromkeys(waits, DELAY_MS), rel=0.1)
    assert result.summary["dims"] == ONE_AXIS | dims
    assert result.codes <= {"odd_step"}
    assert [result.record(rank)["steps"] for rank in range(ranks)] == [13] * ranks
    for row in result.detail():
        assert row["unclassified"] < 0.02 * row["time"]
        assert (row["comp_rec"] > 0) == (script.name == "fsdp.py")
        assert min(row["comp_fw"], row["comp_bw"], row["comp_opt"]) > 0


@pytest.mark.slow
@pytest.mark.variant
def test_without_checkpointing_nothing_is_recomputed(tmp_path):
    result = profile(tmp_path, EXAMPLES / "fsdp.py", ranks=2, args=[*TINY, "--no-checkpoint"])

    assert result.summary["mean"]["comp_rec"] == 0
    assert result.summary["mean"]["op_wait"] > 0
