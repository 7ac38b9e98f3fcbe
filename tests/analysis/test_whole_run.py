"""The whole run's figures and findings, on made-up logs with planted causes."""

import math
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.analysis.job.comparison import check_limit, compare_jobs, compare_sides, comparison_warnings
from proflaunch.analysis.run.node import reduce_node
from proflaunch.analysis.summaries import RankSummary, Step
from proflaunch.runs.watch_files import Event

from support.watch_logs import WINDOW, Work, made_up_logs, watched_job


def job_with(extra, steps=200, base_ms=30, jitter=0.1, **options):
    """`extra(rank, step)` lists the Work beyond an ordinary step's."""
    chance = random.Random(options.get("seed", 0))

    def plan(rank, step):
        return [*(extra(rank, step) or ()), Work("model", base_ms * chance.uniform(1 - jitter, 1 + jitter))]

    return watched_job(plan, steps, **options)


def told(job):
    return [(each.kind, each.ranks, each.where[0].split()[-1] if each.where else None) for each in job.findings]


def window(*times):
    steps = [Step(number, str(number), ms, {"comp_fw": ms}) for number, ms in enumerate(times, 9)]
    return {"kinds": WINDOW, "profiled": [RankSummary(0, steps, clock="host")]}


def test_the_figures_leave_out_start_up_and_the_profiler():
    times = {0: 5000, 1: 800, 8: 900, 9: 60, 10: 60, 11: 60, 12: 700, 15: 99}
    events = [Event(5, batch=(4, 512, 3)), Event(5, replicas=2)]

    run = watched_job(lambda _, step: [Work("f", times.get(step, 19))], 27, kinds=WINDOW, events=events).run

    assert (run.steps, run.total_steps, run.median_ms, run.longest_ms, run.longest_step) == (20, 27, 20, 100, 15)
    assert (run.mean_ms, run.start_up_s) == pytest.approx((24, 5.802))
    assert (run.samples_per_s, run.tokens_per_s) == pytest.approx((4 * 3 * 2 / 0.024, 512 * 3 * 2 / 0.024))


@settings(max_examples=25)
@given(st.integers(2, 60), st.integers(0, 59), st.sampled_from([150, 900]), st.sampled_from([[0], [2], [0, 1, 2, 3]]))
def test_periodic_steps(period, phase, ms, ranks):
    def extra(rank, step):
        return step % period == phase % period and rank in ranks and [Work("save", ms, "sleep")]

    job = job_with(extra, steps=max(100, 8 * period), ranks=4, kinds=WINDOW)

    assert (told(job), job.findings[0].period) == ([("periodic_steps", ranks, "save")], period)
    assert job.findings[0].cost_ms == pytest.approx(ms / period, rel=0.2)


def test_each_of_many_causes_gives_its_own_finding():
    def extra(rank, step):
        yield from [Work("evaluate", 900)] * (step % 20 == 0)
        yield from [Work("save", 1200, "sleep")] * (step % 50 == 0 and rank == 0)
        yield from [Work("fetch", 4000, "sleep")] * (step == 333 and rank == 3)
        yield from [Work("index", 300, "gc")] * (step % 17 == 5 and rank == 1)
        yield from [Work("loss_of", 700, "compile")] * (step in (0, 77, 91))
        yield from [Work("augment", 60)] * (step >= 401 and rank == 2)

    job = job_with(extra, steps=602, ranks=4)

    assert dict(zip(map(str, told(job)), (each.cost_ms for each in job.findings), strict=True)) == pytest.approx(
        {
            "('periodic_steps', [0, 1, 2, 3], 'evaluate')": 45,
            "('periodic_steps', [0], 'save')": 24,
            "('slowdown_over_time', [2], 'augment')": 20,
            "('gc_pauses', [1], 'index')": 300 / 17,
            "('stall', [3], 'fetch')": 4000 / 600,
            "('recompiling', [0, 1, 2, 3], 'loss_of')": 1400 / 600,
        },
        rel=0.2,
    )


