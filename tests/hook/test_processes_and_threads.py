"""Scripts that start threads and processes, raise from signal handlers, or run on a torch that lacks something."""

import re
import shlex
import sys

import pytest

from support.commands import PROFLAUNCH, SHORT_WINDOW, Result, profile, run, wrap

pytestmark = [pytest.mark.slow, pytest.mark.plain_python]

TRAINING = """
import os, signal, sys, threading, time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def train(steps):
    for _ in range(steps):
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
"""


def profile_text(folder, text, *overrides, **options):
    (folder / "train.py").write_text(text)
    return profile(folder, "train.py", *overrides, **options)


def test_each_epoch_on_a_new_thread_loses_only_the_step_that_moves(tmp_path):
    epochs = "for _ in range(4):\n    (thread := threading.Thread(target=train, args=[5])).start()\n    thread.join()"

    result = profile_text(tmp_path, TRAINING + epochs)

    assert (result.status, result.summary["steps"], result.codes - {"odd_step"}) == (0, [9, 11], {"thread_changed"})


def test_a_main_thread_that_hands_the_training_over_stops_recording(tmp_path):
    job = """
train(4)
def go_on():
    train(1)
    deadline = time.monotonic() + 60
    while torch.autograd.profiler._is_profiler_enabled and time.monotonic() < deadline:
        time.sleep(0.01)
    print("recording:", torch.autograd.profiler._is_profiler_enabled)
(thread := threading.Thread(target=go_on)).start()
thread.join()
"""

    result = profile_text(tmp_path, TRAINING + job, *SHORT_WINDOW)

    assert (result.status, result.stdout, result.summary["steps"]) == (0, "recording: False\n", [3])


@pytest.mark.variant
def test_threads_that_train_at_once(tmp_path):
    job = """
def train_alone():
    own = torch.nn.Linear(4, 4)
    its_optimizer = torch.optim.SGD(own.parameters(), lr=0.1)
    for _ in range(200):
        own(torch.ones(2, 4)).sum().backward()
        its_optimizer.step()
    print("trained", end=" ")
for _ in range(4):
    threading.Thread(target=train_alone).start()
"""

    result = profile_text(tmp_path, TRAINING + job, "profile.repeat=5")

    assert (result.status, result.stdout.count("trained"), "hook_fault" in result.stderr) == (0, 4, False)


def test_a_fork_while_memory_is_recorded_costs_that_step_and_not_the_childs_memory(tmp_path):
    job = """
train(10)
if not os.fork():
    print("the child records:", torch.autograd._profiler_enabled())
    sys.exit()
os.wait()
train(4)
"""

    result = profile_text(tmp_path, TRAINING + job, "profile.profile_memory=true")

    assert (result.status, result.stdout, result.summary["steps"]) == (0, "the child records: False\n", [9, 11])
    assert "forked_in_window" in result.codes


def test_what_a_signal_handler_raises_during_the_export_reaches_the_script(tmp_path):
    job = """
class Preempted(Exception): pass
def on_signal(*_): raise Preempted
signal.signal(signal.SIGTERM, on_signal)
export = torch.profiler.profile.export_chrome_trace
torch.profiler.profile.export_chrome_trace = lambda *args: (export(*args), signal.raise_signal(signal.SIGTERM))
try:
    train(20)
except Preempted:
    print("checkpoint")
"""

    result = profile_text(tmp_path, TRAINING + job, *SHORT_WINDOW)

    assert (result.status, result.stdout, result.summary["steps"]) == (0, "checkpoint\n", [3, 4])
    assert "hook_fault" not in result.codes


def test_the_advised_wrap_line_profiles_the_ranks_that_a_script_forks(tmp_path):
    """They end within the window, and a forked process runs no exit handlers."""
    job = f"""
import torch, torch.distributed as dist
def rank(number):
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store{{meeting}}", rank=number, world_size=2)
    exec({TRAINING + "train(4)"!r}, {{}})
meeting = __import__("os").getpid()
torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
"""
    unprofiled = profile_text(tmp_path, job, *SHORT_WINDOW, args=["--lr", "a b"])
    advice = shlex.split(re.search(r"use: proflaunch (wrap .*) \[no_steps\]", unprofiled.stderr)[1])

    wrapped = run([PROFLAUNCH, *advice], tmp_path)

    assert (unprofiled.status, wrapped.status, advice[-3:]) == (0, 0, ["train.py", "--lr", "a b"])
    summary = Result(0, "", wrapped.stderr, next(tmp_path.glob("train-*"))).summary
    assert ([rank["rank"] for rank in summary["ranks"]], summary["steps"]) == ([0, 1], [3])


