"""Scripts that start threads and processes, raise from signal handlers, or run on a torch that lacks something."""

import re
import shlex

import pytest

from support.commands import PROFLAUNCH, SHORT_WINDOW, Result, profile, run

pytestmark = pytest.mark.slow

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
(thread := threading.Thread(target=train, args=[1])).start()
while thread.is_alive():
    time.sleep(0.01)
print("recording:", torch.autograd._profiler_enabled())
"""

    result = profile_text(tmp_path, TRAINING + job, *SHORT_WINDOW)

    assert (result.status, result.stdout, result.summary["steps"]) == (0, "recording: False\n", [3])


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
