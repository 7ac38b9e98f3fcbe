"""The same job, bare and under proflaunch, gives the same output, files, status, signals received and time to exit."""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product

import pytest

from support.differential import EVENT_STEPS, KEPT_STEPS, Case, observe

GRACE_S = 12  # for storing the run, on a machine that runs four jobs on two cores
STARTS = ("run", "python", "shell", "torchrun", "spawn")  # all but the first are wrapped
WHENS = tuple(EVENT_STEPS)
EVENTS = ("ends", "raises", "forks", "moves_to_a_thread", "executes_itself", "loses_stdout")
SIGNAL_EVENTS, SIGNALS, TARGETS = ("signal_handled", "signal_unhandled"), ("SIGTERM", "SIGINT"), ("process", "group")


def table():
    """Every start meets every event, and the other columns rotate."""
    for row, start in enumerate(STARTS):
        for column, event in enumerate(EVENTS):
            yield Case(start, WHENS[(row + column) % 3], event)
        for column, (event, target) in enumerate(product(SIGNAL_EVENTS, TARGETS)):
            yield Case(start, WHENS[(row + column) % 3], event, SIGNALS[(row + column // 2 + column) % 2], target)


def with_variants_marked():
    """Two cases in seven are always run, which cover each event, each start and each moment."""
    return (pytest.param(case, marks=[pytest.mark.variant] * (at % 7 not in (0, 2))) for at, case in enumerate(table()))


def expected_status(case, bare):
    """Under `run` it is the rank's own or the signal's, where torchrun gives 1."""
    if case.start == "run" and case.signal:
        return 128 + signal.Signals[case.signal]
    return 7 if (case.start, case.event) == ("run", "ends") else bare.status


def expected_steps(case, bare):
    """The kept steps that the job finished, short of the one in which it left its thread or its program."""
    leaves = case.when == "in" and case.event in ("moves_to_a_thread", "executes_itself")
    finished = EVENT_STEPS["in"] if leaves else len(bare.files["steps"].split())
    return [step for step in KEPT_STEPS if step < finished]


def test_the_table_has_every_pair_of_values():
    cases = [Case(*values) for values in product(STARTS, WHENS, EVENTS)]
    cases += [Case(*values) for values in product(STARTS, WHENS, SIGNAL_EVENTS, SIGNALS, TARGETS)]

    def pairs(some):
        return {pair for case in some for pair in combinations(filter(None, case), 2)}

    assert pairs(table()) == pairs(cases)


@pytest.mark.slow
@pytest.mark.plain_python
@pytest.mark.parametrize("case", list(with_variants_marked()), ids=str)
def test_the_job_cannot_tell(tmp_path, case):
    with ThreadPoolExecutor() as pool:
        bare, profiled = pool.map(observe, [case] * 2, [tmp_path / "bare", tmp_path / "profiled"], [False, True])

    assert "0" in bare.files["steps"], bare.log
    assert (profiled.stdout, profiled.files) == (bare.stdout, bare.files), profiled.log
    assert profiled.log.count("this goes to stderr") == bare.log.count("this goes to stderr")
    assert (profiled.status, "/proflaunch/" in profiled.log) == (expected_status(case, bare), False), profiled.log
    assert abs(profiled.exit_s - bare.exit_s) < GRACE_S
    assert profiled.profiled_steps == expected_steps(case, bare), profiled.log
