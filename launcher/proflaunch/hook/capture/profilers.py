"""The interface that each device's profiler implements. `accelerators.py` names the class for each device."""

from pathlib import Path
from typing import Protocol

from proflaunch.config.schema import ProfileConfig
from proflaunch.runs.window_samples import WindowSamples

_RECORDING_OPTIONS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")


class Profiler(Protocol):
    """One cycle of a back end's profiler. Building it starts the warm-up."""

    needs_idle_device: bool  # whether `stop` waits for the device, with no limit

    def begin_step(self, step: int) -> None:
        """Called as each step of the cycle begins, warm-up steps included."""

    def end_steps(self) -> None:
        """Ends the last step, early or on time."""

    def add_samples(self, samples: WindowSamples) -> None:
        """Has them stored with the trace."""

    def stop(self) -> None:
        """Stops recording."""

    def export(self) -> None:
        """Puts the trace on disk, within the rank's folder."""

    def exported(self) -> Path | None:
        """Returns the trace, if it is on disk."""


def recording_options(profile: ProfileConfig) -> dict[str, bool]:
    return {name: getattr(profile, name) for name in _RECORDING_OPTIONS}
