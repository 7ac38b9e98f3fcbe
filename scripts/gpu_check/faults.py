"""Checks that profiling does a job no harm in the situations that only a GPU brings about."""

from statistics import median

from gpu_check import JOBS, require
from gpu_check.machine import Machine
from gpu_check.running import Job, Run

_EXIT_LIMIT_S = 20  # torchrun kills its ranks 30 s after SIGTERM
_LAST_KEPT_STEP = 11


def jobs(machine: Machine) -> list[Job]:
    steady = {"faulthandler": _stacks_are_dumped, "synchronizing": _only_the_end_waits, "cost_after": _cost_is_told}
    if machine.devices > 1:
        steady["second_gpu"] = _first_gpu_is_untouched
    return [
        Job("steady", JOBS / "steady.py", steady),
        Job(
            "uneven",
            JOBS / "uneven.py",
            {"backlog": _backlog_is_left_out, "slower_after": _slowdown_is_told},
            overrides=("profile.skip_first=9", "profile.warmup=0"),
        ),
        Job("graph_capture", JOBS / "graph_capture.py", {"graph_capture": _window_closes_first}),
        Job(
            "graph_replay",
            JOBS / "graph_replay.py",
            {"graph_replay": _replays_are_steps},
            overrides=("profile.skip_first=0", "profile.wait=8", "profile.repeat=2"),
        ),
        Job("sigterm", JOBS / "sigterm.py", {"sigterm": _ends_in_time}, ranks=2, status=143, is_cancelled=True),
        Job("unresponsive", JOBS / "unresponsive.py", {"unresponsive": _training_goes_on}),
        Job("device_error", JOBS / "device_error.py", {"device_error": _earlier_steps_are_saved}, status=1),
    ]


def unlisted(machine: Machine) -> list[str]:
    return ["second_gpu, which needs two GPUs"] * (machine.devices < 2)


def _stacks_are_dumped(run: Run) -> str:
    sent, dumped = run.facts["signals_sent"], run.facts["stacks_dumped"]
    seen = f"{dumped} stack dumps for {sent} signals before, in and after the window"
    require(dumped == sent, seen)
    return seen


def _only_the_end_waits(run: Run) -> str:
    run.require_steps(9, 10, 11)
    run.require_kernels()
    steps = sorted({call["step"] for call in run.facts["synchronized"]})
    require(steps == [_LAST_KEPT_STEP], f"the device was synchronized in steps {steps}, not only as the window ended")
    return "the device was synchronized only as the window ended"


def _cost_is_told(run: Run) -> str:
    """Measures what the profiler costs once it has stopped. Either answer passes, if proflaunch gives the same."""
    ratio, has_warned = run.facts["after_ms"] / run.facts["before_ms"], "slower_after_window" in run.warnings
    seen = f"steps after the window take {ratio:.2f} times as long as those before"
    require(ratio > 1 or not has_warned, f"{seen}, yet proflaunch warns that they are slower")
    return f"{seen}; proflaunch {'warns' if has_warned else 'does not warn'}"


def _first_gpu_is_untouched(run: Run) -> str:
    before, after = run.facts["contexts_before"], run.facts["contexts_after"]
    require(before == [1], f"torch itself had contexts on GPUs {before} before the window, so nothing can be told")
    require(after == [1], f"the job uses GPU 1, and has contexts on GPUs {after} after the window")
    awaited = sorted({call["device"] for call in run.facts["synchronized"]})
    require(awaited == ["1"], f"the job uses GPU 1, and the hook synchronized {awaited}")
    return "a job on GPU 1 that never calls set_device gains no context on GPU 0"


def _backlog_is_left_out(run: Run) -> str:
    run.require_steps(9, 10, 11)
    run.require_kernels()
    first_ms, backlog_ms = run.detail()[9]["time"], run.facts["backlog_ms"]
    seen = f"with no warm-up, the first step takes {first_ms:.0f} ms after a backlog of {backlog_ms} ms"
    require(first_ms < backlog_ms / 2, seen)
    return seen


def _slowdown_is_told(run: Run) -> str:
    require("TEARDOWN_CUPTI" in run.require_warning("slower_after_window"), "the warning does not name TEARDOWN_CUPTI")
    times, before, after = run.record()["unprofiled_step_ms"], run.facts["before_ms"], run.facts["after_ms"]
    require(0 < len(times) <= 9, f"{len(times)} steps count as unprofiled, and 9 came before the window")
    seen = f"steps take {before:.0f} ms before the window and {after:.0f} after; the baseline is {median(times):.0f}"
    require(median(times) < (before + after) / 2, seen)
    return seen


def _window_closes_first(run: Run) -> str:
    run.require_warning("graph_capture")
    run.require_kernels()
    _require_all_steps_counted(run)
    return f"a capture in step 11 succeeds; {run.require_steps(9, 10)}"


def _replays_are_steps(run: Run) -> str:
    require("graph_capture" not in run.warnings, "there is a warning graph_capture, though no kept step was lost")
    run.require_kernels()
    _require_all_steps_counted(run)
    return run.require_steps(9, 10, 11, 21, 22, 23)


def _require_all_steps_counted(run: Run) -> None:
    made, counted = run.facts["steps"], run.record()["steps"]
    require(counted == made, f"the job made {made} steps, and {counted} were counted")


def _ends_in_time(run: Run) -> str:
    took_s = run.ending.after_sigterm_s
    require(took_s is not None, "the job ended before it was cancelled")
    seen = f"ended {took_s:.0f} s after SIGTERM with a collective pending"
    require(took_s < _EXIT_LIMIT_S, seen)
    run.require_steps(9, 10, rank=1)
    return f"{seen}; {run.require_steps(9, 10)}"


def _training_goes_on(run: Run) -> str:
    run.require_warning("device_unresponsive")
    seen = f"the window's end held training up for {run.facts['held_s']:.1f} s"
    require(run.facts["is_still_busy"], f"{seen}, until the device had finished")
    _require_all_steps_counted(run)
    return f"{seen}; {run.require_steps(9, 10, 11)}"


def _earlier_steps_are_saved(run: Run) -> str:
    require("device-side assert" in run.ending.output, "the job did not end with the planted error")
    run.require_warning("device_error")
    return f"a kernel fails in step 11; {run.require_steps(9, 10)}"
