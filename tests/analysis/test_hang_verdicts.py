"""Verdicts on hangs that gloo on one machine cannot produce, and on long steps that are no hang."""

from dataclasses import replace

import pytest

from proflaunch.analysis.run.hang import hang_of_failed_job, hang_of_running_job
from proflaunch.hook.watch.collective_state import departure
from proflaunch.runs import watch_files as files
from proflaunch.runs.node_status import Exit
from proflaunch.runs.watch_files import Call, GroupState, Stuck

from support.watch_logs import place


def stuck(rank, issued, function="reduce", activity=files.COMMUNICATING, size=4, **changes):
    """A report with no flight recorder, as on HCCL."""
    report = Stuck(rank, 50, 100, 99, 60, place(function, activity), 0.5, 1, 600, {"0": issued})
    return replace(report, **{"groups": {"0": GroupState(f"0-{size - 1}", "dp")}} | changes)


def waiting(ranks=(0, 1, 2), **changes):
    return [stuck(rank, 8, **changes) for rank in ranks]


def test_counters_alone_name_the_rank_among_ten_thousand():
    size = 10_000
    reports = [*waiting(set(range(size)) - {77}, size=size), stuck(77, 7, "load", files.RUNNING, size)]

    hang = hang_of_running_job(reports, [], size)

    assert (hang.finding.ranks, hang.finding.where) == ([77], ["train.py:7 in load", "train.py:7 in reduce"])
    assert [(len(each.ranks), each.waits_for) for each in hang.groups] == [(1, []), (size - 1, [77])]


def test_a_host_that_ran_ahead_waits_in_its_oldest_open_call():
    calls = [Call("0", number, name, "", True) for number, name in ((8, "all_gather"), (9, "all_reduce"))]
    reports = [stuck(0, 9, "log", files.SYNCHRONIZING, 2, calls=calls), stuck(1, 7, "load", files.RUNNING, 2, calls=[])]

    assert "Rank 0 waits in all_gather on dp for rank 1" in hang_of_running_job(reports, [], 2).finding.message


@pytest.mark.parametrize(
    ("last", "exits", "ranks", "text"),
    [
        ([], [], [3], "There is no report from rank 3."),
        ([], [Exit(3, 0, 1)], [3], "whose script has ended"),
        ([stuck(3, 8)], [], [], "Every rank has made the same calls"),
        (
            [stuck(3, 7, "spin", files.RUNNING, still_s=0, groups={}, waited_s=400)],
            [],
            [3],
            "The others wait for rank 3.",
        ),
    ],
)
def test_whom_the_others_wait_for(last, exits, ranks, text):
    finding = hang_of_running_job([*waiting(), *last], exits, 4).finding

    assert (finding.ranks, text in finding.message) == (ranks, True)


@pytest.mark.parametrize(
    "reports",
    [
        [*waiting(), stuck(3, 7, "f", files.COMPILING)],
        [*waiting(), stuck(3, 7, "f", files.PROFILING)],
        [*waiting(), stuck(3, 7, "evaluate", files.RUNNING, still_s=0.1, groups={})],
        waiting(range(4), still_s=0.1),  # a long evaluation
        waiting(range(4), typical_s=None, activity=files.RUNNING),  # loading before the first step
    ],
)
def test_a_long_step_is_no_hang(reports):
    assert hang_of_running_job(reports, [], 4) is hang_of_failed_job(reports, [], 4) is None


@pytest.mark.parametrize(
    ("changes", "exits", "is_hang"),
    [
        ({"waited_s": 17, "still_s": 16}, [], True),  # ended by the scheduler
        ({"waited_s": 3, "still_s": 2}, [], False),
        ({"waited_s": 17, "still_s": 16, "longest_s": 20}, [], False),  # within a checkpoint like the earlier ones
        ({"waited_s": 17, "still_s": 16}, [Exit(3, 1, 5), Exit(0, 1, 9)], False),  # the slow rank's own error
        ({"waited_s": 3, "still_s": 2.5, "timeout_s": 3}, [Exit(0, 1, 5)], True),
    ],
)
def test_a_job_that_failed_in_a_long_step(changes, exits, is_hang):
    reports = [*waiting(**changes), stuck(3, 7, "save", files.RUNNING, **changes)]

    assert hang_of_running_job(reports, exits, 4) is None
    assert bool(hang_of_failed_job(reports, exits, 4)) == is_hang


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("ab ab ab a", None),
        ("ab ab ab b", ("a", "b")),
        ("ab ab ab abc", ("no further call", "c")),
        ("ab lab ab l", None),  # a call that only some steps make
        ("b ab ab b", ("a", "b")),  # the oldest step has lost its start
    ],
)
def test_where_a_step_departs_from_the_earlier_ones(steps, expected):
    boundaries = [-1, *(index for index, call in enumerate(steps) if call == " ")]

    assert departure([(index, call) for index, call in enumerate(steps) if call != " "], boundaries) == expected