@pytest.mark.parametrize("save_ms", [500, 4000])
def test_a_checkpoint_on_every_fifth_evaluation(save_ms):
    def extra(rank, step):
        yield from [Work("evaluate", 900)] * (step % 20 == 0)
        yield from [Work("save", save_ms, "sleep")] * (step % 100 == 0 and rank == 0)

    job = job_with(extra, steps=602)

    assert {each.period: (each.ranks, each.where[0], each.cost_ms) for each in job.findings} == {
        20: ([0, 1], "train.py:7 in evaluate", pytest.approx(45, rel=0.1)),
        100: ([0], "train.py:7 in save", pytest.approx(save_ms / 100, rel=0.1)),
    }


def test_the_start_of_a_slowdown_is_no_period():
    def extra(rank, step):
        return [Work("augment", 40 * (step >= 60), "sleep") if rank else Work("save", 300 * (step % 31 == 0), "sleep")]

    for steps in range(100, 170, 7):
        assert {each.period: each.steps[0] for each in job_with(extra, steps).findings} == {None: 60, 31: 31}


def test_frequent_stalls_in_code_of_their_own_are_no_large_batches():
    stalled = set(random.Random(0).sample(range(5, 300), 45))

    job = job_with(lambda rank, step: rank and step in stalled and [Work("fetch", 800, "sleep")], steps=300)

    assert told(job)[0] == ("stall", [1], "fetch")


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(("first", "last"), [(20, 399), (300, 399), (100, 199)])
def test_a_rank_that_turns_slow(first, last, on_device):
    def extra(rank, step):
        return first <= step <= last and rank == 3 and [Work("read_shard", 15, "sleep")]

    job = job_with(extra, steps=400, ranks=4, on_device=on_device)

    assert told(job) == [("slowdown_over_time", [3], "read_shard")]
    assert job.findings[0].steps == pytest.approx([first, last], abs=2)
    assert job.findings[0].cost_ms == pytest.approx(15 * (last - first + 1) / 398, rel=0.2)


def test_a_slow_device_is_named_though_every_host_only_waits():
    job = job_with(lambda rank, step: step > 100 and rank == 2 and [Work("", 9, "device")], ranks=4, on_device=True)

    assert (told(job), job.run.clock) == ([("slowdown_over_time", [2], None)], "device")


@pytest.mark.parametrize("start", [0, 150])
def test_steps_that_grow(start):
    job = job_with(lambda _, step: [Work("summarise", max(0, step - start) / 2, "sleep")], steps=300)

    assert told(job) == [("slowdown_over_time", [0, 1], "summarise")]
    assert float(job.findings[0].message.split()[3]) == pytest.approx(0.5, rel=0.05)
    assert job.findings[0].cost_ms == pytest.approx((300 - start) ** 2 / 4 / 300, rel=0.1)


@pytest.mark.parametrize(("last", "later"), [(69, 140), (259, 120)])
def test_two_slowdowns(last, later):
    def extra(rank, step):
        yield from [Work("read_shard", 20, "sleep")] * (rank == 0 and 40 <= step <= last)
        yield from [Work("augment", 50, "sleep")] * (rank == 1 and step >= later)

    job = job_with(extra, steps=260)

    assert dict(zip(map(str, told(job)), (each.steps for each in job.findings), strict=True)) == {
        "('slowdown_over_time', [0], 'read_shard')": [40, last],
        "('slowdown_over_time', [1], 'augment')": [later, 259],
    }


def test_an_outage_of_many_steps_in_a_long_run():
    job = job_with(lambda _, step: 5000 <= step < 5030 and [Work("fetch", 600, "sleep")], 10_000, 3, ranks=1)

    assert (told(job), job.findings[0].steps) == ([("stall", [0], "fetch")], list(range(5000, 5030)))
    assert job.findings[0].cost_ms == pytest.approx(1.8, rel=0.05)


def test_many_short_delays():
    delayed = set(random.Random(0).sample(range(5, 300), 20))

    job = job_with(lambda rank, step: rank and step in delayed and [Work("fetch", 300, "sleep")], steps=300)

    assert (told(job), job.findings[0].cost_ms) == ([("stall", [1], "fetch")], pytest.approx(20, rel=0.1))


