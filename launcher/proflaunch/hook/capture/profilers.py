"""Chooses the device to profile, and drives its profiler through one cycle."""

from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import torch

from proflaunch.config.schedule import Cycle
from proflaunch.config.schema import ProfileConfig
from proflaunch.hook.capture.open_ranges import OpenRanges
from proflaunch.hook.patches import CAN_MARK, Patches, close_range, open_range
from proflaunch.hook.session import RankSession

_RECORDING_OPTIONS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")


class Profiler(Protocol):
    """One cycle of a back end's profiler. Building it starts the warm-up."""

    needs_idle_device: bool  # whether `stop` waits for the device, with no limit

    def begin_step(self, step: int) -> None:
        """Called as each step of the cycle begins, warm-up steps included."""

    def end_steps(self) -> None:
        """Ends the last step, early or on time."""

    def stop(self) -> None:
        """Stops recording."""

    def export(self) -> None:
        """Puts the trace on disk, within the rank's folder."""

    def exported(self) -> Path | None:
        """Returns the trace, if it is on disk."""


def resolve_device(session: RankSession) -> str:
    profile = session.settings.profile
    if profile.device != "auto":
        return profile.device
    # NPU first: transfer_to_npu makes torch.cuda answer for it.
    device = next((name for name in ("npu", "cuda") if _is_in_use(name)), "cpu")
    if profile.expected_device not in (None, device):
        session.warn(
            "device_fallback",
            f"the preset is for {str(profile.expected_device).upper()}, which this job does not use; "
            f"profiling on {device.upper()} instead.",
        )
    return device


def _is_in_use(device: str) -> bool:
    # Asking whether it is available instead would make a job on the CPU claim a device.
    module = getattr(torch, device, None)
    return bool(module and module.is_initialized())


def start_profiler(session: RankSession, cycle: Cycle) -> Profiler:
    if session.record.device == "npu" and session.settings.profile.activities != "cpu":
        from proflaunch.hook.capture.npu import NpuProfiler

        return NpuProfiler(session, cycle)
    return TorchProfiler(session, cycle)


def recording_options(profile: ProfileConfig) -> dict[str, bool]:
    return {name: getattr(profile, name) for name in _RECORDING_OPTIONS}


class TorchProfiler:
    """torch.profiler, for the CPU, CUDA and ROCm."""

    def __init__(self, session: RankSession, cycle: Cycle) -> None:
        if not torch.autograd.kineto_available():
            raise RuntimeError(f"torch {torch.__version__} was built without Kineto, which its profiler needs")
        profile = session.settings.profile
        # Past the names that transfer_to_npu rebinds.
        activity, profiler_type = torch.profiler.ProfilerActivity.__members__, torch.profiler.profiler.profile
        on_device = session.record.device == "cuda" and profile.activities != "cpu"
        on_host = not (on_device and profile.activities == "device")
        activities = [activity["CPU"]] * on_host + [activity["CUDA"]] * on_device
        self._path = session.folder / f"rank{session.record.rank}.step{cycle.first_kept}.pt.trace.json"
        self._first_kept = cycle.first_kept
        self._has_started = False
        self._step_range = ExitStack()
        self.needs_idle_device = bool(on_device and torch.version.hip)  # ROCm's tracer synchronizes as it stops
        # Only those that are on, since newer releases complain of with_modules even when it is off.
        options = {name: True for name, is_on in recording_options(profile).items() if is_on}
        self._profiler = profiler_type(activities=activities, **options)
        self._profiler.prepare_trace()
        self._patches = Patches(session)
        self._ranges = OpenRanges(self._patches)

    def begin_step(self, step: int) -> None:
        if step < self._first_kept:
            return
        self._start_or_end_step()
        if CAN_MARK:
            self._step_range.callback(close_range, open_range(f"ProfilerStep#{step}"))
        else:
            self._step_range.enter_context(torch.profiler.record_function(f"ProfilerStep#{step}"))

    def end_steps(self) -> None:
        self._start_or_end_step()  # torch cannot stop a profiler that has only warmed up
        # A range that began under this profiler and ends under the next writes to freed memory in many releases.
        self._patches.run("ending the step's ranges", self._ranges.end_all, None)
        self._patches.remove()

    def stop(self) -> None:
        # Otherwise torch would synchronize the current GPU with no time limit, and not stop if that raised.
        inner = self._profiler.profiler
        inner.use_device, inner.use_cuda = None, False
        self._profiler.stop_trace()

    def export(self) -> None:
        self._profiler.export_chrome_trace(str(self._path))
        if not self.exported():  # Kineto only logs its failures
            raise OSError(f"the profiler did not write {self._path}; the disk may be full")

    def exported(self) -> Path | None:
        return self._path if self._path.exists() else None

    def _start_or_end_step(self) -> None:
        self._step_range.close()
        if not self._has_started:
            self._has_started = True
            self._profiler.start_trace()
