"""The watcher's thread: it samples the training thread's stack, writes the logs, and notices an overdue step."""

import random
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from statistics import median

from proflaunch.hook.background import SPOOL_TIMEOUT_S, start_thread
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.overdue import OverdueStep
from proflaunch.hook.watch.stacks import Stacks
from proflaunch.hook.watch.step_log import StepLog
from proflaunch.limits import MOST_WATCHED_STEPS
from proflaunch.runs.watch_files import SAMPLES, Event

# Each sample takes the GIL from the job, so they are sparse until a step is overdue or the job has slowed down.
_SPARSE_S, _SPARSEST_S, _DENSE_S = 0.2, 1.0, 0.04
_FLUSH_INTERVAL_S = 1.0
_OVERDUE_FACTOR, _OVERDUE_S = 1.5, 0.05
_FEWEST_RECENT, _SLOWER, _SAMPLES_OF_A_SLOWDOWN = 16, 1.15, 300
_pack_sample = SAMPLES.row.pack


class Watcher:
    def __init__(self, session: RankSession, log: StepLog, overdue: OverdueStep) -> None:
        self._session, self._log, self._overdue = session, log, overdue
        self._stacks = Stacks()
        self._places_logged = 0
        self._typical_s: float | None = None
        self._sampled_level_s = float("inf")  # the step time at which the job was last sampled densely, or its best
        self._dense_samples_left = 0
        self._starved: tuple[int, int] | None = None  # a thread, and its total in nanoseconds
        self._random = random.Random()  # not the module's, whose numbers are the script's
        self._stop: SimpleQueue[None] = SimpleQueue()
        self._stopped: SimpleQueue[None] = SimpleQueue()
        self._is_running = False
        self.start()

    def start(self) -> None:
        if not self._is_running:
            self._is_running = True
            start_thread(self._run)

    def stop(self) -> None:
        """Has the logs written. A thread that is inside torch as Python shuts down would abort the process."""
        if self._is_running:
            self._is_running = False
            self._stop.put(None)
            with suppress(Empty):
                self._stopped.get(timeout=SPOOL_TIMEOUT_S)

    def _run(self) -> None:
        self._session.guarded("watching the steps", self._watch)
        self._overdue.end_unless_in(self._log.step)
        self._flush()
        self._stopped.put(None)

    def _watch(self) -> None:
        sampled_at = flushed_at = time.monotonic()
        interval_s = _SPARSE_S
        while True:
            with suppress(Empty):
                # At uneven intervals, so that samples do not keep falling on the same part of a step.
                return self._stop.get(timeout=interval_s * self._random.uniform(0.5, 1.5))
            now = time.monotonic()
            is_flush_due = now - flushed_at >= _FLUSH_INTERVAL_S
            interval_s = self._sample(now, now - sampled_at, is_flush_due)
            sampled_at = now
            if is_flush_due:
                flushed_at = now
                self._follow_speed()
                self._flush()

    def _sample(self, now: float, weight_s: float, reads_starvation: bool) -> float:
        """Takes one sample, and returns the time until the next."""
        log, stacks = self._log, self._stacks
        step, waited_s = log.step, max(0.0, now - log.began_ns / 1e9)
        place, time_ns = stacks.sample(log.thread, bool(log.backward_began_ns)), time.time_ns()
        for new in stacks.places[self._places_logged :]:
            log.logs.add_event(Event(step, place=new))
            self._places_logged += 1
        if self._typical_s is None:
            self._follow_speed()
        typical_s = self._typical_s
        is_overdue = waited_s > _OVERDUE_FACTOR * (typical_s or 0) + _OVERDUE_S
        if is_overdue:
            self._overdue.note_sample(step, waited_s, typical_s, stacks.places[place], stacks.signature)
        else:
            self._overdue.end_unless_in(step)
        if step < MOST_WATCHED_STEPS:
            starved_ms = self._starved_since_ms() if reads_starvation or is_overdue else 0.0
            log.logs.samples.add(_pack_sample(step, place, time_ns, weight_s * 1e3, starved_ms))
        if is_overdue and typical_s is not None:
            return min(max(_DENSE_S, waited_s / 50), _SPARSEST_S)
        if self._dense_samples_left:
            self._dense_samples_left -= 1
            return _DENSE_S
        return min(max(_SPARSE_S, (typical_s or 0) / 2, waited_s / 50), _SPARSEST_S)

    def _follow_speed(self) -> None:
        if not (recent := list(self._log.recent_s)):
            return
        self._typical_s = median(recent)
        if len(recent) >= _FEWEST_RECENT:
            level_s = median(recent[-_FEWEST_RECENT:])
            if level_s > _SLOWER * self._sampled_level_s:
                self._sampled_level_s, self._dense_samples_left = level_s, _SAMPLES_OF_A_SLOWDOWN
            elif level_s < self._sampled_level_s / _SLOWER**2 or self._log.step < 4 * _FEWEST_RECENT:
                self._sampled_level_s = min(self._sampled_level_s, level_s)

    def _starved_since_ms(self) -> float:
        """Returns how long the training thread has waited for a core since the last call."""
        thread = next((each.native_id for each in threading.enumerate() if each.ident == self._log.thread), None)
        last, total_ns = self._starved, starved_ns(f"self/task/{thread}")
        self._starved = thread or 0, total_ns
        return max(0, total_ns - last[1]) / 1e6 if last and last[0] == thread else 0.0

    def _flush(self) -> None:
        try:
            self._log.logs.flush()
        except OSError as error:
            cause = error.strerror or "the disk is full"
            self._session.warn("watch_incomplete", f"the record of steps could not be written ({cause}).")


def starved_ns(task: str = "thread-self") -> int:
    """Returns how long a thread has waited for a core. That separates a crowded machine from a slow rank."""
    try:
        with open(f"/proc/{task}/schedstat", "rb", buffering=0) as file:
            return int(file.read(100).split()[1])
    except (OSError, IndexError):
        return 0