def test_ranks_that_take_turns_to_save():
    job = job_with(
        lambda rank, step: step % 20 == 0 and rank == step // 20 % 4 and [Work("save", 900, "sleep")], ranks=4
    )

    assert told(job) == [("periodic_steps", [0, 1, 2, 3], "save")]


def test_only_an_optimizer_that_replaces_the_others_begins_a_training():
    probes = [Event(step, **{kind: True}) for step in (30, 60, 90) for kind in ("new_optimizer", "old_optimizer")]

    probed = job_with(lambda _, step: step in (30, 60, 90) and [Work("probe", 1000)], 102, events=probes)
    replaced = job_with(lambda _, step: [Work("f", 3000 * (step == 60) + 90 * (step >= 60))], events=probes[2:3])

    assert (told(probed), probed.run.mean_ms) == ([("periodic_steps", [0, 1], "probe")], pytest.approx(62, rel=0.05))
    assert ("new optimizer" in replaced.findings[0].message, replaced.run.start_up_s > 3) == (True, True)


CALM = {
    "steady": lambda chance, _: 30 * chance.uniform(0.9, 1.1),
    "uniform lengths": lambda chance, _: chance.uniform(20, 900),
    "lognormal lengths": lambda chance, _: 100 * chance.lognormvariate(0, 0.8),
    "two lengths": lambda chance, _: chance.choice([50, 700]),
    "drifting machine": lambda chance, step: 30 * (1.3 + 0.3 * math.sin(step / 90 - 2)) * chance.uniform(0.9, 1.1),
    "warming up": lambda chance, step: 30 + 300 / (1 + step) * chance.uniform(0.9, 1.1),
}


@pytest.mark.parametrize("name", CALM)
def test_no_false_alarm(name):
    for seed in range(8):
        chance = random.Random(seed)
        job = watched_job(lambda _, step, chance=chance: [Work("model", CALM[name](chance, step))], 500, 1, seed=seed)
        assert job.findings == [], seed


def test_a_machine_that_becomes_crowded_is_no_slowdown_or_stall():
    job = job_with(
        lambda rank, step: rank and step > 100 and [Work("model", 900 if step == 250 else 60, "starved")], 400
    )

    assert told(job) == [("cpu_starved", [1], None)]
    assert job.findings[0].cost_ms == pytest.approx(45, rel=0.2)


def test_compiling_during_start_up_and_one_short_collection_are_no_findings():
    planted = {0: [Work("f", 90_000, "compile")], 2: [Work("f", 9000, "compile")], 20: [Work("f", 200, "gc")]}

    job = job_with(lambda _, step: planted.get(step), steps=40)

    assert (job.findings, job.run.start_up_s) == ([], pytest.approx(99.1, abs=0.1))


def test_a_stall_in_the_window_is_not_the_profilers_or_the_hosts():
    job = job_with(lambda rank, step: rank and step == 10 and [Work("fetch", 3000, "sleep")], **window(32, 3032, 32))

    assert told(job) == [("stall", [1], "fetch")]
    assert ["as the finding stall explains" in each.message for each in job.warnings if each.code == "odd_step"] == [
        True
    ]


@pytest.mark.parametrize(
    ("extra", "times", "is_found"),
    [
        (lambda step: 20 * (9 <= step <= 11), (52, 52, 52), True),
        (lambda step: 4 * step, (68, 72, 76), False),  # a drift
        (lambda step: 30 * (step % 2), (62, 47, 62), False),  # within the spread
    ],
)
def test_the_profiler_is_judged_against_the_steps_next_to_the_window(extra, times, is_found):
    job = job_with(lambda _, step: [Work("f", extra(step))], 60, **window(*times))

    costs = [each.cost_ms for each in job.findings if each.kind == "profiler_overhead"]
    assert costs == ([pytest.approx(20, abs=2)] if is_found else [])


