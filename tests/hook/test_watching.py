"""Real jobs with planted stalls, slowdowns and hangs."""

import json
import os
import signal
import sys
from itertools import pairwise
from statistics import fmean

import pytest

from support.commands import SCRIPTS, analyze, profile, proflaunch, read_csv, run, wait_until, wrap
from support.nodes import Node, checked_manifest, processes_naming, read_folder, static_nodes
from support.servers import BUCKET
from support.stand_ins import GPU

TROUBLED, HANGING = SCRIPTS / "troubled.py", SCRIPTS / "hanging.py"


def status(folder, env=None):
    return json.loads(proflaunch("status", folder, "--json", env=env).stdout)


def told(finding):
    return finding["kind"], finding["ranks"], finding["where"][0].split()[-1] if finding["where"] else None


@pytest.mark.timing
@pytest.mark.plain_python
@pytest.mark.slow
def test_each_planted_trouble_is_named_with_its_rank_function_and_cost(tmp_path):
    result = profile(tmp_path, TROUBLED, ranks=2, args=["many"])

    truths = [json.loads((tmp_path / f"truth{rank}.json").read_text()) for rank in range(2)]
    found = {each["kind"]: each for each in result.summary["findings"]}
    for kind, ranks, function in [
        ("periodic_steps", [0], "write"),
        ("stall", [1], "fetch"),
        ("gc_pauses", [1], "planted" if found["gc_pauses"]["where"] else None),  # only a long pause has a line
        ("recompiling", [0, 1], "loss_of"),
    ]:
        assert told(found[kind]) == (kind, ranks, function)
        assert found[kind]["cost_ms"] == pytest.approx(
            max(each["costs"].get(kind, 0) for each in truths) / 100, rel=0.2
        )
    assert (found["periodic_steps"]["steps"], found["stall"]["steps"]) == ([15, 40, 65, 90], [30])
    assert "torch.save" in found["periodic_steps"]["message"] and "profile.skip_first=14." in result.stderr
    rows, whole = read_csv(result.folder / "steps.csv"), result.summary["run"]
    own = {step: (end - start) * 1e3 for step, (start, end) in enumerate(pairwise(truths[0]["ends"]), 1)}
    assert [int(row["step"]) for row in rows if row["kind"] != "ordinary"] == [0, 1, 8, 9, 10, 11, 12]
    assert whole["mean_ms"] == pytest.approx(
        fmean(own[step] for step in range(2, 100) if not 8 <= step <= 12), rel=0.02
    )
    assert [whole["samples_per_s"], whole["tokens_per_s"]] == pytest.approx([n / whole["mean_ms"] for n in (6e3, 3e4)])
    assert analyze(tmp_path, result.folder).summary["findings"] == result.summary["findings"]


@pytest.mark.slow
@pytest.mark.timing
def test_a_slowdown_is_told_captured_and_kept_after_sigkill(tmp_path):
    folder = tmp_path / "profiles" / "run"
    with Node(
        tmp_path, TROUBLED, "--nproc-per-node=2", "output.name=run", "watch.auto_capture=true", "--", "slow"
    ) as node:
        node.wait_for((folder / "window_2" / "manifest.json").exists)
        live = status(folder)
        for pid in processes_naming(tmp_path / "spool"):
            os.kill(pid, signal.SIGKILL)
        node.process.kill()
    wait_until(lambda: not processes_naming(tmp_path / "spool"))

    assert proflaunch("collect", folder).status == 0
    summary = json.loads((folder / "summary.json").read_text())
    assert (live["state"], node.log.count("slowdown: From step 60 on")) == ("running", 1)
    assert told(live["findings"][0]) == told(summary["findings"][0]) == ("slowdown_over_time", [1], "augment")
    assert summary["run"]["total_steps"] > int((tmp_path / "step0").read_text() or 0) - 40  # of 60 ms each
    assert summary["steps"] == [9, 10, 11]
    assert min(each["changes"]["time"] for each in summary["windows"]) == pytest.approx(40, rel=0.25)
    assert any(each["steps"][1] % 31 == 0 for each in summary["windows"])
    assert checked_manifest(read_folder(folder))["status"] == "complete"
    assert analyze(tmp_path, folder).summary == summary


