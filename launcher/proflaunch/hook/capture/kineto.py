"""Drives torch.profiler through one cycle."""

import json
from contextlib import ExitStack
from pathlib import Path

import torch

from proflaunch.config.schedule import Cycle
from proflaunch.hook.capture.open_ranges import OpenRanges
from proflaunch.hook.capture.profilers import recording_options
from proflaunch.hook.capture.selection import profiled_accelerator
from proflaunch.hook.patches import CAN_MARK, Patches, close_range, open_range
from proflaunch.hook.session import RankSession
from proflaunch.runs.window_samples import SAMPLES_KEY, WindowSamples


class TorchProfiler:
    """torch.profiler, for the CPU, CUDA and ROCm."""

    def __init__(self, session: RankSession, cycle: Cycle) -> None:
        if not torch.autograd.kineto_available():
            raise RuntimeError(f"torch {torch.__version__} was built without Kineto, which its profiler needs")
        profile = session.settings.profile
        # transfer_to_npu replaces torch.profiler.profile and ProfilerActivity.CUDA, but not these.
        activity, profiler_type = torch.profiler.ProfilerActivity.__members__, torch.profiler.profiler.profile
        device = profiled_accelerator(session)
        activities = [] if device and profile.activities == "device" else [activity["CPU"]]
        if device:
            activities.append(activity[device.upper()])
        self._path = session.folder / f"rank{session.record.rank}.step{cycle.first_kept}.pt.trace.json"
        self._first_kept = cycle.first_kept
        self._has_started = False
        self._step_range = ExitStack()
        self.needs_idle_device = bool(device and torch.version.hip)  # ROCm's tracer synchronizes as it stops
        # Options that are off are left out, since newer releases warn of with_modules even then.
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

    def add_samples(self, samples: WindowSamples) -> None:
        self._profiler.add_metadata_json(SAMPLES_KEY, json.dumps(vars(samples), ensure_ascii=False))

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