@pytest.mark.parametrize(
    ("extra", "events", "skip_first"),
    [
        (lambda step: 900 * (step % 25 == 0), [], 24),
        (lambda step: 900 * (step % 10 == 0), [], None),  # the window holds one
        (lambda step: 200 * (step >= 15), [Event(15, new_optimizer=True)], 23),
        (lambda step: 0, [Event(50, new_optimizer=True)], 58),  # a second job
        (lambda step: 0, [Event(step, new_optimizer=True) for step in range(2, 100, 4)], None),
    ],
)
def test_an_untypical_window_is_warned_of(extra, events, skip_first):
    job = job_with(lambda _, step: [Work("f", extra(step))], 100, events=events, **window(31, 31 + extra(10), 31))

    advice = [each.message.split()[-1] for each in job.warnings if each.code == "window_not_typical"]
    assert advice == ([f"profile.skip_first={skip_first}."] if skip_first else [])
    assert {each.kind for each in job.findings} <= {"periodic_steps"}


@given(st.data())
@settings(max_examples=40)
def test_logs_that_sigkill_cut_short_give_the_steps_so_far(data):
    (whole,) = made_up_logs(lambda _, step: [Work("f", 10 + step)], 30, 1)
    cut = whole._replace(
        **{name: getattr(whole, name)[: data.draw(st.integers(0, 1200))] for name in whole._fields[1:]}
    )

    node = reduce_node(lambda: [cut])

    assert (node.steps()["ms"].tolist() if node else []) == [11 + step for step in range(len(cut.steps) // 33)]


WORK = st.builds(
    Work,
    st.sampled_from(["f", "g"]),
    st.sampled_from([0, 1, 30, 500, 5000]),
    st.sampled_from(["cpu", "sleep", "gc", "compile", "starved", "device"]),
)


@settings(max_examples=int(os.environ.get("EXAMPLES", 150)))
@given(st.integers(1, 70), st.lists(st.tuples(WORK, st.integers(1, 20), st.integers(0, 70)), max_size=4), st.data())
def test_any_run_can_be_judged(steps, planted, data):
    """Its record may end before the window, as after a signal."""

    def plan(rank, step):
        return [work for work, period, first in planted if step >= first and step % period == 0 and rank <= first % 2]

    events = [Event(step, new_optimizer=True) for step in data.draw(st.lists(st.integers(2, 70), max_size=2))]
    options = window(31, 31, 31) if data.draw(st.booleans()) else {}

    job = watched_job(
        plan,
        steps,
        events=sorted(events, key=lambda each: each.step),
        on_device=data.draw(st.booleans()),
        sample_ms=300,
        **options,
    )

    assert all(0 < finding.cost_ms < math.inf for finding in job.findings)


def gate(runs):
    too_slow, warnings = check_limit(runs, 0.05)
    return bool(too_slow), {each.code for each in (*warnings, *comparison_warnings(runs))}


def test_compare_gates_on_the_whole_run():
    def generating(updates):
        return job_with(lambda _, step: step % updates == 0 and [Work("generate", 200 * updates)], 64, kinds=WINDOW)

    plain = job_with(lambda *_: None, 61, **window(31, 31, 31))
    evaluating = job_with(lambda _, step: step % 20 == 0 and [Work("evaluate", 1000)], 61, **window(31, 31, 31))

    assert gate(compare_jobs("ab", [plain, evaluating])) == (True, {"noise_between_runs_unknown"})
    assert gate(compare_jobs("ab", [plain, job_with(lambda _, step: [Work("f", 90 * (step < 20))], 61)]))[0]
    assert not gate(compare_jobs("ab", [generating(1), generating(4)]))[0]
    assert not gate(compare_jobs("ab", [generating(4), generating(1)]))[0]


def test_repeated_runs_measure_the_noise_between_runs():
    def runs(*times):
        return [job_with(lambda *_: None, 40, base_ms=ms, jitter=0.01) for ms in times]

    assert gate(compare_sides(runs(65, 100, 80), runs(99, 70, 95))) == (False, {"limit_undecided"})
    assert gate(compare_sides(runs(65, 66, 64), runs(72, 73, 71))) == (True, set())
    assert gate(compare_sides(runs(21, 22), runs(42, 60))) == (True, set())
    assert gate(compare_sides(runs(65, 66, 64), runs(90))) == (True, set())
