"""Samples the training thread's stack during the window, so that idle time has a line without `with_stack`."""

import gc
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from proflaunch.hook.background import start_thread
from proflaunch.hook.session import RankSession
from proflaunch.hook.watch.pauses import gc_callback
from proflaunch.hook.watch.stacks import Stacks
from proflaunch.runs.window_samples import INTERVAL_S, WindowSamples, line_of

_MOST_SAMPLES, _MOST_COLLECTIONS = 4096, 50_000
_NOTABLE_COLLECTION_NS = 200_000


class Sampler:
    def __init__(self, session: RankSession) -> None:
        self._thread, self._stacks = threading.get_ident(), Stacks()
        self._samples: list[tuple[int, int]] = []
        self._interval_s = INTERVAL_S
        self._stop: SimpleQueue[None] = SimpleQueue()
        self._starts: deque[int] = deque(maxlen=_MOST_COLLECTIONS)
        self._stops: deque[int] = deque(maxlen=_MOST_COLLECTIONS)
        self._callback = gc_callback(_appends_time_to(self._starts), _appends_time_to(self._stops))
        gc.callbacks.append(self._callback)
        start_thread(lambda: session.guarded("sampling the stack", self._sample))

    def stop(self) -> WindowSamples:
        self._stop.put(None)
        with suppress(ValueError):  # the script has removed it
            gc.callbacks.remove(self._callback)
        samples = list(self._samples)
        lines = {place: number for number, place in enumerate({place for _, place in samples})}
        return WindowSamples(
            [line_of(self._stacks.places[place].frames) for place in lines],
            [(time_ns, lines[place]) for time_ns, place in samples],
            [
                pair
                for pair in zip(self._starts, self._stops, strict=False)
                if pair[1] - pair[0] > _NOTABLE_COLLECTION_NS
            ],
            self._interval_s,
        )

    def _sample(self) -> None:
        chance = random.Random()  # not the module's, whose numbers are the script's
        while True:
            self._samples.append((time.time_ns(), self._stacks.sample(self._thread, is_in_backward=True)))
            if len(self._samples) > _MOST_SAMPLES:
                self._samples, self._interval_s = self._samples[::2], 2 * self._interval_s
            with suppress(Empty):
                return self._stop.get(timeout=self._interval_s * chance.uniform(0.5, 1.5))


def _appends_time_to(times: deque[int]) -> Iterator[None]:
    return map(times.append, iter(time.time_ns, None))