@pytest.mark.slow
def test_hangs_across_two_nodes_are_told_at_once_and_in_the_result(tmp_path, s3):
    folder = f"s3://{BUCKET}/hung/run"
    keys = ["+profile=watch", "watch.hang_s=2", f"output.dir=s3://{BUCKET}/hung", "output.name=run"]
    first, second = static_nodes(tmp_path, HANGING, "--nproc-per-node=2", *keys, "--", "stuck,order", "60", env=s3.env)
    with first, second:
        first.wait_for(lambda: "hang: " in first.log)
        stuck = status(folder, s3.env)
        second.resume()
        first.wait_for(lambda: first.log.count("hang: ") == 2)
        for node in (first, second):
            node.process.terminate()
        assert [first.finish().status, second.finish().status] == [143, 143]

    assert (stuck["state"], stuck["step"], told(stuck["findings"][0])) == ("hung", 6, ("hang", [3], "load_batch"))
    assert [(each["ranks"], each["waits_for"]) for each in stuck["hang"]] == [([3], []), ([0, 1], [2, 3]), ([2], [3])]
    assert "step 6 has ended after" in first.log and "hang: " not in second.log
    hang, stall = json.loads(proflaunch("analyze", folder, "--json", "-", env=s3.env).stdout)["findings"][:2]
    assert (told(hang), hang["steps"]) == (("hang", [0, 3], "reduce_gradients"), [12])
    assert hang["where"][1].endswith("reduce_activations")
    assert (told(stall), stall["steps"]) == (("stall", [3], "load_batch"), [6])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "rank", "text"),
    [
        pytest.param(
            "unsent",
            1,
            "Rank 1 called recv from rank 0 where earlier steps had all_reduce on tp",
            marks=pytest.mark.variant,
        ),
        ("sizes", 1, "rank 0 called all_reduce of float[4], and rank 1 called all_reduce of float[0]"),
        ("missing_send", 0, "Rank 0 called recv from rank 1 where earlier steps had send to rank 1"),
    ],
)
def test_a_job_that_dies_of_a_timeout_names_the_rank_at_fault(tmp_path, fault, rank, text):
    result = profile(tmp_path, HANGING, ranks=2, args=[fault, 6])

    hang = result.summary["findings"][0]
    assert (result.status, hang["kind"], hang["ranks"], hang["steps"]) == (1, "hang", [rank], [6])
    assert text in hang["message"] and text in result.stderr
    gated = proflaunch("compare", result.folder, result.folder, "--max-slowdown=5%")
    assert (gated.status, "hung, so it is over any limit" in gated.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.timing
def test_steps_are_timed_on_the_device(tmp_path):
    result = wrap(
        tmp_path, sys.executable, GPU, SCRIPTS / "ahead_of_gpu.py", window=["+profile=watch", "output.strict=true"]
    )

    whole, (stall,) = result.summary["run"], result.summary["findings"]
    assert (result.status, result.manifest["status"], whole["clock"], stall["steps"]) == (0, "complete", "device", [40])
    assert (whole["median_ms"], whole["longest_ms"]) == pytest.approx((30, 1030), rel=0.1)
    assert not list(result.folder.glob("nd_*")) and not list(result.folder.rglob("*.gz"))


def test_ctrl_c_during_a_garbage_collection_is_not_swallowed():
    code = """
import gc, signal
from proflaunch.hook.watch.pauses import GarbageCollections
collections, kept = GarbageCollections(), [[each] for each in range(1_000_000)]
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.005)
    gc.collect()
    print("swallowed")
except KeyboardInterrupt:
    print("interrupted", collections.total_ns() > 5e6)
"""
    assert run([sys.executable, "-c", code]).stdout == "interrupted True\n"


def test_sampling_a_thread_whose_finalizers_let_go_of_the_gil():
    """Reading the frames one by one crashes this on Python 3.11."""
    code = """
import gc, random, threading, time
from proflaunch.hook.watch.stacks import Stacks

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)

def sample(thread):
    gc.callbacks.append(lambda *_: threading.get_ident() != thread and time.sleep(0.0002))  # as a tensor's finalizer
    for _ in range(200):
        stacks.sample(thread, True)
        time.sleep(0)

stacks = Stacks()
gc.freeze()
gc.set_threshold(5)
sampler = threading.Thread(target=sample, args=[threading.get_ident()])
sampler.start()
while sampler.is_alive():
    descend(random.randrange(300))
    [iter((each,)) for each in range(20)]
print(gc.isenabled(), "descend" in {frame.function for place in stacks.places for frame in place.frames})
"""
    assert run([sys.executable, "-c", code]).stdout == "True True\n"
