"""Computes which steps `torch.profiler.schedule` records. Steps count from 0, as in `ProfilerStep#N`."""

from dataclasses import dataclass

from proflaunch.config.schema import ProfileConfig


@dataclass(frozen=True)
class Cycle:
    """One profiling cycle: warm-up begins at step `start`, and the steps in `range(first_kept, end)` are kept."""

    start: int
    first_kept: int
    end: int


def nth_cycle(profile: ProfileConfig, index: int) -> Cycle | None:
    if profile.on_demand or not profile.window or (profile.repeat and index >= profile.repeat):
        return None
    return cycle_from(profile, profile.skip_first + index * _period(profile) + profile.wait)


def cycle_from(profile: ProfileConfig, start: int) -> Cycle:
    return Cycle(start, start + profile.warmup, start + profile.warmup + profile.active)


def upcoming_cycle(profile: ProfileConfig, step: int) -> Cycle | None:
    """Returns the cycle that contains `step`, or else the next one, or None if no cycle is left."""
    return nth_cycle(profile, max(0, step - profile.skip_first) // _period(profile))


def describe_kept_steps(profile: ProfileConfig) -> str:
    if profile.on_demand:
        return f"{profile.active} steps for each trigger"
    if not profile.window:
        return "no profiled step"
    cycles = [cycle for index in range(3) if (cycle := nth_cycle(profile, index))]
    text = ", ".join(f"{cycle.first_kept}" + (f"-{cycle.end - 1}" if profile.active > 1 else "") for cycle in cycles)
    if profile.repeat == 0:
        text += ", and so on until training ends"
    elif profile.repeat > len(cycles):
        text += f", and so on for {profile.repeat} cycles"
    return f"step {text}" if text.isdecimal() else f"steps {text}"


def overrides_that_fit(profile: ProfileConfig, steps: int) -> str:
    """Returns the overrides that make the first cycle end with a job of `steps` steps. `steps` is at least 1."""
    warmup = min(profile.warmup, steps - 1)
    active = min(profile.active, steps - warmup)
    fitting = {"skip_first": steps - warmup - active, "wait": 0, "warmup": warmup, "active": active}
    changed = {key: value for key, value in fitting.items() if value != getattr(profile, key)}
    return " ".join(f"profile.{key}={value}" for key, value in changed.items())


def _period(profile: ProfileConfig) -> int:
    return profile.wait + profile.warmup + profile.active
