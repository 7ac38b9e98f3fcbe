"""Runs torch_npu.profiler for one cycle. torch_npu prints errors instead of raising, so we check its files."""

import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from proflaunch.config.schedule import Cycle
from proflaunch.hook.capture.npu_options import NpuOptions
from proflaunch.hook.capture.open_ranges import OpenRanges
from proflaunch.hook.capture.profilers import recording_options
from proflaunch.hook.patches import Patches
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.hccl import communicator_names
from proflaunch.runs.ascend import (
    CAPTURE_SUFFIX,
    COMMUNICATORS_FILE,
    Communicators,
    make_accepted_folder,
    torch_npu_accepts,
)
from proflaunch.runs.record import Group, write_json
from proflaunch.runs.window_samples import SAMPLES_FILE, WindowSamples

_OTHER_PROFILERS = {
    "PROF_CONFIG_PATH": "torch_npu's dynamic profiler is on, and must not record at the same time as ours",
    "MSMONITOR_USE_DAEMON": "msMonitor's profiler is on, and must not record at the same time as ours",
    "PROFILING_MODE": "torch_npu leaves profiling to msprof, and records nothing",
    "PROFILER_SAMPLECONFIG": "torch_npu leaves profiling to msprof, and records nothing",
}


class NpuProfiler:
    """Records raw data only. Parsing takes minutes and forks, so the launcher does it after the job."""

    needs_idle_device = True

    def __init__(self, session: RankSession, cycle: Cycle) -> None:
        self._session = session
        self._cycle = cycle
        self._step = cycle.start
        self._capture: Path | None = None
        self._samples = WindowSamples()
        for variable, effect in _OTHER_PROFILERS.items():
            if os.environ.get(variable, "0") not in ("", "0"):
                session.warn("npu_other_profiler", f"{variable} is set, so {effect}. Unset it.")
        self._folder = session.folder if torch_npu_accepts(session.folder) else make_accepted_folder()
        self._existing_captures = self._captures()
        api = importlib.import_module("torch_npu.profiler")
        with _restoring_output_folder():
            self._profiler = self._build(api)
            self._start()
        self._patches = Patches(session)
        self._ranges = OpenRanges(self._patches)

    def begin_step(self, step: int) -> None:
        while self._step < step:
            self._step += 1
            self._end_ranges()
            self._profiler.step()

    def end_steps(self) -> None:
        self._end_ranges()
        self._patches.remove()
        if step_range := getattr(self._profiler, "step_rec_fn", None):
            step_range.__exit__(None, None, None)

    def add_samples(self, samples: WindowSamples) -> None:
        self._samples = samples

    def stop(self) -> None:
        if self._step == self._cycle.end - 1:
            self._profiler.step()  # ends its schedule; stop() alone would print a warning
        self._profiler.stop()
        self._capture = max(self._captures() - self._existing_captures, default=None)
        if self._capture:
            self._session.guarded("listing the HCCL communicators", self._write_communicators, self._capture)
            self._session.guarded("saving the stack samples", write_json, self._capture / SAMPLES_FILE, self._samples)
        if self._folder != self._session.folder:
            self._capture = self._capture and Path(shutil.move(self._capture, self._session.folder))
            with suppress(OSError):
                self._folder.rmdir()

    def export(self) -> None:
        if not self.exported():
            raise OSError("torch_npu.profiler saved no capture; its own messages are in the job's output")

    def exported(self) -> Path | None:
        return self._capture if self._capture and any(self._capture.glob("profiler_info*.json")) else None

    def _build(self, api: Any) -> Any:
        profile, cycle, options = self._session.settings.profile, self._cycle, NpuOptions(self._session, api)
        on_host = [] if profile.activities == "device" else [api.ProfilerActivity.CPU]
        warmup, active = cycle.first_kept - cycle.start, cycle.end - cycle.first_kept
        # torch_npu ignores a Path, and its default worker name is the host name, which it may refuse.
        output = {
            "dir_name": str(self._folder),
            "worker_name": f"rank{self._session.record.rank}",
            "analyse_flag": False,
        }
        handler = options.call(api.tensorboard_trace_handler, output)
        if handler is None:  # the capture would go to the working directory
            raise OSError(f"torch_npu.profiler refused the folder {self._folder}")
        arguments = {
            "activities": [*on_host, api.ProfilerActivity.NPU],
            "schedule": api.schedule(wait=0, warmup=warmup, active=active, repeat=1, skip_first=cycle.start),
            "on_trace_ready": handler,
            "experimental_config": options.experimental_config(),
        }
        return options.call(api.profile, arguments | recording_options(profile))

    def _start(self) -> None:
        """Starts the profiler at the previous step number and steps it once, so that its numbers match ours."""
        self._profiler.step_num = max(0, self._step - 1)
        self._profiler.start()
        if self._step:
            self._profiler.step()

    def _end_ranges(self) -> None:
        own = getattr(self._profiler, "step_rec_fn", None)
        self._patches.run("ending the step's ranges", self._ranges.end_all, own)

    def _captures(self) -> set[Path]:
        return set(self._folder.glob(f"*{CAPTURE_SUFFIX}"))

    def _write_communicators(self, capture: Path) -> None:
        """Writes our table of communicators. torch_npu's own is absent in old releases, and lacks mesh names."""
        recorded = {group.name: group for group in self._session.record.groups}
        table = Communicators()
        for name, (communicator, label) in communicator_names().items():
            if name in recorded:
                labels = recorded[name].labels + ([label] if label else [])
                table.groups[communicator] = Group(name, recorded[name].ranks, labels)
        write_json(capture / COMMUNICATORS_FILE, table)


@contextmanager
def _restoring_output_folder() -> Iterator[None]:
    """Restores torch_npu's output folder afterwards. It is a global, which the script's own profiler may need."""
    creator = getattr(sys.modules.get("torch_npu.profiler._profiler_path_creator"), "ProfPathCreator", None)
    settings = vars(creator()) if creator else {}
    kept = {name: settings[name] for name in ("_dir_path", "_worker_name") if name in settings}
    try:
        yield
    finally:
        settings.update(kept)