def test_a_script_that_executes_itself_again_sees_the_environment_that_it_gave(tmp_path):
    job = """
import os, sys
if "ALLOCATOR" not in os.environ:
    os.execvpe(sys.executable, [sys.executable, *sys.argv], {**os.environ, "ALLOCATOR": "1", "PYTHONPATH": "own"})
print(os.environ["PYTHONPATH"], [name for name in os.environ if name.startswith("PROFLAUNCH")])
"""

    result = profile_text(tmp_path, f"{job}{TRAINING}train(6)", *SHORT_WINDOW)

    assert (result.stdout, result.summary["steps"], result.codes - {"odd_step"}) == ("own []\n", [3, 4], set())


@pytest.mark.parametrize(
    ("missing", "marks_passes"),
    [
        (["_C._autograd._record_function_with_args_enter", "_C._dynamo.eval_frame.set_code_exec_strategy"], False),
        (["_C._autograd._enable_record_function", "distributed.distributed_c10d._abort_process_group"], True),
        (["_C._autograd._profiler_enabled", "_C._dispatch_has_kernel_for_dispatch_key"], True),
    ],
)
def test_a_missing_private_function_is_named_and_costs_only_its_feature(tmp_path, missing, marks_passes):
    removal = "; ".join(f"del torch.{name}" for name in missing)
    (tmp_path / "sitecustomize.py").write_text(
        f"import os\nif 'LOCAL_RANK' in os.environ:\n    import torch._dynamo; {removal}"
    )

    result = profile_text(tmp_path, f"{TRAINING}train(6)", *SHORT_WINDOW, env={"PYTHONPATH": str(tmp_path)})

    named = re.findall(r"has no torch\.([\w.]+), so .*\[patch_missing\]", result.stderr)
    assert (result.status, result.summary["steps"], sorted(named)) == (0, [3, 4], sorted(missing))
    assert ("MBS" in result.summary["dims"], "hook_fault" in result.codes) == (marks_passes, False)


def test_a_signal_to_a_child_that_has_just_been_forked_reaches_it_alone(tmp_path):
    """The child is signalled before the hook's own fork handler has run in it."""
    job = f"""
import os, signal
os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), signal.SIGTERM))
{TRAINING}
train(4)
if not os.fork():
    os._exit(0)
print(os.waitstatus_to_exitcode(os.wait()[1]))
train(4)
"""

    result = profile_text(tmp_path, job, *SHORT_WINDOW)

    assert (result.status, result.stdout, result.summary["steps"]) == (0, "-15\n", [3, 4])


@pytest.mark.parametrize(("training", "steps"), [("job()", [9, 11]), ("on_a_thread(job)", None)])
def test_the_script_profiles_on_another_thread_than_ours(tmp_path, training, steps):
    job = """
def on_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()
def own_profile():
    with torch.profiler.profile() as profiler:
        torch.ones(2, 2) @ torch.ones(2, 2)
    print(sum(event.name == "aten::mm" for event in profiler.events()))
def job():
    train(10)
    on_a_thread(own_profile)
    train(4)
    before = resident_mb()
    train(3000)
    print(resident_mb() > before + 15)
def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
"""

    result = profile_text(tmp_path, TRAINING + job + training)

    assert (result.status, result.stdout, "[own_profiler]" in result.stderr) == (0, "1\nFalse\n", True), result.stderr
    assert (result.summary["steps"] if steps else result.manifest["status"]) == (steps or "empty")


@pytest.mark.variant
def test_an_exec_that_fails_costs_only_its_step(tmp_path):
    job = """
train(10)
open("empty", "w").close()
os.chmod("empty", 0o755)
try:
    os.execv("empty", ["empty"])
except OSError:
    train(4)
"""

    assert profile_text(tmp_path, TRAINING + job).summary["steps"] == [9, 11]


def test_a_trial_step_before_spawning_does_not_hide_the_ranks(tmp_path):
    (tmp_path / "train.py").write_text(f"""{TRAINING}
def rank(number):
    torch.distributed.init_process_group("gloo", init_method="file://{tmp_path}/store", rank=number, world_size=2)
    train(6)
if __name__ == "__main__":
    train(1)
    torch.multiprocessing.spawn(rank, nprocs=2)
""")

    summary = wrap(tmp_path, sys.executable, "train.py").summary

    assert ([rank["rank"] for rank in summary["ranks"]], summary["steps"]) == ([0, 1], [3, 4])
