"""Times the steps outside the window, which are the baseline for the profiler's cost."""

import os
import time
from collections import deque
from statistics import median, quantiles

from proflaunch.hook.session import RankSession

_KEPT = 64
_KEPT_ON_DEMAND = 5  # a job is triggered because it has changed, so older steps are no baseline
_SETTLING_STEPS = 2  # the first steps allocate, compile and fill caches
_COMPARED_AFTER = 32
_FEWEST_BEFORE, _FEWEST_AFTER = 3, 5
_NOTABLE_SLOWDOWN = 1.05
_FAR_AHEAD_STEPS, _FAR_AHEAD_S = 3, 0.1


class StepTimes:
    """Recent step times. On a device the baseline is the steps before the window, as its profiler slows later ones."""

    def __init__(self, session: RankSession) -> None:
        self._session = session
        self.recent_s: deque[float] = deque(maxlen=_KEPT_ON_DEMAND if session.settings.profile.on_demand else _KEPT)
        self._step_began = time.monotonic()
        self._first_undisturbed = _SETTLING_STEPS
        self._before_s: list[float] = []
        self._after_s: list[float] | None = None  # a list while they are being gathered
        self._has_profiled = False

    def note_step(self, step: int, now: float, was_profiled: bool) -> None:
        """Times the step before `step`, unless it was profiled."""
        if step > self._first_undisturbed and not was_profiled:
            self.recent_s.append(now - self._step_began)
            if self._after_s is not None:
                self._after_s.append(self.recent_s[-1])
                if len(self._after_s) == _COMPARED_AFTER:
                    self.warn_if_slower()
        self._step_began = now

    def note_device_profiler(self, device: str) -> None:
        if not self._has_profiled or self._session.settings.profile.on_demand:
            self._before_s = list(self.recent_s)
        if not self._has_profiled and device == "cuda" and os.environ.get("TEARDOWN_CUPTI") != "1":
            self._after_s = []
        self._has_profiled = True

    def note_backlog(self, backlog_s: float) -> None:
        """Drops the steps before the window if the host was gaining on its device, since they timed the host alone."""
        if self._before_s and backlog_s > max(_FAR_AHEAD_S, _FAR_AHEAD_STEPS * median(self._before_s)):
            self._before_s = []

    def note_cycle_end(self, step: int) -> None:
        self._first_undisturbed = step + 1  # in this one the ranks wait for each other's export

    def baseline_ms(self) -> list[float]:
        return [round(seconds * 1e3, 3) for seconds in self._before_s or self.recent_s]

    def warn_if_slower(self) -> None:
        before, after, self._after_s = self._before_s, self._after_s or [], None
        if len(before) < _FEWEST_BEFORE or len(after) < _FEWEST_AFTER:
            return
        is_beyond_spread = quantiles(after, method="inclusive")[0] > quantiles(before, method="inclusive")[-1]
        if is_beyond_spread and median(after) > _NOTABLE_SLOWDOWN * median(before):
            self._session.warn(
                "slower_after_window",
                f"steps are about {round(median(after) / median(before) * 20 - 20) * 5}% slower after the window than "
                "before it. The likely cause is CUPTI, which stays attached. TEARDOWN_CUPTI=1 detaches it, but can "
                "crash a job that uses CUDA graphs.",
            )
