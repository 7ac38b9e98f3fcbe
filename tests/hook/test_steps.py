"""Steps are counted once an iteration, and no run ends without a result or the reason."""

import re

import pytest

from support.commands import SCRIPTS, SHORT_WINDOW, profile

LOOPS = SCRIPTS / "loops.py"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("shape", "overrides", "ranks", "micro_batches"),
    [
        ("chained", [], 1, 3),
        pytest.param("sharded", [], 2, 1, marks=slow),
        pytest.param("in_backward", [], 1, 1, marks=slow),
        pytest.param("overflows", [], 1, 1, marks=slow),
        pytest.param("closure", [], 1, 1, marks=slow),
        pytest.param("gradient_penalty", [], 1, 1, marks=slow),
        pytest.param("gan", ["profile.step.every=3", "dims.MB=1"], 1, 1, marks=slow),
        pytest.param("gan", ["profile.step.function=train_step", "dims.MB=1"], 1, 1, marks=slow),
        ("by_hand", [], 1, 1),
    ],
)
def test_one_step_an_iteration(tmp_path, shape, overrides, ranks, micro_batches):
    result = profile(tmp_path, LOOPS, *SHORT_WINDOW, *overrides, ranks=ranks, args=[shape])

    summary = result.summary
    assert [result.record(rank)["steps"] for rank in range(ranks)] == [6] * ranks
    assert (summary["steps"], summary["dims"]["MB"], summary["dims"]["MBS"]) == ([3, 4], micro_batches, 5)
    assert ("no_optimizer" in result.codes) == (shape == "by_hand")
    assert summary["mean"]["comp_fw"] > 0
    assert summary["mean"]["comp_rec"] == summary["mean"]["unclassified"] == 0
    assert summary["dims"]["OP"] == (2 if shape == "sharded" else 1)


@slow
def test_a_frameworks_update_ends_a_step_though_backward_is_replayed_unseen(tmp_path):
    result = profile(tmp_path, LOOPS, *SHORT_WINDOW, args=["replayed"])

    assert (result.record()["backward_passes"], result.record()["steps"], result.summary["steps"]) == (1, 6, [3, 4])


@slow
def test_a_loops_own_traffic_leaves_ddp_data_parallel(tmp_path):
    result = profile(tmp_path, LOOPS, *SHORT_WINDOW, ranks=2, args=["side_traffic"])

    assert result.summary["dims"] == {"DP": 2, "MP": 1, "PP": 1, "CP": 1, "EP": 1, "MB": 1, "MBS": 5, "OP": 1}
    inferred = [each for each in result.summary["communication"] if each["evidence"] == "inferred"]
    assert [(each["column"], each["waits"]) for each in inferred] == [("dp_wait", 1)] * 2


def test_a_short_job_is_told_what_would_fit(tmp_path):
    short = profile(tmp_path, LOOPS, "output.strict=true", args=["--steps=3"])

    assert short.status == 3
    assert "made only 3 steps" in short.stderr
    advice = re.search(r"would fit: (.*) \[", short.stderr)[1].split()
    (tmp_path / "again").mkdir()
    again = profile(tmp_path / "again", LOOPS, "output.strict=true", *advice, args=["--steps=3"])
    assert (again.status, again.summary["steps"]) == (0, [1, 2])


def test_a_job_that_ends_inside_the_window_keeps_its_whole_steps(tmp_path):
    result = profile(tmp_path, LOOPS, args=["--steps=11"])

    assert (result.status, result.summary["steps"], result.manifest["status"]) == (0, [9, 10], "partial")
    assert "window_incomplete" in result.codes


@slow
def test_an_optimizer_that_never_steps_is_explained(tmp_path):
    result = profile(tmp_path, LOOPS, args=["never_steps"])

    assert "6 backward passes ran" in result.stderr
    assert "profile.step.source=backward" in result.stderr


def test_a_script_that_never_trains_is_explained(tmp_path):
    (tmp_path / "hello.py").write_text("print('hello')")

    result = profile(tmp_path, "hello.py")

    assert (result.status, result.stdout) == (0, "hello\n")
    assert "never imported torch" in result.stderr


def test_cycles_repeat_on_the_chosen_rank_and_the_job_stops_after_them(tmp_path):
    schedule = ("profile.skip_first=1", "profile.wait=1", "profile.active=2", "profile.repeat=2")

    result = profile(
        tmp_path, LOOPS, *schedule, "profile.ranks=1", "profile.stop_after=true", ranks=2, args=["--steps=99"]
    )

    assert (result.status, result.stdout) == (0, "")
    assert [(row["rank"], row["step"]) for row in result.detail()] == [(1, f"ProfilerStep#{n}") for n in (3, 4, 7, 8)]
    assert [result.record(rank)["steps"] for rank in (0, 1)] == [9, 9]


@slow
def test_back_to_back_cycles_from_the_first_step(tmp_path):
    schedule = ("profile.skip_first=0", "profile.warmup=0", "profile.active=2", "profile.repeat=0")

    result = profile(tmp_path, LOOPS, *schedule, args=["--steps=5"])

    assert result.summary["steps"] == [0, 1, 2, 3, 4]
